"""Detect a lesion as a bright, solid region that is absent from the contralateral hemisphere."""

import numpy as np
from scipy import ndimage as ndi
from skimage.morphology import convex_hull_image

from lungkit.anatomy import depth_inside, find_midline, resample_isotropic
from lungkit.data import Image, ImageLike, Mask, as_image, resize, resize_mask
from lungkit.filters import blur_masked

# The slice is resized so that the brain is BRAIN_WIDTH pixels wide; lengths are in those pixels.
BRAIN_WIDTH = 64
SURFACE_DEPTH = 2.5  # shallower pixels are ignored
FULL_WEIGHT_DEPTH = 6  # shallower pixels may be scalp, and have a lower weight
CONTRALATERAL_WINDOW = 7  # tolerates normal asymmetry
EXCESS_SIGMA = 2.0
MIDLINE_ANGLES = np.radians(np.arange(-15, 16, 3))

# Intensities are relative to the brain's median.
MIN_EXCESS, MIN_EXCESS_PER_IQR = 0.04, 0.4  # a lesion's excess must be above both
MIN_TISSUE_INTENSITY = 0.5  # darker pixels are fluid or background
MAX_BIAS_SLOPE = 0.003  # per pixel; a steeper slope is a large tumor, not a bias field
BORDER_LEVEL = 0.45  # the lesion's threshold: 0 is the brain's median, 1 the core's


def mirror_image(image: Image, brain: Mask) -> Image:
    """Reflect a slice about the near-vertical axis through the brain that matches it best."""
    centroid = np.array(ndi.center_of_mass(brain))

    def reflect_at_angle(angle: float) -> Image:
        cos, sin = np.cos(2 * angle), np.sin(2 * angle)
        matrix = np.array([[cos, sin], [sin, -cos]])
        return np.asarray(
            ndi.affine_transform(image, matrix, centroid - matrix @ centroid, order=1)
        )

    reflections = map(reflect_at_angle, MIDLINE_ANGLES)
    return min(reflections, key=lambda reflection: np.abs(reflection - image).sum())


def find_lesion(image: ImageLike, brain: Mask, *, min_excess: float | None = None) -> Mask:
    """Segment the lesion of an upright axial or coronal slice.

    Its core is where the intensity most exceeds both the mirror image and the brain's median. The
    lesion is the convex hull of the bright region around the core, since its interior may be dark.

    Parameters
    ----------
    image : array or Scan
        The slice.
    brain : bool array
        The brain, in the shape of `image`.
    min_excess : float, optional
        The core's minimum excess, as a fraction of the brain's median. The default is proportional
        to the brain's interquartile range.

    Returns
    -------
    bool array
        The lesion; empty if none is found.

    Examples
    --------
    >>> from lungkit.anatomy import brain_mask
    >>> from lungkit.data import load_sample
    >>> scan = load_sample("brain1")
    >>> bool(find_lesion(scan, brain_mask(scan))[scan.mask].mean() > 0.8)
    True
    """
    pixels, brain = as_image(image), np.asarray(brain, bool)
    if brain.shape != pixels.shape:
        raise ValueError(f"brain must have the shape {pixels.shape}, got {brain.shape}.")
    if min_excess is not None and not min_excess >= 0:
        raise ValueError(f"min_excess must be at least 0, got {min_excess}.")
    isotropic_shape = resample_isotropic(image).shape
    scale = BRAIN_WIDTH / np.sqrt((brain.mean() or 1) * np.prod(isotropic_shape))
    shape = tuple(max(1, round(size * scale)) for size in isotropic_shape)
    mask, intensity = resize_mask(brain, shape), resize(pixels * brain, shape)
    depth = depth_inside(mask)
    interior = depth > SURFACE_DEPTH
    if not (intensity[interior] > 0).any():
        return np.zeros(brain.shape, bool)
    median = np.median(intensity[interior & (intensity > 0)])
    intensity = _remove_lateral_bias(blur_masked(intensity, mask, 0.7) * mask / median, mask)

    contralateral = ndi.maximum_filter(mirror_image(intensity, mask), CONTRALATERAL_WINDOW)
    opened = ndi.grey_opening(intensity * interior, 3)  # removes vessels and remnants of skull
    excess = np.maximum(opened - np.maximum(contralateral, 1), 0)
    excess = ndi.gaussian_filter(excess * np.minimum(depth / FULL_WEIGHT_DEPTH, 1), EXCESS_SIGMA)
    if min_excess is None:
        iqr = np.ptp(np.quantile(intensity[interior], [0.25, 0.75]))
        min_excess = max(MIN_EXCESS_PER_IQR * float(iqr), MIN_EXCESS)
    if excess.max() <= min_excess:
        return np.zeros(brain.shape, bool)

    core = ndi.binary_propagation(excess == excess.max(), mask=excess > excess.max() / 2)
    bright = intensity > 1 + BORDER_LEVEL * (np.median(intensity[core]) - 1)
    bright = ndi.binary_opening(bright & (depth > SURFACE_DEPTH - 1))
    lesion = convex_hull_image(core | ndi.binary_propagation(core & bright, mask=bright))
    return resize_mask(lesion, brain.shape) & brain


def _remove_lateral_bias(intensity: Image, brain: Mask) -> Image:
    """Remove the left-to-right bias field, which would make a whole hemisphere the brighter."""
    mirrored = mirror_image(intensity, brain)
    offsets = np.indices(intensity.shape)[1] - find_midline(brain)
    is_tissue = np.minimum(intensity, mirrored) > MIN_TISSUE_INTENSITY
    pairs = is_tissue & (np.abs(offsets) > CONTRALATERAL_WINDOW)
    slopes = np.log(intensity[pairs] / mirrored[pairs]) / (2 * offsets[pairs])
    slope = np.clip(np.median(slopes), -MAX_BIAS_SLOPE, MAX_BIAS_SLOPE) if pairs.any() else 0
    return np.asarray(intensity / np.exp(slope * offsets), np.float32)
