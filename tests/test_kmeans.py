import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from sklearn.cluster import KMeans

from lungkit.data import load_sample
from lungkit.kmeans import gray_levels, kmeans, kmeans_levels


def test_one_iteration_matches_a_worked_example():
    levels, weights = np.array([0.1, 0.3, 0.6, 0.9]), np.array([3.0, 1, 1, 2])
    history = kmeans_levels(levels, weights, 2, start=[1, 0])
    np.testing.assert_allclose(history, [[0, 1], [0.15, 0.8]])


def test_levels_cluster_as_scikit_learn_clusters_the_pixels():
    image = (load_sample("brain1").pixels[::2, ::2] * 255).astype(np.uint8)
    start = np.array([0.013, 0.21, 0.43, 0.77])
    reference = KMeans(4, init=start[:, None], tol=0).fit(image.reshape(-1, 1) / 255)
    result = kmeans(image, 4, start=start)
    np.testing.assert_allclose(result.centers, reference.cluster_centers_.ravel(), atol=1e-6)
    np.testing.assert_array_equal(result.labels.ravel(), reference.labels_ + 1)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=9)), st.integers(1, 9))
def test_error_never_rises_and_labels_follow_brightness(image, n_clusters):
    result = kmeans(image, n_clusters)
    intensities = image.ravel() / 255
    errors = [
        ((intensities[:, None] - centers) ** 2).min(axis=1).sum() for centers in result.history
    ]
    assert (np.diff(errors) <= 1e-9).all()
    assert (np.diff(result.labels.ravel()[intensities.argsort()].astype(int)) >= 0).all()
    assert 1 <= result.labels.min() <= result.labels.max() <= n_clusters


def test_pixels_outside_the_mask_are_ignored():
    image = np.array([[0.0, 0.4, 0.6, 1.0]])
    result = kmeans(image, 2, mask=np.array([[False, True, True, False]]))
    assert result.labels.tolist() == [[0, 1, 2, 0]]
    np.testing.assert_allclose(result.centers, [0.4, 0.6], atol=1e-6)


def test_levels_keep_every_pixel_and_the_mean():
    values = np.random.default_rng(0).normal(size=5000)
    levels, weights = gray_levels(values)
    assert weights.sum() == 5000
    assert np.average(levels, weights=weights) == pytest.approx(values.mean())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 0}, "between 1 and 255"),
        ({"start": [0.5]}, "4 finite intensities"),
        ({"n_clusters": 2.5}, "n_clusters"),
        ({"max_iterations": -1}, "max_iterations"),
        ({"mask": np.zeros((3, 5), bool)}, "at least one"),
        ({"mask": np.ones((2, 2), bool)}, "shape"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        kmeans(np.zeros((3, 5)), **options)
