"""Step 1: resample a chest radiograph to pixels of 1 mm, and normalize its intensities."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage as ndi
from skimage.morphology import convex_hull_image

from lungkit.cohorts.failures import call_or_default
from lungkit.cropping import get_isotropic_shape
from lungkit.data import (
    Floats,
    Image,
    ImageLike,
    Mask,
    Scan,
    as_image,
    fit_shape,
    resize,
    resize_mask,
)
from lungkit.filters import Pixels, blur, blur_masked
from lungkit.lungs import NoLungsFound, segment_lungs
from lungkit.ribs import suppress_ribs

Spacing = float | tuple[float, float]

ADULT_LUNG_AREA_MM2 = 38_600  # the median of both lungs together in JSRT
MIN_SIDE_MM, MAX_SIDE_MM = 50, 1200  # of a radiograph
_MIN_SPACING_MM, _MAX_SPACING_MM = 0.01, 10
_MAX_DETECTOR_SPACING_MM = 0.25  # X-ray detectors have no coarser pixels
_INFANT_SPAN_MM, _CHILD_SPAN_MM, _MAX_SPAN_MM = 80, 165, 400  # of both lungs; an adult has 280
_WORKING_SIZE = 512  # of the lung and rib networks


@dataclass(frozen=True, eq=False)
class PreparedRadiograph:
    """A radiograph on a grid of 1 mm. Each normalized image is computed when it is first read.

    Attributes
    ----------
    depth : array
        The distance to the border of the lung fields in mm, negative outside them.
    searched : bool array
        The region that the network searches.
    pixel_mm : array
        The height and width of a pixel of the input image.
    is_spacing_estimated : bool
        Whether `pixel_mm` comes from the size of the lungs, and not from a stated spacing.
    rib_weight : float
        The fraction of the estimated bone that is subtracted.
    working_image, working_lungs : array
        The radiograph and its lung fields at 512 pixels, which the rib network reads.
    """

    depth: Image
    searched: Mask
    pixel_mm: Floats
    is_spacing_estimated: bool
    rib_weight: float
    working_image: Image
    working_lungs: Mask

    @property
    def lungs(self) -> Mask:
        """The lung fields."""
        return self.depth > 0

    @property
    def interior(self) -> Mask:
        """The lung fields without their outer 3 mm, which may contain chest wall."""
        return self.depth > 3

    @cached_property
    def radiograph(self) -> Image:
        """The input's own intensities."""
        return resize(self.working_image, self.depth.shape)

    @cached_property
    def soft_tissue(self) -> Image:
        """`radiograph` after rib suppression."""
        suppressed = suppress_ribs(self.working_image, self.rib_weight, self.working_lungs)
        return resize(suppressed, self.depth.shape)

    @cached_property
    def film(self) -> Image:
        """`radiograph`, normalized: 0 is the surrounding lung, and a typical nodule is 0.7."""
        return normalize_locally(self.radiograph, self.radiograph, self.interior)

    @cached_property
    def soft(self) -> Image:
        """`soft_tissue`, normalized like `film`."""
        return normalize_locally(self.soft_tissue, self.radiograph, self.interior)

    @cached_property
    def whole(self) -> Image:
        """`soft_tissue`, normalized over the whole chest for the network."""
        (image,) = standardize_appearance([self.soft_tissue], self.interior)
        contrast = blur(compute_detail_root(image), 14) ** 2
        unit = 10 * (contrast + contrast[self.interior].mean() / 4) + np.float32(1e-6)
        return np.asarray((image - blur(image, 16)) / unit)

    def to_mm(self, pixels: ArrayLike) -> Floats:
        """Convert (row, col) points of the input image to this grid."""
        return (np.asarray(pixels, float) + 0.5) * self.pixel_mm - 0.5

    def to_pixels(self, points: ArrayLike) -> Floats:
        """Convert (row, col) points of this grid to the input image."""
        return (np.asarray(points, float) + 0.5) / self.pixel_mm - 0.5

    def position(self) -> tuple[Image, Image]:
        """Return maps of the height (apex 0, base 1) and the side (midline 0, chest wall 1)."""
        rows, cols = np.nonzero(self.lungs)
        row, col = np.indices(self.depth.shape)
        height = (row - rows.min()) / (np.ptp(rows) + 1)
        side = np.abs(2 * col - cols.min() - cols.max()) / (np.ptp(cols) + 1)
        return height.astype(np.float32), side.astype(np.float32)


