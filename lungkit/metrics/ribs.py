"""Metrics for rib suppression."""

import numpy as np
from scipy import ndimage

from lungkit.data import Image, Mask
from lungkit.metrics.arrays import to_mask, validate_arrays

SCORE_SHAPE = (512, 512)  # The band's limits are in pixels, so they hold at this size only.


def rib_band(image: Image) -> Image:
    """Band-pass filter `image` to the scale of ribs, which removes noise and shading."""
    return np.asarray(ndimage.gaussian_filter(image, 1) - ndimage.gaussian_filter(image, 12))


def compute_unexplained_variance(truth: Image, result: Image, lungs: Mask) -> float:
    """Return ``1 - correlation**2`` of the two images' rib bands inside the lungs.

    It is 0 for the truth at any brightness and contrast.
    """
    truth, result, lungs = validate_arrays(truth=truth, result=result, lungs=lungs)
    lungs = to_mask("lungs", lungs)
    if lungs.ndim != 2 or not lungs.any():
        raise ValueError(f"lungs must be a non-empty 2-D mask; its shape is {lungs.shape}.")
    bands = [rib_band(image.astype(np.float32))[lungs] for image in (truth, result)]
    if min(band.std() for band in bands) < 1e-7:
        return 1.0
    return float(1 - np.asarray(np.corrcoef(bands))[0, 1] ** 2)


def rib_removal(truth: Image, result: Image, film: Image, lungs: Mask) -> float:
    """The fraction of a radiograph's bone detail that a result has removed.

    Parameters
    ----------
    truth, result, film : array
        The true soft-tissue image, the method's result, and the radiograph. Published figures
        are for 512 x 512 pixels.
    lungs : array of bool
        The region to score.

    Returns
    -------
    float
        1 for the true soft tissue, 0 for the unchanged radiograph, and less for a blurred one.

    Examples
    --------
    >>> soft, bone = np.random.default_rng(0).random((2, 64, 64))
    >>> lungs = np.ones((64, 64), bool)
    >>> [round(rib_removal(soft, result, soft + bone, lungs), 2) for result in (soft + bone, soft)]
    [0.0, 1.0]
    """
    truth, result, film = validate_arrays(truth=truth, result=result, film=film)
    initial_variance = compute_unexplained_variance(truth, film, lungs)
    if initial_variance < 1e-9:
        raise ValueError("film already equals truth: there are no ribs to remove.")
    return 1 - compute_unexplained_variance(truth, result, lungs) / initial_variance


def contrast_kept(shadow: Image, change: Image) -> float:
    """The fraction of a synthetic nodule's contrast that a method preserves.

    Contrast is the mean over the nodule's core, minus the mean over a rim around it.

    Parameters
    ----------
    shadow : array
        The intensity that the nodule adds to the radiograph.
    change : array
        The method's result with the nodule, minus its result without.
    """
    shadow, change = validate_arrays(shadow=shadow, change=change)
    if shadow.ndim != 2 or not shadow.max() > 0:
        raise ValueError(f"shadow must be 2-D and contain a nodule; its shape is {shadow.shape}.")
    core, nodule = shadow > shadow.max() / 2, shadow > 0
    rim = ndimage.maximum_filter(nodule, 2 * round(np.sqrt(nodule.sum()) / 4) + 3) & ~nodule
    if not rim.any():
        raise ValueError("The nodule fills the image, so there is no rim to measure contrast on.")
    return float((change[core].mean() - change[rim].mean()) / shadow[core].mean())
