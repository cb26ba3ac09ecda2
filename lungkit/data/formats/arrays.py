"""Formats that store a plain array after a short header: NRRD, MetaImage, `.npy` and JSRT."""

import bz2
import gzip
import io
import zlib
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lungkit.data.formats import MM_PER_UNIT, Selection, read_bytes, validate_shape
from lungkit.data.grids import Grid
from lungkit.data.images import drop_batch_axes, is_grayscale
from lungkit.data.labels import MAX_LABEL, merge_layers
from lungkit.data.volumes import Volume

JSRT_SIDE, _JSRT_SPACING_MM, _JSRT_MAX = 2048, 0.175, 4095
_NRRD_SPATIAL_KINDS = ("domain", "space", "???", "none")
_NRRD_SIGNS_TO_LPS = {"ras": (-1, -1, 1), "las": (1, -1, 1)}
_NRRD_DECOMPRESSORS: Any = {"gz": gzip.open, "gzip": gzip.open, "bz2": bz2.open, "bzip2": bz2.open}
_METAIMAGE_TYPES = {
    **{"CHAR": "i1", "SHORT": "i2", "INT": "i4", "LONG": "i4", "LONG_LONG": "i8"},
    **{"UCHAR": "u1", "USHORT": "u2", "UINT": "u4", "ULONG": "u4", "ULONG_LONG": "u8"},
    **{"FLOAT": "f4", "DOUBLE": "f8"},
}
_METAIMAGE_SYNONYMS = {
    **{"Position": "Offset", "Origin": "Offset"},
    **{"Rotation": "TransformMatrix", "Orientation": "TransformMatrix"},
    "ElementByteOrderMSB": "BinaryDataByteOrderMSB",
}


def read_nrrd(path: Path, selection: Selection) -> Volume:
    """Read a `.nrrd` file, or a `.nhdr` header and its data file."""
    header, values = _read_nrrd_values(path)
    kinds = [kind.lower() for kind in header.get("kinds", ["domain"] * values.ndim)]
    if (steps := header.get("space directions")) is None:
        axes = [axis for axis, kind in enumerate(kinds) if kind in _NRRD_SPATIAL_KINDS][:3]
        unit_mm = _convert_to_mm(np.array(header.get("units", [""] * values.ndim))[axes])
        spacing = np.abs(header.get("spacings", np.zeros(values.ndim)))[axes] * unit_mm
        grid = Grid.from_steps(np.diag(np.where(spacing > 0, spacing, 1)))
    else:
        axes = [axis for axis, step in enumerate(steps) if np.isfinite(step).all()][:3]
        space = header.get("space", "").lower()  # "ras" or "right-anterior-superior"
        initials = "".join(word[:1] for word in space.split("-")) if "-" in space else space
        signs = _NRRD_SIGNS_TO_LPS.get(initials[:3], (1, 1, 1))[: len(steps[0])]
        scale = signs * _convert_to_mm(header.get("space units", [""])[:3])
        origin = np.nan_to_num(header.get("space origin", 0 * scale))[:3]
        grid = Grid.from_steps(steps[axes, :3] * scale, origin * scale, has_position=True)
        spacing = grid.steps_mm[: len(axes)]
    if len(axes) < 2 or values.ndim > len(axes) + 1:
        raise ValueError(f"an array of shape {values.shape} is neither a slice nor a volume")
    channel_kind = next((kind for axis, kind in enumerate(kinds) if axis not in axes), "")
    values = np.moveaxis(values, axes, range(len(axes)))
    return _build_volume(values, grid, spacing, channel_kind, selection)


def _read_nrrd_values(path: Path) -> tuple[dict[str, Any], NDArray[Any]]:
    import nrrd

    with path.open("rb") as file:
        header = nrrd.read_header(file)
        offset = file.tell()
    validate_shape(*header["sizes"])
    if name := header.pop("data file", header.pop("datafile", None)):
        path, offset = _get_data_file(path, name), 0
    with path.open("rb") as file:
        file.seek(offset)
        for _ in range(header.pop("line skip", header.pop("lineskip", 0))):
            next(file)
        if not (decompress := _NRRD_DECOMPRESSORS.get(header["encoding"])):
            return header, nrrd.read_data(header, file)
        # pynrrd would decompress without a limit. The widest type has 8 bytes.
        limit = 8 * int(header["sizes"].prod()) + 2**20
        stream = io.BytesIO(read_bytes(decompress(file), limit))
        return header, nrrd.read_data(header | {"encoding": "raw"}, stream)


