"""Assemble the frames of DICOM images and segmentations into a volume, through pydicom."""

import zlib
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, dcmread, uid
from pydicom.filereader import read_dataset, read_preamble

from lungkit.data.formats import Selection, validate_compression_ratio, validate_shape
from lungkit.data.formats.dicom_pixels import (
    TOMOGRAPHIC_MODALITIES,
    Frame,
    decode_frames,
    get_display_fields,
    get_path,
)
from lungkit.data.grids import Grid
from lungkit.data.images import Floats
from lungkit.data.volumes import Volume

MAX_INFLATED_BYTES = 2**28
RADIOGRAPH_MODALITIES = ("CR", "DX", "MG", "RG")  # their series hold separate views, not slices
_MODALITIES = TOMOGRAPHIC_MODALITIES | dict.fromkeys(RADIOGRAPH_MODALITIES, "radiograph")
_RADIOGRAPH_SOP_CLASSES = ("Computed Radiography", "Digital X-Ray", "Digital Mammography")
_PIXEL_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
# Attributes that are equal in all slices of one volume of a series.
_VOLUME_KEYWORDS = (
    "EchoNumbers",
    "TemporalPositionIdentifier",
    "TemporalPositionIndex",
    "DiffusionBValue",
)
# Attributes that order the frames at one position, but may also vary from slice to slice.
_ORDER_KEYWORDS = (
    *("EchoTime", "EffectiveEchoTime", "InversionTime", "FlipAngle", "RepetitionTime", "KVP"),
    *("ComplexImageComponent", "ImageType", "FrameType", "DiffusionGradientOrientation"),
    *("NominalPercentageOfCardiacPhase", "NominalPercentageOfRespiratoryPhase", "TriggerTime"),
    *("NominalCardiacTriggerDelayTime", "DimensionIndexValues", "AcquisitionNumber"),
    *("FrameReferenceTime", "FrameAcquisitionDateTime", "AcquisitionDate", "AcquisitionTime"),
)
_MAX_LUNG_HU = -500  # lower values indicate a CT, whatever its Modality
_POSITION_TOLERANCE_MM = 0.01
_STEP_TOLERANCE = 0.2  # as a fraction of a step; positions are often rounded to 0.1 mm


def read_dicom(path: Path, selection: Selection) -> Volume:
    """Read one DICOM file, which may have several frames."""
    return build_volume([read_header(path)], selection)


