"""Read a scan or a mask in any supported format."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray

from lungkit.data.files import walk_files
from lungkit.data.formats import (
    MAX_FILES,
    Selection,
    detect_format,
    is_dicom,
    validate_compression_ratio,
    wrap_read_errors,
)
from lungkit.data.formats.arrays import read_jsrt, read_metaimage, read_npy, read_nrrd
from lungkit.data.formats.nifti import read_nifti
from lungkit.data.formats.pictures import read_picture, read_tiff
from lungkit.data.images import Scan
from lungkit.data.pairing import get_scan_suffix
from lungkit.data.volumes import Plane, Volume

MAX_UNPACKED_BYTES = 2**31
_READERS = {
    "jsrt": read_jsrt,
    "metaimage": read_metaimage,
    "nifti": read_nifti,
    "npy": read_npy,
    "nrrd": read_nrrd,
    "picture": read_picture,
    "tiff": read_tiff,
}


def read_scan(
    path: str | PathLike[str],
    slice: int | None = None,
    *,
    plane: Plane = "axial",
    series: int | None = None,
    volume: int | None = None,
) -> Scan:
    """Read a radiograph or one slice of a volume.

    Parameters
    ----------
    path : path
        DICOM (a file, the directory of a series or a CD, or its zip), NIfTI, NRRD, MHA, JSRT
        ``.IMG``, ``.npy``, PNG, JPEG, TIFF, BMP or GIF.
    slice : int, optional
        The index of a volume's slice, by default the middle one. Axial slices count from the
        feet, coronal ones from the front, sagittal ones from the patient's right.
    plane : {"axial", "coronal", "sagittal"}
        The plane of the slice, which is returned in radiological orientation.
    series : int, optional
        The index of one of several series, in the order in which `SeveralScans` lists them.
    volume : int, optional
        The index of a volume in a 4-D file, or of a channel in a color picture.

    Returns
    -------
    Scan

    Raises
    ------
    ScanError
        If the file is missing, empty, truncated, too large or not a scan.
    SeveralScans
        A ScanError with the `choices`, if `series` or `volume` is needed.

    Examples
    --------
    >>> from lungkit.data import sample_path
    >>> scan = read_scan(sample_path("lung2"))
    >>> scan.pixels.shape, round(scan.spacing_mm[0], 2)
    ((512, 512), 0.63)
    """
    contents = read_volume(path, series=series, volume=volume)
    with wrap_read_errors(path):
        return contents.scan(slice, plane)


def read_mask(
    path: str | PathLike[str],
    slice: int | None = None,
    *,
    plane: Plane = "axial",
    series: int | None = None,
    volume: int | None = None,
) -> NDArray[np.integer]:
    """Read one slice of a mask as integer labels. The parameters are those of `read_scan`."""
    contents = read_volume(path, series=series, volume=volume)
    with wrap_read_errors(path):
        return contents.mask(slice, plane)


def read_volume(
    path: str | PathLike[str], *, series: int | None = None, volume: int | None = None
) -> Volume:
    """Read all slices of a file as a `Volume`. The parameters are those of `read_scan`."""
    path, selection = Path(path).expanduser(), Selection(series=series, volume=volume)
    with wrap_read_errors(path):
        contents = _read_path(path, selection)
        if contents.values.size == 0 or contents.values.dtype.kind not in "buif":
            raise ValueError("it holds no real-valued pixels")
        if "volume" in selection.pending and contents.values.ndim == 4:
            channel = selection.pop_index("volume", contents.values.shape[3])
            contents = replace(contents, values=contents.values[..., channel])
        for keyword in list(selection.pending):  # the file offers no choice, so only 0 is valid
            selection.pop_index(keyword, 1)
        return contents


def _read_path(path: Path, selection: Selection) -> Volume:
    file_format = detect_format(path)
    if file_format in _READERS:
        return _READERS[file_format](path, selection)
    if file_format == "zip":
        return _read_zip(path, selection)
    from lungkit.data.formats.dicom import read_dicom  # importing pydicom is slow
    from lungkit.data.formats.series import read_series

    return read_dicom(path, selection) if file_format == "dicom" else read_series(path, selection)


def _read_zip(path: Path, selection: Selection) -> Volume:
    """Read a zip of DICOM files, or of one other scan, through a temporary directory."""
    with ZipFile(path) as archive, TemporaryDirectory(prefix="lungkit-") as directory:
        members = archive.infolist()
        # zipfile extracts no more than each member declares, and nothing outside the directory.
        unpacked_bytes = sum(member.file_size for member in members)
        if len(members) > MAX_FILES or unpacked_bytes > MAX_UNPACKED_BYTES:
            raise ValueError(
                f"unpacked, it is over the limit of {MAX_UNPACKED_BYTES:,} bytes or "
                f"{MAX_FILES:,} files"
            )
        validate_compression_ratio(unpacked_bytes, path)
        if any(member.flag_bits & 1 for member in members):
            raise ValueError("it is encrypted with a password; unpack it first")
        archive.extractall(directory)
        files = [file for file in walk_files(Path(directory)) if file.suffix.lower() != ".zip"]
        if any(map(is_dicom, files)):
            return _read_path(Path(directory), selection)
        scans = [file for file in files if get_scan_suffix(file.name)]
        if len(scans) != 1 or detect_format(scans[0]) == "zip":
            raise ValueError(f"it holds no DICOM, and {len(scans)} other scans; unpack it")
        return _read_path(scans[0], selection)
