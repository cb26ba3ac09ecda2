"""Run one method on many files. Results are staged, and moved into place when all are complete."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas
from filelock import SoftFileLock

from lungkit.cohorts.failures import Failure, call_or_default
from lungkit.cohorts.runner import Row, map_cases
from lungkit.data import Case, get_case_name, is_dicom_folder, list_scans, write_table
from lungkit.running.outcomes import Outcome, compute_slice, compute_volume
from lungkit.running.saving import restore_result, write_outcome
from lungkit.running.scans import OpenScan

_LOCK_TIMEOUT_SECONDS = 60


def list_input_cases(
    inputs: Sequence[Path], output_directory: Path, info: dict[str, int]
) -> tuple[list[Case], dict[Path, str]]:
    """Return a uniquely named case for each scan in `inputs`, and why other files were skipped.

    `info` overrides `cases.csv`. With a "series_index", a DICOM directory is one scan.
    """
    cases: dict[str, Case] = {}
    skipped: dict[Path, str] = {}
    for path in (each.expanduser().absolute() for each in inputs):
        if not path.exists():
            raise ValueError(f"The input {path} does not exist.")
        scans = [Case(path.parent, get_case_name(path.resolve().name), "", {}, {"images": [path]})]
        if path.is_dir() and not ("series_index" in info and is_dicom_folder(path)):
            scans, skipped_files = list_scans(path, exclude=output_directory)
            skipped |= skipped_files
        for scan in scans:
            name, number = scan.name, 1
            while name.casefold() in cases:  # Windows and macOS ignore the case of file names
                number += 1
                name = f"{scan.name}_{number}"
            files = {"images": scan.files["images"]}
            cases[name.casefold()] = replace(scan, name=name, info=scan.info | info, files=files)
    return list(cases.values()), skipped


@dataclass
class Batch:
    """One run of `function` on several cases.

    Attributes
    ----------
    task : str
        In a volume, "tumor" and "denoise" process all slices, and the others one slice.
    clicks : dict of parameter name to list of points
        For "tumor": at most one "point", and any "positive_points" and "negative_points".
    rows : dict of case name to list of dict
        The measurements of each finished case, or one row with its "error".
    written : list of str
        The cases whose results are in `output_directory`.
    """

    task: str
    function: Callable[..., Any]
    output_directory: Path
    overwrite: bool = False
    clicks: dict[str, list[Sequence[int]]] = field(default_factory=dict)
    rows: dict[str, list[Row]] = field(default_factory=dict, init=False)
    written: list[str] = field(default_factory=list, init=False)

    @property
    def table_path(self) -> Path:
        """The table of measurements, which all runs of this task into one directory share."""
        return self.output_directory / f"{self.task}_measurements.csv"

    def run(self, cases: Sequence[Case], jobs: int | None = None) -> None:
        """Process `cases`. Unless all are attempted, no existing result is replaced."""
        self._validate_destination(cases)
        self.output_directory.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(
            prefix=".partial-", dir=self.output_directory, ignore_cleanup_errors=True
        ) as staging_directory:
            staged = Path(staging_directory)
            process = partial(_process_case, self.task, self.function, self.clicks, staged)
            results = map_cases(process, cases, jobs=jobs, description="Running")
            try:
                with closing(results):
                    for case, result in results:
                        self.rows[case.name] = _to_rows(case, result)
            except KeyboardInterrupt:
                self._publish(staged, overwrite=False)
                raise
            self._publish(staged, self.overwrite)

    def _list_output_paths(self, name: str) -> list[Path]:
        stem = f"{name}_{self.task}"
        return [self.output_directory / f"{stem}{suffix}" for suffix in (".nii.gz", ".png")]

    def _validate_destination(self, cases: Sequence[Case]) -> None:
        """Refuse to replace a file before the long work, not after it."""
        input_paths = {case.path().resolve() for case in cases}
        for path in (path for case in cases for path in self._list_output_paths(case.name)):
            if path.resolve() in input_paths:
                raise ValueError(f"{path} is both an input and a result. Choose another --out.")
            if path.is_dir() or (path.exists() and not self.overwrite):
                raise ValueError(f"{path} exists. Choose another --out, or pass --overwrite.")
        if self.table_path.exists() and not self.overwrite and _read_rows(self.table_path).empty:
            raise ValueError(
                f"{self.table_path} exists. Choose another --out, or pass --overwrite."
            )

    def _publish(self, staged: Path, overwrite: bool) -> None:
        """Move the staged results into place, and merge their rows into the table."""
        # Another run may be publishing to the same directory.
        with SoftFileLock(self.output_directory / ".lock", timeout=_LOCK_TIMEOUT_SECONDS):
            rows, names = [], []
            for name, case_rows in self.rows.items():
                is_result = "error" not in case_rows[0]
                is_new = not any(path.exists() for path in self._list_output_paths(name))
                if is_new or (overwrite and is_result):
                    rows += [{"case": name} | row for row in case_rows]
                    names += [name] if is_result else []
            if not names:
                return
            staged_table = staged / self.table_path.name
            write_table(pandas.DataFrame(rows).convert_dtypes(), staged_table)
            # Both tables are read from CSV, so that their case names are escaped alike.
            old, new = _read_rows(self.table_path), _read_rows(staged_table)
            merged = pandas.concat([old[~old["case"].isin(new["case"])], new])
            write_table(merged.dropna(axis=1, how="all").convert_dtypes(), staged_table)
            staged_table.replace(self.table_path)  # first: Windows refuses if it is open
            for name in names:
                for path in self._list_output_paths(name):
                    (staged / path.name).replace(path)
            self.written = names


def _process_case(
    task: str, function: Callable[..., Any], clicks: dict[str, Any], directory: Path, case: Case
) -> list[Row]:
    scan, stem = OpenScan.from_case(case), f"{case.name}_{task}"
    is_whole_volume = scan.volume.count() > 1 and scan.slice is None
    if task == "tumor":
        return write_outcome(
            _segment_tumor(function, scan, clicks, is_whole_volume), directory, stem
        )
    outcome = compute_slice(Outcome(task, scan, function))
    if not (task == "denoise" and is_whole_volume):
        return write_outcome(outcome, directory, stem)
    slices, changes = [], []
    for index in range(scan.volume.count()):
        slice_outcome = compute_slice(Outcome(task, replace(scan, slice=index), function))
        slices.append(restore_result(slice_outcome))
        changes.append(slice_outcome.measure()["rms_change"])
    (row,) = write_outcome(outcome, directory, stem, np.stack(slices))
    return [row | {"rms_change": np.sqrt(np.mean(np.square(changes)))}]


def _segment_tumor(
    function: Callable[..., Any], scan: OpenScan, clicks: dict[str, Any], is_whole_volume: bool
) -> Outcome:
    def convert_point(point: Sequence[int]) -> Any:
        if is_whole_volume and len(point) == 2:
            raise ValueError(
                f"It has {scan.volume.count()} slices, so a point needs SLICE ROW COL."
            )
        if not is_whole_volume and len(point) == 3 and point[0] != scan.index:
            raise ValueError(f"A point is in slice {point[0]}, but this is slice {scan.index}.")
        return tuple(point if is_whole_volume else point[-2:])

    keywords = {name: list(map(convert_point, points)) for name, points in clicks.items()}
    (point,) = keywords.pop("point", [None])
    outcome = Outcome("tumor", scan, partial(function, **keywords), point)
    return compute_volume(outcome) if is_whole_volume else compute_slice(outcome)


def _to_rows(case: Case, result: list[Row] | Failure) -> list[Row]:
    if not isinstance(result, Failure):
        return result
    if result.kind == "OSError":  # not the scan's fault: reading raises ScanError
        raise OSError(f"The run stopped at {case.name}: {result.message}")
    # The directories above a scan may be named after the patient.
    return [{"error": result.message.replace(f"{case.path().parent}{os.sep}", "")}]


def _read_rows(path: Path) -> pandas.DataFrame:
    """Return a table of measurements; it is empty if `path` is missing or is no such table."""
    options = {"dtype": {"case": str}, "keep_default_na": False, "na_values": [""]}
    table = call_or_default(pandas.DataFrame(), pandas.read_csv, path, **options)
    return table if "case" in table else pandas.DataFrame({"case": []}, dtype=str)
