"""Anatomical masks of a slice (body, brain, lungs), and the mask operations that methods share."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage as ndi
from skimage.segmentation import watershed

from lungkit.cropping import get_isotropic_shape
from lungkit.data import Floats, Image, ImageLike, Mask, as_image, fit_shape, resize, resize_mask
from lungkit.data.images import MAX_PIXELS
from lungkit.kmeans import kmeans

WORKING_SIZE = 256


def resample_isotropic(image: ImageLike) -> Image:
    """Return the pixels of `image`, with the coarser axis upsampled so that they are square.

    An array, or a Scan whose `spacing_mm` is None, is assumed to have square pixels.

    Examples
    --------
    >>> from lungkit.data import Scan
    >>> resample_isotropic(Scan(np.zeros((10, 40), np.float32), spacing_mm=(3.0, 1.0))).shape
    (30, 40)
    """
    pixels = as_image(image)
    spacing_mm = getattr(image, "spacing_mm", None)
    shape = get_isotropic_shape(pixels.shape, spacing_mm)
    if prod(shape) > MAX_PIXELS:
        raise ValueError(f"{spacing_mm=} gives {shape} square pixels; the limit is {MAX_PIXELS:,}.")
    return pixels if shape == pixels.shape else resize(pixels, shape)


def to_working_size(pixels: Image) -> Image:
    """Downsample an image so that its longer side is at most `WORKING_SIZE`."""
    if max(pixels.shape) <= WORKING_SIZE:
        return pixels
    return resize(pixels, fit_shape(pixels.shape, WORKING_SIZE))


def depth_inside(mask: Mask) -> Floats:
    """Return each pixel's distance to the nearest pixel outside the mask or the image."""
    return np.asarray(ndi.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1])


def largest_regions(mask: Mask, *, share: float = 1.0) -> Mask:
    """Keep the connected components whose area is at least `share` times the largest area."""
    labels, _ = ndi.label(mask)
    areas = np.bincount(labels.ravel())
    areas[0] = 0
    return np.asarray((areas >= max(share * areas.max(), 1))[labels])


def fill_holes(mask: Mask) -> Mask:
    """Fill the holes of a mask, by one labeling instead of SciPy's repeated dilations."""
    labels, _ = ndi.label(np.pad(np.logical_not(mask), 1, constant_values=True))
    return np.asarray(labels[1:-1, 1:-1] != labels[0, 0])


def find_midline(weights: NDArray[Any]) -> float:
    """Return the column of the center of mass of a mask or a nonnegative image, 0 if blank."""
    column_mass = weights.sum(axis=0, dtype=float)
    return float(column_mass @ np.arange(len(column_mass)) / (column_mass.sum() or 1))


def reflect_columns(image: NDArray[Any], midline: float) -> NDArray[Any]:
    """Reflect an image about the column `midline`, which is rounded to the nearest half pixel.

    Where the reflection falls outside the image, the edge column is repeated.

    Examples
    --------
    >>> reflect_columns(np.array([[0, 1, 2, 3, 4]]), midline=1.5)
    array([[3, 2, 1, 0, 0]])
    """
    return image.take(round(2 * midline) - np.arange(image.shape[1]), axis=1, mode="clip")


def body_mask(image: ImageLike) -> Mask:
    """Segment the head or trunk: the pixels brighter than air, with holes filled.

    Parameters
    ----------
    image : array or Scan
        An MR or CT slice. No step depends on the pixel spacing.

    Returns
    -------
    bool array
        The body, in the shape of `image`.
    """
    pixels = as_image(image)
    air, tissue, _ = kmeans(pixels, 3).centers
    foreground = pixels > air + 0.4 * (tissue - air)
    return fill_holes(largest_regions(foreground, share=0.1))


