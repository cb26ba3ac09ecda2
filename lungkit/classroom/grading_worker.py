"""The process that grades one notebook: `python -m lungkit.classroom.grading_worker JOB GRADES`.

It creates GRADES once it has loaded the checks, and appends each answer's `Grade` as a line
of JSON. It runs only the statements that an answer needs, so figures and demonstrations never run.
"""

import __future__

import ast
import faulthandler
import inspect
import json
import linecache
import os
import random
import re
import sys
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING, Any

import numpy as np

from lungkit.classroom.notebook_code import Statement, find_answer_versions, parse_cells
from lungkit.cohorts import load_cohort
from lungkit.cohorts.failures import Failure, call_or_default, try_call
from lungkit.teaching.assignments import run_assignment
from lungkit.teaching.checks import Status, Verdict, check_answer
from lungkit.teaching.exercises import Assignment, Exercise, Question, load_questions

if TYPE_CHECKING:
    from lungkit.cohorts.report import Report

EXERCISE_TIMEOUT_SECONDS = 30
WORST_CASE_COUNT = 3
PATCHED_STATUS = 75  # the exit status after an answer has replaced a function of the checks
_CELL_PREFIX = "<code cell "
_MAX_ADVICE_LENGTH = 3000  # advice may quote a student's error message
_GRADING_MODULES = re.compile(r"numpy|lungkit\.(teaching|cohorts|metrics)\b.*")
_SOLUTION_FILES = re.compile(r"lesson\w*\.(py|.*pyc)|.*\.ipynb")


@dataclass(frozen=True, repr=False)
class Grade(Verdict):
    """The grade of one answer.

    An assignment also has a `score`, a 1 or 0 for each of its `parts`, the `partial_credit` that
    these earn, and `worst_cases`: each a caption and a JPEG in base64. `score_sign` is -1 if a
    lower score is better.
    """

    status: Status = "not tried yet"
    score: float | None = None
    parts: list[int] = field(default_factory=list)
    partial_credit: float = 0
    worst_cases: list[tuple[str, str]] = field(default_factory=list)
    score_sign: int = 1

    @classmethod
    def from_error(cls, message: str) -> "Grade":
        return cls("wrong", message, message)

    @property
    def credit(self) -> float:
        return 1 if self.status == "right" else round(self.partial_credit, 2)

    @property
    def signed_score(self) -> float:
        return self.score_sign * (self.score or 0)

    def get_sort_key(self) -> tuple[float, bool, bool, float]:
        """Return a key that is greater for a better mark."""
        return self.credit, self.status == "wrong", self.score is not None, self.signed_score


def main(job_path: Path, grades_path: Path) -> None:
    job = json.loads(job_path.read_bytes())
    all_questions = load_questions(job["checks"] and Path(job["checks"]))
    questions = [_load_inputs(all_questions[name], job["cohort"]) for name in job["names"]]
    output, timeout_log = grades_path.open("w", buffering=1), os.dup(2)
    os.dup2(1, 2)  # standard output is the null device: discard all that the student prints
    os.chdir(mkdtemp(dir=job_path.parent))
    sys.addaudithook(_block_solution_files)

    program = parse_cells(job["cells"])
    for index, source in enumerate(job["cells"]):  # so that tracebacks quote the student's lines
        file_name = f"{_CELL_PREFIX}{index + 1}>"
        linecache.cache[file_name] = (len(source), None, source.splitlines(True), file_name)
    deadline = time.monotonic() + job["timeout"]
    for question in questions:
        versions = find_answer_versions(program, question.name, getattr(question, "helpers", ()))
        timeout = max(deadline - time.monotonic(), 0.01)
        bound_names = {name for code in versions for statement in code for name in statement.bound}
        if isinstance(question, Exercise) or bound_names.intersection(job["aborted_names"]):
            # Leave at least half of the remaining time for the other questions.
            timeout = min(timeout / 2, max(EXERCISE_TIMEOUT_SECONDS, timeout / 10))
        # This ends the process on every platform, even inside compiled code or a bare `except`.
        faulthandler.dump_traceback_later(timeout, exit=True, file=timeout_log)
        is_patched = _create_patch_detector()
        grade = Grade()
        for code in versions:
            if grade.status != "right":  # a later version may time out, which discards the grade
                new_grade = _grade_answer(question, code, all_questions.values())
                grade = max(grade, new_grade, key=Grade.get_sort_key)
        if is_patched():
            os._exit(PATCHED_STATUS)
        print(json.dumps(vars(grade)), file=output)
    os._exit(0)  # without waiting for a student's threads


