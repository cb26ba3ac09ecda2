"""The features by which pixels are clustered: corrected intensity and local mean."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage as ndi

from lungkit.data import Floats, Image, Mask
from lungkit.filters import blur, blur_masked
from lungkit.kmeans import assign, gray_levels, kmeans_levels
from lungkit.tissues.symmetry import Labels

Features = NDArray[np.float32]
Value = TypeVar("Value", bound=np.generic)

# Lengths are in hundredths of the square root of the brain's area, to be independent of resolution.
SURFACE_SIGMA, LOCAL_MEAN_SIGMA = 1.2, 3.5

GRAY_MATTER_QUANTILE = 0.3
SURFACE_COVERAGE = 0.995  # a pixel is at the surface where the blurred mask is below this
BACKGROUND_RATIO = 0.4  # to the median intensity; a darker surface pixel is mostly background
LOCAL_MEAN_WEIGHT = 0.7
MAX_LOCAL_MEAN_OFFSET = 0.12  # without this limit, sharp edges would form clusters of their own
CLIP_QUANTILES = 0.002, 0.995
BIAS_FIT_PIXELS = 4000


def get_unit_length(brain: Mask) -> float:
    """Return a hundredth of the square root of the brain's area: about 1.2 mm, in pixels."""
    return float(np.sqrt(brain.sum())) / 100


def correct_partial_volume(image: Image, brain: Mask) -> Image:
    """Brighten the pixels at the brain's surface, which are part tissue and part background.

    The surface of a brain is gray matter, so no pixel is raised above that intensity. Nearly black
    surface pixels are set to it: resizing creates many, which would form a cluster at one image
    size but not at another.
    """
    coverage = blur(brain.astype(np.float32), SURFACE_SIGMA * get_unit_length(brain))
    gray_matter, median = np.quantile(image[brain], [GRAY_MATTER_QUANTILE, 0.5]).tolist()
    corrected = np.minimum(image / np.maximum(coverage, 0.5), gray_matter)
    corrected[(coverage < SURFACE_COVERAGE) & (image < BACKGROUND_RATIO * median)] = gray_matter
    return np.asarray(np.maximum(image, corrected) * brain)


def bias_field(image: Image, brain: Mask) -> Image:
    """Estimate the multiplicative bias field, which is 1 at the brain's centroid.

    Its logarithm is a plane, fitted alternately with three intensity clusters. A higher-order
    surface would also fit real anatomy.
    """
    stride = int(np.sqrt(brain.sum() / BIAS_FIT_PIXELS)) + 1
    sampled = (brain & (image > 0))[::stride, ::stride]
    if not sampled.any():
        return np.ones_like(image)
    intensities, positions = image[::stride, ::stride][sampled], stride * np.argwhere(sampled)
    centroid = positions.mean(axis=0)
    offsets, slope = positions - centroid, np.zeros(2)
    for _ in range(3):
        corrected = intensities / np.exp(offsets @ slope)
        centers = kmeans_levels(*gray_levels(corrected), 3)[-1]
        expected = centers[assign(corrected, centers)]
        is_tissue = expected > centers[0]  # fluid is too dark to estimate a gain from
        slope = np.linalg.lstsq(offsets[is_tissue], np.log(intensities / expected)[is_tissue])[0]
    rows, cols = np.arange(image.shape[0]) - centroid[0], np.arange(image.shape[1]) - centroid[1]
    return np.outer(np.exp(slope[0] * rows), np.exp(slope[1] * cols)).astype(np.float32)


def pixel_features(image: Image, brain: Mask) -> Features:
    """Compute two features for each brain pixel.

    The first is the intensity, corrected for partial volume and the bias field, and clipped so that
    vessels form no cluster. The second is its local mean after a grayscale closing, which
    distinguishes a thin sulcus from a ventricle.

    Parameters
    ----------
    image : array
        A slice with square pixels.
    brain : bool array
        The pixels to describe, in the shape of `image`.

    Returns
    -------
    (n, 2) array
        The features, in the order of ``image[brain]``.
    """
    if brain.dtype != bool or brain.shape != image.shape or not brain.any():
        raise ValueError(
            f"brain must be a nonempty bool mask of shape {image.shape}, "
            f"got {brain.dtype} of shape {brain.shape} with {np.count_nonzero(brain)} pixels."
        )
    unit_length = get_unit_length(brain)
    intensity = correct_partial_volume(image, brain)
    intensity /= bias_field(intensity, brain)
    low, high = np.quantile(intensity[brain], CLIP_QUANTILES).tolist()
    intensity = np.clip(intensity, low, high) / (high or 1)
    closed = ndi.grey_closing(intensity, 2 * max(1, round(0.8 * unit_length)) + 1)
    local_mean = blur_masked(closed, brain, LOCAL_MEAN_SIGMA * unit_length).clip(
        intensity - MAX_LOCAL_MEAN_OFFSET, intensity + MAX_LOCAL_MEAN_OFFSET
    )
    return np.column_stack([intensity[brain], LOCAL_MEAN_WEIGHT * local_mean[brain]])


def distinct_points(features: Features, step: float) -> tuple[Floats, Floats, Labels]:
    """Quantize feature space to a grid, and merge the pixels of each cell into their mean.

    Parameters
    ----------
    features : (n, features) array
        A row for each pixel.
    step : float
        The side of a grid cell.

    Returns
    -------
    points, weights, point_of_pixel
        The mean and the pixel count of each occupied cell, and each pixel's index into them.

    Examples
    --------
    >>> features = np.array([[0.1, 0.1], [0.3, 0.1], [0.9, 0.7]])
    >>> points, weights, point_of_pixel = distinct_points(features, step=0.5)
    >>> points.tolist(), weights.tolist(), point_of_pixel.tolist()
    ([[0.2, 0.1], [0.9, 0.7]], [2.0, 1.0], [0, 0, 1])
    """
    if not step > 0:
        raise ValueError(f"step must be above 0, got {step}.")
    bins = [((feature - feature.min()) / step).astype(np.intp) for feature in features.T]
    cells = np.ravel_multi_index(bins, [indexes.max() + 1 for indexes in bins])
    counts = np.bincount(cells).astype(float)
    used = counts > 0
    sums = np.column_stack([np.bincount(cells, feature) for feature in features.T])
    return sums[used] / counts[used, None], counts[used], (np.cumsum(used) - 1)[cells]


def to_picture(values: NDArray[Value], brain: Mask) -> NDArray[Value]:
    """Return an image with `values` at the pixels of `brain`, and 0 elsewhere."""
    image = np.zeros(brain.shape, values.dtype)
    image[brain] = values
    return image
