"""Debugging homework: cases with a fault that is drawn from a student's ID.

`checks/homework02.py`, beside the notebooks, defines the `HOMEWORK` of lesson 02.
"""

import ast
import inspect
import re
import unicodedata
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from runpy import run_path
from textwrap import dedent
from typing import Any, NamedTuple

from numpy.random import RandomState

from lungkit.cohorts.failures import call_or_default
from lungkit.data import bundled_folder
from lungkit.teaching.checks import Verdict

Fields = dict[str, Any]  # of one case
Cases = dict[int, Fields]  # by case number

FAULTY_CASE_COUNT = 3


class FaultReport(NamedTuple):
    """The name of a fault, the numbers of the cases that have it, and the score without it."""

    fault: str
    case_numbers: set[int]
    score: float


@dataclass(frozen=True)
class Homework:
    """A pipeline's cases, and the faults that can be injected into them.

    Attributes
    ----------
    name : str
        The name of the function in which the student reports.
    create_cases : function
        Takes a random generator, and returns a list of correct cases.
    faults : dict of str to function
        Each takes a case and returns the fields to replace, or None if the fault could not be
        identified in that case.
    compute_score : function
        The pipeline, which the notebook shows too.
    tolerance : float
        The absolute difference that a reported score may have.
    """

    name: str
    create_cases: Callable[[RandomState], list[Fields]]
    faults: Mapping[str, Callable[[Fields], Fields | None]]
    compute_score: Callable[[Cases], float]
    tolerance: float = 0.001

    def inject_fault(self, student_id: str) -> tuple[Cases, FaultReport]:
        """Return the cases of `student_id`, and the report that is correct for them."""
        # NumPy freezes the stream of RandomState, but not that of Generator.
        rng = RandomState(list(f"{self.name} {normalize_id(student_id)}".encode()))
        fault = str(rng.choice(sorted(self.faults)))
        while True:
            cases = dict(enumerate(self.create_cases(rng), 1))
            changes = {number: self.faults[fault](case) or {} for number, case in cases.items()}
            numbers = rng.permutation([n for n in cases if changes[n]])[:FAULTY_CASE_COUNT].tolist()
            faulty_cases = cases | {number: cases[number] | changes[number] for number in numbers}
            score = self.compute_score(cases)
            has_effect = abs(self.compute_score(faulty_cases) - score) > 5 * self.tolerance
            if len(numbers) == FAULTY_CASE_COUNT and has_effect:
                return faulty_cases, FaultReport(fault, set(numbers), score)

    def grade_report(self, source: str, student_id: str) -> Verdict:
        """Grade the report in a function's `source`, without running it."""
        if not re.search(r"(?m)^[^#]*\breturn\b", source):
            return Verdict("not tried yet")
        if (report := self.parse_report(source)) is None:
            return Verdict("wrong", self.format_help(), "The report cannot be read.")
        # Students can run the grader too, so a verdict must not narrow down the answer.
        _, expected = self.inject_fault(student_id)
        if (report.fault, report.case_numbers) != (expected.fault, expected.case_numbers):
            cause = "The fault, or one of its cases, is wrong."
        elif abs(report.score - expected.score) > self.tolerance:
            cause = "The fault and its cases are right, but the corrected score is not."
        else:
            return Verdict("right")
        return Verdict("wrong", f"{cause} It was graded for the ID {student_id}.", cause)

    def parse_report(self, source: str) -> FaultReport | None:
        """Return the report in a function's `source`, or None if it has another form."""
        match call_or_default(None, _parse_returned_literal, source):
            case str(fault), list(numbers) | tuple(numbers) | set(
                numbers
            ), float() | int() as score:
                case_numbers = {number for number in numbers if isinstance(number, int)}
                if fault in self.faults and len(numbers) == len(case_numbers) == FAULTY_CASE_COUNT:
                    return FaultReport(fault, case_numbers, score)
        return None

    def format_help(self) -> str:
        """Return the description of a report's form."""
        return (
            "The report must be the function's only statement, with the values typed out, as in "
            f"return {min(self.faults)!r}, [1, 2, 3], 0.123\n"
            f"The faults are named {', '.join(map(repr, self.faults))}."
        )


def load_cases(lesson: str, student_id: str) -> Cases:
    """Return a student's cases for the homework of `lesson`, such as "02", by case number.

    Examples
    --------
    >>> sorted(load_cases("02", "example")[1])
    ['image', 'point', 'truth']
    """
    return deepcopy(load_homework_by_lesson()[lesson].inject_fault(student_id)[0])


def check_report(lesson: str, function: Callable[[], Any]) -> None:
    """Print whether the grader can read the report in `function`, but not whether it is right."""
    homework = load_homework_by_lesson()[lesson]
    if homework.parse_report(dedent(inspect.getsource(function))):
        print("Your report can be read. Whether it is right is decided when it is graded.")
    else:
        print(f"Not ready to hand in. {homework.format_help()}")


@cache
def load_homework_by_lesson() -> dict[str, Homework]:
    """Return the homework by lesson number."""
    paths = sorted(bundled_folder("notebooks").glob("checks/homework*.py"))
    return {path.stem.removeprefix("homework"): run_path(str(path))["HOMEWORK"] for path in paths}


def normalize_id(student_id: object) -> str:
    """Return an ID without case, white space, or the leading zeros that spreadsheets remove."""
    return "".join(unicodedata.normalize("NFKC", str(student_id)).casefold().split()).lstrip("0")


def _parse_returned_literal(source: str) -> Any:
    statements = ast.parse(source).body[0].body  # type: ignore[attr-defined]
    (statement,) = [each for each in statements if not isinstance(each, ast.Expr)]  # no docstring
    return ast.literal_eval(statement.value)
