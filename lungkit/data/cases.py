"""The cases of a labeled directory: `images/CASE.*`, `masks/CASE.*` and an optional `cases.csv`."""

import json
import os
import re
import sys
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache, reduce
from os import PathLike
from pathlib import Path, PureWindowsPath
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from lungkit.data.alignment import align_mask
from lungkit.data.files import find_file, list_other_files, walk_files
from lungkit.data.formats import ScanError, SeveralScans, wrap_read_errors
from lungkit.data.images import Scan
from lungkit.data.pairing import (
    find_left_and_right,
    get_case_name,
    normalize_name,
    pair_files,
)
from lungkit.data.reading import read_volume
from lungkit.data.tables import read_table
from lungkit.data.volumes import Volume

_INDEX_COLUMNS = ("slice", "series_index", "volume_index")
_MIN_CACHE_AGE_SECONDS = 0.1  # a newer file may change again without a new timestamp
# Files that lungkit reads in another way, or that cannot hold a scan or an annotation.
_EXPECTED_FILE = re.compile(
    r"(?i)(cases|nodules|landmarks)\.csv|clndat_en\.txt|dataset\.json|thumbs\.db|desktop\.ini"
    r"|(readme|licen[cs]e).*|.*\.(hdr|z?raw|md)"
)


@dataclass(frozen=True)
class Case:
    """One scan of a labeled directory.

    Attributes
    ----------
    folder : Path
        The labeled directory.
    name, patient : str
        The case's name, and the patient's. Without a known patient, they are equal.
    info : dict
        The case's row of `cases.csv`, without its empty cells.
    files : dict
        The paths for each role, such as "images" or "masks".
    """

    folder: Path
    name: str
    patient: str
    info: dict[str, Any] = field(default_factory=dict, compare=False)
    files: dict[str, list[Path]] = field(default_factory=dict, compare=False, repr=False)

    @property
    def held_out(self) -> bool:
        """Whether the patient is in the fixed third that no setting was tuned on."""
        return zlib.crc32(self.patient.encode()) % 3 == 0

    def has(self, subfolder: str) -> bool:
        """Return whether the case has a file for a role such as "masks"."""
        return subfolder in self.files

    def path(self, subfolder: str = "images") -> Path:
        """Return the case's one file for a role; raise ScanError if it has none or several."""
        paths = self.files.get(subfolder, [])
        if not paths and subfolder == "images" and self.has("masks"):
            raise ScanError(f"The mask {self.files['masks'][0]} matches no image.")
        if len(paths) != 1:
            found = " and ".join(os.path.relpath(path, self.folder) for path in paths) or "no file"
            raise ScanError(
                f"{self.folder} has {found} for case {self.name} among its {subfolder}."
            )
        return paths[0]

    def read_scan(self, subfolder: str = "images") -> Scan:
        """Read the image, or a volume's `slice`. `cases.csv` overrides the file's spacing."""
        volume, index = self._read_image_volume(subfolder), self.slice
        with wrap_read_errors(self.path(subfolder)):
            return volume.scan(index)

    def read_mask(self, subfolder: str = "masks") -> NDArray[np.integer]:
        """Read the mask's labels, aligned with the result of `read_scan`."""
        index, masks = self.slice, self._read_mask_volume(subfolder)
        with wrap_read_errors(self.path()):
            return masks.mask(index)

    def read_volume(self, subfolder: str = "images") -> Volume:
        """Read all slices of the image; or, for "masks", their labels on the image's grid."""
        read = self._read_mask_volume if subfolder == "masks" else self._read_image_volume
        volume = read(subfolder)
        return replace(volume, values=volume.values.copy())  # the original stays in the cache

    @property
    def slice(self) -> int | None:
        """A volume's axial slice: that of `cases.csv`, else the one with the largest mask area.

        None means the middle slice. This property may read the case's files.
        """
        if "slice" in self.info:
            return int(self.info["slice"])
        if not self.has("masks") or self._read_image_volume("images").count() == 1:
            return None
        areas = np.count_nonzero(self._read_mask_volume("masks").values, axis=(1, 2))
        return int(areas.argmax()) if areas.any() else None

    def _read_image_volume(self, role: str) -> Volume:
        try:
            volume = _read_with_cache(
                self.path(role), self.info.get("series_index"), self.info.get("volume_index")
            )
        except SeveralScans as error:
            message = f"{error} In cases.csv, that is the column {error.keyword}_index."
            raise SeveralScans(message, error.keyword, error.choices) from None
        if (pixel_mm := self.info.get("spacing_mm", 0)) > 0:
            return replace(volume, spacing_mm=(volume.get_spacing_mm()[0], pixel_mm, pixel_mm))
        return volume

    def _read_mask_volume(self, role: str) -> Volume:
        scan, parts = self._read_image_volume("images"), []
        index = int(self.info["slice"]) if "slice" in self.info else None
        for path in find_left_and_right(self.files.get(role, []), self.folder) or [self.path(role)]:
            mask = _read_with_cache(path, None, None)
            with wrap_read_errors(path):
                parts.append(align_mask(mask, scan, index))
        return replace(parts[0], values=reduce(np.maximum, [part.values for part in parts]))


