"""What a benchmark is: lungkit and its peers doing one job on one input."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lungkit.data import Case, list_cases


@dataclass(frozen=True)
class Row:
    """One job. The runner times each function and scores what it returns.

    Attributes
    ----------
    name : str
    ours : function
        Takes no arguments and returns the result.
    peers : dict of name to function
        The same for each peer; empty where there is none.
    quality : function, optional
        Scores a result.
    measure : str
        Names that score, and says so if lower is better.
    """

    name: str
    ours: Callable[[], Any]
    peers: Mapping[str, Callable[[], Any]]
    quality: Callable[[Any], float] | None = None
    measure: str = ""


def list_held_out_cases(cohort: str, count: int) -> list[Case]:
    """Return cases that nothing was tuned on, spread over a cohort in $LUNGKIT_DATA."""
    cases = [
        case for case in list_cases(Path(os.environ["LUNGKIT_DATA"]) / cohort) if case.held_out
    ]
    return cases[:: max(1, len(cases) // count)][:count]


def read_memory_mb(process: int | str, field: str) -> float:
    """Read a process's present (VmRSS) or peak (VmHWM) memory from Linux."""
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024
