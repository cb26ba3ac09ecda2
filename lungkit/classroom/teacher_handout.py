"""Hand out a teacher's own notebook, with checks that hold results in place of solutions."""

import re
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from types import FunctionType
from typing import Any

import nbformat
import numpy as np

from lungkit.classroom import notebook_code as code
from lungkit.classroom.handout import strip_solutions
from lungkit.cohorts.failures import Failure, call_or_default, try_call
from lungkit.data import write_atomically
from lungkit.teaching.checks import check_answer
from lungkit.teaching.exercises import Exercise, load_questions_by_lesson

_TEXT_SOLUTION = re.compile(r"(?s)### BEGIN SOLUTION.*?### END SOLUTION")
# A handed-out check file needs nothing from lungkit but `Exercise`, so later releases can load it.
_CHECK_FILE = '''"""Made by `lungkit handout`: these checks hold results, and no solution."""

from math import inf, nan

import numpy as np

from lungkit.teaching import Exercise


def _replay(name, cases, results):
    def get_result(*arguments):
        with np.printoptions(threshold=inf, floatmode="unique"):
            result = results[[repr(case) for case in cases].index(repr(arguments))]
        if isinstance(result, Exception):
            raise result
        return result

    get_result.__name__ = name
    return get_result


def _build_exercise(name, cases, results, mistakes, **fields):
    mistakes = {{advice: _replay(name, cases, each) for advice, each in mistakes.items()}}
    return Exercise(_replay(name, cases, results), lambda: cases, mistakes=mistakes, **fields)


{definitions}

EXERCISES = [
{exercises}
]
'''


def write_handout(notebook_path: Path, directory: Path) -> list[Path]:
    """Write a notebook and its files in checks/ to `directory`, and return the written paths.

    Raises ValueError, and writes nothing, if a solution would remain or a file would be replaced.
    """
    if code.read_notebook(notebook_path.read_bytes()) is None:
        raise ValueError(f"{notebook_path} is not a readable notebook.")
    notebook = strip_solutions(notebook_path)
    # Widget state holds outputs, and an update must not take this notebook for a bundled lesson.
    notebook.metadata = {
        k: v for k, v in notebook.metadata.items() if k not in ("widgets", "lungkit")
    }
    for cell in notebook.cells:
        if cell.cell_type != "code":
            cell.source = _TEXT_SOLUTION.sub("", cell.source)
        if re.search(r"(?i)#\s*(BEGIN|END)\s*SOLUTION", cell.source):
            raise ValueError(f"A solution's marker is unpaired or misspelled in:\n{cell.source}")
    program = code.parse_cells(cell.source for cell in notebook.cells if cell.cell_type == "code")
    contents = {directory / notebook_path.name: nbformat.writes(notebook)}
    for path in sorted(notebook_path.parent.glob("checks/lesson*.py")):
        questions = load_questions_by_lesson(path.parent)[path.stem.removeprefix("lesson")]
        names = {each.name for each in questions}
        answers = [each for each in program if each.is_definition and each.bound & names]
        if solved := [each for each in answers if "raise NotImplementedError" not in each.source]:
            raise ValueError(
                f"{min(solved[0].bound)} has no ### BEGIN SOLUTION in {notebook_path}."
            )
        if answers:
            exercises = [each for each in questions if isinstance(each, Exercise)]
            contents[directory / "checks" / path.name] = _record_checks(path, exercises)
    if existing_paths := [path for path in contents if path.exists()]:
        raise ValueError(f"{existing_paths[0]} exists. Delete it, or choose another directory.")
    for path, content in contents.items():
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(content, encoding="utf-8")
    return list(contents)


def _record_checks(path: Path, exercises: Sequence[Exercise]) -> str:
    """Return the source of a check file that gives the verdicts of `path` without its solutions."""
    calls = "\n".join(f"_build_exercise(**{_format_value(_record(each))})," for each in exercises)
    # Assignments, and the functions that the recorded values name, are copied as source code.
    names = {"ASSIGNMENTS", *code.collect_read_names(code.parse_cells([f"[{calls}]"]))}
    program = code.parse_cells([path.read_text("utf-8")])
    definitions = code.find_dependencies(program, names)
    solution_code = code.find_dependencies(program, {each.name for each in exercises})
    solutions = {
        "EXERCISES",
        *code.collect_bound_names(s for s in solution_code if s.is_definition),
    }
    if leaked := solutions & code.collect_bound_names(definitions):
        raise ValueError(
            f"{path}: an assignment, a case or a `same` needs {', '.join(sorted(leaked))}, "
            "so it cannot be handed out without a solution."
        )
    source = _CHECK_FILE.format(
        definitions="\n".join(each.source for each in definitions), exercises=calls
    )
    if not call_or_default(False, _accepts_solutions, source, exercises):
        raise ValueError(
            f"{path} cannot be recorded. Cases, results and `same` must consist of numbers, "
            "strings, NumPy arrays, tuples, lists, dicts and functions that this file defines."
        )
    return source


@np.errstate(all="ignore")  # some mistakes divide by zero
def _record(exercise: Exercise) -> dict[str, Any]:
    """Return the fields of `exercise`, with results in place of its solution and mistakes."""
    cases = [tuple(case) for case in exercise.cases()]

    def run_cases(function: Callable[..., Any]) -> list[Any]:
        return [try_call(function, *deepcopy(case)) for case in cases]

    return {key: value for key, value in vars(exercise).items() if key != "solution"} | {
        "name": exercise.name,
        "cases": cases,
        "results": run_cases(exercise.solution),
        "mistakes": {advice: run_cases(mistake) for advice, mistake in exercise.mistakes.items()},
    }


def _accepts_solutions(source: str, exercises: Sequence[Exercise]) -> bool:
    namespace: dict[str, Any] = {}
    exec(source, namespace)
    return all(
        check_answer(replace(recorded, given=("lungkit",)), original.solution).status == "right"
        for recorded, original in zip(namespace["EXERCISES"], exercises, strict=True)
    )


def _format_value(value: Any) -> str:
    """Return an expression that evaluates to `value`, if it has one of the supported types."""
    match value:
        case np.ndarray():
            return f"np.array({value.tolist()}, {value.dtype.str!r}).reshape({value.shape})"
        case tuple() | list():
            items = "".join(f"{_format_value(item)}, " for item in value)
            return f"({items})" if isinstance(value, tuple) else f"[{items}]"
        case dict():
            return f"dict({_format_value(list(value.items()))})"
        case Failure():  # only the name of its type is compared
            return f"type({value.kind!r}, (Exception,), {{}})()"
    return value.__name__ if isinstance(value, FunctionType) else repr(value)
