"""From a file to the image that a method receives, and from its result back to the file's grid."""

from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lungkit.cohorts.failures import call_or_default
from lungkit.data import (
    Case,
    Image,
    Plane,
    Scan,
    Volume,
    align_mask,
    bundled_folder,
    read_volume,
    resize,
)
from lungkit.rendering import Picture


@dataclass(frozen=True, eq=False)
class OpenScan:
    """One slice of a file as the user has adjusted it, with its true mask if there is one.

    Attributes
    ----------
    volume, masks : Volume
        The file's contents, and the true labels on the same grid or None.
    is_private : bool
        False only for the scans that ship with lungkit.
    slice : int or None
        The index within `plane`; None is the middle slice.
    window : (level, width) or None
    invert : bool
    quarter_turns : int
        Counterclockwise rotations by 90 degrees.
    flip : bool
        Whether left and right are swapped, after the rotation.
    """

    volume: Volume = field(repr=False)
    masks: Volume | None = field(default=None, repr=False)
    _: KW_ONLY
    is_private: bool = True
    slice: int | None = None
    plane: Plane = "axial"
    window: tuple[float, float] | None = None
    invert: bool = False
    quarter_turns: int = 0
    flip: bool = False

    @classmethod
    def from_case(cls, case: Case) -> Self:
        """Open a case of a labeled directory, as `cases.csv` describes it."""
        masks = case.read_volume("masks") if case.has("masks") else None
        return cls(case.read_volume(), masks, is_private=_is_private(case.path()), slice=case.slice)

    def with_mask(self, path: str | PathLike[str] | None) -> Self:
        """Return a copy with another true mask, or none. A 2-D mask belongs to this slice."""
        if path is None:
            return replace(self, masks=None)
        axial_index = self.index if self.plane == "axial" else None
        masks = align_mask(read_volume(path), self.volume, axial_index)
        return replace(self, masks=masks, is_private=self.is_private or _is_private(path))

    @property
    def index(self) -> int:
        """The index of the slice."""
        return self.volume.count(self.plane) // 2 if self.slice is None else self.slice

    @cached_property
    def original(self) -> Scan:
        """The slice without the user's adjustments."""
        return self.volume.scan(self.slice, self.plane)

    @cached_property
    def image(self) -> Image:
        """The slice with the user's adjustments, as a method receives it."""
        image = self.original.window(*self.window) if self.window else self.original.pixels
        return np.ascontiguousarray(self._orient(1 - image if self.invert else image))

    @property
    def value_range(self) -> tuple[float, float]:
        """The scanner's values that 0 and 1 of `image` stand for."""
        black, white = map(float, self.original.value_range)
        if self.window:
            half_width = float(np.sign(white - black)) * self.window[1] / 2
            black, white = self.window[0] - half_width, self.window[0] + half_width
        return (white, black) if self.invert else (black, white)

    @property
    def spacing_mm(self) -> tuple[float, float] | None:
        """The distance between the rows of `image` and between its columns, as the file states."""
        spacing_mm = self.original.spacing_mm
        return spacing_mm[::-1] if spacing_mm and self.quarter_turns % 2 else spacing_mm

    @cached_property
    def is_spacing_implausible(self) -> bool:
        """Whether this is a chest radiograph whose lungs `spacing_mm` gives an impossible size."""
        if self.spacing_mm is None or self.volume.count() > 1:
            return False
        if self.volume.modality not in (None, "radiograph"):
            return False
        from lungkit.lungs import segment_lungs

        if (lungs := call_or_default(None, segment_lungs, self.to_scan(), "threshold-svm")) is None:
            return False
        from lungkit.nodules import is_spacing_plausible  # loads torch

        return not is_spacing_plausible(self.spacing_mm, lungs)

    @cached_property
    def truth(self) -> NDArray[Any] | None:
        """The true labels of `image`."""
        return self._orient(self.masks.mask(self.slice, self.plane)) if self.masks else None

    @property
    def mask_areas(self) -> NDArray[np.intp]:
        """The true mask's pixel count in each slice of `plane`."""
        if not self.masks:
            return np.zeros(self.volume.count(self.plane), np.intp)
        return np.count_nonzero(self.masks.facing(self.masks.values, self.plane), axis=(1, 2))

    def to_scan(self) -> Scan:
        """Return `image` together with its spacing, value range and modality."""
        return Scan(self.image, self.spacing_mm, self.value_range, modality=self.volume.modality)

    def get_voxel(self, point: tuple[int, int]) -> tuple[int, ...]:
        """Return the volume's (slice, row, col) for a (row, col) of `image`."""
        indices = np.broadcast_arrays(*np.indices(self.volume.values.shape[:3], sparse=True))
        slices = (self._orient(self.volume.cut(axis, self.slice, self.plane)) for axis in indices)
        return tuple(int(axis[point]) for axis in slices)

    def restore_point(self, row: float, col: float) -> tuple[float, float]:
        """Convert a position in `image` to the same position in `original`."""
        height, width = self.image.shape
        if self.flip:
            col = width - 1 - col
        for _ in range(self.quarter_turns % 4):
            row, col, height, width = col, height - 1 - row, width, height
        return row, col

    def restore_array(self, result: NDArray[Any]) -> NDArray[Any]:
        """Undo the rotation and the flip of `result`. A float image gets the scanner's units."""
        result, image = (
            np.rot90(np.fliplr(array) if self.flip else array, -self.quarter_turns)
            for array in (result, self.image)
        )
        if result.dtype.kind != "f":
            return result
        black, white = self.value_range
        # Unchanged pixels keep their own values, also those outside `value_range`.
        return np.where(result == image, self.original.values, black + result * (white - black))

    def create_picture(self, title: str, image: Image | None = None, **overlays: Any) -> Picture:
        """Return the scan, or an `image` made from it, in its true aspect and the file's window."""
        row_mm, col_mm = self.spacing_mm or (1, 1)
        limits = None
        if self.original.stored_window and not self.window:
            (level, width), (black, white) = self.original.stored_window, self.value_range
            low, high = sorted(
                (level + sign * width / 2 - black) / (white - black) for sign in (-1, 1)
            )
            limits = (low, high) if low < 1 and high > 0 else None
        image = self.image if image is None else image
        return Picture(image, title, aspect=row_mm / col_mm, limits=limits, **overlays)

    def _orient(self, array: NDArray[Any]) -> NDArray[Any]:
        rotated = np.rot90(array, self.quarter_turns)
        return np.fliplr(rotated) if self.flip else rotated


def open_scan(
    path: str | PathLike[str], mask: str | PathLike[str] | None = None, **choice: int
) -> OpenScan:
    """Open a scan file, and its true mask if there is one.

    Parameters
    ----------
    path, mask : path
    **choice
        `series` or `volume`, as for `read_volume`.
    """
    return OpenScan(read_volume(path, **choice), is_private=_is_private(path)).with_mask(mask)


def looks_inverted(image: Image) -> bool:
    """Return whether an upright chest radiograph has a dark spine between two bright lungs."""
    thumbnail = resize(image, (32, 32))
    profile = (thumbnail[8:18].mean(axis=0) - thumbnail.min()) / (np.ptp(thumbnail) or 1)
    # Of the 32 columns, the middle four hold the spine, and five on each side a lung.
    spine, lungs = profile[14:18].mean(), min(profile[7:12].mean(), profile[20:25].mean())
    return bool(spine < 0.45 and lungs > spine + 0.08)


def _is_private(path: str | PathLike[str]) -> bool:
    return not Path(path).resolve().is_relative_to(bundled_folder("data_samples"))
