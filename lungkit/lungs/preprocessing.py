"""Preparing a chest radiograph: cropping, histogram equalization and flattening.

Air outside the body is as dark as lung, and one lung is often brighter than the other, so no
single threshold separates the lungs. But only a lung has brighter pixels on both sides, the chest
wall and the spine. Flattening divides each pixel by the lower of those two maxima, its envelope.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage as ndi
from skimage.morphology import reconstruction

from lungkit import cropping
from lungkit.data import Image, ImageLike, Mask, as_image, resize

MIN_SIZE = 32
# No step needs more pixels along a side, so larger images are subsampled, which is fast.
_MAX_SIZE, _BORDER_SEARCH_SIZE = 768, 256
_CONSTANT_RANGE, _NEAR_BLACK = 0.001, 0.02  # fractions of the intensity range
# After a moving average of this width, a noisy border has under this fraction of the contrast.
_NOISE_WINDOW, _NOISE_CONTRAST = 9, 0.12

# The side of the square that threshold-SVM works on. All lengths below are in its pixels.
WORKING_SIZE = 128
MAX_FLATTENED = 1.18
UPPER_CHEST_ROWS, SPINE_MARGIN = slice(15, 80), 40  # the region that is searched for the spine
BORDER_WIDTH, BORDER_RANK = 8, 0.75  # an outer column mostly above this rank is a white border
SPINE_HALF_WIDTH = 8
SHOULDER_ROW = 36  # annotations lie above it
APEX_HALF_WIDTH = 32  # of the chest in the top row; it grows by one pixel per row
COLUMN_WEIGHT = 0.8  # of the envelope along columns, relative to that along rows
DARK_OFFSET = 0.1  # keeps the ratio stable where both intensity and envelope are near 0
_ROWS, _COLUMNS = np.ogrid[:WORKING_SIZE, :WORKING_SIZE]


class NoLungsFound(ValueError):
    """The image does not look like a frontal chest radiograph."""

    def __str__(self) -> str:
        return (
            f"No lungs found: {self.args[0]}. "
            "Expected an upright frontal chest radiograph with bone bright and air dark."
        )


@dataclass(frozen=True, eq=False)
class Film:
    """A radiograph without its blank borders, resized to a square.

    Attributes
    ----------
    pixels : (size, size) array
        The intensities.
    window : pair of slices
        The part of the original that `pixels` shows.
    shape : (rows, columns)
        The original's shape.
    """

    pixels: Image
    window: cropping.Window
    shape: tuple[int, ...]

    def coverage(self, mask: Mask) -> Image:
        """Return the fraction of each of `pixels` that a mask of the original covers."""
        return cropping.crop(mask, self.window, self.pixels.shape)

    def restore(self, probability: Image | Mask) -> Mask:
        """Return where a square map exceeds 1/2, as a smooth mask of the original's shape."""
        return cropping.restore(probability, self.window, self.shape, _resize_to_mask)


@dataclass(frozen=True, eq=False)
class FlatChest:
    """A radiograph prepared for thresholding.

    Attributes
    ----------
    film : Film
        The intensities at the working size, and the mapping back to the original.
    ranks : array
        The equalized intensities.
    level : array
        The envelope at each pixel.
    flattened : array
        `ranks` divided by `level`: below 1 in the lungs, about 1 in bone and in the outside air.
    spine : int
        The column between the two lungs.
    """

    film: Film
    ranks: Image
    level: Image
    flattened: Image
    spine: int


def prepare_film(image: ImageLike, size: int, *, grainy: bool = False) -> Film:
    """Crop a radiograph's blank borders and resize it to `size` x `size` pixels.

    With `grainy`, noisy and nested borders are cropped too. The U-Net was trained to ignore them.

    Raises
    ------
    NoLungsFound
        If the whole image is blank.
    """
    pixels = as_image(image, min_size=MIN_SIZE)
    window = slice(0, pixels.shape[0]), slice(0, pixels.shape[1])
    for _ in range(3 if grainy else 1):
        overview = _subsample(pixels[window], _BORDER_SEARCH_SIZE)
        inner = _trim_rows(overview, window[0], grainy), _trim_rows(overview.T, window[1], grainy)
        if inner == window:
            break
        window = inner
    return Film(resize(_subsample(pixels[window], _MAX_SIZE), (size, size)), window, pixels.shape)


