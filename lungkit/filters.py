"""The wide Gaussian blur that the methods share, for images and for batches of tensors."""

from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from lungkit.data import Image, Mask, resize

#: A NumPy array or a torch tensor whose last two axes are rows and columns.
Pixels = TypeVar("Pixels", bound=Any)

_TRUNCATE = 6  # in sigmas; smaller weights would be denormal numbers, which are slow
_MAX_SIZE = 512  # a larger image is blurred on a coarser grid, if sigma allows


def blur(image: Pixels, sigma: float) -> Pixels:
    """Return the Gaussian blur, as two matrix products whose cost does not grow with sigma.

    Parameters
    ----------
    image : array or tensor
        The last two axes are rows and columns. Values are not rescaled; integers become floats.
    sigma : float
        The standard deviation in pixels. 0 returns a copy.

    Returns
    -------
    array or tensor
        Of the shape of `image`. Near a border, the weights inside the image sum to 1.

    Examples
    --------
    >>> blur(np.array([[0.0, 1.0, 0.0]]), 1).round(2).tolist()
    [[0.35, 0.45, 0.35]]
    """
    is_tensor = hasattr(image, "new_tensor")  # avoids importing torch
    values: Any = image if is_tensor else np.asarray(image)
    if not 0 <= sigma < np.inf:
        raise ValueError(f"sigma must be finite and at least 0, got {sigma}.")
    if values.ndim < 2:
        raise ValueError(f"image must have rows and columns, got shape {tuple(values.shape)}.")
    rows, cols = values.shape[-2:]
    step = int(min(max(rows, cols) / _MAX_SIZE, sigma / 2))
    if step > 1 and values.ndim == 2 and not is_tensor:
        coarse = resize(values, (max(rows // step, 1), max(cols // step, 1)))
        return resize(blur(coarse, sigma / step), (rows, cols))  # type: ignore[return-value]
    if is_tensor and not values.is_floating_point():
        values = values.float()
    tensor_type = (values.device, values.dtype) if is_tensor else None
    make_matrix = _get_cached_matrix if max(rows, cols) <= _MAX_SIZE else _make_blur_matrix
    vertical, horizontal = (make_matrix(size, float(sigma), tensor_type) for size in (rows, cols))
    return vertical @ values @ horizontal.T  # type: ignore[no-any-return]


def blur_masked(image: Image, mask: Mask, sigma: float, *, outside_weight: float = 0.0) -> Image:
    """Return the Gaussian-weighted local mean of `image` within `mask` (normalized convolution).

    A small `outside_weight` for the other pixels keeps the mean defined far from the mask.
    """
    weights = mask + np.float32(outside_weight)
    return np.asarray(blur(image * weights, sigma) / np.maximum(blur(weights, sigma), 1e-6))


def _make_blur_matrix(size: int, sigma: float, tensor_type: tuple[Any, Any] | None) -> Any:
    """Return the matrix that blurs a column of `size` values: a tensor, given (device, dtype)."""
    if sigma * _TRUNCATE < 1:  # the kernel ends before the nearest neighbor
        weights = np.eye(size, dtype=np.float32)
    else:
        index = np.arange(size, dtype=np.float32)
        distance = np.abs(index[:, None] - index) / np.float32(sigma)
        weights = np.exp(-0.5 * np.minimum(distance, _TRUNCATE) ** 2)
    weights /= weights.sum(axis=1, keepdims=True)
    if tensor_type is None:
        return weights
    import torch

    with torch.inference_mode(False):  # a cached inference tensor would break later training
        return torch.from_numpy(weights).to(*tensor_type)


_get_cached_matrix = lru_cache(maxsize=64)(_make_blur_matrix)
