"""Find every scan below a directory, whatever its layout, and say why other files are skipped."""

import os
from dataclasses import replace
from os import PathLike
from pathlib import Path

from lungkit.data.cases import Case, find_cases
from lungkit.data.files import find_file, list_entries, list_other_files, walk_files
from lungkit.data.formats import is_dicom, wrap_read_errors
from lungkit.data.pairing import assign_roles, get_scan_suffix, get_unique_names, has_mask_word


def list_scans(
    directory: str | PathLike[str], exclude: Path | None = None
) -> tuple[list[Case], dict[Path, str]]:
    """List every scan below `directory`, except those in its subdirectory `exclude`.

    Returns
    -------
    scans : list of Case
        One for each file or DICOM series, with its row of `cases.csv` if it has one.
    skipped : dict
        For each other file that is not hidden, the reason why it is not a scan.
    """
    directory = Path(directory).expanduser().absolute()
    scans: list[Case] = []
    skipped: dict[Path, str] = {}
    # Labeled cases keep their rows of cases.csv, and their ground truth is not a scan.
    for case in find_cases(directory):
        # Keep a row of cases.csv without an image, so that reading it reports the missing file.
        if not case.has("images") and find_file(directory, "cases.csv"):
            scans.append(replace(case, files={"images": [directory / Path(case.name).name]}))
        if case.info or case.has("masks"):
            scans += [replace(case, files={"images": [p]}) for p in case.files.get("images", [])]
            for role in ("masks", "soft_tissue"):
                skipped |= dict.fromkeys(case.files.get(role, []), f"it is ground truth ({role})")

    files = list_other_files(directory, {*skipped, *(scan.path() for scan in scans)})
    if exclude and not directory.resolve().is_relative_to(exclude.resolve()):
        files = [file for file in files if not file.resolve().is_relative_to(exclude.resolve())]
    masks = {file for file in files if has_mask_word(str(file.relative_to(directory)))}
    if scans or any(get_scan_suffix(file.name) or is_dicom(file) for file in set(files) - masks):
        skipped |= dict.fromkeys(sorted(masks), "its path names it as a mask or an annotation")

    sources, non_scans = _find_sources([file for file in files if file not in skipped], directory)
    names = get_unique_names([path for path, _ in sources if path != directory], directory)
    for path, info in sources:
        is_whole_directory = path == directory or (path.is_dir() and len(sources) == 1)
        name = directory.resolve().name if is_whole_directory else names[path]
        scans.append(Case(directory, name, name, info, {"images": [path]}))
    if not scans:
        raise ValueError(f"{directory} holds no scans.")
    return scans, skipped | non_scans


def _find_sources(
    files: list[Path], directory: Path
) -> tuple[list[tuple[Path, dict[str, int]]], dict[Path, str]]:
    """Return (path, `Case.info`) for each scan, and a reason for skipping each other file."""
    sources, series_files, non_scans = [], set(), {}
    if any(map(is_dicom, files)):
        from lungkit.data.formats.series import locate_series

        with wrap_read_errors(directory):
            for path, index, members in locate_series(files):
                sources.append((path, {} if index is None else {"series_index": index}))
                series_files.update(members)
    for file in sorted(set(files) - series_files):
        has_suffix = get_scan_suffix(file.name) or file.suffix.lower() == ".zip"
        if is_dicom(file):
            non_scans[file] = "it is a DICOM localizer, segmentation or report"
        elif has_suffix or not os.access(file, os.R_OK):  # if unreadable, reading reports that
            sources.append((file, {}))
        else:
            non_scans[file] = "it is a link cycle" if file.is_dir() else "it is not a scan format"
    return sources, non_scans


def is_dicom_folder(folder: str | PathLike[str]) -> bool:
    """Return whether a directory is for `read_volume`, not `list_cases`: a DICOM series or a CD.

    Reading it may still fail, if it is damaged or holds several series.
    """
    directory = Path(folder).expanduser()
    names = {path.name for path in list_entries(directory)} if directory.is_dir() else set()
    if not names or names & {"DICOMDIR", "dicomdir"}:
        return bool(names)
    lowercase_names = {name.lower() for name in names if name != "IMAGES"}  # CDs have IMAGES
    is_labeled = lowercase_names & {"images", "cases.csv", "nodules.csv"}
    if is_labeled or len(assign_roles(directory)["masks"]) > 1:
        return False
    from lungkit.data.formats.dicom_pixels import get_path
    from lungkit.data.formats.series import find_series

    with wrap_read_errors(directory):
        all_series, _ = find_series(walk_files(directory))
    if any(len(datasets) > 1 for datasets in all_series):
        return True
    parents = {get_path(datasets[0]).parent for datasets in all_series}
    return bool(parents) and directory not in parents and not any(map(get_scan_suffix, names))
