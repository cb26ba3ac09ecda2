from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lungkit.data import load_sample, resize, resize_mask
from lungkit.metrics import dice
from lungkit.tumors import central_click, off_center_click, segment_by_kmeans, segment_tumor
from tests.tumors.phantoms import add_blur_and_noise, make_disk

segment_by_votes = partial(segment_tumor, method="kmeans-watershed")


@pytest.mark.parametrize("name", ["brain1", "brain2", "lung1", "lung2"])
def test_bundled_tumors_are_segmented_from_a_central_and_an_off_center_click(name):
    scan = load_sample(name)
    for point in central_click(scan.mask), off_center_click(scan.mask):
        assert dice(scan.mask, segment_by_votes(scan, point)) > 0.75, point


@pytest.mark.parametrize("name", ["lung1", "lung2"])
def test_tumor_in_a_coarse_ct_patch_is_segmented(name):
    scan = load_sample(name)
    image, truth = resize(scan.pixels, (154, 154)), resize_mask(scan.mask, (154, 154))
    row, col = central_click(truth)
    box = np.s_[row - 20 : row + 28, col - 28 : col + 20]
    assert dice(truth[box], segment_by_votes(image[box], (20, 28))) > 0.75


@pytest.mark.slow
@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(30, 70), st.integers(30, 110), st.integers(6, 24), st.sampled_from([0.25, 0.9]))
def test_bright_and_dark_disks_of_any_size_are_segmented(row, col, radius, intensity):
    truth = make_disk((100, 140), (row, col), radius)
    image = add_blur_and_noise(np.where(truth, intensity, 0.5))
    image[0, 0] = 0  # air, which every scan contains
    assert dice(truth, segment_by_votes(image, (row + 2, col - 1))) > 0.85


def test_tumor_on_a_wall_leaks_only_with_plain_kmeans():
    truth = make_disk((64, 64), (32, 34), 9)
    image = add_blur_and_noise(np.where(truth | (np.arange(64) > 40), 0.8, 0.1))
    assert dice(truth, segment_by_votes(image, (32, 34))) > 0.85
    assert dice(truth, segment_by_kmeans(image, (32, 34), n_clusters=2)) < 0.4
