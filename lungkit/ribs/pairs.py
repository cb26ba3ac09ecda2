"""Reading a radiograph with its soft-tissue image: resizing, registration and tone matching."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage, optimize
from skimage.registration import phase_cross_correlation

from lungkit.cohorts import Cohort
from lungkit.cohorts.runner import read_cases
from lungkit.data import Case, Image, Mask, resize, resize_mask
from lungkit.lungs import segment_lungs
from lungkit.metrics.ribs import SCORE_SHAPE, rib_band

TONE_SEGMENTS = 6


@dataclass(frozen=True, eq=False)
class Pair:
    """A radiograph and its soft-tissue image, aligned. `kind` is "dual energy" or "retouched".

    `registered` is the soft-tissue image after registration and before tone matching.
    """

    case: Case
    kind: str
    radiograph: Image = field(repr=False)
    soft_tissue: Image = field(repr=False)
    registered: Image = field(repr=False)
    lungs: Mask = field(repr=False)


def list_paired_cases(cohort: Cohort) -> list[Case]:
    """Return a cohort's cases that have a soft-tissue image."""
    cases = [case for case in cohort if case.has("soft_tissue")]
    if not cases:
        raise ValueError(
            f"{cohort.name} holds no pairs. Each file in images/ needs one in soft_tissue/."
        )
    return cases


def read_images(case: Case) -> list[Image]:
    """Read a case's radiograph and its soft-tissue image at 512 x 512 pixels."""
    return [resize(case.read_scan(name).pixels, SCORE_SHAPE) for name in ("images", "soft_tissue")]


def read_pair(case: Case) -> Pair:
    """Read a case and align it. Without a mask, the lungs are segmented."""
    radiograph, soft_tissue = read_images(case)
    mask = case.read_mask() > 0 if case.has("masks") else segment_lungs(case.read_scan())
    lungs = resize_mask(mask, SCORE_SHAPE)
    if not lungs.any():
        raise ValueError("The lung mask is empty.")
    if is_retouched(radiograph, soft_tissue):
        return Pair(case, "retouched", radiograph, soft_tissue, soft_tissue, lungs)
    registered = register_affine(radiograph, soft_tissue, lungs)
    return Pair(
        case,
        "dual energy",
        radiograph,
        match_tones(radiograph, registered, lungs),
        registered,
        lungs,
    )


def read_training_pairs(cohorts: Iterable[Cohort]) -> list[Pair]:
    """Read the pairs to train on, and report those that cannot be read.

    Retouched pairs of held-out patients are left for scoring. Real pairs are too scarce for that,
    and are scored by cross-validation.
    """
    cases = [case for cohort in cohorts for case in list_paired_cases(cohort)]
    pairs = read_cases(read_pair, cases).values()
    selected = [pair for pair in pairs if not (pair.kind == "retouched" and pair.case.held_out)]
    if not selected:
        raise ValueError("No pair is left to train on.")
    return selected


def register_affine(radiograph: Image, soft_tissue: Image, lungs: Mask) -> Image:
    """Return `soft_tissue` after the affine transform that best aligns it with `radiograph`."""
    fixed, moving = (
        ndimage.gaussian_filter(image, 1) - ndimage.gaussian_filter(image, 3)
        for image in (radiograph, soft_tissue)
    )
    grid = np.indices(radiograph.shape).reshape(2, -1)
    terms = np.vstack([np.ones(radiograph.size), grid / np.array(radiograph.shape)[:, None] - 0.5])
    sample = np.flatnonzero(lungs)[::3]
    points, basis = grid[:, sample], terms[:, sample]

    affine = np.zeros((2, 3))
    affine[:, 0] = -phase_cross_correlation(fixed * lungs, moving * lungs, normalization=None)[0]
    layers = (moving, *np.gradient(moving))
    for _ in range(12):  # Gauss-Newton steps on: fixed = gain * moving(points + affine @ basis).
        value, d_row, d_col = (
            ndimage.map_coordinates(layer, points + affine @ basis, order=1) for layer in layers
        )
        jacobian = np.vstack([d_row * basis, d_col * basis, value]).T
        *step, gain = np.linalg.lstsq(jacobian, fixed.ravel()[sample])[0]
        if not gain > 0:
            raise ValueError("The soft-tissue image is not correlated with its radiograph.")
        affine += np.reshape(step, (2, 3)) / gain
    registered: Image = ndimage.map_coordinates(soft_tissue, grid + affine @ terms, mode="nearest")
    return registered.reshape(radiograph.shape)


def match_tones(radiograph: Image, soft_tissue: Image, lungs: Mask) -> Image:
    """Give the soft-tissue image the radiograph's tone curve, so that their difference is bone.

    The curve is monotonic and piecewise linear. Its slopes are fitted to the band-passed lungs, not
    to the intensities, because bone also raises a radiograph's mean intensity.
    """
    knots = np.quantile(soft_tissue[lungs], np.linspace(0, 0.95, TONE_SEGMENTS + 1)[1:-1])
    ramps = np.stack(
        [
            np.clip(soft_tissue, low, high)
            for low, high in zip([-np.inf, *knots], [*knots, np.inf], strict=True)
        ]
    )
    details = np.stack([rib_band(ramp)[lungs] for ramp in ramps], axis=1)
    slopes, _ = optimize.nnls(details, rib_band(radiograph)[lungs])
    matched = np.tensordot(slopes, ramps, axes=1)
    return np.asarray(matched + np.mean((radiograph - matched)[lungs]), np.float32)


def is_retouched(radiograph: Image, soft_tissue: Image) -> bool:
    """Return whether `soft_tissue` is `radiograph` itself, with the ribs removed by a program.

    A second exposure differs everywhere; a retouched copy only where it was changed.
    """
    return bool(np.mean(np.abs(radiograph - soft_tissue) < 1e-5) > 0.3)
