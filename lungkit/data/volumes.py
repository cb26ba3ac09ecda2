"""A stack of slices, and the extraction of one slice in radiological orientation."""

from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lungkit.data.grids import AXIAL, CORONAL, SAGITTAL, Grid, get_axis_order, reorient
from lungkit.data.images import Modality, Scan, to_scan
from lungkit.data.labels import convert_to_labels

Plane: TypeAlias = Literal["axial", "coronal", "sagittal"]

_VIEWS: dict[Plane, str] = {"axial": AXIAL, "coronal": CORONAL, "sagittal": SAGITTAL}
_DEFAULT_GRID = Grid()


@dataclass(frozen=True, eq=False)
class Volume:
    """The contents of a scan file: one slice or many.

    Attributes
    ----------
    values : ndarray
        (slice, row, col), each slice oriented as by `scan`, with a last axis of color channels.
    spacing_mm : tuple or None
        Distance between slices, rows and columns, or None if all are unknown. A single unknown
        distance is None too: a radiograph has (None, 0.2, 0.2). Distances are perpendicular, so
        their product is the voxel volume in a sheared grid too.
    directions : ndarray or None
        Row i is the direction of axis i in the patient (left, posterior, superior); None when
        unknown. Values that are given along other axes are reoriented to axial slices.
    inverted : bool
        Whether low values are the bright ones.
    palette : ndarray or None
        The color of each value, if the values are indexes.
    lossy : bool
        Whether compression has changed the values.
    full_range : tuple of float or None
        The lowest and highest possible value, if the format fixes them.
    grid : Grid
        The position of the voxels in space, and the file's axis order.
    stored_window : tuple of float or None
        The (level, width) that the file suggests for display.
    may_be_radiograph : bool
        If so, `stored_window` sets black and white.
    padding : tuple of float or None
        The range of values that the file declares to mean "no data".
    is_labels : bool
        Whether the values are known to be a mask's labels, without conversion.
    is_picture : bool
        Whether the format is PNG, JPEG, TIFF, BMP or GIF.
    inversion_offset : float
        If `inverted`, ``inversion_offset - values`` are the bone-bright values that ITK reads.
    modality : {"radiograph", "CT", "MR", "PET", "NM"} or None
        What a DICOM or JSRT file states; None for other files.
    """

    values: NDArray[Any] = field(repr=False)
    spacing_mm: tuple[float | None, ...] | None = None
    directions: NDArray[np.float64] | None = field(default=None, repr=False)
    inverted: bool = False
    palette: NDArray[Any] | None = field(default=None, repr=False)
    lossy: bool = False
    full_range: tuple[float, float] | None = None
    _: KW_ONLY
    grid: Grid = field(default=_DEFAULT_GRID, repr=False)
    stored_window: tuple[float, float] | None = None
    may_be_radiograph: bool = False
    padding: tuple[float, float] | None = None
    is_labels: bool = False
    is_picture: bool = False
    inversion_offset: float = 0.0
    modality: Modality | None = None

    def __post_init__(self) -> None:
        given = (None,) * 3 if self.spacing_mm is None else self.spacing_mm
        spacing = tuple(float(mm) if mm and 0 < mm < np.inf else None for mm in given)
        object.__setattr__(self, "spacing_mm", spacing if any(spacing) else None)
        if self.grid is _DEFAULT_GRID:  # not from a file: its axes become a file's k, j and i
            oriented = self.directions is not None
            axes = np.asarray(self.directions) if oriented else np.eye(3)[::-1]
            grid = Grid.from_steps(
                (axes * [[mm or 1] for mm in spacing])[::-1], has_position=oriented
            )
            stored = self.values.swapaxes(0, 2)
            volume = self.from_stored(stored, grid, spacing[::-1], anatomical=oriented)
            for name in ("values", "spacing_mm", "directions", "grid"):
                object.__setattr__(self, name, getattr(volume, name))

    @classmethod
    def from_stored(
        cls, stored: NDArray[Any], grid: Grid, spacing_mm: Any, *, anatomical: bool, **fields: Any
    ) -> Self:
        """Build a volume from a file's values and step lengths, both in (i, j, k) order.

        If the grid's directions are `anatomical`, they determine the orientation.
        """
        directions, cosines = None, np.ones(3)
        if anatomical:
            shape = reorient(stored, grid.axis_codes, "LPS").shape[:3]
            slice_axis = shape.index(1) if 1 in shape else 2  # a single slice keeps its plane
            grid = replace(grid, view=(SAGITTAL, CORONAL, AXIAL)[slice_axis])
            steps = grid.get_view_affine(shape)[:3, :3].T
            directions = steps / np.linalg.norm(steps, axis=1, keepdims=True)
            # Gram-Schmidt: of a sheared step, only the part perpendicular to the slice counts.
            cosines = np.abs(np.linalg.qr(directions[::-1].T)[1].diagonal()[::-1]).round(6)
        spacing = np.array(spacing_mm, float)[get_axis_order(grid.axis_codes, grid.view)] * cosines
        return cls(grid.to_view(stored), tuple(spacing), directions, grid=grid, **fields)

    @property
    def planes(self) -> list[str]:
        """The available planes; none for a single slice or a stack without orientation."""
        is_3d = self.directions is not None and min(self.values.shape[:3]) > 1
        return list(_VIEWS) if is_3d else []

    @property
    def acquired_plane(self) -> Plane:
        """The plane of the thick slices or, with cubic voxels, of a thin slab; else "axial"."""
        spacing = np.array(self.get_spacing_mm(), float)
        # (size along each axis, factor by which it must exceed both other axes)
        for sizes, factor in ((spacing, 1.2), (1 / np.array(self.values.shape[:3]), 2)):
            if self.planes and sizes.max() > factor * np.median(sizes):
                return list(_VIEWS)[sizes.argmax()]
        return "axial"

    @cached_property
    def labels(self) -> NDArray[np.integer]:
        """The values as a mask's labels, (slice, row, col), with 0 for the background."""
        if self.is_labels:
            return self.values
        return convert_to_labels(
            self.values, self.palette, lossy=self.lossy, is_picture=self.is_picture
        )

    def get_spacing_mm(self, plane: Plane = "axial") -> tuple[float | None, ...]:
        """Return the distance between the slices, rows and columns of `plane`; None if unknown."""
        order = get_axis_order(self.grid.view, self._get_view(plane))
        return tuple(self.spacing_mm[axis] if self.spacing_mm else None for axis in order)

    def count(self, plane: Plane = "axial") -> int:
        """Return the number of slices in `plane`."""
        return len(self.facing(self.values, plane))

    def scan(self, slice: int | None = None, plane: Plane = "axial") -> Scan:
        """Return one slice of `plane`, by default the middle one, as a Scan."""
        values = self.cut(self.values, slice, plane)
        values = np.array(values if self.palette is None else self.palette[values], order="C")
        window = self.stored_window if self.may_be_radiograph else None
        scan = to_scan(self._fill_missing(values), self.inverted, window, self.full_range)
        _, row_mm, col_mm = self.get_spacing_mm(plane)
        return replace(
            scan,
            spacing_mm=(round(row_mm, 6), round(col_mm, 6)) if row_mm and col_mm else None,
            stored_window=self.stored_window,
            modality=self.modality,
        )

    def mask(self, slice: int | None = None, plane: Plane = "axial") -> NDArray[np.integer]:
        """Return one slice of `labels`."""
        return self.cut(self.labels, slice, plane).copy()

    def facing(self, array: NDArray[Any], plane: Plane) -> NDArray[Any]:
        """Return a view of `array`, shaped like `values`, as (slice, row, col) of `plane`."""
        return reorient(array, self.grid.view, self._get_view(plane))

    def cut(self, array: NDArray[Any], slice: int | None, plane: Plane = "axial") -> NDArray[Any]:
        """Return a view of one slice of `array`, shaped like `values`, oriented as by `scan`."""
        stack = self.facing(array, plane)
        if slice is not None and not -len(stack) <= slice < len(stack):
            raise ValueError(f"there is no slice {slice}; it has slices 0 to {len(stack) - 1}")
        return stack[len(stack) // 2 if slice is None else slice]

    def _get_view(self, plane: Plane) -> str:
        if plane not in _VIEWS:
            raise ValueError(f"plane must be one of {', '.join(_VIEWS)}, not {plane!r}")
        if self.planes:
            return _VIEWS[plane]
        if plane != "axial" and len(self.values) > 1:
            raise ValueError(f"it states no patient orientation, so it has no {plane} plane")
        return self.grid.view

    def _fill_missing(self, values: NDArray[Any]) -> NDArray[Any]:
        """Replace NaN and the declared padding in `values` with the background value."""
        if values.dtype.kind != "f" and not self.padding:
            return values
        is_valid = np.isfinite(values)
        if not is_valid.any():
            raise ValueError("this slice holds only NaN or infinite values")
        if self.padding:
            below, above = values < self.padding[0], values > self.padding[1]
            if below.any() != above.any():  # padding inside the measured range is ambiguous
                is_valid &= below | above
        if not is_valid.all():
            values[~is_valid] = values[is_valid].max() if self.inverted else values[is_valid].min()
        return values