def brain_mask(image: ImageLike) -> Mask:
    """Segment the brain of an MR slice, without skull, scalp and face.

    Parameters
    ----------
    image : array or Scan
        A T1, contrast-enhanced T1 or FLAIR slice in any plane. It may be skull-stripped.

    Returns
    -------
    bool array
        The brain with its ventricles, in the shape of `image`; empty for a blank image.

    Examples
    --------
    >>> from lungkit.data import load_sample
    >>> scan = load_sample("brain1")
    >>> brain = brain_mask(scan)
    >>> bool(brain[scan.mask].mean() > 0.95), bool(brain.sum() < 0.9 * body_mask(scan).sum())
    (True, True)
    """
    shape, pixels = as_image(image).shape, resample_isotropic(image)
    working_image = to_working_size(pixels)
    head = _close_mask(body_mask(working_image), 0.02 * max(working_image.shape))
    if not head.any():
        return np.zeros(shape, bool)
    depth = depth_inside(head)
    depth /= depth.max()
    if _has_skull(working_image, depth):
        return resize_mask(_strip_skull(working_image, depth), shape)
    return resize_mask(_segment_stripped_brain(pixels, resize_mask(head, pixels.shape)), shape)


def _close_mask(mask: Mask, radius: float) -> Mask:
    """Apply a morphological closing with a disk of `radius`, and fill the enclosed holes."""
    if not mask.any():
        return mask
    margin = int(radius) + 2
    dilated = ndi.distance_transform_edt(~np.pad(mask, margin)) <= radius
    closed = ndi.distance_transform_edt(fill_holes(dilated)) > radius
    return np.asarray(closed[margin:-margin, margin:-margin])


