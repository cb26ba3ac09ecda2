"""Grade a class's lesson 02 with `lungkit grade` and with nbgrader, on the same notebooks.

Each gets all cores; nbgrader uses one, so the class is split among several of its processes.
It runs a whole notebook, with the lesson's checks as its tests. Its set-up is not timed.
"""

import os
import re
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nbformat
import pandas
from joblib import cpu_count

from lungkit.classroom.handout import SOLUTION_DELIMITER, list_lesson_files, strip_solutions

TESTS = {
    "check": 'assert check({}).status == "right"',
    "assess": 'assert assess({}).status == "right"',
}
_CALL = re.compile(r"^(check|assess)\((\w+)\)$", re.MULTILINE)


def build_table(student_count: int = 60) -> Iterator[dict[str, str]]:
    with TemporaryDirectory() as directory, chdir(directory):
        courses = [Path(f"course{index}") for index in range(min(cpu_count(), student_count))]
        for course in courses:
            _save_notebook(_build_nbgrader_source(), course / "source/week/02.ipynb")
            _time_commands([(course, "nbgrader", "generate_assignment", "week")])
        for number in range(student_count):
            course, name = (
                courses[number % len(courses)],
                f"student{number}",
            )
            _save_notebook(
                _build_submission(course, number),
                course / "submitted" / name / "week/02.ipynb",
            )
            shutil.copytree(course / "submitted" / name, Path("class", name))

        lungkit_times = _time_commands([(Path(), "lungkit", "grade", "class", "--lesson", "02")])
        marks = pandas.read_csv("grades.csv")["total"].sum()
        yield {
            "Grader": "lungkit grade",
            "Students": str(student_count),
            **lungkit_times,
            "Marks": str(marks),
        }
        nbgrader_times = _time_commands(
            [(course, "nbgrader", "autograde", "week") for course in courses]
        )
        _time_commands([(course, "nbgrader", "export") for course in courses])
        marks = sum(pandas.read_csv(course / "grades.csv")["score"].sum() for course in courses)
        yield {
            "Grader": "nbgrader",
            "Students": str(student_count),
            **nbgrader_times,
            "Marks": f"{marks:.0f}",
        }


def _build_nbgrader_source() -> Any:
    """Return the lesson as nbgrader requires it: each check in a test cell worth one point."""
    notebook, cells = strip_solutions(list_lesson_files()[2], solutions=True), []
    for cell in notebook.cells:
        calls = _CALL.findall(cell.source) if cell.cell_type == "code" else []
        cell.source = _CALL.sub("", cell.source) if calls else cell.source
        if SOLUTION_DELIMITER in cell.source:
            _set_nbgrader_metadata(cell, cell.id, solution=True)
        cells.append(cell)
        for call, name in calls:
            cells.append(nbformat.v4.new_code_cell(TESTS[call].format(name)))
            _set_nbgrader_metadata(cells[-1], name, grade=True, locked=True, points=1)
    notebook.cells = cells
    return notebook


def _set_nbgrader_metadata(cell: Any, name: str, **role: Any) -> None:
    defaults = {"grade": False, "solution": False, "locked": False, "task": False}
    cell.metadata.nbgrader = defaults | {"grade_id": name, "schema_version": 3} | role


def _build_submission(course: Path, number: int) -> Any:
    """Every student answers everything, but each fifth leaves out the last answer."""
    notebook = nbformat.read(course / "release/week/02.ipynb", 4)
    pairs = zip(notebook.cells, _build_nbgrader_source().cells, strict=True)
    blanks = [
        (cell, solved.source) for cell, solved in pairs if SOLUTION_DELIMITER in solved.source
    ]
    for cell, solution in blanks[: -1 if number % 5 == 4 else None]:
        cell.source = re.sub(r" *### (BEGIN|END) SOLUTION\n?", "", solution)
    return notebook


def _save_notebook(notebook: Any, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, path)


def _time_commands(commands: list[tuple[Any, ...]]) -> dict[str, str]:
    """Run (directory, module, arguments...) commands in parallel, and return their times."""
    paths = [str(Path(__file__).resolve().parents[1]), *sys.path[1:]]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(paths)}
    scripts = [str(Path(path, "bin")) for path in paths]  # nbgrader calls the alembic command
    environment["PATH"] = os.pathsep.join([os.environ["PATH"], *scripts])
    no_output: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    start, before = time.perf_counter(), _get_cpu_seconds()
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", *arguments], cwd=directory, env=environment, **no_output
        )
        for directory, *arguments in commands
    ]
    if failed := [process.args for process in processes if process.wait()]:
        raise RuntimeError(f"These commands failed: {failed}")
    seconds, cpu = time.perf_counter() - start, _get_cpu_seconds() - before
    return {"Seconds": f"{seconds:.0f}", "CPU seconds": f"{cpu:.0f}"}


def _get_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
