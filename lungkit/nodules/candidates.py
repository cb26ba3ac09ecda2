"""Steps 2 and 3: find bright round spots, and segment each by clustering watershed.

For the segmentation, each candidate is resampled to a patch in which its radius is about
`EXPECTED_RADIUS` pixels.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage as ndi
from skimage.segmentation import watershed

from lungkit.data import Floats, Image, Mask
from lungkit.filters import blur
from lungkit.metrics.froc import compute_distances
from lungkit.nodules.chest import PreparedRadiograph, average_in_lungs

DIAMETERS_MM = (7.0, 10.0, 14.0, 20.0, 28.0, 40.0, 56.0)
_SMALL_PEAK_COUNT, _LARGE_PEAK_COUNT = 65, 15  # at the first three diameters, and at the others
_DUPLICATE_DISTANCE_MM = 3

PATCH_SIZE, EXPECTED_RADIUS = 41, 8.0
CENTER = PATCH_SIZE // 2
OFFSETS = np.indices((PATCH_SIZE, PATCH_SIZE), dtype=np.float32) - CENTER
RADII = np.hypot(*OFFSETS)
_MIN_DIAMETER_MM = 10  # smaller candidates are magnified no further
_THRESHOLD_FRACTION = 0.35  # of the intensity at a candidate's center


@dataclass(frozen=True, eq=False)
class Candidates:
    """Possible nodules, strongest first.

    `points` holds each (row, col) on the grid of 1 mm, `diameters` the size in mm with the highest
    response, and `strengths` that response.
    """

    points: Floats
    diameters: Floats
    strengths: Floats

    def __len__(self) -> int:
        return len(self.points)


@dataclass(frozen=True, eq=False)
class Outlines:
    """The stages of every candidate's segmentation, as stacks of patches.

    `relief` is the smoothed soft tissue without its slope. `basins` labels the watershed basins of
    the thresholded region. `regions` are the final masks. `pixel_mm` is each patch's pixel size.
    """

    relief: Image
    basins: NDArray[np.int32]
    regions: Mask
    pixel_mm: Floats

    @property
    def diameters(self) -> Floats:
        """The diameter in mm of a disk with each region's area."""
        return np.asarray(2 * np.sqrt(self.regions.sum(axis=(1, 2)) / np.pi) * self.pixel_mm)


def compute_curvatures(image: Image, sigma: float) -> tuple[Image, Image]:
    """Return the downward curvature of the blurred image in its flattest and steepest direction.

    These are the Hessian's eigenvalues, negated, times ``sigma**2`` so that scales are comparable.
    Both are positive on a nodule. Along a rib or a vessel the first is zero.
    """
    d_row, d_col = np.gradient(blur(image, sigma), axis=(-2, -1))
    d_row_row, d_row_col = np.gradient(d_row, axis=(-2, -1))
    d_col_col = np.gradient(d_col, axis=-1)
    mean = -(d_row_row + d_col_col) / 2
    root = np.sqrt(((d_row_row - d_col_col) / 2) ** 2 + d_row_col**2)
    return sigma**2 * (mean - root), sigma**2 * (mean + root)


def enhance_nodules(image: Image, lungs: Mask, diameter_mm: float) -> Image:
    """Return the flattest curvature at one scale, over the mean absolute curvature nearby.

    Parameters
    ----------
    image, lungs : array
        A normalized image with pixels of 1 mm, and its lung fields.
    diameter_mm : float
        The size of the nodules to enhance.
    """
    return _compute_blob_responses(image, lungs, diameter_mm)[1]


def find_candidates(chest: PreparedRadiograph) -> Candidates:
    """Return up to 80 peaks of the soft-tissue image's enhancement.

    Large diameters have their own peaks, which small spots on a mass would otherwise displace.
    Those use the curvature itself, since a mass would dominate its own local mean.
    """
    responses = [_compute_blob_responses(chest.soft, chest.depth > 2, d) for d in DIAMETERS_MM]
    curvature, enhancement = np.stack(responses, axis=1)
    small = _find_interior_peaks(enhancement[:3].max(axis=0), chest)[:_SMALL_PEAK_COUNT]
    large = _find_interior_peaks(curvature[3:].max(axis=0), chest)[:_LARGE_PEAK_COUNT]
    is_new = (compute_distances(large, small) > _DUPLICATE_DISTANCE_MM).all(axis=1)
    points = np.vstack([small, large[is_new]])
    rows, cols = points.T
    diameters = np.take(DIAMETERS_MM, curvature[:, rows, cols].argmax(axis=0))
    strengths = enhancement[:, rows, cols].max(axis=0).astype(float)
    order = np.argsort(-strengths, kind="stable")
    return Candidates(points[order].astype(float), diameters[order], strengths[order])


