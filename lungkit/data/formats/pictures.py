"""PNG, JPEG, BMP and GIF through Pillow, and TIFF through tifffile. Frames are slices."""

import re
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageSequence, UnidentifiedImageError

from lungkit.data.formats import MM_PER_UNIT, Selection, validate_compression_ratio, validate_shape
from lungkit.data.grids import AXIAL, Grid, reorient
from lungkit.data.volumes import Volume

_PNG_BIT_DEPTH_OFFSET = 24
# The view for each EXIF or TIFF orientation, if stored rows increase to P and columns to L.
_VIEWS = dict(enumerate((AXIAL, "SPR", "SAR", "SAL", "SLP", "SLA", "SRA", "SRP"), start=1))
# ITK applies the flips of a TIFF orientation but not its transposition, which remains in the view.
_TIFF_VIEWS_AFTER_ITK = {5: "SLP", 6: "SRA", 7: "SLP", 8: "SRA"}
_TIFF_UNITS_PER_INCH = {2: 1, 3: 2.54}
_TIFF_COLOR_SPACES = ("MINISWHITE", "MINISBLACK", "RGB", "PALETTE", "SEPARATED")
# The three channels of TCGA-LGG's slices are MR sequences; its masks were drawn on the FLAIR.
_LGG_NAME, _LGG_FLAIR_CHANNEL = re.compile(r"TCGA_[A-Z]{2}_\w{4}_\d{8}_\d+"), 1


def read_picture(path: Path, selection: Selection) -> Volume:
    """Read a PNG, JPEG, BMP or GIF file."""
    try:
        picture = Image.open(path, formats=["PNG", "JPEG", "BMP", "GIF"])
    except Image.DecompressionBombError as error:
        raise ValueError(f"it is over the size limit ({error})") from error
    except UnidentifiedImageError as error:
        raise ValueError("its header is truncated or damaged") from error
    with picture:
        is_jpeg = picture.format in ("JPEG", "MPO")
        frame_count = 1 if is_jpeg else getattr(picture, "n_frames", 1)
        validate_shape(frame_count, *picture.size)
        validate_compression_ratio(4 * frame_count * prod(picture.size), path)
        values, palette = _decode_picture(picture, path, frame_count)
        view = _VIEWS.get(picture.getexif().get(ExifTags.Base.Orientation, 1), AXIAL)
        dpi = picture.info["dpi"] if picture.info.get("jfif_unit") in (1, 2) else (0, 0)
    return Volume.from_stored(
        values.swapaxes(0, 2),
        _build_grid(dpi, frame_count, view),
        np.zeros(3),
        anatomical=False,
        palette=palette,
        lossy=is_jpeg,
        is_picture=True,
    )


def _decode_picture(picture: Image.Image, path: Path, frame_count: int) -> tuple[Any, Any]:
    """Return the values as (frame, row, col) with any channels, and the palette or None."""
    if frame_count > 1 or picture.format == "GIF":  # GIF writers renumber the palette
        frames = ImageSequence.Iterator(picture)
        return np.stack([np.asarray(frame.convert("RGBA")) for frame in frames]), None
    is_color_png = picture.format == "PNG" and picture.mode in ("RGB", "RGBA")
    if is_color_png and (content := path.read_bytes())[_PNG_BIT_DEPTH_OFFSET] == 16:
        from imagecodecs import png_decode  # Pillow would keep only the high 8 bits

        return png_decode(content)[None], None
    values = np.asarray(picture.convert("RGB") if picture.mode == "CMYK" else picture)[None]
    if picture.mode != "P":
        return (values != 0 if values.dtype == bool else values), None  # Pillow's True is 255
    picture.apply_transparency()
    colors = np.array(picture.getpalette("RGBA"), np.uint8).reshape(-1, 4)
    return values, np.pad(colors, ((0, 256 - len(colors)), (0, 0)))