def _read_with_cache(path: Path, series: int | None, volume: int | None) -> Volume:
    """Read a file once for a case's image, mask and slice, unless it has changed."""
    with wrap_read_errors(path):
        stats = [
            file.stat() for file in (walk_files(path) if path.is_dir() else [path]) if file.exists()
        ]
    stamps = tuple((max(stat.st_ctime, stat.st_mtime), stat.st_size) for stat in stats)
    is_old = stamps and time.time() - max(stamps)[0] > _MIN_CACHE_AGE_SECONDS
    if is_old and path.suffix.lower() not in (".mhd", ".nhdr"):  # their data files have no stamp
        return _read_cached(path.absolute(), series, volume, stamps)
    return read_volume(path, series=series, volume=volume)


@lru_cache(maxsize=2)  # one scan and its mask
def _read_cached(path: Path, series: int | None, volume: int | None, _stamps: Any) -> Volume:
    return read_volume(path, series=series, volume=volume)


def list_cases(folder: str | PathLike[str]) -> list[Case]:
    """List the cases of a labeled directory, or the scans of a plain one.

    Files that belong to no case, such as YOLO or COCO annotations, are named on standard error.

    Returns
    -------
    list of Case
        In the order of `cases.csv`, then those that it omits. A row or a mask that matches no
        image is a case too, and reading it raises ScanError with that cause.
    """
    directory = Path(folder).expanduser()
    cases = find_cases(directory)
    if not any(case.has("images") for case in cases):
        raise ValueError(f"{directory} holds no scans. Put them in {directory / 'images'}.")
    roles = {"images", "masks", "soft_tissue"}
    if find_file(directory, "images"):  # beside it, any subdirectory may be a role of its own
        roles.update(*(case.files for case in cases))
    used = {path for case in cases for role in roles for path in case.files.get(role, [])}
    unused = [f for f in list_other_files(directory, used) if not _EXPECTED_FILE.fullmatch(f.name)]
    if names := [str(file.relative_to(directory)) for file in unused]:
        listed = ", ".join(names[:5]) + (", ..." if names[5:] else "")
        message = (
            f"{directory}: ignored {len(names)} file(s) that are no case's image or mask: {listed}."
        )
        if any(name.lower().endswith((".txt", ".json", ".xml")) for name in names):
            message += " Convert YOLO, COCO, VOC or LabelMe annotations to masks or nodules.csv."
        print(message, file=sys.stderr)
    return cases


def find_cases(directory: Path) -> list[Case]:
    """Return the cases of `directory`, as `list_cases` does but without reporting other files."""
    if not directory.is_dir():
        raise ValueError(f"There is no directory {directory}.")
    files, patients = pair_files(directory)
    cases = [Case(directory, name, patients.get(name, name), files=files[name]) for name in files]
    if table_path := find_file(directory, "cases.csv"):
        cases = _unify_patients(_apply_table(cases, table_path))
    if description_path := find_file(directory, "dataset.json"):
        cases = _split_sequences(cases, description_path)
    return cases