def read_metaimage(path: Path, selection: Selection) -> Volume:
    """Read ITK's `.mha` file, or its `.mhd` header and data file."""
    header, offset = _read_metaimage_header(path)
    shape = [int(length) for length in header["DimSize"].split()]
    if not 2 <= len(shape) <= 4 or header.get("BinaryData", "").lower() == "false":
        raise ValueError("it holds neither a slice nor a volume of binary voxels")
    orientation = header.get("AnatomicalOrientation", "").strip("?")  # RAI is the identity
    if "TransformMatrix" not in header and not "RAI".startswith(orientation):
        raise ValueError("it has an AnatomicalOrientation but no TransformMatrix")
    values = _read_metaimage_values(path, header, offset, shape)

    def parse_numbers(key: str, default: Any) -> Any:
        return np.array(header[key].split(), float) if key in header else default

    ndim = min(len(shape), 3)
    scale = _convert_to_mm([header.get("DistanceUnits", "")])
    spacing = parse_numbers("ElementSpacing", parse_numbers("ElementSize", np.zeros(3)))[:ndim]
    directions = parse_numbers("TransformMatrix", np.eye(len(shape))).reshape(len(shape), -1)
    steps = directions[:ndim, :ndim] * np.where(spacing != 0, spacing * scale, 1)[:, None]
    origin = parse_numbers("Offset", np.zeros(3))[:ndim] * scale
    grid = Grid.from_steps(steps, origin, has_position="Offset" in header)
    channel_kind = "time" if len(shape) == 4 else "vector"
    return _build_volume(values, grid, np.abs(spacing) * scale, channel_kind, selection)


def _read_metaimage_header(path: Path) -> tuple[dict[str, str], int]:
    """Return the `Key = value` lines, and the offset of the first byte after them."""
    header: dict[str, str] = {}
    with path.open("rb") as file:
        while "ElementDataFile" not in header:
            if not (line := file.readline(10_000)) or len(header) > 10_000:
                raise ValueError("its MetaImage header is truncated or damaged")
            key, _, value = map(str.strip, line.decode(errors="replace").partition("="))
            header[_METAIMAGE_SYNONYMS.get(key, key)] = value
        return header, file.tell()


def _read_metaimage_values(
    path: Path, header: dict[str, str], offset: int, shape: list[int]
) -> NDArray[Any]:
    """Return the values as (i, j, ..., channel)."""
    channel_count = int(header.get("ElementNumberOfChannels", 1))
    validate_shape(*shape, channel_count)
    byte_order = ">" if header.get("BinaryDataByteOrderMSB", "").lower() == "true" else "<"
    dtype = np.dtype(byte_order + _METAIMAGE_TYPES[header["ElementType"].removeprefix("MET_")])
    byte_count = prod(shape) * channel_count * dtype.itemsize
    if header["ElementDataFile"].upper() != "LOCAL":
        path = _get_data_file(path, header["ElementDataFile"])
        offset = int(header.get("HeaderSize", 0))  # -1 means that the data end the file
    with path.open("rb") as file:
        file.seek(offset if offset >= 0 else path.stat().st_size - byte_count)
        if header.get("CompressedData", "").lower() == "true":
            decompressor = zlib.decompressobj(zlib.MAX_WBITS | 32)
            content: Any = decompressor.decompress(file.read(), byte_count + 1)
        else:
            content = read_bytes(file, byte_count)
    if len(content) != byte_count:
        raise ValueError("its voxels are truncated, or do not match its header")
    values = np.require(np.frombuffer(content, dtype), dtype.newbyteorder("="), ["WRITEABLE"])
    slope = float(header.get("ElementToIntensityFunctionSlope", 1))
    intercept = float(header.get("ElementToIntensityFunctionOffset", 0))
    if (slope, intercept) != (1, 0):
        values = values * np.float32(slope) + np.float32(intercept)
    return np.moveaxis(values.reshape(*shape[::-1], channel_count).T, 0, -1)


