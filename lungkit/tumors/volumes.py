"""Tumors in volumes: propagate a segmentation from slice to slice, and measure its size."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage as ndi
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist
from skimage.measure import find_contours

from lungkit.anatomy import fill_holes
from lungkit.cohorts.clicks import central_click
from lungkit.data import Image, Mask, Volume
from lungkit.tumors.watershed import find_bounding_box, find_ring

# Intensities are normalized to 0 around the tumor in the clicked slice, and to 1 inside it.
TUMOR_PERCENTILE = 70
TUMOR_THRESHOLD = 0.5
MAX_GROWTH = 0.25  # from one slice to the next, as a fraction of the tumor's width
# The propagation stops at the first slice that is below one of these minimums.
MIN_OVERLAP = 0.25  # the fraction of the previous mask that is still above TUMOR_THRESHOLD
MIN_AREA = 0.05  # relative to the clicked slice
MIN_CONTRAST = 0.3
MIN_PROBABILITY = 0.3  # relative to the clicked slice

THICK_SLICE_RATIO = 3  # an axis with this many times the others' spacing is the slice axis


def propagate_tumor(
    volume: Volume,
    start_index: int,
    start_mask: Mask,
    segment_slice: Callable[[int, tuple[int, int]], Mask],
    compute_probability: Callable[[Image, Mask], float] | None = None,
) -> Mask:
    """Extend `start_mask` from slice `start_index` through the slices of the acquired plane.

    In each further slice a pixel is tumor if it meets two of three conditions: it was tumor in the
    previous slice, it has the tumor's intensity, and ``segment_slice(index, point)`` includes it
    for a point where the first two hold. `compute_probability` may give the mean tumor probability
    of a region of a slice.
    """
    plane = volume.acquired_plane
    tumor = np.zeros((volume.count(plane), *start_mask.shape), bool)
    tumor[start_index] = start_mask
    if not start_mask.any() or start_mask.all():
        return tumor
    scan = volume.scan(start_index, plane)
    smoothed = ndi.gaussian_filter(scan.values, 1)
    ring_width = max(3, int(np.sqrt(start_mask.sum()) / 6))
    background = np.median(smoothed[find_ring(start_mask, ring_width)])
    is_bright = np.median(smoothed[start_mask]) >= background
    percentile = TUMOR_PERCENTILE if is_bright else 100 - TUMOR_PERCENTILE
    start_contrast = np.percentile(smoothed[start_mask], percentile) - background or 1
    start_probability = compute_probability(scan.pixels, start_mask) if compute_probability else 0

    def segment_next_slice(index: int, previous: Mask) -> Mask | None:
        scan = volume.scan(index, plane)
        intensities = (ndi.gaussian_filter(scan.values, 1) - background) / start_contrast
        overlap = previous & (intensities > TUMOR_THRESHOLD)
        if overlap.sum() < MIN_OVERLAP * previous.sum():
            return None
        margin = find_ring(previous, max(2, int(MAX_GROWTH * np.sqrt(previous.sum()))))
        thresholded = fill_holes((previous | margin) & (intensities > TUMOR_THRESHOLD))
        segmented = segment_slice(index, central_click(fill_holes(overlap)))
        mask: Mask = np.sum([previous, thresholded, segmented], axis=0) >= 2
        if mask.sum() < MIN_AREA * start_mask.sum() or mask.all():
            return None
        surroundings = np.median(intensities[find_ring(mask, ring_width)])
        if np.percentile(intensities[mask], TUMOR_PERCENTILE) - surroundings < MIN_CONTRAST:
            return None
        if compute_probability and start_probability > 0.5:
            is_probable = (
                compute_probability(scan.pixels, mask) >= MIN_PROBABILITY * start_probability
            )
            return mask if is_probable else None
        return mask

    for step, stop in (1, len(tumor)), (-1, -1):
        for index in range(start_index + step, stop, step):
            mask = segment_next_slice(index, tumor[index - step])
            if mask is None:
                break
            tumor[index] = mask
    return tumor


@dataclass(frozen=True)
class TumorSize:
    """A tumor's size. A value is None if a spacing that it needs is unknown."""

    milliliters: float | None
    diameter_mm: float | None
    """The longest diameter of one connected component in any one slice, as in RECIST."""


def measure_tumor(mask: ArrayLike, spacing_mm: ArrayLike | None) -> TumorSize:
    """Return a tumor's volume in milliliters, and its longest in-plane diameter in millimeters.

    Parameters
    ----------
    mask : array
        (slice, row, col), or one slice, which has a diameter but no volume. The diameter is
        measured in the acquired plane: across the axis whose spacing is at least three times that
        of both others, or else across axis 0.
    spacing_mm : one number per axis of `mask`, or None
        The `spacing_mm` of a Volume or a Scan. An entry of None or 0 is unknown.

    Returns
    -------
    TumorSize

    Examples
    --------
    >>> measure_tumor(np.ones((4, 1, 50)), (5, 1, 0.5))
    TumorSize(milliliters=0.5, diameter_mm=25.0)
    """
    labels = np.asarray(mask)
    spacing = np.zeros(labels.ndim) if spacing_mm is None else np.asarray(spacing_mm, float)
    if labels.ndim not in (2, 3) or spacing.shape != (labels.ndim,) or (spacing < 0).any():
        raise ValueError(
            "Expected a 2-D or 3-D mask and one spacing for each of its axes, none negative; "
            f"got shape {labels.shape} and spacing_mm {spacing_mm!r}."
        )
    if labels.dtype.kind == "f" and (labels % 1).any():
        raise ValueError("mask holds fractions. Threshold it, as in `probability > 0.5`.")
    tumor, is_known = labels > 0, np.isfinite(spacing) & (spacing > 0)
    if not is_known[-2:].all():
        return TumorSize(None, None)
    milliliters = None
    if tumor.ndim == 3 and is_known[0]:
        milliliters = float(tumor.sum() * spacing.prod() / 1000)
        if spacing.max() >= THICK_SLICE_RATIO * np.median(spacing):
            axis = spacing.argmax()
            tumor, spacing = np.moveaxis(tumor, axis, 0), np.delete(spacing, axis)
    slices = [each for each in tumor.reshape(-1, *tumor.shape[-2:]) if each.any()]
    diameters = [_measure_diameter(each, spacing[-2:]) for each in slices]
    return TumorSize(milliliters, max(diameters, default=0.0))


def _measure_diameter(mask: Mask, spacing_mm: ArrayLike) -> float:
    """Return the greatest distance between two points on the contour of one component."""
    padded = np.pad(mask[find_bounding_box(mask, margin=0)], 1)
    contours = (each * spacing_mm for each in find_contours(padded, 0.5, fully_connected="high"))
    return max(float(pdist(each[ConvexHull(each).vertices]).max()) for each in contours)