def _trim_rows(rows: Image, span: slice, grainy: bool) -> slice:
    """Return `span`, of which `rows` is a subsample, without the blank rows at both ends.

    A row is blank if it is constant or nearly black, apart from the 5% that may be lettering.
    """
    ordered = np.sort(ndi.uniform_filter1d(rows, _NOISE_WINDOW) if grainy else rows, axis=1)
    black, full_range = ordered[:, 0].min(), np.ptp(ordered)
    outlier_count = ordered.shape[1] // 20
    low, high = ordered[:, outlier_count], ordered[:, -1 - outlier_count]
    if grainy:
        min_range = _NOISE_CONTRAST * np.percentile(high - low, 90)
    else:
        min_range = _CONSTANT_RANGE * full_range
    content = np.flatnonzero((high - low > min_range) & (high - black > _NEAR_BLACK * full_range))
    if content.size < MIN_SIZE // 4:
        raise NoLungsFound("the image is blank")
    ends = int(content[0]), int(content[-1]) + 1
    return slice(*(span.start + end * (span.stop - span.start) // len(rows) for end in ends))


def _get_nearest_indices(old_size: int, new_size: int) -> NDArray[np.intp]:
    return (2 * np.arange(new_size) + 1) * old_size // (2 * new_size)


def _subsample(pixels: Image, max_size: int) -> Image:
    """Return at most `max_size` evenly spaced rows and columns."""
    rows, columns = (_get_nearest_indices(side, min(side, max_size)) for side in pixels.shape)
    return pixels[rows].take(columns, axis=1)  # `take` on both axes would first copy a whole crop


def _resize_to_mask(probability: Image, shape: tuple[int, ...]) -> Mask:
    """Interpolate up to `_MAX_SIZE`, threshold at 1/2, and repeat pixels to reach `shape`."""
    mask = resize(probability, tuple(min(side, _MAX_SIZE) for side in shape)) > 0.5
    rows, columns = map(_get_nearest_indices, mask.shape, shape)
    return np.asarray(mask.take(columns, axis=1).take(rows, axis=0))


def equalize(pixels: Image) -> Image:
    """Replace each intensity by its rank, from 0 to 1, which is invariant to the tone curve."""
    _, indices, counts = np.unique(pixels, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2) / pixels.size
    return ranks.astype(np.float32)[indices]


def compute_row_envelope(intensities: Image) -> Image:
    """Return the lower of the running maxima from the left and from the right, along each row.

    This is grayscale hole filling in one dimension.

    Examples
    --------
    >>> compute_row_envelope(np.array([[0, 5, 1, 2, 9, 3]]))
    array([[0, 5, 5, 5, 9, 3]])
    """
    from_left = np.maximum.accumulate(intensities, axis=-1)
    from_right = np.maximum.accumulate(intensities[..., ::-1], axis=-1)[..., ::-1]
    return np.asarray(np.minimum(from_left, from_right))


def flatten_chest(image: ImageLike) -> FlatChest:
    """Resize and equalize a radiograph, and divide it by its envelope.

    Examples
    --------
    >>> from lungkit.data import load_sample
    >>> flattened = flatten_chest(load_sample("film")).flattened
    >>> lung, air = flattened[40, 35], flattened[120, 0]
    >>> bool(lung < 0.5), bool(air > 0.9)
    (True, True)
    """
    cropped = prepare_film(image, WORKING_SIZE, grainy=True)
    ranks = equalize(cropped.pixels)
    smooth = ndi.gaussian_filter(ranks, 1)
    spine = _find_spine(smooth)
    anatomy = _remove_annotations(smooth, spine)
    # The chest narrows toward the neck, so bright pixels in the top corners are not chest wall.
    chest = anatomy * (abs(_COLUMNS - _COLUMNS.mean()) < APEX_HALF_WIDTH + _ROWS)
    along_rows = np.hstack([compute_row_envelope(half) for half in np.hsplit(chest, [spine])])
    # Shoulder and diaphragm still enclose a lung whose wall is faint or outside the image.
    chest[:3] = chest[-5:] = 0
    along_columns = COLUMN_WEIGHT * compute_row_envelope(chest.T).T
    envelope = ndi.gaussian_filter1d(np.max([along_rows, along_columns, anatomy], 0), 3, axis=0)
    flattened = np.minimum((smooth + DARK_OFFSET) / (envelope + DARK_OFFSET), MAX_FLATTENED)
    return FlatChest(cropped, ranks, envelope, flattened, spine)


def _find_spine(ranks: Image) -> int:
    """Return the brightest column near the middle of the upper chest."""
    profile = ndi.gaussian_filter1d(ranks[UPPER_CHEST_ROWS].mean(axis=0), 3)
    return SPINE_MARGIN + int(profile[SPINE_MARGIN:-SPINE_MARGIN].argmax())


def _remove_annotations(ranks: Image, spine: int) -> Image:
    """Remove white borders and lettering, which would raise the envelope over the outside air."""
    is_border = np.percentile(ranks, 15, axis=0) > BORDER_RANK
    is_border[BORDER_WIDTH:-BORDER_WIDTH] = False
    opened = ndi.grey_opening(ranks * ~ndi.maximum_filter1d(is_border, 3), (1, 3), mode="constant")
    # Remove bright regions that are disconnected from the body by morphological reconstruction.
    is_body = (abs(_COLUMNS - spine) < SPINE_HALF_WIDTH) | (_ROWS > SHOULDER_ROW)
    top = slice(SHOULDER_ROW + 2)  # lower rows are all body, and would not change
    opened[top] = reconstruction((opened * is_body)[top], opened[top])
    return np.asarray(ndi.gaussian_filter1d(opened, 1, axis=0))
