"""Resample a mask onto the grid of its scan, by position in space if both files state one."""

from itertools import permutations, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lungkit.data.grids import Grid, get_axis_order
from lungkit.data.images import Floats
from lungkit.data.volumes import Volume

_ADVICE = "Save the mask again with the scan's header."


def align_mask(mask: Volume, like: Volume, slice: int | None = None) -> Volume:
    """Return the labels of `mask` on the grid of the scan `like`.

    Parameters
    ----------
    mask, like : Volume
        If both state a position, they are matched by it, so the mask may be cropped, stored along
        other axes, or of another resolution. Otherwise they are matched edge to edge.
    slice : int, optional
        The axial slice of a volume to which a single picture belongs.

    Raises
    ------
    ValueError
        If the mask may be mirrored, shifted or another scan's. The message names the cause.
    """
    if mask.grid.has_position and like.grid.has_position:
        labels = _align_by_position(mask, like)
    else:
        labels = _align_edge_to_edge(mask, like, slice)
    return Volume(labels, like.spacing_mm, like.directions, grid=like.grid, is_labels=True)


def _align_by_position(mask: Volume, like: Volume) -> NDArray[Any]:
    labels, shape, is_sparse = mask.labels, like.values.shape[:3], mask.grid.is_sparse
    corners = _get_corners(np.zeros(3), np.subtract(shape, 1))
    # Each matrix maps an index of the scan to the index of the mask at the same position.
    to_mask, unsheared_to_mask = (
        np.linalg.solve(mask.grid.get_view_affine(labels.shape), grid.get_view_affine(shape))
        for grid in (like.grid, like.grid.remove_shear())
    )
    is_sheared = not np.allclose(to_mask, unsheared_to_mask, atol=0.01)
    if len(labels) > 1 and not is_sparse and _is_same_lattice(unsheared_to_mask, corners):
        to_mask = unsheared_to_mask  # the mask was drawn on ITK's reading of a tilted series
    mapped = to_mask @ corners
    if labels.shape == shape and np.abs(mapped - corners).max() < 0.5:
        return labels
    is_same_lattice = _is_same_lattice(to_mask, corners)
    margins = [mapped[:3].min(axis=1), labels.shape - mapped[:3].max(axis=1) - 1]
    is_same_extent = np.allclose(margins, 0, atol=0.5)
    has_lost_origin = _has_zero_origin(mask.grid) != _has_zero_origin(like.grid)
    is_displaced = not is_same_extent and (has_lost_origin or not is_same_lattice)
    if sorted(labels.shape) == sorted(shape) and is_displaced and not is_sparse:
        cause = "the scan is sheared by gantry tilt" if is_sheared else "an identity affine?"
        raise ValueError(
            f"The mask has the scan's size, but another position or direction in space ({cause}), "
            f"so it may be mirrored or shifted. {_ADVICE}"
        )
    if not (is_same_lattice or is_sparse or _has_real_position(mask.grid)):
        raise ValueError(f"The mask has an identity affine, so no position in space. {_ADVICE}")
    return _resample_labels(mask, to_mask, shape)


