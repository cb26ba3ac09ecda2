"""Distinguish impulses from the true black and white pixels of a scan.

Noise affects each pixel independently, so it rarely forms a patch, a line or a letter. The
minimum size at which such a shape counts as real depends on the estimated noise rate.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, comb, log, sqrt

import numpy as np

from lungkit.data import Image, ImageLike, Mask, as_image
from lungkit.denoising.filters import sum_neighborhoods, sum_windows

MIN_CONTRAST = 0.1  # a smaller difference from the neighbors is no evidence of noise
LOW_NOISE_RATE = 0.001  # below this rate, a black or white pixel is more likely real than noise
AREA_LOG_ODDS = 11.0  # the log-likelihood ratio at which a solid area counts as real
STROKE_LOG_ODDS = 16.0  # higher than for an area, since a false stroke leaves a white bar
WINDOW_OVERSIZE = 1.8  # window area / the mean pixel count that reaches AREA_LOG_ODDS
MAX_WINDOW_AREA = 225  # pixel counts must fit in a uint8
MAX_STROKE_AREA = 48  # no letter contains a longer straight stroke
BORDER_WIDTH = 8  # a radiograph's black or white border lies within this many pixels of the edge
SMALL_TEXT_P_VALUE = 1e-7


def impulse_rates(image: ImageLike) -> tuple[float, float]:
    """Estimate the fractions of pixels that are (pepper, salt).

    Impulses are counted only where true black or white is implausible: between two neighbors
    whose intensities are far from it.
    """
    black, white = _find_extremes(as_image(image, clip=False))
    return black.rate, white.rate


def find_impulses(image: ImageLike) -> Mask:
    """Detect salt-and-pepper noise.

    Parameters
    ----------
    image : array or Scan
        The noisy image.

    Returns
    -------
    bool array
        The darkest and brightest pixels, except those in shapes that noise is unlikely to form.

    Examples
    --------
    >>> from lungkit.denoising import add_impulses
    >>> image = add_impulses(np.full((20, 20), 0.5), share=0.1)
    >>> np.array_equal(find_impulses(image), image != 0.5)
    True
    """
    image = as_image(image, clip=False)
    black, white = _find_extremes(image)
    if black.rate + white.rate < LOW_NOISE_RATE:
        isolated = black.mask & _find_isolated_maxima(-image)
        isolated |= white.mask & _find_isolated_maxima(image)
        # Three or more white pixels in a 7 x 7 window are part of an annotation.
        return isolated & (sum_neighborhoods(white.mask.view(np.uint8), 7) < 3)
    true_black = _find_solid_areas(black, white)
    true_white = _find_solid_areas(white, black) | _find_strokes(white, black)
    return (black.mask & ~true_black) | (white.mask & ~true_white & ~_find_small_text(white))


@dataclass(frozen=True)
class _Extreme:
    """The pixels at one end of the intensity range, and the rate at which noise creates them."""

    mask: Mask
    rate: float

    @property
    def clipped_rate(self) -> float:
        """The rate, kept far enough from 0 and 1 to divide by."""
        return min(max(self.rate, 1e-4), 0.9)


def _find_extremes(image: Image) -> tuple[_Extreme, _Extreme]:
    """Return the black and the white extreme."""
    # Impulses are still 0 and 1 if other noise has pushed some pixels outside that range.
    low, high = max(image.min(), 0), min(image.max(), 1)
    black, white = image == low, image == high
    gray = ~(black | white)
    if not gray.any():  # a binary image: each value is counted between two of the other
        gray = ~gray
    contrast = MIN_CONTRAST * (high - low)
    return (
        _Extreme(black, _estimate_rate(black, gray & (image > low + contrast))),
        _Extreme(white, _estimate_rate(white, gray & (image < high - contrast))),
    )


def _estimate_rate(mask: Mask, contrasting: Mask) -> float:
    """Return the mean of `mask` where the upper and the lower neighbor are `contrasting`."""
    between = contrasting[:-2] & contrasting[2:]
    return int(np.count_nonzero(mask[1:-1] & between)) / max(1, int(np.count_nonzero(between)))


def _find_isolated_maxima(image: Image) -> Mask:
    """Return where exactly one pixel of the 3 x 3 window is near the image's maximum."""
    near_maximum = np.pad(image > image.max() - 2 * MIN_CONTRAST, 1)
    return sum_windows(near_maximum.view(np.uint8), (3, 3)) == 1


