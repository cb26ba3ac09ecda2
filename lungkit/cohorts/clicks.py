"""Simulated clicks, computed from the true mask, for scoring interactive segmentation."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import distance_transform_edt, find_objects

from lungkit.data import Floats, Mask, Seed
from lungkit.metrics.arrays import to_masks


def central_click(mask: ArrayLike) -> tuple[int, int]:
    """Return the (row, col) that is farthest inside a 2-D mask."""
    depth = _compute_2d_depth(mask)
    return divmod(int(depth.argmax()), depth.shape[1])


def off_center_click(mask: ArrayLike, *, rng: Seed = 0) -> tuple[int, int]:
    """Return a random (row, col) inside a 2-D mask, at half of the maximum depth."""
    depth = _compute_2d_depth(mask)
    deviation = np.where(depth > 0, np.abs(depth - depth.max() / 2), np.inf)
    candidates = np.flatnonzero(deviation <= deviation.min() + 0.5)
    return divmod(int(np.random.default_rng(rng).choice(candidates)), depth.shape[1])


def find_next_click(
    truth: ArrayLike, prediction: ArrayLike, *, spacing_mm: Sequence[float] | None = None
) -> tuple[tuple[int, ...], bool] | None:
    """Return the corrective click: the deepest point of the false negatives or false positives.

    Parameters
    ----------
    truth, prediction : array
        Masks of one shape, with any number of dimensions.
    spacing_mm : sequence of float, optional
        The spacing along each axis. By default, depth is measured in pixels.

    Returns
    -------
    (point, is_positive) or None
        `is_positive` is True if `point` is inside `truth`. None if the masks are equal.

    Examples
    --------
    >>> find_next_click([1, 1, 0, 0, 0, 0], [0, 1, 0, 1, 1, 1])
    ((4,), False)
    """
    truth, prediction = to_masks(truth=truth, prediction=prediction)
    depth = _compute_depth(truth & ~prediction, spacing_mm)
    depth += _compute_depth(prediction & ~truth, spacing_mm)
    if not depth.any():
        return None
    point = tuple(int(index) for index in np.unravel_index(depth.argmax(), depth.shape))
    return point, bool(truth[point])


def _compute_2d_depth(mask: ArrayLike) -> Floats:
    foreground = np.asarray(mask) > 0
    if foreground.ndim != 2 or not foreground.any():
        raise ValueError(f"mask must be 2-D and not empty; its shape is {foreground.shape}.")
    return _compute_depth(foreground)


def _compute_depth(mask: Mask, spacing_mm: Sequence[float] | None = None) -> Floats:
    """Return each pixel's distance to the nearest pixel outside the mask or the array."""
    depth = np.zeros(mask.shape)
    # Padding an axis of length 1 would limit every depth to one pixel.
    padding = [(int(length > 1),) * 2 for length in mask.shape]
    for box in find_objects(mask.astype(np.uint8)):  # the bounding box, if the mask is not empty
        padded = np.pad(mask[box], padding)
        depth[mask] = distance_transform_edt(padded, spacing_mm)[padded]
    return depth
