"""Sliding-window filters against salt-and-pepper noise.

The filters reflect the image at its borders, as SciPy's do by default.
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from lungkit.data import Image, ImageLike, as_image

_EPSILON = np.float32(1e-6)  # the lower limit of a value whose reciprocal is taken


def mean_filter(image: ImageLike, size: int = 3) -> Image:
    """Replace each pixel by the mean of its `size` x `size` window; `size` must be odd."""
    return sum_neighborhoods(as_image(image, clip=False), size) / int(size) ** 2


def median_filter(image: ImageLike, size: int = 3) -> Image:
    """Replace each pixel by the median of its `size` x `size` window; `size` must be odd."""
    windows = sliding_window_view(_pad_symmetric(as_image(image, clip=False), size), (size, size))
    # NumPy's vectorized sort is several times faster than scipy.ndimage.median_filter.
    return np.array([np.sort(row.reshape(len(row), -1))[:, size**2 // 2] for row in windows])


def harmonic_filter(image: ImageLike, size: int = 3) -> Image:
    """Replace each pixel by the harmonic mean n / sum(1 / x) of its `size` x `size` window.

    `size` must be odd. A window that contains 0 or a negative value gives almost 0.
    """
    reciprocal_sums = sum_neighborhoods(1 / np.maximum(as_image(image, clip=False), _EPSILON), size)
    return int(size) ** 2 / reciprocal_sums


def switching_filter(image: ImageLike, *, tolerance: float = 0.05) -> Image:
    """Replace only the impulses, each by the harmonic mean of its clean 3 x 3 neighbors.

    A clean pixel lies strictly between 0 and 1. Without a clean neighbor, the estimate is 0 or 1,
    whichever is the majority in the window.

    Parameters
    ----------
    image : array or Scan
        The noisy image.
    tolerance : float
        A pixel is an impulse if it is exactly 0 or 1, and differs from its estimate by more.

    Returns
    -------
    array
        The filtered image.

    References
    ----------
    "A comparative review of optimisation techniques in segmentation of brain MR images",
    section 2. Its equation 2 gives a difference, not an intensity, so this follows its text.

    Examples
    --------
    >>> switching_filter(np.array([[0.5, 1.0, 0.5]]))
    array([[0.5, 0.5, 0.5]], dtype=float32)
    """
    if not tolerance >= 0:
        raise ValueError(f"tolerance must be at least 0, got {tolerance}.")
    image = as_image(image, clip=False)
    is_clean = (image > 0) & (image < 1)
    clean_counts = sum_neighborhoods(is_clean.astype(np.float32), 3)
    reciprocal_sums = sum_neighborhoods(is_clean / np.maximum(image, _EPSILON), 3)
    majority = (sum_neighborhoods(image, 3) > 4.5).astype(np.float32)
    estimate = np.divide(clean_counts, reciprocal_sums, out=majority, where=clean_counts > 0)
    is_impulse = ((image == 0) | (image == 1)) & (np.abs(image - estimate) > tolerance)
    return np.where(is_impulse, estimate, image)


def sum_neighborhoods(values: NDArray[Any], size: int) -> NDArray[Any]:
    """Sum the `size` x `size` window centered on each pixel."""
    return sum_windows(_pad_symmetric(values, size), (size, size))


def sum_windows(values: NDArray[Any], shape: tuple[int, int]) -> NDArray[Any]:
    """Sum each window of `shape` that lies wholly inside `values`; on bools, this is a logical or.

    Shifted additions on the flattened array are several times faster than a general filter.
    """
    (height, width), (rows, cols) = values.shape, shape
    sums = _sum_runs(_sum_runs(values.ravel(), rows, stride=width), cols, stride=1)
    # This view omits the windows that wrap around the end of a row.
    valid_shape = height - rows + 1, width - cols + 1
    return np.ndarray(valid_shape, sums.dtype, sums, strides=(width * sums.itemsize, sums.itemsize))


def _sum_runs(values: NDArray[Any], length: int, stride: int) -> NDArray[Any]:
    """Sum each run of `length` elements that are `stride` apart, by recursive doubling."""
    if length == 1:
        return values
    count, half = len(values) - (length - 1) * stride, length // 2
    half_sums = _sum_runs(values, half, stride)
    sums = half_sums[:count] + half_sums[half * stride :][:count]
    if length % 2:
        sums += values[-count:]
    return sums


def _pad_symmetric(values: NDArray[Any], size: int) -> NDArray[Any]:
    """Pad by reflection, so that every pixel has a complete window of `size`."""
    if not isinstance(size, int | np.integer) or size < 1 or size % 2 == 0:
        raise ValueError(f"size must be a positive odd integer, got {size!r}.")
    return np.pad(values, size // 2, mode="symmetric")
