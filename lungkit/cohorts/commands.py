"""The file handling of `lungkit evaluate` and `lungkit train`."""

import sys
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from runpy import run_path
from typing import Any

from lungkit.cohorts.failures import Failure, try_call
from lungkit.cohorts.report import Report
from lungkit.cohorts.runner import skipped_cases
from lungkit.cohorts.tasks import NotApplicableError
from lungkit.data import write_table


def import_function(address: str) -> Callable[..., Any]:
    """Load FILE.py:FUNCTION or MODULE:FUNCTION."""
    location, _, name = address.rpartition(":")
    if location.endswith(".py"):
        path = Path(location).expanduser().resolve()
        sys.path.insert(0, str(path.parent))  # As a script can, it may import adjacent modules.
        namespace = try_call(run_path, str(path))
        function = namespace if isinstance(namespace, Failure) else namespace.get(name)
    else:
        function = try_call(resolve_name, address)
    if isinstance(function, Failure):
        raise ValueError(f"Cannot load {address}.\n{function.format_traceback()}")
    if function is None:
        raise ValueError(f"{location} has no function {name}.")
    return function


def has_errors(report: Report) -> bool:
    """Return whether a case was unreadable, or a function failed on every case."""
    if any(failure.kind != NotApplicableError.__name__ for failure in report.skipped.values()):
        return True
    return any(len(report.failures(name)) == len(report.results) for name in report.names)


def write_report(report: Report, path: Path) -> Path:
    """Write the report's table, and return its path."""
    if has_errors(report) or not report.is_complete:
        path = _get_unfinished_path(path)
    write_table(report.table, path)
    return path


def train_to_file(train: Callable[..., None], path: Path) -> tuple[Path, int]:
    """Call ``train(out=...)``. Return the model's path, and the number of skipped cases."""
    unfinished_path = _get_unfinished_path(path)
    skipped_cases.set([])
    train(out=unfinished_path)
    if skipped_count := len(skipped_cases.get()):
        return unfinished_path, skipped_count
    return unfinished_path.replace(path), 0


def _get_unfinished_path(path: Path) -> Path:
    """Return where to write incomplete output, which must not replace an existing file."""
    return path.with_name(f"unfinished_{path.name}") if path.is_file() else path