def read_tiff(path: Path, selection: Selection) -> Volume:
    """Read a TIFF file of any bit depth. Pages of one size are the slices of a stack."""
    import tifffile

    try:
        with tifffile.TiffFile(path) as file:
            values, page = _read_tiff_stack(file, path, selection)
            values, spacing = _apply_imagej_calibration(values, page, file.imagej_metadata or {})
            orientation = int(page.tags.valueof("Orientation", 1))
            dpi = np.multiply(page.resolution, _TIFF_UNITS_PER_INCH.get(page.resolutionunit, 0))
            palette = page.colormap.T if page.photometric.name == "PALETTE" else None
    except tifffile.TiffFileError as error:
        raise OSError(error) from error  # reported as a damaged file
    if values.ndim == 4 and page.photometric.name == "SEPARATED":  # CMYK
        reflectance = 1 - values.astype(np.float32) / np.iinfo(values.dtype).max
        values = reflectance[..., :3] * reflectance[..., 3:4]
    elif values.ndim == 4 and values.shape[3] > 4:
        values = values[..., selection.pop_index("volume", values.shape[3])]
    elif values.ndim == 4 and _LGG_NAME.fullmatch(path.stem):
        selection.pending.setdefault("volume", _LGG_FLAIR_CHANNEL)
    if palette is not None:  # the standard requires 16 bits a color, but some writers store 8
        palette = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)
    view = _TIFF_VIEWS_AFTER_ITK.get(orientation, AXIAL)
    return Volume(
        reorient(values, AXIAL, _VIEWS.get(orientation, AXIAL)),
        tuple(spacing if view == AXIAL else spacing[[0, 2, 1]]),
        inverted=page.photometric.name == "MINISWHITE",
        inversion_offset=2**page.bitspersample - 1 if values.dtype.kind == "u" else 0,
        palette=palette,
        lossy=page.compression.name == "JPEG",
        is_picture=True,
        grid=_build_grid(dpi if "XResolution" in page.tags else (0, 0), len(values), view),
    )


def _read_tiff_stack(file: Any, path: Path, selection: Selection) -> tuple[NDArray[Any], Any]:
    """Return the selected stack as (slice, row, col) with any channels, and its first page."""
    stacks: dict[Any, list[Any]] = {}  # pages that were written one by one are a series each
    for series in [each for each in file.series if not each.keyframe.is_reduced] or file.series:
        stacks.setdefault((series.keyframe.shape, series.dtype), []).append(series)
    descriptions = [" x ".join(map(str, shape)) for shape, _ in stacks]
    stack = list(stacks.values())[selection.pop_index("series", descriptions)]
    page = stack[0].keyframe
    validate_shape(sum(series.size for series in stack) // page.size, *page.shape)
    validate_compression_ratio(sum(series.nbytes for series in stack), path)
    if page.photometric.name not in _TIFF_COLOR_SPACES and page.compression.name != "JPEG":
        raise ValueError(f"its color space {page.photometric.name} is unsupported; save it as RGB")
    return np.concatenate([_read_tiff_series(series, selection) for series in stack]), page


def _read_tiff_series(series: Any, selection: Selection) -> NDArray[Any]:
    """Return (slice, row, col) with any channels. A hyperstack holds several such volumes."""
    values, axes = series.asarray(), series.axes
    if "S" in axes:
        values, axes = np.moveaxis(values, axes.index("S"), -1), axes.replace("S", "")
    leading_count = len(axes) - 2
    if "Z" in axes:
        values = np.moveaxis(values, axes.index("Z"), leading_count - 1)
    slice_count = values.shape[leading_count - 1] if leading_count else 1
    volumes = values.reshape(-1, slice_count, *values.shape[leading_count:])
    return volumes[selection.pop_index("volume", len(volumes)) if len(volumes) > 1 else 0]


def _apply_imagej_calibration(
    values: NDArray[Any], page: Any, metadata: dict[str, Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the calibrated values, and the spacing in mm (0 if unknown)."""
    if "c0" in metadata:  # signed 16-bit values are stored unsigned, with c0 = -32768
        if metadata.get("cf") != 0:
            raise ValueError(f"its ImageJ calibration function {metadata.get('cf')} is not linear")
        values = values * np.float32(metadata["c1"]) + np.float32(metadata["c0"])
    steps = np.array([metadata.get("spacing", 0), *np.divide(1, page.resolution[::-1])], float)
    units = [metadata.get(key, metadata.get("unit")) for key in ("zunit", "yunit", "unit")]
    return values, np.multiply(steps, [MM_PER_UNIT.get(str(unit), 0) for unit in units])


def _build_grid(dpi: Any, frame_count: int, view: str) -> Grid:
    """Return the grid that ITK gives a picture. Its steps are print sizes, not anatomical ones."""
    steps = [25.4 / dots if dots > 0 else 1 for dots in dpi]
    return Grid(np.diag([*steps, 1.0, 1.0]), view, is_2d=frame_count == 1)
