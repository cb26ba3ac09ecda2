"""Choose the values that map to black and white, ignoring metal, annotations and CT padding."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

AIR_HU = -1024
_MIN_AIR_HU = AIR_HU - 100  # noise in air reaches this value
_MAX_AIR_HU = -900
_MAX_BONE_HU = 2000
# Neighboring pixels differ by 1.1 standard deviations in noise, and by about 0.2 in a scan.
_NOISE_ROUGHNESS = 0.45
_SUBSAMPLE_SIDE = 96
# (p, k): an outlier lies k ranges outside the range between the percentiles p and 100 - p.
_FENCES = ((1, 1.0), (5, 2.5))
_MAX_BLOCK_SIDE = 16
_BLOCK_MEAN_TOLERANCE = 0.1


def get_intensity_range(array: NDArray[Any]) -> tuple[float, float]:
    """Return the values that map to black and white, outliers included."""
    low, high = get_min_max(array)
    return (0.0, 1.0) if has_unit_scale(array, low, high) else choose_range(array.dtype, low, high)


def get_min_max(array: NDArray[Any]) -> tuple[float, float]:
    """Return the minimum and maximum of an image, excluding an alpha channel."""
    colors = array if array.ndim == 2 else array[..., : 3 if array.shape[2] >= 3 else 1]
    low, high = float(colors.min()), float(colors.max())
    if not np.isfinite([low, high]).all():
        raise ValueError("The image holds NaN or infinite values. Fill them: np.nan_to_num(image).")
    return low, high


def has_unit_scale(array: NDArray[Any], low: float, high: float) -> bool:
    """Return whether values from `low` to `high` are in [0, 1], except for noise or ringing.

    Noise averages out within a block of pixels; another scale, such as [-1, 1], does not.
    """
    if low >= 0 and high <= 1:
        return True
    # Noise that raises the maximum far above 1 also lowers the minimum. A bright lesion does not.
    if array.dtype.kind != "f" or low < -2 or high > 1.5 - min(low, 0):
        return False
    side = np.clip(min(array.shape[:2]) // 4, 1, _MAX_BLOCK_SIDE)
    rows, cols = array.shape[:2] // side
    blocks = array[: rows * side, : cols * side].reshape(rows, side, cols, side, -1)
    return bool(np.abs(blocks.mean(axis=(1, 3)) - 0.5).max() <= 0.5 + _BLOCK_MEAN_TOLERANCE)


def choose_range(dtype: np.dtype[Any], low: float, high: float) -> tuple[float, float]:
    """Return black and white for values of `dtype` between `low` and `high`.

    8-bit images, 16-bit images that use over half of their range, and values in [0, 1] keep their
    scale. Other values, such as 12 bits stored in 16, are stretched from `low` to `high`.
    """
    if dtype.kind == "u":
        dtype_max = float(np.iinfo(dtype).max)
        if dtype.itemsize == 1 or high - low > dtype_max / 2:
            return 0.0, dtype_max
    if low >= 0 and high <= 1:
        return 0.0, 1.0
    return (low, high) if high > low else (low, low + 1)


def replace_ct_padding(array: NDArray[Any], low: float) -> tuple[NDArray[Any], float]:
    """Set a CT's padding (such as -2000 or -3024) to air; return the array and its new minimum."""
    if low >= _MIN_AIR_HU:
        return array, low
    sample = _subsample(array)
    padding = sample[sample < _MIN_AIR_HU]
    # Resampling blurs the edge of the padding, but leaves most of it at one value.
    varying_count = np.sum(np.abs(padding - np.median(padding)) > 25) if padding.size else 0
    if padding.size == sample.size or varying_count > 0.08 * sample.size:
        return array, low
    # Before RescaleIntercept is applied, air is 0 and soft tissue is near 1000.
    air_fraction = np.mean((sample >= _MIN_AIR_HU) & (sample < -100))
    air = 0 if air_fraction < 0.05 and np.mean(sample > 800) > 0.05 else AIR_HU
    return np.maximum(array, air), air


def get_inlier_range(array: NDArray[Any], low: float, high: float) -> tuple[float, float]:
    """Narrow the range `low` to `high` to exclude a few pixels of metal, text or padding."""
    sample = _subsample(array)
    if _MIN_AIR_HU <= low < _MAX_AIR_HU:  # Hounsfield units
        has_metal = high > _MAX_BONE_HU and np.mean(sample > _MAX_BONE_HU) < 0.05
        lower, upper = low, _MAX_BONE_HU if has_metal else high
    else:
        lower, upper = _compute_fences(sample.ravel(), low, high)
    if upper - lower >= 0.8 * (high - low):  # too little contrast to gain
        return low, high
    inliers = array[(array >= lower) & (array <= upper)]
    return float(inliers.min()), float(inliers.max())


def _compute_fences(sample: NDArray[Any], low: float, high: float) -> tuple[float, float]:
    """Return the limits outside which a value is an outlier, like Tukey's fences."""
    ordered = np.sort(sample)
    for percent, factor in _FENCES:
        tail_count = len(ordered) * percent // 100
        bottom, top = ordered[tail_count], ordered[-1 - tail_count]
        lower, upper = bottom - factor * (top - bottom), top + factor * (top - bottom)
        if lower <= low and upper >= high:
            continue
        # If the rest is empty or noise, the pixels outside the fences are a small body.
        clipped = np.clip(sample, bottom, top)
        bright_count = np.sum(clipped > (bottom + top) / 2)
        is_noise = np.abs(np.diff(clipped)).mean() >= _NOISE_ROUGHNESS * clipped.std()
        if is_noise or bright_count < len(clipped) / 16 + 2 * tail_count:
            continue
        if np.sum(ordered > upper) < 0.2 * bright_count:
            high = min(high, upper)
        if np.sum(ordered < lower) < 0.2 * (len(clipped) - bright_count):
            low = max(low, lower)
    return low, high


def _subsample(array: NDArray[Any]) -> NDArray[np.float64]:
    row_step, col_step = (max(1, side // _SUBSAMPLE_SIDE) for side in array.shape)
    return array[::row_step, ::col_step].astype(float)