def _split_sequences(cases: list[Case], description_path: Path) -> list[Case]:
    """Make a case of each MR sequence, if the Decathlon stores them in one 4-D file."""
    try:
        modalities = json.loads(description_path.read_bytes())["modality"].values()
    except (ValueError, LookupError, TypeError, AttributeError):
        return cases
    # nnU-Net has the same dataset.json, but a file for each sequence, such as a_0000.
    is_split = any(case.name.endswith("_0000") or "volume_index" in case.info for case in cases)
    if is_split or len(modalities) < 2:
        return cases
    return [
        replace(case, name=f"{case.name}_{suffix}", info={**case.info, "volume_index": index})
        for case in cases
        for index, suffix in enumerate(re.sub(r"\W", "", str(name)) for name in modalities)
    ]


def _apply_table(cases: list[Case], path: Path) -> list[Case]:
    """Give each case its row of `cases.csv`, and return the cases in the table's order."""
    match_name = build_name_matcher(cases)
    listed: dict[str, Case] = {}
    table = read_table(path, numeric=("spacing_mm", *_INDEX_COLUMNS), synonyms=True)
    for cells in table.astype(object).where(table.notna(), None).to_dict("records"):
        row = {str(column): cell for column, cell in cells.items() if cell is not None}
        if "case" not in row or any(row.get(column, 0) % 1 for column in _INDEX_COLUMNS):
            raise ValueError(f"{path}: a row needs a case name, and integers as indexes: {row}.")
        name = get_case_name(text := row.pop("case"))
        for case in match_name(text) or [Case(path.parent, name, name)]:
            case = replace(case, patient=row.get("patient", case.patient), info=row)
            if listed.setdefault(case.name, case).info != row:
                raise ValueError(f"{path} lists case {case.name} twice. Keep one row.")
    return [*listed.values(), *(case for case in cases if case.name not in listed)]


def _unify_patients(cases: list[Case]) -> list[Case]:
    """Give all spellings of a patient in `cases.csv` the one that sorts first."""
    stated = sorted({case.patient for case in cases if "patient" in case.info}, reverse=True)
    spellings = {normalize_patient_id(patient): patient for patient in stated}
    return [
        replace(case, patient=spellings.get(normalize_patient_id(case.patient), case.patient))
        for case in cases
    ]


def normalize_patient_id(patient: str) -> str:
    """Return a key that ignores letter case, separators and leading zeros.

    Examples
    --------
    >>> [normalize_patient_id(text) for text in ("P-007", "p7", "7.0")]
    ['p 7', 'p 7', '7']
    """
    text = re.sub(r"^(\d+)[.,]0$", r"\1", normalize("NFKC", patient).casefold().strip())
    text = re.sub(r"\d+", lambda digits: f" {int(digits[0])} ", text)
    return " ".join(re.sub(r"[-_.,^]", " ", text).split())


def build_name_matcher(cases: Iterable[Case]) -> Callable[[str], list[Case]]:
    """Return a function that finds the cases which a table's cell names.

    The cell may hold a name, a file name or a path, in any letter case, or a number whose leading
    zeros a spreadsheet has removed. A mask's name matches all of its images.
    """
    index: dict[tuple[str, str], dict[str, Case]] = defaultdict(dict)
    for case in cases:
        keys = [("exact", case.name), ("images", _normalize_cell(case.name))]
        for role in ("images", "masks"):
            keys += [
                (role, _normalize_cell(get_case_name(p.name))) for p in case.files.get(role, [])
            ]
        for key in keys:
            index[key][case.name] = case

    def match_name(text: str) -> list[Case]:
        *parents, stem = PureWindowsPath(get_case_name(text)).parts or [""]  # splits at / and \
        found = index.get(("exact", stem)) or index.get(("images", _normalize_cell(stem)), {})
        if len(found) > 1:  # the same name in several directories
            joined = "_".join(["", *filter(normalize_name, parents), stem])
            matches = [case for name, case in found.items() if joined.endswith(f"_{name}")]
            return matches if len(matches) == 1 else []
        return list((found or index.get(("masks", _normalize_cell(stem)), {})).values())

    return match_name


def _normalize_cell(name: str) -> str:
    number = name.removesuffix(".0")
    return str(int(number)) if number.isdecimal() else normalize_name(name) or name