def _segment_stripped_brain(pixels: Image, head: Mask) -> Mask:
    """Threshold just above the background, to include the dark border that `head` omits."""
    background = pixels[~ndi.maximum_filter(head, max(head.shape) // 20 + 1)]
    if background.size == 0:
        return head
    return fill_holes(largest_regions(pixels > np.percentile(background, 99), share=0.02))


def _has_skull(pixels: Image, depth: Floats) -> bool:
    """Return whether the outer shells of the head contain bright scalp, then dark bone.

    `depth` is the distance from the surface of the head, normalized to [0, 1].
    """
    shells = [pixels[(depth > d) & (depth <= d + 0.03)] for d in np.arange(0, 0.3, 0.015)]
    quartiles = [np.percentile(shell, [25, 75]) for shell in shells if shell.size]
    if not quartiles:
        return False
    lower_quartiles, upper_quartiles = np.transpose(quartiles)
    has_bone = (lower_quartiles < 0.65 * np.maximum.accumulate(lower_quartiles)).any()
    has_fat = upper_quartiles.max() > 1.4 * np.median(pixels[depth > 0.4])
    return bool(has_bone or has_fat)


def _strip_skull(pixels: Image, depth: Floats) -> Mask:
    """Run a watershed with markers in brain and scalp; its boundary lies in the dark bone."""
    radius = np.sqrt((depth > 0).sum() / np.pi)
    smoothed = ndi.gaussian_filter(pixels, 0.7)
    window = 2 * round(0.04 * radius) + 1
    low, high = ndi.minimum_filter(smoothed, window), ndi.maximum_filter(smoothed, window)
    brain_intensity = np.median(smoothed[depth > 0.4])
    # The brain is the only large homogeneous region: face and neck contain fat and air.
    candidates = (low > 0.55 * brain_intensity) & (depth > 0.2)
    core = largest_regions(candidates & (high - low < 0.35 * high), share=0.4)
    if not core.any():
        return np.asarray(depth > 0.2)
    core_distance = ndi.distance_transform_edt(~core) / radius
    lobes = candidates & (high - low < 0.5 * high) & (core_distance < 0.4)
    scalp = (depth < 0.05) | (core_distance > 0.7)
    markers = np.where(largest_regions(lobes, share=0.1), 2, scalp)
    # Clip at `brain_intensity`, so that bright fat is not processed before the brain.
    basin = watershed(-np.minimum(smoothed, brain_intensity), markers, mask=depth > 0) == 2
    brain = ndi.binary_opening(basin & (smoothed > 0.5 * brain_intensity), iterations=2)
    return _close_mask(largest_regions(brain, share=0.1), 0.06 * radius)


def lung_mask(image: ImageLike) -> Mask:
    """Segment the lungs of a CT slice, without the body wall.

    A morphological closing of each lung's air includes vessels and tumors attached to the wall.

    Parameters
    ----------
    image : array or Scan
        A chest CT slice, or a patch of one.

    Returns
    -------
    bool array
        The lungs, in the shape of `image`.
    """
    working_image = to_working_size(resample_isotropic(image))
    air = kmeans(working_image, 2).labels == 1
    enclosed_air = air & fill_holes(largest_regions(~air))
    if enclosed_air.sum() > 0.05 * (~air).sum():
        # Close each side separately, or the closing would include the heart.
        left = np.arange(air.shape[1]) < find_midline(~air)
        sides = [largest_regions(enclosed_air & side, share=0.05) for side in (left, ~left)]
        radius = 0.1 * max(air.shape)
    else:  # a patch: the lung touches the image border, so no wall encloses it
        sides = [largest_regions(air, share=0.05)]
        radius = 0.25 * max(air.shape)
    lungs = np.any([_close_mask(side, radius) for side in sides], axis=0)
    return resize_mask(lungs, as_image(image).shape)


def is_chest(image: ImageLike) -> bool:
    """Return whether a slice is a chest CT rather than a head: the body encloses much air.

    A patch also counts if its border crosses both air and the body wall.
    """
    pixels = to_working_size(resample_isotropic(image))
    clusters = kmeans(pixels, 2)
    tissue = clusters.labels == 2
    air = pixels - pixels.min() < 0.3 * (clusters.centers[1] - pixels.min())
    body = fill_holes(tissue)
    if not body.any():
        return False
    # The histogram of a CT has two narrow modes, air and soft tissue; that of an MR is broad.
    is_bimodal = np.var(pixels - clusters.centers[clusters.labels - 1]) < 0.15 * pixels.var()
    lungs = ndi.minimum_filter(air & body, 1 + max(pixels.shape) // 40)
    border = np.concatenate([tissue[0], tissue[-1], tissue[:, 0], tissue[:, -1]])
    return bool(is_bimodal and (lungs.sum() > 0.04 * body.sum() or border.mean() > 0.2))


def is_radiograph(image: ImageLike) -> bool:
    """Return whether an image looks like a frontal chest radiograph, not an MR or CT slice.

    Uniform borders, quarter turns and mirroring do not change the answer.

    Examples
    --------
    >>> from lungkit.data import load_sample
    >>> [is_radiograph(load_sample(name)) for name in ("film", "brain1", "lung1")]
    [True, False, False]
    """
    pixels = to_working_size(as_image(image))
    rows, cols = (np.ptp(pixels, axis) > 0.04 * np.ptp(pixels) for axis in (1, 0))
    content = pixels[rows][:, cols]
    if min(content.shape) < max(56, 0.7 * max(content.shape)):
        return False  # a patch, or a reformat of a few slices
    small = resize(content, (48, 48))
    low, high = np.percentile(small, [1, 99])
    small = np.clip((small - low) / (high - low + 1e-6), 0, 1)
    if np.mean([small[0], small[-1], small[:, 0], small[:, -1]]) < 0.19:
        return False  # air surrounds the body
    is_bright = small > small.mean()
    two_levels = np.where(is_bright, small[is_bright].mean(), small[~is_bright].mean())
    unexplained_variance = np.var(small - two_levels) / small.var()
    if not 0.18 < unexplained_variance < 0.6:
        return False  # two intensities (air and soft tissue in CT), or noise alone
    # A projection is smooth, and shows a bright mediastinum between two darker lungs.
    fine_detail = np.abs(small - ndi.gaussian_filter(small, 1.5)).mean() / small.std()
    profiles = small[12:36].mean(axis=0), small[:, 12:36].mean(axis=1)
    lung_contrast = max(p[20:28].max() - max(p[5:19].min(), p[29:43].min()) for p in profiles)
    midline_minimum = max(small[:, 20:28].mean(axis=1).min(), small[20:28].mean(axis=0).min())
    evidence_for = 0.8 * lung_contrast + 0.45 * midline_minimum + small.mean()
    return bool(evidence_for + 0.05 > 2 * fine_detail + 1.1 * unexplained_variance)
