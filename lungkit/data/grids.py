"""The position of a file's voxels in space, and the reorientation of its axes for display."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lungkit.data.images import Floats

# As in DICOM and ITK, x increases to the patient's Left, y to Posterior and z to Superior.
# Axis codes give the direction in which each index increases; here (slice, row, col).
AXIAL, CORONAL, SAGITTAL = "SPL", "PIL", "LIP"
RAS_TO_LPS = np.diag([-1.0, -1, 1, 1])  # its own inverse
_OPPOSITE_CODES = str.maketrans("LRPASI", "RLAPIS")


@dataclass(frozen=True, eq=False)
class Grid:
    """A file's voxel lattice, with indexes (i, j, k) of which i changes fastest.

    Attributes
    ----------
    affine : ndarray
        4 x 4, from (i, j, k, 1) to (x, y, z, 1) in mm, with ITK's defaults for what the file omits.
    view : str
        The axis codes for display, such as `AXIAL`.
    has_position : bool
        Whether the file states its position.
    is_2d : bool
        Whether the file has only two axes.
    is_sparse : bool
        Whether empty slices may have been omitted between those along k, as in a DICOM SEG.
    nifti_fields : dict
        A NIfTI's qform and sform fields, since programs differ in which they use.
    """

    affine: Floats = field(default_factory=lambda: np.eye(4))
    view: str = AXIAL
    has_position: bool = False
    is_2d: bool = False
    is_sparse: bool = False
    nifti_fields: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_steps(cls, steps: Any, origin: Any = (0, 0, 0), **fields: Any) -> Self:
        """Build a grid from `steps`, whose rows are the step vectors of two or three axes."""
        affine, (axis_count, dimension) = np.eye(4), np.shape(steps)
        affine[:dimension, :axis_count] = np.transpose(steps)
        affine[: len(origin), 3] = origin
        if axis_count == 2 and dimension == 3:
            affine[:3, 2] = _compute_unit_normal(affine)
        return cls(affine, is_2d=axis_count == 2, **fields)

    @property
    def steps_mm(self) -> Floats:
        """The length of one step along i, j and k."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def axis_codes(self) -> str:
        """The nearest anatomical directions of i, j and k."""
        steps = self.affine[:3, :3]
        if np.count_nonzero(steps) == 3 and steps.diagonal().min() > 0:
            return "LPS"  # so that reading a PNG does not import nibabel
        from nibabel import aff2axcodes

        if not np.isfinite(steps).all() or np.linalg.matrix_rank(steps) < 3:
            raise ValueError("its header gives its axes no directions in space")
        return "".join(aff2axcodes(self.affine, ("RL", "AP", "IS")))

    def remove_shear(self) -> Self:
        """Return the grid that ITK gives a series with gantry tilt: k along the slices' normal."""
        affine, normal = self.affine.copy(), _compute_unit_normal(self.affine)
        affine[:3, 2] = normal * np.sign(normal @ affine[:3, 2]) * self.steps_mm[2]
        return replace(self, affine=affine)

    def to_view(self, stored: NDArray[Any]) -> NDArray[Any]:
        """Reorient an array from (i, j, k) to (slice, row, col)."""
        return reorient(stored, self.axis_codes, self.view)

    def to_stored(self, array: NDArray[Any]) -> NDArray[Any]:
        """Reorient an array from (slice, row, col) to (i, j, k)."""
        return reorient(array, self.view, self.axis_codes)

    def get_view_affine(self, shape: tuple[int, ...]) -> Floats:
        """Return the affine from (slice, row, col, 1), for a volume of `shape` in that order."""
        affine = self.affine[:, [*get_axis_order(self.axis_codes, self.view), 3]]
        for axis in _get_flipped_axes(self.axis_codes, self.view):
            affine[:, 3] += affine[:, axis] * (shape[axis] - 1)
            affine[:, axis] *= -1
        return affine


def reorient(array: NDArray[Any], source: str, target: str) -> NDArray[Any]:
    """Return a view of `array` with the axis codes `target`. A fourth axis stays last."""
    transposed = array.transpose(*get_axis_order(source, target), *range(3, array.ndim))
    return np.flip(transposed, _get_flipped_axes(source, target))


def get_axis_order(source: str, target: str) -> list[int]:
    """Return, for each axis of the axis codes `target`, the parallel axis of `source`."""
    return [max(source.find(code), source.find(code.translate(_OPPOSITE_CODES))) for code in target]


def _get_flipped_axes(source: str, target: str) -> tuple[int, ...]:
    return tuple(axis for axis, code in enumerate(target) if code not in source)


def _compute_unit_normal(affine: Floats) -> Floats:
    normal = np.cross(affine[:3, 0], affine[:3, 1])
    return normal / np.linalg.norm(normal)
