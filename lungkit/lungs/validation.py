"""Checking that an image is an upright frontal chest radiograph."""

import numpy as np
from scipy import ndimage as ndi

from lungkit.anatomy import reflect_columns
from lungkit.data import Floats, Image, Mask
from lungkit.lungs.preprocessing import SPINE_HALF_WIDTH, FlatChest, NoLungsFound

MIN_GRADIENT = 0.005  # in ranks per pixel; a weaker gradient's direction is noise
ROTATION_MARGIN = 0.03  # by which a rotation's orientation score must exceed the image's own
MAX_MEAN_FLATTENED = 0.9
MIN_AREA_FRACTION = 0.09
MIN_CONTRAST = 0.28  # in ranks, between the heart and the lungs
MIN_CONTRAST_TO_TEXTURE = 6.5
MIN_SPINE_RANK = 0.65
MIN_ORIENTATION_SCORE = 0.05
LOWER_SPINE_ROWS = slice(64, 112)


def compute_orientation_scores(ranks: Image) -> Floats:
    """Return how upright a square radiograph is after 0, 1, 2 and 3 rotations by 90 degrees.

    Ribs, chest wall, heart and diaphragm all slope down away from the spine. A score is the
    correlation of the edge directions with that pattern: about 0.14 for an upright chest, -0.14
    for one upside down, and 0 for one on its side.
    """
    d_row, d_col = np.gradient(ndi.gaussian_filter(ranks, 0.7))
    diagonal = 2 * d_row * d_col / (d_row**2 + d_col**2 + MIN_GRADIENT**2)  # 1 for /, -1 for \
    position = np.linspace(-1, 1, len(ranks))
    template = np.outer(np.cos(np.pi / 2 * position), -np.sin(np.pi * position))  # left /, right \
    # Each rotation swaps the two diagonals, which changes the sign.
    scores = [(-1) ** k * (np.rot90(diagonal, k) * template).sum() for k in range(4)]
    return np.asarray(scores / abs(template).sum())


def count_rotations_to_upright(orientation_scores: Floats) -> int:
    """Return the k for which ``np.rot90(image, k)`` is upright."""
    return int(np.argmax(orientation_scores + np.array([ROTATION_MARGIN, 0, 0, 0])))


def make_rotation_error(k: int) -> NoLungsFound:
    """Return the error for a radiograph that needs `k` rotations by 90 degrees."""
    state, cause = ("upside down", "flipped") if k == 2 else ("on its side", "transposed")
    return NoLungsFound(
        f"if this is a chest radiograph, it is {state}. Rotate it {90 * k} degrees "
        f"counterclockwise, as np.rot90(image, {k}) does, or if it was {cause}, undo that"
    )


def compute_symmetry(ranks: Image) -> float:
    """Return the highest correlation of the chest with its reflection about a central column."""
    size = len(ranks)
    chest, half_width = ndi.gaussian_filter(ranks, 2)[size // 8 : size * 3 // 4], size * 9 // 32
    correlations = []
    for midline in range(size * 3 // 8, size * 5 // 8):
        strip = chest[:, midline - half_width : midline + half_width]
        difference = strip - reflect_columns(strip, half_width - 0.5)
        correlations.append(1 - difference.var() / (2 * strip.var() + 1e-9))
    return float(max(correlations))


def validate_lung_mask(lungs: Mask, chest: FlatChest) -> None:
    """Raise NoLungsFound if the image is rotated or fails two checks; disease can fail one."""
    orientation_scores = compute_orientation_scores(chest.ranks)
    if k := count_rotations_to_upright(orientation_scores):
        raise make_rotation_error(k)
    rows = np.flatnonzero(lungs.any(axis=1))
    if rows.size == 0:
        raise NoLungsFound("there is no dark region on either side of the spine")
    if (mean := chest.flattened[lungs].mean()) > MAX_MEAN_FLATTENED:
        raise NoLungsFound(
            f"the mean flattened intensity in the lung mask is {mean:.2f}, "
            f"above the limit of {MAX_MEAN_FLATTENED}"
        )
    ranks = chest.ranks
    spine_columns = slice(chest.spine - SPINE_HALF_WIDTH, chest.spine + SPINE_HALF_WIDTH + 1)
    heart = slice(rows[len(rows) // 2], rows[-1] + SPINE_HALF_WIDTH), spine_columns
    contrast = ranks[heart].mean() - ranks[lungs].mean()
    texture = abs(ndi.gaussian_filter(ranks, 1) - ndi.gaussian_filter(ranks, 4))[heart].mean()
    checks = {  # each measurement and its minimum
        "the lungs' fraction of the image": (lungs.mean(), MIN_AREA_FRACTION),
        "the contrast between heart and lungs": (contrast, MIN_CONTRAST),
        "that contrast over the heart's texture": (
            contrast / (texture + 1e-12),
            MIN_CONTRAST_TO_TEXTURE,
        ),
        "the spine's mean rank": (ranks[LOWER_SPINE_ROWS, spine_columns].mean(), MIN_SPINE_RANK),
        "the score for downward-sloping ribs": (orientation_scores[0], MIN_ORIENTATION_SCORE),
    }
    failures = [
        f"{name} is {value:.2f}, below {minimum}"
        for name, (value, minimum) in checks.items()
        if value < minimum
    ]
    if len(failures) >= 2:
        raise NoLungsFound("; ".join(failures))
