"""Map a slice to a canonical frame: square pixels, no uniform borders, one orientation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lungkit.anatomy import WORKING_SIZE, find_midline, is_chest, largest_regions, reflect_columns
from lungkit.cropping import Window, crop, get_isotropic_shape, restore
from lungkit.data import Image, Mask, fit_shape, resize, resize_mask

NOISE_FRACTION = 0.04  # of the intensity range: noise in air, or JPEG artifacts in a border
ANNOTATION_FRACTION = 0.01  # of the body's area; a smaller component outside it is text
FRAME_TO_HEAD_RATIO = 1.25
THUMBNAIL_SIZE = 96  # pixels; enough to tell a chest from a head, in a fraction of the time


@dataclass(frozen=True, eq=False)
class Frame:
    """A slice in the canonical frame, and the mapping between the frame and the original."""

    pixels: Image
    shape: tuple[int, ...]
    """The shape of the original."""
    window: Window
    """The part of the original that is inside its borders."""
    flat_indices: NDArray[np.intp]
    """For each pixel of `window` at the working size, its flat index in `pixels`."""

    def locate(self, point: Sequence[float]) -> tuple[int, int] | None:
        """Map a point of the original to the frame; return None if it is outside `window`."""
        height, width = self.flat_indices.shape
        row, col = (
            int(np.floor((coordinate + 0.5 - span.start) * size / (span.stop - span.start)))
            for coordinate, span, size in zip(point, self.window, (height, width), strict=True)
        )
        if not (0 <= row < height and 0 <= col < width):
            return None
        return divmod(int(self.flat_indices[row, col]), self.pixels.shape[1])

    def cover(self, mask: Mask) -> Mask:
        """Map a mask of the original to the frame."""
        framed = np.zeros(self.pixels.shape, bool)
        framed.flat[self.flat_indices] = resize_mask(mask[self.window], self.flat_indices.shape)
        return framed

    def restore(self, framed: Mask) -> Mask:
        """Map a mask of the frame to the original."""
        return restore(framed.take(self.flat_indices), self.window, self.shape, resize_mask)


def frame_slice(pixels: Image, spacing_mm: Sequence[float] | None = None) -> Frame:
    """Crop a slice's uniform borders, resample it, orient it, and pad a head with air.

    Parameters
    ----------
    pixels : 2-D float32 array
        The slice.
    spacing_mm : (row, col), optional
        The pixel spacing. By default the pixels are square.

    Returns
    -------
    Frame
        Its `pixels` are square, at most 256 on a side, and the same for all eight rotations and
        reflections of the slice.
    """
    window = _find_content(pixels)
    shape = get_isotropic_shape(pixels[window].shape, spacing_mm)
    resampled = crop(pixels, window, fit_shape(shape, min(max(shape), WORKING_SIZE)))
    order = _get_canonical_order(resampled)
    oriented = resampled.take(order)
    air = np.median(oriented[[0, 0, -1, -1], [0, -1, 0, -1]])
    top = left = 0
    if np.median(np.abs(get_edge_pixels(oriented) - air)) <= NOISE_FRACTION * np.ptp(oriented):
        side = min(round(FRAME_TO_HEAD_RATIO * max(oriented.shape)), WORKING_SIZE)
        top, left = np.subtract(side, oriented.shape) // 2
    framed = np.pad(oriented, [(top, top), (left, left)], constant_values=air)
    flat_indices = np.empty(resampled.shape, np.intp)
    rows, cols = np.arange(len(oriented))[:, None], np.arange(oriented.shape[1])
    flat_indices.flat[order] = (rows + top) * framed.shape[1] + cols + left
    return Frame(framed, pixels.shape, window, flat_indices)


def get_edge_pixels(pixels: Image) -> Image:
    """Return the first and last row and column of an image as one 1-D array."""
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def measure_intensity_scale(pixels: Image) -> tuple[float, float]:
    """Return a slice's intensity of air, and how far typical tissue lies above that."""
    above_air = pixels - pixels.min()
    return float(pixels.min()), float(np.median(above_air[above_air >= above_air.mean()])) + 1e-6


def _find_content(pixels: Image) -> Window:
    """Return the window inside the uniform borders, and inside any text that they hold."""
    window = _trim_borders(pixels, np.s_[0 : pixels.shape[0], 0 : pixels.shape[1]])
    content = pixels[window]
    if max(content.shape) <= WORKING_SIZE:
        return window
    # Text in a border stops the trimming, and the head would then be downsampled too far.
    deviation = np.abs(content - np.median(get_edge_pixels(content)))
    body = largest_regions(deviation > NOISE_FRACTION * np.ptp(content), share=ANNOTATION_FRACTION)
    return _trim_borders(pixels, _narrow_window(window, body.max(axis=1), body.max(axis=0)))


def _trim_borders(pixels: Image, window: Window) -> Window:
    """Remove uniform rows and columns from the edges of `window` until none is left there."""
    for fraction in 0, NOISE_FRACTION:  # a white border would inflate the intensity range
        tolerance, previous = fraction * np.ptp(pixels[window]), None
        while window != previous:
            rows, cols = (np.ptp(pixels[window], axis) > tolerance for axis in (1, 0))
            previous, window = window, _narrow_window(window, rows, cols)
    return window


def _narrow_window(window: Window, rows: Mask, cols: Mask) -> Window:
    """Return the part of `window` that spans the True `rows` and `cols`, if there are 3 of each."""
    if min(rows.sum(), cols.sum()) < 3:
        return window
    top, bottom = np.flatnonzero(rows)[[0, -1]] + window[0].start
    left, right = np.flatnonzero(cols)[[0, -1]] + window[1].start
    return np.s_[top : bottom + 1, left : right + 1]


def _get_canonical_order(pixels: Image) -> NDArray[np.intp]:
    """Return the flat indices that map all rotations and reflections of a slice to one of them."""
    order = np.arange(pixels.size).reshape(pixels.shape)
    # A head is left-right symmetric. A chest is not, but it is wider than it is high.
    thumbnail = resize(pixels, fit_shape(pixels.shape, min(max(pixels.shape), THUMBNAIL_SIZE)))
    compute_cost = _compute_row_variance if is_chest(thumbnail) else _compute_asymmetry
    if compute_cost(pixels.T) < compute_cost(pixels):
        order = order.T
    for axis in 0, 1:
        profile = pixels.take(order).sum(axis=1 - axis, dtype=float)
        if profile @ np.linspace(-1, 1, len(profile)) < 0:
            order = np.flip(order, axis)
    return order


def _compute_asymmetry(pixels: Image) -> float:
    """Return the absolute difference between a slice and its reflection about its midline."""
    coarse = resize(pixels - pixels.min(), (48, 48)).astype(float)
    return float(np.abs(coarse - reflect_columns(coarse, find_midline(coarse))).sum())


def _compute_row_variance(pixels: Image) -> float:
    """Return the variance of the row index, weighted by intensity."""
    mass = (pixels - pixels.min()).sum(axis=1, dtype=float)
    return float(np.cov(np.arange(len(mass)), aweights=mass, bias=True))
