"""Each command's start-up, and how `lungkit evaluate` grows with its directory."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from lungkit.data import list_cases

# A process starts with the peak memory of its parent, so the parent has to be a small one.
_LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def build_table() -> Iterator[dict[str, str]]:
    with TemporaryDirectory() as temporary_directory:
        yield _measure_command("import lungkit", ["-c", "import lungkit"], temporary_directory)
        commands = ["--help", "init copy", "doctor", "grade --help"]
        for command in [*commands, "evaluate tumor --help", "train lungs --help"]:
            yield _measure_command(
                f"lungkit {command}", ["-m", "lungkit", *command.split()], temporary_directory
            )
        for copy_count in (1, 10):
            directory, case_count = _write_repeated_cohort(
                Path(temporary_directory, f"x{copy_count}"), copy_count
            )
            arguments = ["-m", "lungkit", "evaluate", "tumor", str(directory)]
            yield _measure_command(
                f"lungkit evaluate tumor, {case_count:,} cases", arguments, temporary_directory
            )


def _measure_command(name: str, arguments: list[str], directory: str) -> dict[str, str]:
    start = time.perf_counter()
    command = [sys.executable, "-S", "-c", _LAUNCHER, sys.executable, *arguments]
    peak_kb = int(subprocess.check_output(command, cwd=directory))
    return {
        "Command": f"`{name}`",
        "Seconds": f"{time.perf_counter() - start:.2f}",
        "Peak MB of its largest process": f"{peak_kb / 1024:.0f}",
    }


def _write_repeated_cohort(directory: Path, copy_count: int) -> tuple[Path, int]:
    cases = list_cases(Path(os.environ["LUNGKIT_DATA"]).resolve() / "brain_flair")
    for role in ("images", "masks"):
        (directory / role).mkdir(parents=True)
        for case in cases:
            for copy in range(copy_count):
                (directory / role / f"{case.name}_{copy}.png").symlink_to(case.path(role))
    return directory, len(cases) * copy_count
