import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage as ndi

from lungkit.metrics import dice
from lungkit.tumors import compute_watershed, refine_with_watershed
from lungkit.tumors.watershed import apply_clicks
from tests.tumors.phantoms import add_blur_and_noise, make_disk, make_ellipsoid


def test_minimum_behind_a_ridge_floods_at_the_ridge_height():
    result = compute_watershed([[0, 4, 1, 9, 2]], [[1, 0, 0, 0, 2]])
    assert result.at(3).tolist() == [[1, 0, 0, 0, 2]]
    assert result.at(4).tolist() == [[1, 1, 1, 0, 2]]


def test_each_local_minimum_is_a_marker_by_default():
    assert compute_watershed([[0, 4, 1, 9, 2]]).labels.max() == 3
    assert compute_watershed(np.ones((2, 2))).at(1).all()


def test_refinement_moves_displaced_votes_onto_the_edge():
    truth = make_disk((80, 80), (40, 40), 15)
    votes = ndi.gaussian_filter(make_disk((80, 80), (42, 43), 15).astype(np.float32), 5)
    mask = refine_with_watershed(add_blur_and_noise(0.2 + 0.5 * truth), votes)
    assert dice(truth, mask) > 0.94 > 0.88 > dice(truth, votes > 0.5)


@pytest.mark.parametrize("is_positive", [True, False])
def test_one_click_adds_or_removes_a_whole_lobe(is_positive):
    body, lobe = make_disk((90, 90), (45, 35), 15), make_disk((90, 90), (45, 58), 12)
    image = add_blur_and_noise(np.select([body, lobe], [0.9, 0.55], 0.2))
    mask, expected = (body.copy(), body | lobe) if is_positive else (body | lobe, body)
    apply_clicks(image, mask, {(45, 35): True, (45, 58): is_positive}, (1, 1))
    assert dice(expected, mask) > 0.95


def test_negative_click_near_the_contour_removes_the_whole_lobe():
    body, lobe = make_disk((90, 90), (45, 35), 15), make_disk((90, 90), (45, 58), 12)
    image, mask = add_blur_and_noise(np.select([body, lobe], [0.9, 0.55], 0.2)), body | lobe
    apply_clicks(image, mask, {(45, 35): True, (45, 68): False}, (1, 1))
    assert dice(body, mask) > 0.95


def test_click_in_a_volume_adds_a_lobe_in_all_its_slices():
    shape = (12, 60, 60)
    body = make_ellipsoid(shape, (6, 30, 20), (3.5, 10, 10))
    lobe = make_ellipsoid(shape, (6, 30, 38), (3.5, 10, 10))
    mask = body.copy()
    apply_clicks(
        add_blur_and_noise(0.2 + 0.6 * (body | lobe)), mask, {(6, 30, 38): True}, (3, 1, 1)
    )
    assert dice(body | lobe, mask) > 0.9 > 0.7 > dice(body | lobe, body)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.sampled_from([(9, 9), (30, 70), (1, 6, 6), (4, 8, 8)]), st.integers(0, 999))
def test_mask_agrees_with_any_set_of_clicks(shape, seed):
    rng = np.random.default_rng(seed)
    mask = rng.random(shape) < rng.choice([0, 0.5, 1])
    clicks = {tuple(rng.integers(shape).tolist()): bool(rng.integers(2)) for _ in range(12)}
    apply_clicks(rng.random(shape), mask, clicks, rng.uniform(0.5, 5, len(shape)))
    assert {point: mask[point] for point in clicks} == clicks
