"""Image quality metrics against scikit-image and their formulas."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from skimage import metrics as skimage_metrics

from lungkit import metrics

IMAGE = np.random.default_rng(0).integers(0, 200, (20, 30), np.uint8)


@pytest.mark.parametrize("dtype", [np.uint8, float])
def test_image_quality_agrees_with_scikit_image(dtype):
    white = 255 if dtype is np.uint8 else 1
    x, y = (np.random.default_rng(0).random((2, 20, 30)) * white).astype(dtype)
    error = skimage_metrics.mean_squared_error(x, y) / white**2
    assert (metrics.mse(x, y), metrics.rmse(x, y) ** 2) == pytest.approx((error, error))
    assert metrics.psnr(x, y) == pytest.approx(skimage_metrics.peak_signal_noise_ratio(x, y))
    assert metrics.ssim(x, y) == pytest.approx(
        skimage_metrics.structural_similarity(x, y, data_range=white)
    )


def test_iqi_equals_the_mean_of_the_formula_over_windows():
    x, noise = np.random.default_rng(0).random((2, 12, 15))
    y = 0.6 * x + 0.2 * noise
    windows = (sliding_window_view(image, (8, 8)).reshape(-1, 64) for image in (x, y))
    indexes = [
        4 * np.cov(a, b, ddof=0)[0, 1] * a.mean() * b.mean()
        / ((a.var() + b.var()) * (a.mean() ** 2 + b.mean() ** 2))
        for a, b in zip(*windows, strict=True)
    ]  # fmt: skip
    assert metrics.iqi(x, y) == pytest.approx(np.mean(indexes))
    assert metrics.iqi(0 * x, 0 * x) == 1


@pytest.mark.parametrize("truth_type", [np.uint8, np.int64, np.float32])
@pytest.mark.parametrize("result_type", [np.uint8, np.float64])
def test_peak_is_in_the_units_of_the_arrays(truth_type, result_type):
    truth, result = IMAGE.astype(truth_type), (IMAGE + 3).astype(result_type)
    assert metrics.psnr(truth, result, peak=255) == pytest.approx(20 * np.log10(255 / 3))


def test_an_8_bit_image_equals_its_float_copy():
    assert metrics.mse(IMAGE, IMAGE / 255) == metrics.mse(IMAGE / 255, IMAGE) == 0


@pytest.mark.parametrize("peak", [0, -1, np.nan, np.inf, 1])
def test_a_peak_that_does_not_fit_the_truth_is_rejected(peak):
    with pytest.raises(ValueError, match="peak"):
        metrics.psnr(IMAGE, IMAGE + 3, peak=peak)


def test_psnr_and_ssim_reject_floats_on_another_scale():
    for metric in (metrics.psnr, metrics.ssim):
        with pytest.raises(ValueError, match="white is 1"):
            metric(IMAGE * 1.0, IMAGE + 3.0)
    with pytest.raises(ValueError, match="peak is 255"):
        metrics.psnr(IMAGE, IMAGE / 255, peak=255)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (IMAGE + 3.0, "white is 1"),
        (IMAGE * np.uint16(257), "bit depth"),
        (IMAGE[:, :1], "shapes"),
        (IMAGE * np.nan, "NaN"),
    ],
)
def test_every_metric_rejects_a_result_that_does_not_match_the_truth(result, message):
    for metric in (metrics.mse, metrics.rmse, metrics.psnr, metrics.iqi, metrics.ssim):
        with pytest.raises(ValueError, match=message):
            metric(IMAGE, result)


def test_windowed_metrics_reject_extra_axes_and_a_bad_window():
    for metric in (metrics.iqi, metrics.ssim):
        with pytest.raises(ValueError, match="2-D"):
            metric(IMAGE[None], IMAGE[None])
    with pytest.raises(ValueError, match="window"):
        metrics.iqi(IMAGE, IMAGE, window=0)
