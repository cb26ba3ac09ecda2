"""Reading NIfTI and Analyze, and writing NIfTI, through nibabel."""

import gzip
from dataclasses import replace
from math import prod
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lungkit.data.files import write_atomically
from lungkit.data.formats import Selection, read_bytes, validate_shape
from lungkit.data.grids import AXIAL, RAS_TO_LPS, Grid
from lungkit.data.intensity import has_unit_scale
from lungkit.data.volumes import Plane, Volume

# In `descrip`, followed by the view of a scan whose axes are not anatomical.
_VIEW_PREFIX = "lungkit view "
_MM_PER_UNIT_CODE = {1: 1000.0, 3: 0.001}  # meters and microns
_INTENT_LABEL = 1002
_MAX_HEADER_BYTES = 540  # NIfTI-2
_GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)


def read_nifti(path: Path, selection: Selection) -> Volume:
    """Read a `.nii` or `.nii.gz` file, or a pair of `.hdr` and `.img`."""
    import nibabel

    if path.suffix.lower() in (".hdr", ".img"):
        with path.with_suffix(".hdr" if path.suffix.islower() else ".HDR").open("rb") as file:
            return _build_volume(nibabel.load(path), file.read(_MAX_HEADER_BYTES), selection)
    # nibabel.load needs the usual suffix, but browsers name a second download "scan.nii (1).gz".
    with path.open("rb") as file:
        stream: Any = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        header_bytes = stream.read(_MAX_HEADER_BYTES)
        for image_class in (nibabel.Nifti1Image, nibabel.Nifti2Image):
            if image_class.header_class.may_contain_header(header_bytes):
                stream.seek(0)
                image = image_class.from_file_map(image_class.make_file_map({"image": stream}))
                return _build_volume(image, header_bytes, selection)
    raise ValueError("it does not start with a NIfTI header: it is truncated, or another format")


def _build_volume(image: Any, header_bytes: bytes, selection: Selection) -> Volume:
    values = _read_values(image, selection)
    # nibabel replaces a spacing of 0 with 1, so parse the header again without corrections.
    header = image.header_class(header_bytes[: image.header_class.sizeof_hdr], check=False)
    fields = {name: image.header[name].copy() for name in _GEOMETRY_FIELDS if name in header}
    unit_code = int(fields.get("xyzt_units", 0)) % 8
    affine = RAS_TO_LPS @ image.affine
    affine[:3] *= _MM_PER_UNIT_CODE.get(unit_code, 1.0)
    grid = Grid(
        affine,
        has_position=bool(fields.get("qform_code") or fields.get("sform_code")),
        is_2d=len(image.shape) == 2,
        nifti_fields=fields if "qform_code" in fields else {},
    )
    # Libraries write steps of 1 for "unknown". Only an origin, or a volume's unit, confirms them.
    is_confirmed = (grid.has_position and affine[:3, 3].any()) or (
        unit_code and values.shape[2] > 1
    )
    has_spacing = header["pixdim"][1:3].all() and (
        is_confirmed or not np.allclose(grid.steps_mm, 1)
    )
    description = header["descrip"].item().decode("latin-1")
    if has_view := description.startswith(_VIEW_PREFIX):
        grid = replace(grid, view=description.removeprefix(_VIEW_PREFIX))
    has_label_intent = "intent_code" in header and header["intent_code"] == _INTENT_LABEL
    return Volume.from_stored(
        values,
        grid,
        grid.steps_mm if has_spacing else np.zeros(3),
        anatomical=not has_view,
        is_labels=has_label_intent and values.ndim == 3 and values.dtype.kind in "iu",
    )


def _read_values(image: Any, selection: Selection) -> NDArray[Any]:
    """Read the selected volume. nibabel would allocate the declared size before reading."""
    from nibabel.volumeutils import apply_read_scaling
    from numpy.lib.recfunctions import structured_to_unstructured

    shape, proxy = (*image.shape, 1, 1)[:3], image.dataobj
    validate_shape(*shape)
    if (volume_count := prod(image.shape[3:])) > 2**16:
        raise ValueError(f"it declares {volume_count:,} volumes, over the limit of {2**16:,}")
    index = selection.pop_index("volume", volume_count) if image.shape[3:] else 0
    byte_count = prod(shape) * proxy.dtype.itemsize
    with image.file_map["image"].get_prepare_fileobj("rb") as stream:
        stream.seek(proxy.offset + index * byte_count)
        content = read_bytes(stream.fobj, byte_count)
    if len(content) < byte_count:
        raise ValueError(f"it is truncated: it has {len(content):,} of {byte_count:,} voxel bytes")
    values = np.frombuffer(content, proxy.dtype).reshape(shape, order="F")
    if values.dtype.names:  # RGB
        return structured_to_unstructured(values)
    return np.asarray(apply_read_scaling(values, proxy.slope, proxy.inter))


def write_nifti(
    path: str | PathLike[str],
    array: ArrayLike,
    like: Volume,
    slice: int | None = None,
    plane: Plane = "axial",
) -> None:
    """Write a mask or an image as NIfTI, on the grid of the file that `like` was read from.

    No text of the original's header is copied. An interrupted write leaves an existing file
    unchanged.

    Parameters
    ----------
    path : path
        Ends in ``.nii.gz`` or ``.nii``.
    array : array
        (slice, row, col) like `like.values`, or 2-D like ``like.scan(slice, plane)``, in which
        case the other slices are 0. Integers are labels. Floats in the scanner's units of an
        inverted scan (MONOCHROME1) are written bone-bright, as ITK reads the original.
    like : Volume
        The scan that `array` was computed from.
    slice, plane
        The position of a 2-D `array`.
    """
    import nibabel

    path, values, grid = Path(path).expanduser(), np.asarray(array), like.grid
    if not path.name.lower().endswith((".nii.gz", ".nii")):
        raise ValueError(f"path must end in .nii.gz or .nii, unlike {path.name}.")
    if values.dtype.kind not in "buif":
        raise ValueError(f"array must hold numbers, not {values.dtype}.")
    dtype = np.dtype({"b": "u1", "f": "f4"}.get(values.dtype.kind, values.dtype))
    output = np.zeros(like.values.shape[:3], dtype if dtype.itemsize <= 4 else "i4")
    target = like.cut(output, slice, plane) if values.ndim == 2 else output
    if values.shape != target.shape:
        raise ValueError(f"The array's shape is {values.shape}, but the scan's is {target.shape}.")
    if like.inverted and dtype.kind == "f":
        rows = values.reshape(-1, values.shape[-1])
        if not has_unit_scale(rows, rows.min(), rows.max()):  # else it is bone-bright already
            values = like.inversion_offset - values
    target[...] = values

    stored = grid.to_stored(output)
    image = nibabel.Nifti1Image(stored[..., 0] if grid.is_2d else stored, None)
    image.header.set_xyzt_units("mm")
    image.header.set_sform(RAS_TO_LPS @ grid.affine, "scanner")
    image.header.set_qform(RAS_TO_LPS @ grid.remove_shear().affine, "scanner")
    for name, value in grid.nifti_fields.items():
        image.header[name] = value
    if dtype.kind != "f":
        image.header.set_intent("label")
    if like.directions is None and grid.view != AXIAL:
        image.header["descrip"] = _VIEW_PREFIX + grid.view
    with write_atomically(path) as temporary_path:
        nibabel.save(image, temporary_path)
