"""Marker-controlled watershed, with markers from K-means, from votes or from clicks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage as ndi
from skimage.morphology import local_minima, reconstruction
from skimage.segmentation import watershed

from lungkit.anatomy import WORKING_SIZE, fill_holes
from lungkit.data import Floats, Image, ImageLike, Mask, as_image
from lungkit.kmeans import assign, kmeans

OUTSIDE, INSIDE = 1, 2
Labels = NDArray[np.int32]
#: The index of each clicked pixel or voxel, and whether the click is positive.
Clicks = Mapping[tuple[int, ...], bool]

# All lengths are in pixels at the working size. First those of the classic method.
CORE_RADIUS, SEARCH_RADIUS = 6, 35
OPENING_RADIUS, EROSION_RADIUS, DILATION_RADIUS = 2, 8, 12
# A corrective click's marker is a disk that reaches the contour, up to this radius.
MAX_MARKER_RADIUS = 10
CORRECTION_RATIO = 4  # the radius of the region that is labeled anew, in marker radii
# A negative click may remove pixels up to this many times as far from it as from a positive one.
REMOVAL_DISTANCE_RATIO = 2


@dataclass(frozen=True)
class Flood:
    """The result of `compute_watershed`, with the order in which the pixels were flooded."""

    labels: Labels
    """The catchment basin of each pixel."""
    flood_levels: Floats
    """The level at which each pixel joined its basin."""

    def at(self, level: float) -> Labels:
        """Return the labels of the pixels that are flooded at `level`, and 0 elsewhere."""
        return np.where(self.flood_levels <= level, self.labels, 0)


def compute_watershed(image: ArrayLike, markers: ArrayLike | None = None) -> Flood:
    """Compute a watershed transform that can be replayed level by level.

    Parameters
    ----------
    image : 2-D array
        The height of each pixel, usually a gradient magnitude.
    markers : 2-D integer array, optional
        A label at each seed pixel and 0 elsewhere. By default each local minimum is a marker.

    Returns
    -------
    Flood

    Examples
    --------
    >>> compute_watershed([[1, 2, 6, 5, 3, 0]]).at(2).tolist()
    [[1, 1, 0, 0, 0, 2]]
    """
    heights = np.array(image, np.float64)
    if heights.ndim != 2 or heights.size == 0 or not np.isfinite(heights).all():
        raise ValueError("image must be a 2-D array without NaN or infinity.")
    if markers is None:
        markers = ndi.label(local_minima(heights, connectivity=1) | (heights == heights.min()))[0]
    labels = np.asarray(markers, np.int32)
    if labels.shape != heights.shape or not labels.any():
        raise ValueError(f"markers must have shape {heights.shape} and at least one label.")
    # A pixel's flood level is the maximum height on the lowest path from a marker to it.
    seed = np.where(labels > 0, heights, heights.max())
    flood_levels = reconstruction(seed, heights, "erosion", ndi.generate_binary_structure(2, 1))
    return Flood(watershed(heights, labels), flood_levels)


def edge_strength(image: ImageLike, *, sigma: float = 0.0) -> Image:
    """Return the gradient magnitude of `image` after a Gaussian blur of `sigma` pixels."""
    pixels = as_image(image, min_size=2)
    if not sigma >= 0:
        raise ValueError(f"sigma must be 0 or more, not {sigma}.")
    return np.asarray(np.hypot(*np.gradient(ndi.gaussian_filter(pixels, sigma))))


def segment_classic(image: Image, point: tuple[int, int], n_clusters: int = 4) -> tuple[Mask, Mask]:
    """Return the cleaned K-means cluster at `point`, and its refinement by a watershed.

    These are the five steps of lesson 02, section 5. Nothing in them is learned.
    """
    clicked = np.zeros(image.shape, bool)
    clicked[point] = True
    box = find_bounding_box(clicked, margin=SEARCH_RADIUS + 1)
    smoothed, seed = ndi.gaussian_filter(image[box], 1.5), clicked[box]
    distance = ndi.distance_transform_edt(~seed)
    core, search_region = distance <= CORE_RADIUS, distance <= SEARCH_RADIUS

    clusters = assign(smoothed, kmeans(smoothed, n_clusters, mask=search_region).centers)
    cluster = fill_holes((clusters == clusters[seed]) & search_region)
    components, _ = ndi.label(ndi.binary_opening(cluster, iterations=OPENING_RADIUS) | core)
    rough_mask, refined_mask = np.zeros((2, *image.shape), bool)
    rough_mask[box] = components == components[seed]

    sure_foreground = ndi.binary_erosion(rough_mask[box], iterations=EROSION_RADIUS) | core
    possible = ndi.binary_dilation(rough_mask[box], iterations=DILATION_RADIUS) & search_region
    markers = np.where(sure_foreground, INSIDE, np.where(possible, 0, OUTSIDE))
    refined_mask[box] = watershed(edge_strength(smoothed), markers) == INSIDE
    return rough_mask, refined_mask


def place_markers(votes: Image, *, sure: float = 0.7, unlikely: float = 0.08) -> Labels:
    """Return INSIDE from `sure` times the maximum of `votes`, OUTSIDE below `unlikely`, else 0."""
    # The blur leaves an unmarked strip even where all proposals agree.
    smoothed = ndi.gaussian_filter(votes, 1.0, truncate=2)
    return np.where(smoothed >= sure * smoothed.max(), INSIDE, smoothed < unlikely).astype(np.int32)


def refine_with_watershed(image: Image, votes: Image) -> Mask:
    """Return the mask whose contour is the strongest edge between the markers of `votes`."""
    box = find_bounding_box(votes > 0.01, margin=4)
    markers = place_markers(votes[box])
    basin = watershed(edge_strength(image[box]), markers) == INSIDE
    tumor = np.zeros(image.shape, bool)
    # Edge pixels are half tumor: a threshold below 0.5 includes them, and the blur removes spurs.
    tumor[box] = ndi.gaussian_filter(basin.astype(np.float32), 1.0, truncate=2) > 0.35
    tumor[box] |= markers == INSIDE
    return tumor


def apply_clicks(
    values: NDArray[Any], mask: Mask, clicks: Clicks, spacing: Sequence[float]
) -> None:
    """Change `mask` in place so that it agrees with all `clicks`, in a slice or a volume.

    Around each click that `mask` contradicts, a watershed of the gradient of `values` labels the
    pixels anew, with the click as a marker. `spacing` is the step along each axis, in any unit.
    """
    # The side of a pixel at the working size, in the unit of `spacing`.
    unit = max(min(spacing), np.median(np.multiply(mask.shape, spacing)) / WORKING_SIZE)
    steps = np.divide(spacing, unit)
    for point, is_positive in clicks.items():
        if mask[point] != is_positive:
            opposite_points = [other for other in clicks if clicks[other] != is_positive]
            _flip_region(values, mask, point, opposite_points, steps)


def _flip_region(
    values: NDArray[Any],
    mask: Mask,
    point: tuple[int, ...],
    fixed_points: list[tuple[int, ...]],
    steps: Floats,
) -> None:
    """Invert `mask` in the catchment basin of `point`, but not near one of `fixed_points`."""
    margins = np.ceil(CORRECTION_RATIO * MAX_MARKER_RADIUS / steps).astype(int)
    starts, stops = np.maximum(point - margins, 0), np.minimum(point + margins + 1, mask.shape)
    box = tuple(map(slice, starts, stops))

    def compute_distances(center: tuple[int, ...]) -> Floats:
        axes = zip(np.ogrid[box], center, steps, strict=True)
        return np.asarray(np.sqrt(sum(((grid - index) * step) ** 2 for grid, index, step in axes)))

    new_value, distances = not mask[point], compute_distances(point)
    has_new_value = mask[box] == new_value
    radius = distances[has_new_value].min(initial=MAX_MARKER_RADIUS)
    # In a slice, a click near the contour may remove a whole lobe. In a volume, that reach would
    # also remove correct voxels in the other slices.
    is_local = new_value or mask.ndim == 3
    reach, ratio = (radius, 1) if is_local else (MAX_MARKER_RADIUS, REMOVAL_DISTANCE_RATIO)
    may_change = ~has_new_value & (distances < CORRECTION_RATIO * reach)
    for other in fixed_points:
        may_change &= distances < ratio * compute_distances(other)
    markers = np.where(has_new_value, INSIDE, OUTSIDE)
    markers[may_change] = np.where(distances[may_change] <= radius, INSIDE, 0)

    smoothed = ndi.gaussian_filter(np.nan_to_num(values[box].astype(np.float32)), 1 / steps)
    gradient = sum((ndi.sobel(smoothed, axis) / step) ** 2 for axis, step in enumerate(steps))
    basins = watershed(gradient, markers, mask=ndi.binary_dilation(may_change))
    mask[box][may_change & (basins == INSIDE)] = new_value


def find_ring(mask: Mask, width: int) -> Mask:
    """Return the pixels outside `mask` that are at most `width` rows and columns from it."""
    ring, box = np.zeros_like(mask), find_bounding_box(mask, margin=width)
    ring[box] = ndi.maximum_filter(mask[box], 2 * width + 1) & ~mask[box]
    return ring


def find_bounding_box(mask: Mask, *, margin: int) -> tuple[slice, ...]:
    """Return the row and column slices that enclose a nonempty 2-D mask, plus `margin`."""
    spans = (np.flatnonzero(mask.any(axis=axis)) for axis in (1, 0))
    return tuple(slice(max(span[0] - margin, 0), span[-1] + margin + 1) for span in spans)
