"""Crop an image to a method's working grid, and restore a result to the image's own grid."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lungkit.data import resize

#: The rows and columns of a box. Each slice has an explicit start and stop, and either may lie
#: outside the image: a start of -3 is three pixels before the first, not an index from the end.
Window: TypeAlias = tuple[slice, slice]
Resizer: TypeAlias = Callable[[NDArray[Any], tuple[int, ...]], NDArray[Any]]


def crop(
    image: NDArray[Any], window: Window, output_shape: tuple[int, ...], resize: Resizer = resize
) -> NDArray[Any]:
    """Return `window` of `image`, resized to `output_shape`. Edge pixels repeat outside `image`.

    Examples
    --------
    >>> crop(np.array([[1, 2], [3, 4]]), np.s_[0:1, -1:2], (1, 3)).tolist()
    [[1.0, 1.0, 2.0]]
    """
    overlap, padding = _clip_window(window, image.shape)
    content = np.pad(image[overlap], padding, mode="edge") if np.any(padding) else image[overlap]
    return resize(content, output_shape)


def restore(
    cropped: NDArray[Any], window: Window, image_shape: tuple[int, ...], resize: Resizer = resize
) -> NDArray[Any]:
    """Invert `crop`: return an array of `image_shape` that is 0 outside `window`.

    The result has the dtype that `resize` returns, so ``resize=resize_mask`` restores a mask.
    """
    overlap, ((top, _), (left, _)) = _clip_window(window, image_shape)
    content = resize(cropped, tuple(span.stop - span.start for span in window))
    restored = np.zeros(image_shape, content.dtype)
    height, width = restored[overlap].shape
    restored[overlap] = content[top : top + height, left : left + width]
    return restored


def _clip_window(window: Window, shape: Sequence[int]) -> tuple[Window, list[tuple[int, int]]]:
    """Return the part of `window` inside `shape`, and the excess before and after on each axis."""
    axes = list(zip(window, shape, strict=True))
    rows, cols = (slice(max(span.start, 0), min(span.stop, size)) for span, size in axes)
    padding = [(max(-span.start, 0), max(span.stop - size, 0)) for span, size in axes]
    return (rows, cols), padding


def get_isotropic_shape(
    shape: Sequence[int], spacing_mm: Sequence[float] | None
) -> tuple[int, ...]:
    """Return the shape that covers the same extent with square pixels of the finer spacing.

    Examples
    --------
    >>> get_isotropic_shape((40, 100), (2.5, 0.5)), get_isotropic_shape((40, 100), None)
    ((200, 100), (40, 100))
    """
    if spacing_mm is None:
        return tuple(shape)
    axes = zip(shape, spacing_mm, strict=True)
    return tuple(round(size * spacing / min(spacing_mm)) for size, spacing in axes)