def read_header(path: Path) -> Dataset:
    """Read a file's attributes. Its pixels stay on disk until their size is validated."""
    _validate_inflated_size(path)
    dataset = dcmread(path, defer_size="16 KB", force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit = dataset.original_encoding[0]
        syntax = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def _validate_inflated_size(path: Path) -> None:
    """Measure a deflated file in chunks, since pydicom would inflate it without a limit."""
    with path.open("rb") as file:
        read_preamble(file, force=True)
        meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
        if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
            inflater, byte_count = zlib.decompressobj(-zlib.MAX_WBITS), 0
            while chunk := file.read(2**14):
                byte_count += len(inflater.decompress(chunk))
                if byte_count > MAX_INFLATED_BYTES:
                    raise ValueError(
                        f"inflated, it is over the limit of {MAX_INFLATED_BYTES:,} bytes"
                    )


def reject_unsupported(dataset: Dataset) -> None:
    """Raise ValueError if an attribute changes the values or geometry in an unsupported way."""
    sop_class = dataset.get("SOPClassUID")
    if sop_class == uid.RTStructureSetStorage or dataset.get("Modality") == "RTSTRUCT":
        raise ValueError(
            "it is an RTSTRUCT (a radiotherapy structure set), which holds contours, not pixels; "
            "convert it to a NIfTI mask, for instance in 3D Slicer"
        )
    if "MOSAIC" in (dataset.get("ImageType") or ()):
        raise ValueError("it is a Siemens mosaic of tiled slices; convert it with dcm2niix")
    for keyword in ("PresentationLUTSequence", "DoseGridScaling", "TotalPixelMatrixRows"):
        if dataset.get(keyword):
            raise ValueError(f"its {keyword} is unsupported; convert it to NIfTI")


def has_pixels(dataset: Dataset) -> bool:
    """Return whether `dataset` is an image with its pixel data."""
    return "Rows" in dataset and any(keyword in dataset for keyword in _PIXEL_KEYWORDS)


def get_integer(dataset: Dataset, keyword: str) -> int:
    """Return an integer attribute, or 0 if it is absent or not a number."""
    value = dataset.get(keyword)
    return int(value) if isinstance(value, int | float) else 0


def count_frames(datasets: list[Dataset]) -> int:
    """Return the number of frames that the headers declare."""
    return sum(get_integer(dataset, "NumberOfFrames") or 1 for dataset in datasets)


def build_volume(datasets: list[Dataset], selection: Selection) -> Volume:
    """Stack the frames of one series in the order of their positions."""
    datasets = sorted(datasets, key=lambda dataset: get_integer(dataset, "InstanceNumber"))
    first, frame_count = datasets[0], count_frames(datasets)
    reject_unsupported(first)
    if not has_pixels(first):
        raise ValueError("it holds no image: it is truncated, or a report or an index")
    validate_shape(frame_count, first.Rows, first.Columns)
    validate_compression_ratio(
        frame_count * first.Rows * first.Columns * get_integer(first, "BitsAllocated") // 8,
        *map(get_path, datasets),
    )
    frames = [frame for dataset in datasets for frame in decode_frames(dataset)]
    is_segmentation = first.get("Modality") == "SEG" or "SegmentationType" in first
    if not is_segmentation and len(datasets) > 1:
        frames = _drop_duplicates(frames)

    positions, axes, has_position = _get_geometry(frames)
    depths = positions @ axes[2]
    order = np.argsort(depths, kind="stable")
    starts = np.flatnonzero(np.diff(depths[order]) > _POSITION_TOLERANCE_MM) + 1
    groups = [sorted(group) for group in np.split(order, starts)]  # frame indexes per position
    positions, is_3d = positions[[group[0] for group in groups]], len(groups) > 1
    if is_segmentation:
        values = _merge_segments(
            [[frames[i] for i in group] for group in groups], positions @ axes[2]
        )
    else:
        if is_3d:
            _validate_even_steps(positions, axes[2])
        frames = _select_frames(frames, groups, selection)
        values = np.stack([frame.values for frame in frames])

    patient_spacing, (row_mm, col_mm) = _get_pixel_spacings(frames[0])
    slice_step = axes[2] * abs(float(frames[0].get("SpacingBetweenSlices") or 0) or 1)
    if is_3d:
        slice_step = (positions[-1] - positions[0]) / (len(values) - 1)
    steps = [axes[0] * col_mm, axes[1] * row_mm, slice_step]
    grid = Grid.from_steps(
        steps, positions[0], has_position=has_position, is_sparse=is_segmentation
    )
    modality = _MODALITIES.get(first.get("Modality"))
    is_unknown_2d = not modality and not is_3d and values.min() >= _MAX_LUNG_HU
    return Volume.from_stored(
        values.swapaxes(0, 2),
        replace(grid, view=grid.axis_codes[::-1]),  # a single image is displayed as stored
        (*patient_spacing[::-1], np.linalg.norm(slice_step) if is_3d else 0),
        anatomical=is_3d,
        modality=modality,
        may_be_radiograph=modality == "radiograph" or is_unknown_2d,
        is_labels=is_segmentation,
        **({} if is_segmentation else get_display_fields(frames[len(frames) // 2])),
    )


def _get_key(frame: Frame, keywords: tuple[str, ...]) -> tuple[Any, ...]:
    """Return the attributes of `frame` as a sortable and hashable key."""
    values = (frame.get(keyword) for keyword in keywords)
    return tuple(() if value in (None, "") else tuple(np.ravel(value).tolist()) for value in values)


def _drop_duplicates(frames: list[Frame]) -> list[Frame]:
    """Drop each frame that repeats another's pixels, and its position or else its number."""
    kept: dict[Any, list[Frame]] = {}
    unique = []
    for frame in frames:
        location = frame.get("ImagePositionPatient") or frame.get("InstanceNumber")
        location = location or frame.get("SOPInstanceUID") or id(frame)
        others = kept.setdefault((str(location), _get_key(frame, _VOLUME_KEYWORDS)), [])
        if not any(np.array_equal(frame.values, other.values) for other in others):
            others.append(frame)
            unique.append(frame)
    return unique


def _get_geometry(frames: list[Frame]) -> tuple[Floats, Floats, bool]:
    """Return the frames' positions, the directions of i, j and k, and whether they are stated."""
    positions = [frame.get("ImagePositionPatient") for frame in frames]
    orientations = [frame.get("ImageOrientationPatient") for frame in frames]
    is_stated = set(map(np.size, positions)) == {3} and set(map(np.size, orientations)) == {6}
    if not is_stated or not np.cross(orientations[0][:3], orientations[0][3:]).any():
        return np.zeros((len(frames), 3)), np.eye(3), False
    if np.ptp(np.array(orientations, float), axis=0).max() > 0.01:
        raise ValueError("its slices lie in different planes")
    in_plane = np.array(orientations[0], float).reshape(2, 3)
    return np.array(positions, float), np.vstack([in_plane, np.cross(*in_plane)]), True


def _validate_even_steps(positions: Floats, normal: Floats) -> None:
    gaps = np.diff(positions @ normal)
    drift = np.abs(positions - np.linspace(positions[0], positions[-1], len(positions))).max()
    if max(np.ptp(gaps) / 2, drift) > _STEP_TOLERANCE * gaps.min():
        raise ValueError(
            f"its slices are {gaps.min():.3g} to {gaps.max():.3g} mm apart: some are missing, or "
            "they are unevenly spaced or shifted. Get the whole series, or open one slice's file"
        )


def _select_frames(
    frames: list[Frame], groups: list[list[int]], selection: Selection
) -> list[Frame]:
    """Return the slices of the selected echo, phase or b-value.

    `groups` holds the indexes of the frames at each position, in storage order.
    """
    if len(groups) == 1:  # one image, a stack without positions, or one position over time
        keys = [_get_key(frame, _VOLUME_KEYWORDS) for frame in frames]
        choices = sorted(set(keys))
        selected = choices[selection.pop_index("volume", len(choices)) if choices[1:] else 0]
        return [frame for frame, key in zip(frames, keys, strict=True) if key == selected]
    if len(set(map(len, groups))) > 1:
        raise ValueError("several slices lie at one position, but not at every position")
    if len(groups[0]) > 1:
        keys = [_get_key(frame, _VOLUME_KEYWORDS + _ORDER_KEYWORDS) for frame in frames]
        groups = [sorted(group, key=keys.__getitem__) for group in groups]
        has_ties = any(keys[a] == keys[b] for group in groups for a, b in pairwise(group))
        if has_ties and not _is_stored_regularly(np.array(groups)):
            raise ValueError(
                "it has several slices at each position, and neither their attributes (echo, "
                "phase, b-value) nor their order shows which belong to one volume"
            )
    index = selection.pop_index("volume", len(groups[0]))
    slices = [frames[group[index]] for group in groups]
    for keyword in (*_VOLUME_KEYWORDS, "PixelSpacing", "PhotometricInterpretation"):
        if len({_get_key(frame, (keyword,)) for frame in slices}) > 1:
            raise ValueError(f"its slices differ in {keyword}, so they are not one volume")
    return slices


def _is_stored_regularly(indexes: NDArray[np.intp]) -> bool:
    """Return whether all positions, the rows of `indexes`, store their volumes in one pattern."""
    offsets = indexes - indexes[:, :1]
    is_volume_by_volume = (np.ptp(indexes, axis=0) == len(indexes) - 1).all()
    return bool(is_volume_by_volume or (offsets == offsets[0]).all())


def _merge_segments(groups: list[list[Frame]], depths: Floats) -> NDArray[Any]:
    """Return the labels of a SEG from the frames at each depth; omitted slices become empty."""
    gaps = np.diff(depths)
    # The slice step is the longest step of which every gap is a multiple.
    steps = [gaps.min() / divisor for divisor in range(1, 200)] if gaps.size else [1.0]
    step = next((s for s in steps if np.allclose(gaps / s, np.rint(gaps / s), atol=0.1)), steps[-1])
    slice_indexes = np.append(0, np.cumsum(np.rint(gaps / step))).astype(int)
    shape = (slice_indexes[-1] + 1, *groups[0][0].values.shape)
    validate_shape(*shape)
    labels = np.zeros(shape, np.uint16)
    for index, frames in zip(slice_indexes, groups, strict=True):
        numbers = [frame.get("ReferencedSegmentNumber") for frame in frames]
        if len(set(numbers)) < len(numbers):
            raise ValueError("it has several frames of one segment, and no positions to order them")
        for frame, number in zip(frames, numbers, strict=True):
            inside = frame.values > (frame.get("MaximumFractionalValue") or 0) / 2
            is_label_map = frame.get("SegmentationType") == "LABELMAP"
            labels[index][inside] = frame.values[inside] if is_label_map else number or 1
    return labels


def _get_pixel_spacings(frame: Frame) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the pixel spacing in the patient (0 if unknown), and the spacing that ITK uses."""
    patient, detector, scanned, aspect = (
        _get_positive_pair(frame.get(keyword))
        for keyword in (
            "PixelSpacing",
            "ImagerPixelSpacing",
            "NominalScannedPixelSpacing",
            "PixelAspectRatio",
        )
    )
    if not (patient or detector) and aspect and max(aspect) > 1.02 * min(aspect):
        raise ValueError("its PixelAspectRatio gives non-square pixels, and it has no PixelSpacing")
    sop_class = getattr(frame.dataset.get("SOPClassUID"), "name", "")
    itk_spacing = detector if sop_class.startswith(_RADIOGRAPH_SOP_CLASSES) else patient or scanned
    return patient or detector or (0, 0), itk_spacing or (1, 1)


def _get_positive_pair(value: Any) -> tuple[float, ...] | None:
    return (
        tuple(map(float, value)) if np.size(value) == 2 and all(value) and min(value) > 0 else None
    )
