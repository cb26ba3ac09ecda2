"""Image quality metrics.

They use the scale on which black is 0 and white is 1. Integer arrays are scaled to it, as by
`as_image`. Multiply MSE by 255² and RMSE by 255 to compare with 8-bit figures.
"""

from math import inf, log10, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lungkit.data import Floats, ImageLike, get_intensity_range
from lungkit.metrics.arrays import validate_arrays

UNIT_SCALE_LIMIT = 3.0  # Noise moves an image in [0, 1] past its ends, but not this far.


def mse(truth: ImageLike, result: ImageLike) -> float:
    """Mean squared error."""
    x, y = _scale_images(truth, result)
    return float(np.mean((x - y) ** 2))


def rmse(truth: ImageLike, result: ImageLike) -> float:
    """Root mean squared error."""
    return sqrt(mse(truth, result))


def psnr(truth: ImageLike, result: ImageLike, *, peak: float | None = None) -> float:
    """Peak signal-to-noise ratio.

    Parameters
    ----------
    truth, result : array
    peak : float, optional
        The range from black to white in the arrays' own units, such as 255. With it, no array is
        scaled. Without it, floats must be on the scale from 0 to 1.

    Returns
    -------
    float
        The ratio in dB; infinite for equal images.

    Examples
    --------
    >>> round(psnr([0.5, 0.5], [0.4, 0.6])), round(psnr([100, 100], [97, 103], peak=255))
    (20, 39)
    """
    if peak is None:
        x, y = _scale_images(truth, result)
        _require_unit_scale("truth", x)
    else:
        x, y = validate_arrays(truth=truth, result=result)
        if not 0 < peak < inf or np.ptp(x.astype(float)) > UNIT_SCALE_LIMIT * peak:
            raise ValueError(f"peak is {peak}, but truth ranges from {x.min()} to {x.max()}.")
        if _is_integer(x) != _is_integer(y) and min(x.max(), y.max()) < UNIT_SCALE_LIMIT < peak:
            raise ValueError(f"peak is {peak}, but one image is on the scale from 0 to 1.")
        x, y = x / np.float64(peak), y / np.float64(peak)
    error = np.mean((x - y) ** 2)
    return -10 * log10(error) if error else inf


def iqi(truth: ImageLike, result: ImageLike, *, window: int = 8) -> float:
    """The universal image quality index, from -1 to 1, averaged over sliding windows.

    In each `window` x `window` square it is the product of a structure and contrast term and a
    luminance term. A term that is 0 / 0, as in a constant or black window, counts as 1.

    References
    ----------
    Wang and Bovik (2002), "A universal image quality index".
    """
    from scipy.ndimage import uniform_filter

    x, y = _scale_2d_images(truth, result)
    if not isinstance(window, int | np.integer) or window < 2:
        raise ValueError(f"window must be an integer of at least 2, not {window!r}.")
    size = np.minimum(window, x.shape)
    valid = tuple(slice(n // 2, side - (n - 1) // 2) for n, side in zip(size, x.shape, strict=True))
    mean_x, mean_y, mean_product, mean_squares = (
        uniform_filter(values, size)[valid] for values in (x, y, x * y, x * x + y * y)
    )
    squared_means = mean_x**2 + mean_y**2
    structure = _divide_terms(2 * (mean_product - mean_x * mean_y), mean_squares - squared_means)
    luminance = _divide_terms(2 * mean_x * mean_y, squared_means)
    return float(np.mean(structure * luminance))


def ssim(truth: ImageLike, result: ImageLike) -> float:
    """Structural similarity, with scikit-image's 7 x 7 window."""
    from skimage.metrics import structural_similarity

    x, y = _scale_2d_images(truth, result)
    _require_unit_scale("truth", x)
    if min(x.shape) < 7:
        raise ValueError(f"SSIM needs at least 7 x 7 pixels, not shape {x.shape}.")
    return float(structural_similarity(x, y, data_range=1.0))


def _scale_2d_images(truth: ImageLike, result: ImageLike) -> list[Floats]:
    images = _scale_images(truth, result)
    if images[0].ndim != 2:
        raise ValueError(f"truth and result must be 2-D images, not of shape {images[0].shape}.")
    return images


def _scale_images(truth: ImageLike, result: ImageLike) -> list[Floats]:
    """Return both as floats. Integer arrays are scaled so that black is 0 and white is 1."""
    x, y = validate_arrays(truth=truth, result=result)
    if not _is_integer(x) and not _is_integer(y):
        return [x.astype(float), y.astype(float)]
    if x.dtype.kind == y.dtype.kind == "u" and x.itemsize != y.itemsize:
        raise ValueError(f"truth is {x.dtype} but result is {y.dtype}. Use one bit depth.")
    # Two integer images share the truth's range, so that a brighter copy does not score as equal.
    black, white = get_intensity_range((x if _is_integer(x) else y).reshape(1, -1))
    images = []
    for name, image in (("truth", x), ("result", y)):
        if _is_integer(image):
            images.append((image - black) / (white - black))
        else:
            _require_unit_scale(name, image)
            images.append(image.astype(float))
    return images


def _require_unit_scale(name: str, image: NDArray[Any]) -> None:
    if np.abs(image).max() > UNIT_SCALE_LIMIT:
        raise ValueError(
            f"{name} ranges from {image.min():g} to {image.max():g}. Scale both images so that "
            "black is 0 and white is 1; psnr also takes the value of white as peak."
        )


def _is_integer(array: NDArray[Any]) -> bool:
    return array.dtype.kind in "iu"


def _divide_terms(numerator: Floats, denominator: Floats) -> Floats:
    return np.divide(numerator, denominator, out=np.ones_like(numerator), where=denominator > 1e-12)