def prepare_chest(
    image: ImageLike,
    spacing_mm: Spacing | None = None,
    *,
    rib_weight: float = 1.0,
    lungs: Mask | None = None,
) -> PreparedRadiograph:
    """Segment the lungs and resample the radiograph to pixels of 1 mm.

    Parameters
    ----------
    image, spacing_mm, lungs
        As in `detect_nodules`.
    rib_weight : float
        The fraction of the estimated bone to subtract. 0 leaves the ribs in.

    Returns
    -------
    PreparedRadiograph
    """
    pixels = as_image(image, min_size=32)
    if lungs is not None and np.shape(lungs) != pixels.shape:
        raise ValueError(f"lungs must have the shape {pixels.shape}, got {np.shape(lungs)}.")
    if not 0 <= rib_weight < np.inf:
        raise ValueError(f"rib_weight must be 0 or more, got {rib_weight}.")
    if spacing_mm is None and isinstance(image, Scan):
        spacing_mm = image.spacing_mm
    spacing = None if spacing_mm is None else _validate_spacing(spacing_mm)

    stated = None if spacing is None else _apply_stated_spacing(pixels, spacing, lungs)
    working_image, working_lungs, grid = stated or _apply_estimated_spacing(pixels, spacing, lungs)
    fields = resize_mask(working_lungs, grid)
    depth = ndi.distance_transform_edt(fields) - ndi.distance_transform_edt(~fields)
    chest = PreparedRadiograph(
        depth=depth.astype(np.float32),
        searched=estimate_lung_extent(fields) if lungs is None else fields,
        pixel_mm=np.divide(grid, pixels.shape),
        is_spacing_estimated=stated is None,
        rib_weight=rib_weight,
        working_image=working_image,
        working_lungs=working_lungs,
    )
    if not chest.interior.any() or np.ptp(chest.radiograph[chest.interior]) < 1e-4:
        raise NoLungsFound("the image is constant inside the lung mask")
    return chest


def estimate_spacing(lungs: Mask) -> float:
    """Return the pixel size in mm that gives the mask `lungs` the area of an adult's lungs."""
    if not np.any(lungs):
        raise NoLungsFound("the lung mask is empty")
    return float(np.sqrt(ADULT_LUNG_AREA_MM2 / np.count_nonzero(lungs)))


def is_spacing_plausible(
    spacing_mm: ArrayLike, lungs: Mask, shape: ArrayLike | None = None
) -> bool:
    """Return whether `spacing_mm` gives the mask `lungs` the size of a person's lungs.

    `shape` is that of the image to which `spacing_mm` refers, if `lungs` has been resized.
    A spacing of exactly 1 mm is rejected, because libraries write it when they know none.
    """
    spacing = np.asarray(spacing_mm, float)
    sides_mm = spacing * (lungs.shape if shape is None else shape)
    (box,) = ndi.find_objects(lungs.view(np.uint8))
    span_mm = max(np.divide(lungs[box].shape, lungs.shape) * sides_mm)
    # A downsampled image that kept its detector's spacing looks like an infant's, and is far
    # more common. A spacing coarser than any detector's was updated with the downsampling.
    min_span_mm = _INFANT_SPAN_MM if spacing.min() > _MAX_DETECTOR_SPACING_MM else _CHILD_SPAN_MM
    return bool(min_span_mm <= span_mm <= _MAX_SPAN_MM and (spacing != 1).any())


