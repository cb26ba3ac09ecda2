"""What all readers share: format detection, errors, size limits, and selection among scans.

Each reader takes a path and a `Selection`, and returns a `Volume`. It raises ValueError with the
cause alone, and `wrap_read_errors` adds the path.
"""

import io
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from os import PathLike
from pathlib import Path
from typing import Any

from lungkit.data.images import MAX_PIXELS

MAX_VOXELS = 2**30  # 4096 slices of 512 x 512
MAX_FILES = 50_000  # in a DICOM directory or a zip
DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
MM_PER_UNIT = {
    **dict.fromkeys(("m", "meter", "meters"), 1000.0),
    **dict.fromkeys(("cm", "centimeter", "centimeters"), 10.0),
    **dict.fromkeys(("mm", "millimeter", "millimeters"), 1.0),
    **dict.fromkeys(("um", "micron", "microns"), 0.001),
}
# Files may expand to any size up to _SMALL_BYTES. Deflate reaches a ratio of 1032 at most.
_SMALL_BYTES, _MAX_COMPRESSION_RATIO = 2**28, 2000
_CHUNK_BYTES = 2**24
_MIN_FILE_BYTES = 20
_SUFFIXES = {"nifti": (".nii", ".hdr"), "metaimage": (".mha", ".mhd")}
_SIGNATURES = {
    "picture": (b"\x89PNG", b"\xff\xd8\xff", b"BM", b"GIF8"),
    "tiff": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "nifti": (b"\x1f\x8b", b"\x5c\x01\0\0", b"\0\0\x01\x5c"),  # gzip, or sizeof_hdr
    "nrrd": (b"NRRD",),
    "metaimage": (b"ObjectType",),
    "npy": (b"\x93NUMPY",),
    "zip": (b"PK\x03\x04",),
    "dicom": (b"\x02\0", b"\x08\0"),  # without its preamble, it starts with a tag's group
}


class ScanError(ValueError):
    """A file cannot be read as a scan. The message names the file and the cause."""


class SeveralScans(ScanError):
    """A path holds several scans. Pass an index into `choices` as the argument named `keyword`."""

    def __init__(self, message: str, keyword: str = "series", choices: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.keyword, self.choices = keyword, list(choices)


class Selection:
    """The caller's `series` and `volume` indexes; `pending` holds those no reader has used."""

    def __init__(self, **indexes: int | None) -> None:
        self.pending = {keyword: index for keyword, index in indexes.items() if index is not None}

    def pop_index(self, keyword: str, choices: Sequence[str] | int) -> int:
        """Return the caller's index into `choices`, which is a list of descriptions or a count."""
        if isinstance(choices, int):
            choices = [f"{keyword} {index}" for index in range(choices)]
            usage = f"0 to {len(choices) - 1}"
        else:
            usage = "; ".join(f"{index} for {text}" for index, text in enumerate(choices[:30]))
        index = self.pending.pop(keyword, 0 if len(choices) == 1 else None)
        if index is None:
            found = f"{len(choices)} {keyword.removesuffix('s')}s"
            raise SeveralScans(f"it holds {found}; choose with {keyword}={usage}", keyword, choices)
        if index not in range(len(choices)):
            raise ValueError(f"there is no {keyword} {index!r}; it holds {len(choices)}, from 0")
        return int(index)


@contextmanager
def wrap_read_errors(path: str | PathLike[str]) -> Iterator[None]:
    """Convert any exception of a reader to a ScanError that names `path`."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the libraries' warnings quote header values
            yield
    except SeveralScans as error:
        raise SeveralScans(f"Cannot read {path}: {error}.", error.keyword, error.choices) from None
    except (ValueError, PermissionError) as error:
        raise ScanError(f"Cannot read {path}: {str(error).rstrip('.')}.") from error
    except Exception as error:
        detail = (str(error).strip().splitlines() or [type(error).__name__])[-1].strip()
        message = f"Cannot read {path}: the file is truncated or damaged ({detail})."
        raise ScanError(message) from error


def detect_format(path: Path) -> str:
    """Return the name of the format of `path`, from its signature if the format has one."""
    name = path.name.lower()
    if not path.is_file():
        if not path.is_dir():
            raise ValueError("there is no such file")
        return "series"
    with path.open("rb") as file:
        start = file.read(132)
    if len(start) < _MIN_FILE_BYTES:
        raise ValueError("the file is truncated" if start else "the file is empty")
    if start[128:] == b"DICM":
        return "series" if name == "dicomdir" else "dicom"
    if name.endswith(".img"):
        return "nifti" if path.with_suffix(".hdr").exists() else "jsrt"
    for candidate in (*_SUFFIXES, *_SIGNATURES):
        if name.endswith(_SUFFIXES.get(candidate, ())) or start.startswith(_SIGNATURES[candidate]):
            return candidate
    raise ValueError(
        "it is not a DICOM, NIfTI, NRRD, MHA, JSRT .IMG, .npy, PNG, JPEG, TIFF, BMP or GIF file"
    )


def is_dicom(path: Path) -> bool:
    """Return whether `path` has a DICOM suffix or signature."""
    try:
        return path.suffix.lower() in DICOM_SUFFIXES or detect_format(path) == "dicom"
    except (ValueError, PermissionError):
        return False


def validate_shape(*shape: int) -> None:
    """Raise ValueError if the `shape` that a header declares is too large for a scan."""
    shape = tuple(map(int, shape))
    if prod(sorted(shape)[-2:]) > MAX_PIXELS or prod(shape) > MAX_VOXELS:
        raise ValueError(
            f"its header declares a size of {' x '.join(map(str, shape))}, over the limit of "
            f"{MAX_PIXELS:,} pixels a slice and {MAX_VOXELS:,} in all"
        )


def validate_compression_ratio(declared_bytes: int, *paths: Path) -> None:
    """Raise ValueError if the files at `paths` are too small to hold `declared_bytes`."""
    file_bytes = sum(path.stat().st_size for path in paths)
    if declared_bytes > max(_SMALL_BYTES, _MAX_COMPRESSION_RATIO * file_bytes):
        raise ValueError(
            f"it declares {declared_bytes:,} bytes but has {file_bytes:,}, over the limit of "
            f"{_MAX_COMPRESSION_RATIO} to 1: it is truncated or damaged"
        )


def read_bytes(stream: Any, limit: int) -> bytearray:
    """Read up to `limit` bytes without allocating memory for data that does not exist."""
    if isinstance(stream, io.BufferedReader):  # a plain file, whose size is known
        content = bytearray(max(0, min(limit, os.fstat(stream.fileno()).st_size - stream.tell())))
        stream.readinto(content)
        return content
    content = bytearray()
    while chunk := stream.read(min(limit - len(content), _CHUNK_BYTES)):
        content += chunk
    return content
