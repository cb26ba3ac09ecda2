"""Decode DICOM frames to the scanner's units, and read how the file says to display them."""

from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError
from pydicom import Dataset, uid
from pydicom.encaps import generate_frames
from pydicom.pixels import (
    apply_color_lut,
    apply_modality_lut,
    apply_voi_lut,
    get_decoder,
    pixel_array,
)

# Their window is one of many for a slice, whereas a radiograph's is the one for reading it.
TOMOGRAPHIC_MODALITIES = {"CT": "CT", "MR": "MR", "PT": "PET", "NM": "NM"}
_CODECS = {
    **dict.fromkeys((uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1), "jpeg"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls"),
    **dict.fromkeys((uid.JPEG2000Lossless, uid.JPEG2000), "jpeg2k"),
    **dict.fromkeys((uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K), "jpeg2k"),
}


@dataclass(eq=False)
class Frame:
    """One slice of a DICOM file. `groups` holds its functional groups, the per-frame ones first."""

    values: NDArray[Any]
    dataset: Dataset
    groups: list[Dataset]

    def get(self, keyword: str) -> Any:
        """Return an attribute from the functional groups or else from the dataset, or None."""
        group = next((group for group in self.groups if keyword in group), self.dataset)
        return group.get(keyword)


def get_path(dataset: Dataset) -> Path:
    """Return the file that `dataset` was read from."""
    return Path(str(dataset.filename))


def decode_frames(dataset: Dataset) -> Iterator[Frame]:
    """Yield the frames in the scanner's units; a radiograph's VOI LUT is applied too."""
    frame_count = int(dataset.get("NumberOfFrames") or 1)
    try:
        _validate_codestreams(dataset, frame_count)
        stored = pixel_array(dataset, decoding_plugin=_choose_plugin(dataset))
    except (ValueError, RuntimeError, UnidentifiedImageError) as error:
        name, detail = get_path(dataset).name, " ".join(str(error).split())
        raise ValueError(f"the pixels of {name} are truncated or damaged ({detail})") from error
    if dataset.PhotometricInterpretation == "PALETTE COLOR" and "SegmentationType" not in dataset:
        stored = apply_color_lut(stored, dataset)
    shared = dataset.get("SharedFunctionalGroupsSequence", [])
    for index, values in enumerate(stored if frame_count > 1 else [stored]):
        per_frame = dataset.get("PerFrameFunctionalGroupsSequence", [])[index : index + 1]
        elements = (element for item in (*per_frame, *shared) for element in item)
        groups = [e.value[0] for e in elements if e.VR == "SQ" and e.value and not e.is_private]
        frame = Frame(values, dataset, groups)
        frame.values = _apply_rescale(values, frame)
        if _has_voi_curve(dataset):
            indexes = np.rint(frame.values).astype(int)
            frame.values = apply_voi_lut(
                indexes if "VOILUTSequence" in dataset else frame.values, dataset
            )
        yield frame


def get_display_fields(frame: Frame) -> dict[str, Any]:
    """Return the fields of `Volume` that determine how `frame` is displayed."""
    dataset = frame.dataset
    if not str(dataset.PhotometricInterpretation).startswith("MONO"):
        return {}
    # The standard pairs MONOCHROME1 with INVERSE, and the two mean one inversion.
    is_inverse = dataset.get("PresentationLUTShape") == "INVERSE"
    # ITK inverts the bits of the stored values: it exchanges 0 with -1 or with the maximum.
    extremes = [
        0,
        -1 if dataset.get("PixelRepresentation") else 2 ** dataset.get("BitsStored", 0) - 1,
    ]
    fields: dict[str, Any] = {
        "inverted": is_inverse or dataset.PhotometricInterpretation == "MONOCHROME1",
        "inversion_offset": float(_apply_rescale(np.array(extremes), frame).sum()),
    }
    if _has_voi_curve(dataset):
        return fields
    level, width = map(_get_first_number, (frame.get("WindowCenter"), frame.get("WindowWidth")))
    if np.isfinite(level) and width > 1:
        fields["stored_window"] = (level, width)
    if isinstance(value := dataset.get("PixelPaddingValue"), int):
        limits = np.array([value, dataset.get("PixelPaddingRangeLimit", value)])
        limits = limits.astype("i2" if dataset.PixelRepresentation else "u2")  # often the wrong VR
        fields["padding"] = tuple(sorted(_apply_rescale(limits, frame).tolist()))
    return fields


def _has_voi_curve(dataset: Dataset) -> bool:
    is_sigmoid = (
        dataset.get("VOILUTFunction") == "SIGMOID"
        and _get_first_number(dataset.get("WindowWidth")) > 0
    )
    is_tomographic = dataset.get("Modality") in TOMOGRAPHIC_MODALITIES
    return not is_tomographic and bool(is_sigmoid or dataset.get("VOILUTSequence"))


def _get_first_number(value: Any) -> float:
    try:
        return float(np.ravel(value)[0])
    except (TypeError, ValueError, IndexError):
        return np.nan


def _apply_rescale(values: NDArray[Any], frame: Frame) -> NDArray[Any]:
    if frame.dataset.get("ModalityLUTSequence"):
        return apply_modality_lut(values, frame.dataset)
    slope, intercept = frame.get("RescaleSlope") or 1, frame.get("RescaleIntercept") or 0
    if (slope, intercept) == (1, 0):
        return values
    return values * np.float32(slope) + np.float32(intercept)


def _validate_codestreams(dataset: Dataset, frame_count: int) -> None:
    """Compare each compressed frame with the DICOM header, before a decoder allocates its size."""
    syntax, expected = dataset.file_meta.TransferSyntaxUID, (dataset.Columns, dataset.Rows)
    if syntax not in uid.AllTransferSyntaxes or not syntax.is_compressed:
        return
    for index, codestream in enumerate(
        generate_frames(dataset.PixelData, number_of_frames=frame_count)
    ):
        if index >= frame_count:
            raise ValueError(f"it has more frames than the {frame_count} that its header declares")
        # The other decoders are limited by the size of their output buffer.
        if syntax in (uid.JPEGBaseline8Bit, *uid.JPEG2000TransferSyntaxes):
            size = Image.open(BytesIO(codestream), formats=["JPEG", "JPEG2000"]).size
            if size != expected:
                raise ValueError(f"a frame's size is {size}, but (Columns, Rows) is {expected}")


def _choose_plugin(dataset: Dataset) -> str:
    """Name the decoder, so that the pixels do not depend on which other plugins are installed."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax not in _CODECS:
        return "pillow" if syntax == uid.JPEGBaseline8Bit else ""
    if "lungkit" not in (decoder := get_decoder(syntax)).available_plugins:
        decoder.add_plugin("lungkit", (__name__, "decode_with_imagecodecs"))
    return "lungkit"


def is_available(syntax: str) -> bool:
    """Return whether the plugin decodes `syntax`; pydicom requires this function."""
    return syntax in _CODECS


def decode_with_imagecodecs(source: bytes, runner: Any) -> bytes:
    """Decode one frame of the JPEG family, as a pydicom plugin."""
    import imagecodecs

    codec, options = _CODECS[runner.transfer_syntax], {}
    if codec == "jpeg" and runner.samples_per_pixel == 3:  # pydicom converts the colors itself
        options = {"colorspace": "RGB", "outcolorspace": "RGB"}
    # A fixed buffer rejects a codestream that declares a larger size than the DICOM header.
    buffer = np.empty(4 * runner.rows * runner.columns * runner.samples_per_pixel, np.uint8).data
    values = getattr(imagecodecs, f"{codec}_decode")(source, out=buffer, **options)
    if values.shape[:2] != (runner.rows, runner.columns):
        raise ValueError(f"a frame's shape is {values.shape}, unlike Rows and Columns")
    runner.set_option("bits_allocated", 8 * values.itemsize)
    runner.set_option("planar_configuration", 0)
    if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
        runner.set_option("photometric_interpretation", "RGB")
    return bytes(values.tobytes())
