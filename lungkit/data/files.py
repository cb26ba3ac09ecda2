"""File system helpers: bundled directories, listing, and atomic writing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Literal

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
_HIDDEN_PREFIXES = (".", "__MACOSX", "__pycache__")


def bundled_folder(name: Literal["data_samples", "notebooks"]) -> Path:
    """Return a directory that is inside the package in a wheel, and beside it in a checkout."""
    inside = _PACKAGE_DIRECTORY / name
    return inside if inside.is_dir() else _PACKAGE_DIRECTORY.parent / name


def list_entries(directory: Path) -> list[Path]:
    """Return the files and subdirectories of `directory` that are not hidden, sorted by name."""
    names = sorted(os.listdir(directory))  # noqa: PTH208 (strings sort faster than paths)
    return [directory / name for name in names if not name.startswith(_HIDDEN_PREFIXES)]


def walk_files(directory: Path, _ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the files below `directory`, and each subdirectory that is unreadable or a cycle."""
    ancestors = (*_ancestors, directory.resolve())
    for path in list_entries(directory):
        if path.is_dir() and os.access(path, os.R_OK | os.X_OK) and path.resolve() not in ancestors:
            yield from walk_files(path, ancestors)
        else:
            yield path


def list_other_files(directory: Path, used: set[Path]) -> list[Path]:
    """Return the files below `directory` that are neither in `used` nor below one of its paths."""
    return [f for f in walk_files(directory) if f not in used and used.isdisjoint(f.parents)]


def find_file(directory: Path, name: str) -> Path | None:
    """Return the entry `name` of `directory` in any letter case, as Windows and macOS would."""
    found = [path for path in directory.expanduser().iterdir() if path.name.lower() == name.lower()]
    if len(found) > 1:
        raise ValueError(f"{directory} has both {found[0].name} and {found[1].name}. Keep one.")
    return found[0] if found else None


@contextmanager
def write_atomically(path: str | PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffixes, which replaces `path` if the block ends."""
    path = Path(path)
    if path.exists() and not path.is_file():  # a device such as /dev/null must not be replaced
        yield path
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".partial{os.getpid()}-{path.name}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
