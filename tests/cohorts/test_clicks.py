"""Simulated clicks against worked examples and a brute-force search."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import cdist

from lungkit.cohorts.clicks import central_click, find_next_click, off_center_click


def compute_depth(mask, spacing):
    """Return the distance from each pixel of `mask` to the outside, by comparing all pairs."""
    padded, depth = np.pad(mask, 1), np.zeros(mask.shape)
    depth[mask] = cdist(np.argwhere(padded) * spacing, np.argwhere(~padded) * spacing).min(axis=1)
    return depth


def test_first_clicks_lie_at_the_maximum_depth_and_at_half_of_it():
    mask = np.pad(np.ones((15, 15), bool), ((2, 0), (5, 1)))
    assert central_click(mask) == (9, 12)
    assert compute_depth(mask, 1)[off_center_click(mask)] == 4
    with pytest.raises(ValueError, match="not empty"):
        central_click(np.zeros((3, 3)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("shape", "spacing"), [((20, 25), (1, 1)), ((6, 9, 8), (3, 1, 0.5))])
def test_the_next_click_is_the_deepest_point_of_the_error(seed, shape, spacing):
    rng = np.random.default_rng(seed)
    truth, prediction = (ndimage.gaussian_filter(rng.normal(size=shape), 2) > 0 for _ in range(2))
    depth = compute_depth(truth & ~prediction, spacing)
    depth += compute_depth(prediction & ~truth, spacing)
    point, is_positive = find_next_click(truth, prediction, spacing_mm=spacing)
    assert depth[point] == pytest.approx(depth.max())
    assert is_positive == truth[point] != prediction[point]


def test_a_singleton_axis_does_not_move_the_click():
    truth = np.pad(np.ones((5, 5), bool), 2)[None]
    assert find_next_click(truth, np.zeros_like(truth)) == ((0, 4, 4), True)


def test_equal_masks_need_no_click():
    assert find_next_click(np.eye(3), np.eye(3)) is None
