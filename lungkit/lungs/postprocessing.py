"""From classified pixels to two lungs: connected components, closing and an active contour."""

from functools import reduce
from itertools import pairwise

import numpy as np
from PIL import Image as Pillow
from PIL import ImageDraw
from scipy import ndimage as ndi
from skimage.measure import find_contours

from lungkit.anatomy import fill_holes
from lungkit.data import Floats, Image, Mask
from lungkit.lungs.preprocessing import WORKING_SIZE, FlatChest

_POINT_COUNT = 96
_SHIFTS = np.arange(-10, 10.1, 0.5)  # a contour point's possible moves outward, in pixels
_BENDING_COST = 0.02 * (_SHIFTS[:, None] - _SHIFTS) ** 2
_SHIFT_COST = 0.0035
_EDGE_SCALE = 0.08  # the edge term saturates at gradients of about this size


def select_lung_components(dark: Mask, spine: int) -> list[Mask]:
    """Return the most lung-like connected component on each side of the spine that has one.

    A component's score is its area, weighted by a Gaussian prior on the position of a lung.
    """
    opened = _dilate_or_erode(_dilate_or_erode(dark, 2, np.logical_and), 2, np.logical_or)
    rows, columns = np.ogrid[:WORKING_SIZE, :WORKING_SIZE]
    row_offset, column_offset = (rows - 55) / 40, (abs(columns - spine) - 25) / 18
    prior = np.exp(-(row_offset**2)) * np.exp(-(column_offset**2))
    labels, _ = ndi.label(opened & (columns != spine))
    lungs = []
    for side in (opened & (columns < spine), opened & (columns > spine)):
        if side.any():
            lungs.append(labels == np.bincount(labels[side], prior[side]).argmax())
    # Where disease has made one lung opaque, the best component on that side is only noise.
    max_area = max(map(np.count_nonzero, lungs), default=0)
    return [lung for lung in lungs if np.count_nonzero(lung) > 0.1 * max_area]


def clean_up(dark: Mask, chest: FlatChest, *, snap: bool = True) -> Image:
    """Keep the two lungs, close their gaps, and move their contours onto the nearest edges.

    Parameters
    ----------
    dark : bool array
        The pixels classified as lung, at the working size.
    chest : FlatChest
        The radiograph that they belong to.
    snap : bool
        Whether to run the active contour.

    Returns
    -------
    array
        The fraction of each pixel that is lung. ``chest.film.restore`` makes it a full-size mask.
    """
    majority = ndi.gaussian_filter(dark.astype(np.float32), 1.5) > 0.5
    lungs = [_close_gaps(lung) for lung in select_lung_components(majority, chest.spine)]
    if not (snap and lungs):
        return sum(lungs, np.zeros_like(dark)).astype(np.float32)
    # The logarithm makes an edge in the dark apex count as much as one at the bright heart.
    log_ranks = np.log1p(ndi.gaussian_filter(chest.ranks, 0.5))
    return _rasterize_contours([_snap_contour(lung, log_ranks, chest.spine) for lung in lungs])


def _close_gaps(lung: Mask, radius: int = 4) -> Mask:
    dilated = _dilate_or_erode(np.pad(lung, radius), radius, np.logical_or)
    closed = _dilate_or_erode(dilated, radius, np.logical_and)
    return fill_holes(closed[radius:-radius, radius:-radius])


def _dilate_or_erode(mask: Mask, iterations: int, operator: np.ufunc) -> Mask:
    """Combine each pixel with its four neighbors: `logical_or` dilates, `logical_and` erodes.

    SciPy's `binary_dilation` and `binary_erosion` give the same, several times more slowly.
    """
    mask = np.pad(mask, iterations)
    for _ in range(iterations):
        neighbors = mask[:-2, 1:-1], mask[2:, 1:-1], mask[1:-1, :-2], mask[1:-1, 2:]
        mask = reduce(operator, neighbors, mask[1:-1, 1:-1])
    return mask


def _snap_contour(lung: Mask, image: Image, spine: int) -> Floats:
    """Return a lung's contour as (row, col) points, moved to where `image` brightens outward."""
    contour = max(find_contours(np.pad(lung, 1), 0.5), key=len) - 1
    for _ in range(2):
        contour = ndi.gaussian_filter1d(_resample_contour(contour), 1.5, axis=0, mode="wrap")
        normals = _compute_normals(contour)
        positions = contour.T[..., None] + normals.T[..., None] * _SHIFTS
        profiles = ndi.map_coordinates(image, positions, order=1, mode="nearest")
        edge_strength = np.tanh(np.gradient(profiles, 0.5, axis=1) / _EDGE_SCALE)
        # 1 where the normal points at the chest wall, -1 where it points at the spine.
        laterality = normals[:, 1:] * np.sign(contour[:, 1].mean() - spine)
        # Toward the spine, prefer the heart's edge to the spine's own edge just beyond it.
        preferred_shift = 1 + 3 * laterality.clip(max=0)
        costs = _SHIFT_COST * (_SHIFTS - preferred_shift) ** 2 - edge_strength
        contour = contour + _SHIFTS[_find_min_cost_path(costs), None] * normals
    # At the chest wall the lung thins out gradually, and ends beyond the steepest gradient.
    contour += (0.2 + 0.8 * laterality.clip(min=0)) * normals
    return np.asarray(ndi.gaussian_filter1d(contour, 1, axis=0, mode="wrap"))


def _resample_contour(contour: Floats) -> Floats:
    """Return `_POINT_COUNT` points at equal distances along a closed contour."""
    closed = np.vstack([contour, contour[:1]])
    arc_length = np.r_[0, np.hypot(*np.diff(closed, axis=0).T).cumsum()]
    samples = np.linspace(0, arc_length[-1], _POINT_COUNT, endpoint=False)
    return np.column_stack([np.interp(samples, arc_length, axis) for axis in closed.T])


def _compute_normals(contour: Floats) -> Floats:
    """Return the outward unit normals of a contour in the orientation of `find_contours`."""
    d_row, d_col = (np.roll(contour, -1, axis=0) - np.roll(contour, 1, axis=0)).T
    return np.asarray(np.column_stack([-d_col, d_row]) / (np.hypot(d_row, d_col)[:, None] + 1e-9))


def _find_min_cost_path(costs: Floats, overlap: int = 12) -> list[int]:
    """Choose one shift per point by dynamic programming; `overlap` makes the two ends meet."""
    totals = np.pad(costs, ((overlap, overlap), (0, 0)), mode="wrap")
    row_starts, backpointers = np.arange(0, _BENDING_COST.size, len(_SHIFTS)), []
    for previous, current in pairwise(totals):
        transitions = previous + _BENDING_COST  # to each shift (row) from each shift (column)
        backpointers.append(transitions.argmin(axis=1))
        current += transitions.take(row_starts + backpointers[-1])
    path = [totals[-1].argmin()]
    for backpointer in reversed(backpointers):
        path.append(backpointer[path[-1]])
    return path[::-1][overlap:-overlap]


def _rasterize_contours(contours: list[Floats], supersampling: int = 4) -> Image:
    """Return the fraction of each pixel that lies inside one of the contours."""
    canvas = Pillow.new("L", (WORKING_SIZE * supersampling,) * 2)
    fill = supersampling**2  # so that the mean of a block is an integer
    for contour in contours:
        vertices = (contour[:, ::-1] + 0.5) * supersampling
        ImageDraw.Draw(canvas).polygon(vertices.ravel().tolist(), fill)
    return np.asarray(canvas.reduce(supersampling), np.float32) / np.float32(fill)
