import numpy as np
import pytest
from scipy import ndimage, stats

from lungkit import denoising, load_sample, remove_impulses
from lungkit.denoising.filters import sum_windows
from lungkit.metrics import psnr

RANDOM_IMAGE = np.random.default_rng(0).uniform(0.1, 0.9, (21, 34)).astype(np.float32)
WINDOW_FILTERS = [denoising.mean_filter, denoising.median_filter, denoising.harmonic_filter]


@pytest.fixture(scope="module")
def out_of_range():
    clean = load_sample("brain1").pixels
    noisy = clean + np.random.default_rng(0).normal(0, 0.05, clean.shape).astype(np.float32)
    assert noisy.min() < -0.1
    return noisy


@pytest.mark.parametrize("size", [1, 3, 7])
def test_window_filters_agree_with_scipy(size):
    assert np.array_equal(
        denoising.median_filter(RANDOM_IMAGE, size), ndimage.median_filter(RANDOM_IMAGE, size)
    )
    assert np.allclose(
        denoising.mean_filter(RANDOM_IMAGE, size), ndimage.uniform_filter(RANDOM_IMAGE, size)
    )
    harmonic = ndimage.vectorized_filter(RANDOM_IMAGE, stats.hmean, size=size)
    assert np.allclose(denoising.harmonic_filter(RANDOM_IMAGE, size), harmonic)


def test_switching_filter_on_a_worked_example():
    window = np.array([[0.2, 0.0, 0.4], [1.0, 1.0, 0.0], [0.8, 0.0, 1.0]])
    result = denoising.switching_filter(window)
    assert result[1, 1] == pytest.approx(3 / (5 + 2.5 + 1.25))
    assert result[0, 0] == pytest.approx(0.2)


@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (6, 1), (3, 5), (9, 14)])
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32])
def test_window_sums_do_not_wrap_around_a_row(shape, dtype):
    values = (np.random.default_rng(0).random((14, 9)) < 0.2).astype(dtype).T
    windows = np.lib.stride_tricks.sliding_window_view(values, shape)
    np.testing.assert_array_equal(sum_windows(values, shape), windows.sum((2, 3), dtype))


def test_filters_agree_with_scipy_outside_the_unit_range(out_of_range):
    expected_mean = ndimage.uniform_filter(out_of_range, 3)
    np.testing.assert_allclose(denoising.mean_filter(out_of_range), expected_mean, atol=1e-6)
    expected_median = ndimage.median_filter(out_of_range, 3)
    np.testing.assert_array_equal(denoising.median_filter(out_of_range), expected_median)


def test_harmonic_filter_keeps_the_scale_outside_the_unit_range():
    image = RANDOM_IMAGE + 0.15
    expected = ndimage.vectorized_filter(image, stats.hmean, size=3)
    np.testing.assert_allclose(denoising.harmonic_filter(image), expected, rtol=1e-5)


@pytest.mark.parametrize("remove", [denoising.switching_filter, remove_impulses])
def test_only_impulses_change_outside_the_unit_range(out_of_range, remove):
    noisy = denoising.add_impulses(out_of_range, 0.1)
    is_impulse = noisy != out_of_range
    assert is_impulse.mean() == pytest.approx(0.1, abs=0.01)
    result = remove(noisy)
    np.testing.assert_array_equal(result[~is_impulse], out_of_range[~is_impulse])
    assert psnr(out_of_range, result) > psnr(out_of_range, noisy) + 15


@pytest.mark.parametrize("window_filter", WINDOW_FILTERS)
@pytest.mark.parametrize("size", [0, -1, 2, 2.5, 3.0, None])
def test_invalid_size_is_rejected(window_filter, size):
    with pytest.raises(ValueError, match=f"size.*{size}"):
        window_filter(RANDOM_IMAGE, size)


@pytest.mark.parametrize("tolerance", [-0.1, np.nan])
def test_invalid_tolerance_is_rejected(tolerance):
    with pytest.raises(ValueError, match="tolerance"):
        denoising.switching_filter(RANDOM_IMAGE, tolerance=tolerance)
