"""Segmentation metrics against scikit-learn, brute force and worked examples."""

from math import inf

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from sklearn import metrics as sklearn_metrics

from lungkit import metrics
from lungkit.metrics import hd95

MASK_METRICS = [
    getattr(metrics, name)
    for name in metrics.__all__
    if getattr(metrics, name).__module__.endswith("segmentation") and name.islower()
]
TRUTH = np.pad(np.ones((20, 20), bool), 5)
RESULT = np.roll(TRUTH, 3, axis=1)


def list_boundary_pixels(mask):
    """List the pixels that have a side on the outside or on the array's edge, one by one."""
    inside = set(map(tuple, np.argwhere(mask)))
    sides = [sign * step for step in np.eye(mask.ndim, dtype=int) for sign in (1, -1)]
    return np.array([p for p in inside if any(tuple(p + side) not in inside for side in sides)])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("shape", "spacing"), [((25, 31), (0.7, 2)), ((6, 9, 8), (5, 1, 0.5))])
def test_hd95_agrees_with_measuring_every_pair(seed, shape, spacing):
    rng = np.random.default_rng(seed)
    truth, result = (gaussian_filter(rng.normal(size=shape), 1.5) > 0 for _ in range(2))
    distances = np.linalg.norm(
        (list_boundary_pixels(truth)[:, None] - list_boundary_pixels(result)) * spacing, axis=2
    )
    expected = max(np.quantile(distances.min(axis), 0.95) for axis in (0, 1))
    assert hd95(truth * np.uint8(255), result, spacing_mm=spacing) == pytest.approx(expected)
    assert hd95(result, truth, spacing_mm=spacing) == pytest.approx(expected)


def test_hd95_ignores_one_outlier_pixel_but_not_an_outlier_region():
    truth = np.zeros((60, 100), bool)
    truth[10:40, 10:40] = True
    assert hd95(truth, np.roll(truth, 3, axis=1)) == 3
    result = truth.copy()
    result[20, 90] = True
    assert hd95(truth, result) == 0
    result[20:30, 90] = True
    assert hd95(truth, result, spacing_mm=2) == 2 * (90 - 39)


def test_hd95_handles_empty_masks_and_rejects_bad_spacing():
    empty, full = np.zeros((3, 3)), np.ones((3, 3))
    assert (hd95(empty, empty), hd95(full, full)) == (0, 0)
    assert hd95(empty, full) == hd95(full, empty) == inf
    for spacing in (0, (1, -1), (1, 1, 1), np.nan):
        with pytest.raises(ValueError, match="spacing_mm"):
            hd95(full, full, spacing_mm=spacing)


@pytest.mark.parametrize("seed", range(5))
def test_overlap_agrees_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    truth, result = rng.random((2, 20, 30)) < rng.uniform(0.1, 0.9, (2, 1, 1))
    flat = truth.ravel(), result.ravel()
    expected = {
        metrics.accuracy: sklearn_metrics.accuracy_score(*flat),
        metrics.sensitivity: sklearn_metrics.recall_score(*flat),
        metrics.specificity: sklearn_metrics.recall_score(*flat, pos_label=False),
        metrics.precision: sklearn_metrics.precision_score(*flat),
        metrics.dice: sklearn_metrics.f1_score(*flat),
        metrics.jaccard: sklearn_metrics.jaccard_score(*flat),
        metrics.border_error: (truth ^ result).sum() / truth.sum(),
    }
    for metric, value in expected.items():
        assert metric(truth * np.uint8(255), result) == pytest.approx(value), metric.__name__
    assert metrics.mask_scores(truth * np.uint8(3), result)["mse"] == (truth ^ result).mean()


def test_empty_masks_have_defined_scores():
    empty, nonempty = np.zeros(4, bool), np.array([1, 0, 0, 0], bool)
    assert list(metrics.mask_scores(empty, empty).values()) == [0, inf, 1, 1, 1, 1, 1, 0]
    assert (metrics.dice(nonempty, empty), metrics.precision(nonempty, empty)) == (0, 0)
    assert (metrics.dice(empty, nonempty), metrics.border_error(empty, nonempty)) == (0, inf)


@pytest.mark.parametrize("shape", [(1, 30, 30), (1, 1, 30, 30), (30, 30, 1), (30, 1, 30)])
def test_singleton_axes_do_not_change_any_metric(shape):
    truth, result = TRUTH.reshape(shape), RESULT.reshape(shape)
    for metric in MASK_METRICS:
        assert metric(truth, result) == metric(TRUTH, RESULT), metric.__name__
    assert hd95(truth, result, spacing_mm=(1, 2)) == 6


def test_hd95_drops_the_spacing_of_a_singleton_axis_and_rejects_a_batch():
    assert hd95(TRUTH[None], RESULT[None], spacing_mm=(9, 1, 2)) == 6
    batch = np.stack([TRUTH, RESULT])[:, None]
    with pytest.raises(ValueError, match="batch"):
        hd95(batch, batch)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.where(TRUTH, 0.99, 0.01), "fractions"),
        (np.where(TRUTH, 1, -1), "lowest value is 0"),
        (np.where(TRUTH, 252, 3).astype(np.uint8), "lowest value is 0"),
        (np.arange(900).reshape(30, 30).astype(np.uint8), "256 different 8-bit values"),
        (np.full((30, 30), np.nan), "NaN"),
        (TRUTH[None], "shapes must be equal"),
        (TRUTH[:, :1], "shapes must be equal"),
    ],
)
def test_every_metric_rejects_an_array_that_is_not_a_matching_mask(values, message):
    for metric in MASK_METRICS:
        for arguments in ((TRUTH, values), (values, TRUTH)):
            with pytest.raises(ValueError, match=message):
                metric(*arguments)
