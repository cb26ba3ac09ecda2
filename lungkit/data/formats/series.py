"""Sort the DICOM files of a directory, such as a CD, into series, and read the selected one."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset

from lungkit.data.files import walk_files
from lungkit.data.formats import MAX_FILES, Selection, is_dicom
from lungkit.data.formats.dicom import (
    RADIOGRAPH_MODALITIES,
    build_volume,
    count_frames,
    get_integer,
    has_pixels,
    read_header,
    reject_unsupported,
)
from lungkit.data.formats.dicom_pixels import get_path
from lungkit.data.volumes import Volume


def read_series(path: Path, selection: Selection) -> Volume:
    """Read one series from a directory, or from the directory of a DICOMDIR file."""
    directory = path if path.is_dir() else path.parent
    all_series, damaged = find_series(walk_files(directory))
    datasets = []
    if all_series:
        datasets = all_series[selection.pop_index("series", [*map(_describe_series, all_series)])]
    parents = {get_path(dataset).parent for dataset in datasets}
    for file, uid in damaged.items():
        if not datasets or (file.parent in parents and uid in (None, _get_series_uid(datasets[0]))):
            raise ValueError(f"{file.name} is empty, truncated or over the size limit")
    if not datasets:
        for file in filter(is_dicom, walk_files(directory)):
            reject_unsupported(read_header(file))
        raise ValueError("the directory holds no DICOM images")
    return build_volume(datasets, selection)


def find_series(paths: Iterable[Path]) -> tuple[list[list[Dataset]], dict[Path, str | None]]:
    """Return the headers of each series except localizers, and each damaged file's series UID."""
    paths = [path for path in islice(paths, MAX_FILES + 1) if not path.is_dir()]
    if len(paths) > MAX_FILES:
        raise ValueError(f"it is over the limit of {MAX_FILES:,} files; give a subdirectory")
    groups: dict[Any, list[Dataset]] = defaultdict(list)
    damaged: dict[Path, str | None] = {}
    # A file that is truncated before its signature is recognized by a name like the others'.
    patterns = {_get_name_pattern(path) for path in paths if is_dicom(path)}
    for path in (path for path in paths if _get_name_pattern(path) in patterns):
        try:
            dataset = read_header(path)
            if has_pixels(dataset):
                groups[_get_stack_key(dataset, groups)].append(dataset)
            elif _should_have_pixels(dataset):
                damaged[path] = _get_series_uid(dataset) if "Rows" in dataset else None
        except PermissionError:
            raise
        except Exception:  # pydicom has no single exception for a damaged header
            damaged[path] = None

    # A single image with another plane or size than its series' stack is a localizer too.
    series_with_stack = {key[0] for key, datasets in groups.items() if len(datasets) > 2}
    stacks = [
        datasets
        for key, datasets in groups.items()
        if not _is_localizer(datasets[0]) and (len(datasets) > 1 or key[0] not in series_with_stack)
    ]
    scans = [stack for stack in stacks if stack[0].get("Modality") not in ("SEG", "RTDOSE")]
    found = scans or stacks or list(groups.values())
    return sorted(found, key=lambda datasets: get_integer(datasets[0], "SeriesNumber")), damaged


def locate_series(paths: list[Path]) -> Iterator[tuple[Path, int | None, list[Path]]]:
    """Yield the path and the `series` index that read each series among `paths`, and its files.

    Each damaged file is yielded too, so that reading it reports the cause.
    """
    all_series, damaged = find_series(paths)
    members = [list(map(get_path, datasets)) for datasets in all_series]
    for files in members:
        root, index = Path(os.path.commonpath(files)), None  # a single file is its own root
        if root.is_dir() and sum(other[0].is_relative_to(root) for other in members) > 1:
            siblings, _ = find_series(walk_files(root))  # `paths` may be only some of its files
            index = [files[0] in map(get_path, datasets) for datasets in siblings].index(True)
        yield root, index, files
    yield from ((file, None, [file]) for file in damaged)


def _get_stack_key(dataset: Dataset, known_keys: Iterable[Any]) -> tuple[Any, ...]:
    """Return what the slices of one stack share: series, size, type and, last, orientation."""
    orientation = np.array(dataset.get("ImageOrientationPatient") or [0] * 6, float)
    is_standalone = dataset.get("Modality") in RADIOGRAPH_MODALITIES or count_frames([dataset]) > 1
    instance = str(dataset.get("SOPInstanceUID") or dataset.filename) if is_standalone else None
    series = (_get_series_uid(dataset), str(dataset.get("PatientID")), instance)
    shared = (series, dataset.Rows, dataset.Columns, _is_localizer(dataset))
    for key in known_keys:
        if key[:-1] == shared and np.allclose(key[-1], orientation, atol=0.01):
            return tuple(key)
    return (*shared, tuple(orientation))


def _get_series_uid(dataset: Dataset) -> str:
    return str(dataset.get("SeriesInstanceUID"))


def _get_name_pattern(path: Path) -> tuple[Path, str]:
    return path.parent, re.sub(r"\d+", "0", path.name)


def _is_localizer(dataset: Dataset) -> bool:
    return "LOCALIZER" in dataset.get("ImageType", ())


def _should_have_pixels(dataset: Dataset) -> bool:
    sop_class = dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID")
    if not sop_class or "Image Storage" in sop_class.name:
        return True
    return sop_class.name == sop_class and len(dataset) == 0  # truncated inside the UID


def _describe_series(datasets: list[Dataset]) -> str:
    """Describe a series without any text that could identify a patient."""
    first, frame_count = datasets[0], count_frames(datasets)
    modality = re.fullmatch(r"[A-Z]{2,3}|RT[A-Z]{4,5}", str(first.get("Modality")))
    number = get_integer(first, "SeriesNumber")
    name = (modality[0] if modality else "DICOM") + (f" no. {number}" if 0 < number < 10**5 else "")
    slices = "1 slice" if frame_count == 1 else f"{frame_count} slices"
    return f"{name}, {first.Rows} x {first.Columns}, {slices}"