def _load_inputs(question: Question, cohort_directory: str | None) -> Question:
    """Load the cases of `question` now: a failure later would count against the student."""
    loaders = {name: getattr(question, name, None) for name in ("cases", "cohort", "training")}
    if isinstance(question, Assignment):
        import_module("lungkit.cohorts.evaluation")  # for `_create_patch_detector`
        if cohort_directory:
            loaders["cohort"] = partial(load_cohort, cohort_directory)
    inputs = {name: load() for name, load in loaders.items() if load}
    # Replace each loader with a function that returns its stored result.
    return replace(question, **{name: partial(inputs.get, name) for name in inputs})  # type: ignore[arg-type]


def _grade_answer(
    question: Question, code: list[Statement], questions: Collection[Question]
) -> Grade:
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002 - an unseeded answer must get the same grade in every run
    namespace, errors = {"__name__": "__main__", "display": print}, []
    for statement in code:
        file_name = f"{_CELL_PREFIX}{statement.cell_index + 1}>"
        if isinstance(failure := try_call(_execute, statement, file_name, namespace), Failure):
            errors.append(f"{file_name} raised {failure}")
    function = namespace.get(question.name)
    if not callable(function):
        grade = Grade.from_error("It could not be defined.") if errors else Grade()
    elif not _is_defined_in_notebook(function):
        grade = Grade.from_error(
            "It is imported, not written in the notebook, which earns nothing."
        )
    elif isinstance(question, Assignment):
        grade = _grade_assignment(question, function, questions)
    else:
        grade = Grade(**vars(check_answer(question, function)))
    advice = "\n".join([grade.advice, *errors]) if grade.status == "wrong" else grade.advice
    return replace(grade, advice=advice[:_MAX_ADVICE_LENGTH])


def _execute(statement: Statement, file_name: str, namespace: dict[str, Any]) -> None:
    code = ast.Module([statement.node], []) if statement.node else statement.source
    exec(compile(code, file_name, "exec", __future__.annotations.compiler_flag), namespace)


def _grade_assignment(
    assignment: Assignment, function: Any, questions: Collection[Question]
) -> Grade:
    assessment = run_assignment(assignment, function, jobs=1, questions=questions)
    if (report := assessment.report) is None:
        return Grade(**vars(assessment.verdict))
    advice = f"\n{assessment!r}"
    cause = "It lacks a part." if assessment.reached >= 2 else "Its score is below the pass mark."
    if failures := list(report.failures().values()):
        advice += f"\nIt failed on {len(failures)} cases. The first:\n"
        advice += failures[0].format_traceback()
        cause = f"It raised {failures[0].kind} on some cases."
    worst_cases = []
    for name in report.worst_first()[:WORST_CASE_COUNT]:
        score_text = f"{report.task.score_label} {report.scores()[name]:.3f}"
        if report.cohort.is_bundled:
            jpeg = call_or_default("", _render_case, report, name)
            worst_cases.append((f"{name}: {score_text}", jpeg))
        else:  # the teacher's own cases stay private
            worst_cases.append((f"An unseen case: {score_text}", ""))
    score = assessment.score if np.isfinite(assessment.score or 0) else None
    return Grade(
        assessment.status,
        advice,
        cause,
        score=score,
        parts=[int(verdict.status == "right") for _, verdict in assessment.parts],
        partial_credit=assessment.credit,
        worst_cases=worst_cases,
        score_sign=-1 if assignment.marks[0] > assignment.marks[-1] else 1,
    )


def _render_case(report: "Report", case_name: str) -> str:
    from lungkit.cohorts.report import get_picture_arguments
    from lungkit.rendering import Picture, encode_still, render_frame

    arguments = get_picture_arguments(report, case_name)
    return encode_still(render_frame([Picture(title=t, **each) for t, each in arguments.items()]))


def _is_defined_in_notebook(function: Any) -> bool:
    """Whether the code of `function`, below any decorators and partials, is from a cell."""
    inner = inspect.unwrap(getattr(function, "func", function))
    code = getattr(inner, "__code__", None) or getattr(inner.__call__, "__code__", None)
    return code is not None and code.co_filename.startswith(_CELL_PREFIX)


def _block_solution_files(event: str, arguments: tuple[Any, ...]) -> None:
    """An audit hook that refuses to open check files and notebooks."""
    is_path = event == "open" and not isinstance(arguments[0], int)
    if is_path and _SOLUTION_FILES.fullmatch(Path(os.fsdecode(arguments[0])).name):
        raise PermissionError("The published solutions earn nothing. Write it yourself.")


def _create_patch_detector() -> Callable[[], bool]:
    """Return a function that tells whether a function of the grading modules has been replaced."""
    modules = [each for name, each in [*sys.modules.items()] if _GRADING_MODULES.fullmatch(name)]
    classes = [
        each for module in modules for each in vars(module).values() if isinstance(each, type)
    ]
    originals = [
        (owner, name, value)
        for owner in [*modules, *classes]
        for name, value in vars(owner).items()
        if callable(value) or isinstance(value, property)
    ]
    return lambda: any(vars(owner).get(name) is not value for owner, name, value in originals)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