def read_npy(path: Path, selection: Selection) -> Volume:
    """Read a slice, (slice, row, col) or (volume, slice, row, col), without pickle."""
    try:
        mapped = np.load(path, mmap_mode="r", allow_pickle=False)
    except ValueError as error:
        raise OSError(error) from error  # reported as a damaged file
    validate_shape(*mapped.shape)
    values = drop_batch_axes(np.array(mapped))
    has_channels = values.ndim > 2 and values.shape[-1] <= 4
    if values.ndim == (3 if has_channels else 2):
        values = values[None]
    if values.ndim not in (3, 4):
        raise ValueError(f"an array of shape {mapped.shape} is neither a slice nor a volume")
    if has_channels:
        return Volume(_resolve_channels(values, "vector", selection))
    return Volume(
        values if values.ndim == 3 else values[selection.pop_index("volume", len(values))]
    )


def read_jsrt(path: Path, selection: Selection) -> Volume:
    """Read JSRT's `.IMG`: no header, 2048 x 2048, 12 bits in big-endian 16, bones dark."""
    size, expected = path.stat().st_size, 2 * JSRT_SIDE**2
    if size != expected:
        raise ValueError(
            f"it has {size:,} bytes where a JSRT radiograph has {expected:,}: "
            "it is truncated or another kind of .img file"
        )
    values = np.fromfile(path, ">u2").astype(np.uint16).reshape(1, JSRT_SIDE, JSRT_SIDE)
    if (values > _JSRT_MAX).mean() > 0.01:
        raise ValueError("its values exceed the 12 bits of a JSRT radiograph")
    return Volume(
        np.minimum(values, _JSRT_MAX),
        (None, _JSRT_SPACING_MM, _JSRT_SPACING_MM),
        inverted=True,
        inversion_offset=_JSRT_MAX,
        full_range=(0, _JSRT_MAX),
        modality="radiograph",
    )


def _convert_to_mm(units: Sequence[str] | NDArray[Any]) -> NDArray[np.float64]:
    """Return the length of each unit in millimeters. An unspecified unit is a millimeter."""
    names = [unit.lower().strip("?") for unit in units]
    if unknown := set(names) - {"", *MM_PER_UNIT}:
        raise ValueError(f"its unit {min(unknown)!r} is not one of {', '.join(MM_PER_UNIT)}")
    return np.array([MM_PER_UNIT.get(name, 1.0) for name in names])


def _get_data_file(header_path: Path, name: str) -> Path:
    """Return a detached header's data file, which must be in or below the header's directory."""
    path = header_path.parent / name
    if ".." in Path(name).parts or Path(name).is_absolute() or not path.is_file():
        raise ValueError(f"its voxels should be in one file beside it, {Path(name).name}")
    return path


def _build_volume(
    values: NDArray[Any], grid: Grid, spacing: Any, channel_kind: str, selection: Selection
) -> Volume:
    """Build a volume from `values` along i, j, optionally k, and optionally channels."""
    values = values.reshape(*values.shape[:2], 1 if grid.is_2d else values.shape[2], -1)
    values = _resolve_channels(values, channel_kind, selection)
    spacing = np.append(spacing, 0)[:3]
    if values.shape[2] == 1 and np.allclose(grid.affine, np.eye(4)):
        spacing = np.zeros(3)  # libraries write the identity for an unknown geometry
    return Volume.from_stored(values, grid, spacing, anatomical=not grid.is_2d)


def _resolve_channels(values: NDArray[Any], kind: str, selection: Selection) -> NDArray[Any]:
    """Keep a last axis of colors, merge one of mask layers, or else select a volume from it.

    `kind` is NRRD's name for the axis. ITK writes colors and layers alike as "vector".
    """
    count = values.shape[-1]
    if count > 1 and kind != "time" and "volume" not in selection.pending:
        is_rgb = kind == "vector" and count == 3
        is_opaque_rgba = (
            kind == "vector" and count == 4 and 0 < values[..., 3].min() == values.max()
        )
        if kind.endswith("color") or is_opaque_rgba or (is_rgb and is_grayscale(values)):
            return values
        if np.mean(values == 0) > 0.3 and np.isin(values, [*range(MAX_LABEL + 1), 255]).all():
            return merge_layers(values)
        if is_rgb and (values.dtype == np.uint8 or np.ptp(values) <= 1):
            return values
    return values[..., selection.pop_index("volume", count)]