def _resample_labels(mask: Volume, to_mask: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Give each voxel of the scan the nearest label, within the labels' bounding box."""
    from scipy.ndimage import affine_transform, find_objects

    def map_box_to_scan(low: Any, high: Any) -> tuple[Floats, Floats]:
        corners = np.linalg.solve(to_mask, _get_corners(low, high))[:3]
        return corners.min(axis=1), corners.max(axis=1)

    labels = mask.labels
    aligned = np.zeros(shape, labels.dtype)
    if not (boxes := find_objects((labels != 0).view(np.uint8))):
        return aligned
    first, last = np.array([(span.start, span.stop - 1) for span in boxes[0]]).T
    low, high = map_box_to_scan(first, last)
    is_inside = (low > -1) & (high < shape)
    low, high = map_box_to_scan(np.full(3, -0.5), np.subtract(labels.shape, 0.5))
    covers_scan = (low <= 0) & (high + 1 >= shape)  # the scan is cropped from the mask's grid
    if not (is_inside | covers_scan).all():
        raise ValueError("The mask lies outside the scan, in part or whole. Is it another scan's?")

    low, high = map_box_to_scan(first - 0.5, last + 0.5)
    start, stop = np.clip([np.floor(low), np.ceil(high) + 1], 0, shape).astype(int)
    region = aligned[tuple(map(slice, start, stop))]
    offset = (to_mask @ [*start, 1])[:3]
    if region.size:
        region[...] = affine_transform(
            labels, to_mask[:3, :3], offset, region.shape, order=0, mode="grid-constant"
        )
    if mask.grid.is_sparse or len(labels) == 1:  # a frame labels only the slice at its position
        grid = mask.grid
        axis = 0 if len(labels) == 1 else get_axis_order(grid.axis_codes, grid.view).index(2)
        steps = to_mask[axis, :3]
        depth = offset[axis] + sum(map(np.multiply, steps, np.indices(region.shape, sparse=True)))
        region[np.abs(depth - np.rint(depth)) > np.abs(steps).max() / 2] = 0
    if is_inside.all() and not region.any():
        raise ValueError(f"The mask lies between the scan's slices. {_ADVICE}")
    return aligned


def _align_edge_to_edge(mask: Volume, like: Volume, slice: int | None) -> NDArray[Any]:
    labels, shape = mask.labels, like.values.shape[:3]
    lacks_origin = not mask.grid.has_position or _has_zero_origin(mask.grid)
    is_itk_default = mask.grid.has_position and lacks_origin and mask.grid.axis_codes == "LPS"
    ambiguity = None
    if like.directions is None and is_itk_default:  # ITK keeps a picture's storage order
        labels = like.grid.to_view(mask.grid.to_stored(labels))
    elif like.directions is None and mask.directions is not None and lacks_origin:
        ambiguity = (
            "The mask has no origin (an identity affine?) and the scan no position, so it is "
            "unknown which of the mask's axes are the rows. Save it as a picture, or with "
            "write_nifti."
        )
    elif len(labels) > 1 and _has_real_position(mask.grid) != _has_real_position(like.grid):
        ambiguity = (
            "Only one of the scan and the mask states a position in space, so it is unknown at "
            f"which end the mask's slices begin. {_ADVICE}"
        )
    # If no order of the mask's axes fits, the shape is the cause to report.
    mismatches = [_describe_mismatch(order, shape, slice) for order in permutations(labels.shape)]
    if message := (None in mismatches and ambiguity) or mismatches[0]:
        raise ValueError(message)

    if labels.shape[1:] != shape[1:]:  # resize by nearest neighbor
        rows, cols = ((np.arange(shape[i]) + 0.5) * labels.shape[i] // shape[i] for i in (1, 2))
        labels = labels[:, rows.astype(int)][:, :, cols.astype(int)]
    if len(labels) == shape[0]:
        return labels
    aligned = np.zeros(shape, labels.dtype)
    like.cut(aligned, slice)[...] = labels[0]
    return aligned


def _describe_mismatch(
    mask_shape: tuple[int, ...], scan_shape: tuple[int, ...], slice: int | None
) -> str | None:
    """Return why the two shapes cannot be matched edge to edge, or None if they can."""
    (mask_slices, rows, cols), (scan_slices, height, width) = mask_shape, scan_shape
    if abs(rows * width - cols * height) > max(rows, cols, height, width):
        is_swapped = (rows, cols) == (width, height)
        advice = "Swap its rows and columns." if is_swapped else "Draw it on the whole scan."
        return (
            f"The mask is {rows} x {cols} pixels but the scan {height} x {width}, which is "
            f"another aspect ratio. {advice}"
        )
    if mask_slices not in (1, scan_slices):
        return (
            f"The mask has {mask_slices} slices and the scan {scan_slices}, and no position in "
            "space says which belong together. Save the mask with the scan's slices only."
        )
    if mask_slices != scan_slices and slice is None:
        return f"The mask has 1 slice and the scan {scan_slices}. Name its `slice` in cases.csv."
    return None


def _is_same_lattice(to_mask: NDArray[Any], corners: Floats) -> bool:
    """Return whether `to_mask` maps voxel centers to voxel centers, one step to one step."""
    mapped, steps = to_mask @ corners, np.abs(to_mask[:3, :3]).max(axis=1)
    return np.allclose(mapped, np.rint(mapped), atol=0.1) and np.allclose(steps, 1, atol=0.01)


def _has_zero_origin(grid: Grid) -> bool:
    return not grid.affine[:3, 3].any()


def _has_real_position(grid: Grid) -> bool:
    """Return whether `grid` states more than the identity, which libraries write for unknown."""
    return grid.has_position and not np.allclose(np.abs(grid.affine), np.eye(4))


def _get_corners(low: Any, high: Any) -> Floats:
    """Return a box's corners in homogeneous coordinates, as the columns of a 4 x 8 matrix."""
    return np.array([[*corner, 1] for corner in product(*zip(low, high, strict=True))], float).T
