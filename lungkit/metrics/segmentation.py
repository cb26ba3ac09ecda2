"""Segmentation metrics: overlap and boundary distance.

Each takes two masks of one shape, as arrays or tensors. A mask is boolean, or has whole numbers
with 0 as the background. Anything else, such as a probability map, raises ValueError.

Where a metric would be 0 / 0, no pixel could be wrong, and it has its best value. The exception is
the precision of an empty result for a non-empty truth, which is 0.
"""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from lungkit.data import ImageLike
from lungkit.metrics.arrays import to_masks
from lungkit.metrics.quality import mse, psnr


class Confusion(NamedTuple):
    """Pixel counts: true positive, false positive, false negative, true negative."""

    tp: int
    fp: int
    fn: int
    tn: int


def confusion(truth: ImageLike, result: ImageLike) -> Confusion:
    """Count the true and false positive and negative pixels.

    Examples
    --------
    >>> confusion([1, 1, 1, 0, 0], [1, 1, 0, 1, 0])
    Confusion(tp=2, fp=1, fn=1, tn=1)
    """
    truth, result = to_masks(truth=truth, result=result)
    tp = int(np.count_nonzero(truth & result))
    fp = int(np.count_nonzero(result)) - tp
    fn = int(np.count_nonzero(truth)) - tp
    return Confusion(tp, fp, fn, truth.size - tp - fp - fn)


def accuracy(truth: ImageLike, result: ImageLike) -> float:
    """The fraction of all pixels that are classified correctly."""
    tp, fp, fn, tn = confusion(truth, result)
    return (tp + tn) / (tp + fp + fn + tn)


def sensitivity(truth: ImageLike, result: ImageLike) -> float:
    """The fraction of the true foreground that is in the result: TP / (TP + FN)."""
    tp, _, fn, _ = confusion(truth, result)
    return _divide_counts(tp, tp + fn)


def specificity(truth: ImageLike, result: ImageLike) -> float:
    """The fraction of the true background that is outside the result: TN / (TN + FP)."""
    _, fp, _, tn = confusion(truth, result)
    return _divide_counts(tn, tn + fp)


def precision(truth: ImageLike, result: ImageLike) -> float:
    """The fraction of the result that is true foreground: TP / (TP + FP)."""
    tp, fp, fn, _ = confusion(truth, result)
    return tp / (tp + fp) if tp + fp else float(fn == 0)


def dice(truth: ImageLike, result: ImageLike) -> float:
    """The Dice coefficient: the intersection's area over the mean area of the two masks.

    Examples
    --------
    >>> dice([1, 1, 0, 0], [0, 1, 1, 0])
    0.5
    """
    tp, fp, fn, _ = confusion(truth, result)
    return _divide_counts(2 * tp, 2 * tp + fp + fn)


def jaccard(truth: ImageLike, result: ImageLike) -> float:
    """The Jaccard index: intersection over union."""
    tp, fp, fn, _ = confusion(truth, result)
    return _divide_counts(tp, tp + fp + fn)


def border_error(truth: ImageLike, result: ImageLike) -> float:
    """Misclassified pixels over the true area; infinite if only the truth is empty."""
    tp, fp, fn, _ = confusion(truth, result)
    if tp + fn == 0:
        return inf if fp else 0.0
    return (fp + fn) / (tp + fn)


def mask_scores(truth: ImageLike, result: ImageLike) -> dict[str, float]:
    """Return the eight metrics of lesson 02's K-means and watershed study, by name."""
    truth, result = to_masks(truth=truth, result=result)
    metrics = (mse, psnr, accuracy, sensitivity, specificity, precision, dice, border_error)
    return {metric.__name__: metric(truth, result) for metric in metrics}


def hd95(
    truth: ImageLike, result: ImageLike, *, spacing_mm: float | Sequence[float] | None = None
) -> float:
    """The 95th-percentile Hausdorff distance between the boundaries of two masks.

    A mask's boundary is its pixels that share a side with the background. Each boundary pixel has a
    distance to the other mask's boundary. As in MONAI, each mask gives its own 95th percentile,
    and the larger is returned.

    Parameters
    ----------
    truth, result : array
        The masks of one slice or one volume. Additional axes of length 1 are ignored.
    spacing_mm : float or sequence of float, optional
        The pixel spacing: one number, or one for each axis.

    Returns
    -------
    float
        The distance in pixels or, with `spacing_mm`, in mm. It is 0 for two empty masks, and
        infinite for one.

    Examples
    --------
    >>> hd95([[1, 1, 0, 0, 0]], [[0, 0, 0, 1, 1]], spacing_mm=(1.0, 0.5))
    1.475
    """
    from scipy.ndimage import binary_erosion
    from scipy.spatial import KDTree

    masks = to_masks(truth=truth, result=result)
    shape = masks[0].shape
    if np.prod(shape[:-3]) > 1:
        raise ValueError(f"hd95 takes one slice or one volume, not a batch of shape {shape}.")
    # Along an axis of length 1, every pixel would lie on the boundary.
    singleton_axes = [axis for axis, length in enumerate(shape) if length == 1]
    ignored_axes = singleton_axes[: max(len(shape) - 2, 0)]
    masks = [mask.squeeze(tuple(ignored_axes)) for mask in masks]
    spacing = np.asarray(1 if spacing_mm is None else spacing_mm, float)
    if spacing.shape == (len(shape),):
        spacing = np.delete(spacing, ignored_axes)
    if spacing.shape not in ((), (masks[0].ndim,)) or not ((spacing > 0) & (spacing < inf)).all():
        raise ValueError(f"spacing_mm must be a positive number or one per axis, not {spacing_mm}.")

    first, second = (np.argwhere(mask & ~binary_erosion(mask)) * spacing for mask in masks)
    if len(first) == 0 or len(second) == 0:
        return 0.0 if len(first) == len(second) else inf
    directed_distances = KDTree(second).query(first)[0], KDTree(first).query(second)[0]
    return max(float(np.percentile(distances, 95)) for distances in directed_distances)


def _divide_counts(numerator: int, denominator: int) -> float:
    return numerator / denominator if denominator else 1.0