def find_peaks(values: Image, region: Mask, window_size: int) -> NDArray[np.intp]:
    """Return the (row, col) of the local maxima in `region`, highest first."""
    values = np.where(region, values, -np.inf)
    is_peak = (values == ndi.maximum_filter(values, window_size)) & region
    return np.argwhere(is_peak)[np.argsort(-values[is_peak], kind="stable")]


def outline_candidates(chest: PreparedRadiograph, candidates: Candidates) -> Outlines:
    """Segment every candidate: threshold it, split it by watershed, and merge the near basins."""
    pixel_mm = np.maximum(candidates.diameters, _MIN_DIAMETER_MM) / 2 / EXPECTED_RADIUS
    in_lungs = extract_patches(chest.depth, candidates.points, pixel_mm) > 0
    patches = extract_patches(chest.soft, candidates.points, pixel_mm)
    relief = blur(remove_slope(patches, in_lungs), 1.2)
    basins, regions = np.zeros(relief.shape, np.int32), np.zeros(relief.shape, bool)
    for index, patch in enumerate(relief):
        is_bright = patch >= _THRESHOLD_FRACTION * patch[RADII <= 3].mean()
        rough_region = _keep_central_component(is_bright & in_lungs[index] & (RADII < CENTER - 2))
        basins[index] = watershed(-patch, mask=rough_region)
        regions[index] = _merge_basins(patch, basins[index])
    return Outlines(relief, basins, regions, pixel_mm)


def extract_patches(image: Image, points: Floats, pixel_mm: Floats) -> Image:
    """Return a patch around each of `points`, each with its own pixel size."""
    coordinates = points.T[:, :, None, None] + OFFSETS[:, None] * pixel_mm[:, None, None]
    return np.asarray(ndi.map_coordinates(image, coordinates, order=1, mode="nearest"))


def remove_slope(patches: Image, in_lungs: Mask) -> Image:
    """Subtract from each patch the least-squares plane through the lung around its candidate."""
    terms = np.stack([np.ones_like(RADII), *OFFSETS]).reshape(3, -1)
    is_around = (RADII > 1.25 * EXPECTED_RADIUS) & (RADII <= CENTER)
    weighted = (is_around * (in_lungs + np.float32(0.01))).reshape(-1, 1, PATCH_SIZE**2) * terms
    plane = np.linalg.solve(weighted @ terms.T, weighted @ patches.reshape(-1, PATCH_SIZE**2, 1))
    return np.asarray(patches - (plane[:, :, 0] @ terms).reshape(patches.shape))


def _compute_blob_responses(image: Image, lungs: Mask, diameter_mm: float) -> tuple[Image, Image]:
    """Return the flattest curvature, and the enhancement."""
    sigma = diameter_mm / 8**0.5  # the scale at which a disk responds most
    flattest, steepest = compute_curvatures(image, sigma)
    clutter = average_in_lungs(np.abs(flattest + steepest) / 2, lungs, sigma=20) + 1e-3
    return flattest, flattest / clutter


def _find_interior_peaks(values: Image, chest: PreparedRadiograph) -> NDArray[np.intp]:
    """Exclude maxima on the lung border, which are slopes that continue outside the mask."""
    peaks = find_peaks(values, chest.lungs, window_size=15)
    return peaks[chest.depth[tuple(peaks.T)] > 1]


def _merge_basins(patch: Image, basins: NDArray[np.int32]) -> Mask:
    """Join to the central basin those whose maximum lies within `EXPECTED_RADIUS`."""
    brightest_first = np.argsort(-patch, axis=None)
    labels, first_indices = np.unique(basins.ravel()[brightest_first], return_index=True)
    is_near = RADII.ravel()[brightest_first[first_indices]] <= EXPECTED_RADIUS
    cluster = np.isin(basins, labels[is_near]) | (basins == basins[CENTER, CENTER])
    return _keep_central_component(cluster & (basins > 0))


def _keep_central_component(mask: Mask) -> Mask:
    """Return the connected component at the center, which always includes a disk of radius 2."""
    components, _ = ndi.label(mask | (RADII <= 2))
    return np.asarray(components == components[CENTER, CENTER])