def _find_solid_areas(extreme: _Extreme, opposite: _Extreme) -> Mask:
    """Return the windows with no gray pixel and far more of `extreme` than of `opposite`."""
    odds_for, odds_against = _get_log_odds(extreme, opposite), _get_log_odds(opposite, extreme)
    mean_odds = (1 - opposite.clipped_rate) * odds_for - opposite.clipped_rate * odds_against
    area = min(ceil(WINDOW_OVERSIZE * AREA_LOG_ODDS / max(mean_odds, 1e-3)), MAX_WINDOW_AREA)

    def get_min_count(window_area: int) -> int:
        return ceil((AREA_LOG_ODDS + window_area * odds_against) / (odds_for + odds_against))

    gray = ~(extreme.mask | opposite.mask)
    side = ceil(sqrt(area))
    solid = _match_windows(extreme.mask, gray, (side, side), get_min_count)
    # A border can be one pixel wide, so also match single rows, then columns, near the edges.
    for output, mask, excluded in ((solid, extreme.mask, gray), (solid.T, extreme.mask.T, gray.T)):
        width = min(BORDER_WIDTH, len(output))
        rows = np.arange(-width, width)
        output[rows] |= _match_windows(mask[rows], excluded[rows], (1, area), get_min_count)
    return solid


def _find_strokes(white: _Extreme, black: _Extreme) -> Mask:
    """Return the thin bars that contain only white and a little pepper: burned-in text."""
    min_count = ceil(STROKE_LOG_ODDS / _get_log_odds(white, black))
    area = ceil(min_count / (1 - black.clipped_rate))
    strokes = np.zeros_like(white.mask)
    if area > MAX_STROKE_AREA:
        return strokes
    # Black that is three standard deviations denser than pepper is background, and ends a stroke.
    side = 9
    mean_pepper_count = side**2 * black.rate
    max_pepper_count = int(mean_pepper_count + 3 * sqrt(mean_pepper_count * (1 - black.rate)))
    is_sparse = sum_neighborhoods(black.mask.view(np.uint8), side) <= max_pepper_count
    excluded = ~(white.mask | (black.mask & is_sparse))
    for width in (1, 2):
        length = ceil(area / width)
        for shape in ((width, length), (length, width)):
            strokes |= _match_windows(white.mask, excluded, shape, lambda _: min_count)
    return strokes


def _find_small_text(white: _Extreme) -> Mask:
    """Return where a 5 x 5 window has more white than noise explains, by a binomial test."""
    rate = white.rate
    probabilities = np.array([comb(25, k) * rate**k * (1 - rate) ** (25 - k) for k in range(26)])
    critical_count = int(np.count_nonzero(np.cumsum(probabilities[::-1]) >= SMALL_TEXT_P_VALUE))
    is_white = white.mask.view(np.uint8)
    # Pad with zeros, since a reflection would count pixels twice.
    is_dense = sum_windows(np.pad(is_white, 2), (5, 5)) >= critical_count
    if not is_dense.any():
        return is_dense
    return sum_neighborhoods(is_dense, 3) & (sum_neighborhoods(is_white, 3) >= 3)


def _get_log_odds(extreme: _Extreme, opposite: _Extreme) -> float:
    """Return the log-likelihood ratio, true value against noise, of one pixel at `extreme`."""
    return max(log((1 - opposite.clipped_rate) / extreme.clipped_rate), 1e-3)


def _match_windows(
    mask: Mask, excluded: Mask, shape: tuple[int, int], get_min_count: Callable[[int], int]
) -> Mask:
    """Return the union of the windows of `shape` with no `excluded` pixel and enough of `mask`.

    `get_min_count` maps a window's area to the number of `mask` pixels that it must contain.
    """
    rows, cols = min(shape[0], mask.shape[0]), min(shape[1], mask.shape[1])
    matches = sum_windows(mask.view(np.uint8), (rows, cols)) >= get_min_count(rows * cols)
    union = np.zeros(mask.shape, bool)
    if matches.any():
        first, last = np.flatnonzero(matches.any(axis=1))[[0, -1]]
        band = slice(first, last + rows)  # for speed: text occupies few rows
        matches = matches[first : last + 1] & ~sum_windows(excluded[band], (rows, cols))
        union[band] = sum_windows(np.pad(matches, ((rows - 1,), (cols - 1,))), (rows, cols))
    return union