def estimate_lung_extent(fields: Mask, below_mm: int = 35, margin_mm: int = 6) -> Mask:
    """Return the region that may contain lung, also behind the heart and the diaphragm.

    It is the convex hull of `fields`, extended downward by `below_mm` and dilated by `margin_mm`.
    """
    hull = convex_hull_image(fields, offset_coordinates=False)
    lowered = ndi.maximum_filter1d(hull, below_mm + 1, 0, mode="constant", origin=below_mm // 2)
    return np.asarray(ndi.maximum_filter(lowered, 2 * margin_mm + 1))


def normalize_locally(image: Image, reference: Image, lungs: Mask) -> Image:
    """Subtract the local mean of `image`, and divide by the local contrast of `reference`."""
    detail = np.abs(blur(reference, 1) - blur(reference, 3))  # too fine for a nodule to change it
    # The lower limit keeps the noise of flat regions from being amplified.
    contrast = np.maximum(average_in_lungs(detail, lungs, 25), 0.2 * detail[lungs].mean() + 1e-6)
    return np.asarray((image - average_in_lungs(image, lungs, 20)) / (8 * contrast))


def average_in_lungs(image: Image, lungs: Mask, sigma: float) -> Image:
    """Return the Gaussian-weighted local mean, in which other pixels have almost no weight."""
    return blur_masked(image, lungs, sigma, outside_weight=1e-3)


def compute_detail_root(image: Pixels) -> Pixels:
    """Return the square root of the fine detail, whose mean one strong edge hardly raises."""
    return abs(blur(image, 1) - blur(image, 3)) ** 0.5  # type: ignore[no-any-return]


def standardize_appearance(images: list[Image], lungs: Mask) -> list[Image]:
    """Give each image a standard tone curve and sharpness, however it was processed."""
    region = estimate_lung_extent(lungs)
    return [_standardize_sharpness(_equalize_histogram(image, region), lungs) for image in images]


def _equalize_histogram(image: Image, region: Mask, strength: float = 0.6) -> Image:
    """Partly equalize the histogram of `region`, which raises the contrast behind the heart."""
    fractions = np.linspace(0, 1, 9)
    quantiles = np.quantile(blur(image, 2)[region], fractions)
    minimum, span = quantiles[0], np.ptp(quantiles) + 1e-6
    inputs = np.linspace(-1, 2, 601)  # 0 and 1 are the region's extremes; beyond, the slope is 1
    equalized = np.interp(inputs, (quantiles - minimum) / span, fractions)
    equalized += inputs - inputs.clip(0, 1)
    outputs = ndi.gaussian_filter1d(strength * equalized + (1 - strength) * inputs, 10)
    return np.asarray(np.interp((image - minimum) / span, inputs, outputs), np.float32)


def _standardize_sharpness(image: Image, lungs: Mask) -> Image:
    """Scale three fine frequency bands to their usual amplitude relative to a fourth."""
    usual_ratios = np.array([0.33, 0.33, 0.5])  # measured on unprocessed radiographs
    blurred = [image, *(blur(image, sigma) for sigma in (1, 2, 4, 8))]
    bands = [finer - coarser for finer, coarser in pairwise(blurred)]
    amplitudes = np.array([np.median(np.abs(band[lungs])) for band in bands]) + 1e-9
    gains = (usual_ratios * amplitudes[3] / amplitudes[:3]).clip(max=4).astype(np.float32)
    return np.asarray(blurred[3] + np.tensordot(gains, bands[:3], axes=1))


def _validate_spacing(spacing_mm: Spacing) -> list[float]:
    spacing = np.asarray(spacing_mm, float)
    is_in_range = (spacing >= _MIN_SPACING_MM) & (spacing <= _MAX_SPACING_MM)
    if spacing.shape not in {(), (2,)} or not is_in_range.all():
        raise ValueError(
            f"spacing_mm must be 1 or 2 sizes from {_MIN_SPACING_MM} to {_MAX_SPACING_MM}, "
            f"got {spacing_mm}."
        )
    return list(np.broadcast_to(spacing, 2))


def _apply_stated_spacing(
    pixels: Image, spacing: list[float], lungs: Mask | None
) -> tuple[Image, Mask, tuple[int, ...]] | None:
    """Return the working image, its lungs and its sides in mm; None if `spacing` is implausible."""
    grid = tuple(round(side) for side in np.multiply(spacing, pixels.shape))
    if min(grid) < MIN_SIDE_MM or max(grid) > MAX_SIDE_MM:
        return None
    image = resize(pixels, fit_shape(grid, _WORKING_SIZE))
    # `lungs` may be a part of the lungs, so the size is judged by a segmentation, if there is one.
    segmented = (
        segment_lungs(image) if lungs is None else call_or_default(None, segment_lungs, image)
    )
    if segmented is not None and not is_spacing_plausible(spacing, segmented, pixels.shape):
        return None
    return image, _resize_lungs(segmented if lungs is None else lungs, image.shape), grid


def _apply_estimated_spacing(
    pixels: Image, spacing: list[float] | None, lungs: Mask | None
) -> tuple[Image, Mask, tuple[int, ...]]:
    """Return the same by `estimate_spacing`. `spacing` gives only the pixels' aspect ratio."""
    image = resize(pixels, fit_shape(get_isotropic_shape(pixels.shape, spacing), _WORKING_SIZE))
    fields = _resize_lungs(segment_lungs(image) if lungs is None else lungs, image.shape)
    grid = tuple(round(size * estimate_spacing(fields)) for size in image.shape)
    if max(grid) > MAX_SIDE_MM:
        raise ValueError("The lungs are too small to estimate a scale from. Pass spacing_mm.")
    return image, fields, grid


def _resize_lungs(lungs: ArrayLike | None, shape: tuple[int, ...]) -> Mask:
    resized = resize_mask(np.asarray(lungs, bool), shape)
    if resized.mean() < 0.01:
        raise NoLungsFound("the lung mask covers less than 1% of the image")
    return resized
