"""The options that several commands share."""

from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryFile


def add_jobs(parser: ArgumentParser) -> None:
    """Add --jobs. Its default is joblib's value for one process per core."""
    parser.add_argument("--jobs", type=int, default=-1, help="processes (default: one per core)")


def add_output(parser: ArgumentParser, description: str) -> None:
    """Add --out and --overwrite."""
    parser.add_argument("--out", type=Path, help=description)
    parser.add_argument("--overwrite", action="store_true", help="replace that file if it exists")


def validate_output_path(path: Path, overwrite: bool) -> Path:
    """Return `path` if it can be written, so that a command fails before its work, not after."""
    path = path.expanduser()
    if path.is_dir():
        raise ValueError(f"{path} is a directory. Give --out a file name.")
    if path.exists() and not overwrite:
        raise ValueError(f"{path} exists. Choose another --out, or pass --overwrite.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise ValueError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from error
    return path
