"""Assess a student's whole method: its score on a cohort, and the assignment's parts."""

import inspect
import operator
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from lungkit.cohorts.failures import Failure, try_call
from lungkit.teaching.call_guard import GuardedFunction
from lungkit.teaching.checks import Status, Verdict, format_status_html, reject_unknown_name
from lungkit.teaching.exercises import Assignment, Exercise, Part, Question, load_questions

if TYPE_CHECKING:
    from lungkit.cohorts import Cohort
    from lungkit.cohorts.report import Report

THRESHOLD_NAMES = ("the trivial baseline", "the pass mark", "the open challenge")


@dataclass(frozen=True)
class Answer:
    """A student's answer to an assignment, as the test of a `Part` receives it.

    Calling it calls the student's function, with copies of the array arguments.

    Attributes
    ----------
    method : function
        The function that was scored. With training, it is the trained method.
    namespace : dict
        The global variables of the student's notebook.
    """

    function: GuardedFunction
    method: GuardedFunction
    namespace: dict[str, Any]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        copies = [each.copy() if isinstance(each, np.ndarray) else each for each in arguments]
        return self.function(*copies, **keywords)

    def get_function(self, name: str) -> GuardedFunction:
        """Return the notebook's function `name`, with the same forbidden calls as the answer."""
        if name not in self.namespace:
            raise NameError(f"The notebook does not define {name}.")
        return GuardedFunction(self.namespace[name], self.function.given, self.function.solutions)

    @contextmanager
    def patch(self, name: str, replacement: Any) -> Iterator[None]:
        """Replace the notebook's global `name`, if it has one, inside a `with` block."""
        originals = {name: self.namespace[name]} if name in self.namespace else {}
        try:
            self.namespace.update(dict.fromkeys(originals, replacement))
            yield
        finally:
            self.namespace.update(originals)


@dataclass(frozen=True, repr=False)
class Assessment:
    """The result of an assignment. If it has no `score`, `verdict` gives the reason.

    `parts` has the description and the verdict of each of the assignment's parts.
    """

    thresholds: tuple[float, ...] = ()
    report: "Report | None" = None
    verdict: Verdict = Verdict("not tried yet", "It was stopped before the end.")  # noqa: RUF009
    parts: tuple[tuple[str, Verdict], ...] = ()

    @property
    def score(self) -> float | None:
        """The first value of the report's summary."""
        if self.report is None or not self.report.is_complete:
            return None
        return float(self.report.summary["value"].iloc[0])

    @property
    def reached(self) -> int:
        """The number of thresholds that the score reaches. The second is the pass mark."""
        if self.score is None:
            return 0
        reaches = operator.ge if self.thresholds[0] <= self.thresholds[-1] else operator.le
        return sum(reaches(self.score, threshold) for threshold in self.thresholds)

    @property
    def credit(self) -> float:
        """The fraction of the requirements that are met. The pass mark and each part are one."""
        passed_count = sum(verdict.status == "right" for _, verdict in self.parts)
        return (passed_count + (self.reached >= 2)) / (len(self.parts) + 1)

    @property
    def status(self) -> Status:
        if self.score is None:
            return self.verdict.status
        return "right" if self.credit == 1 else "wrong"

    def __repr__(self) -> str:
        if self.score is None:
            return repr(self.verdict)
        lines = [
            f"{'✓' if index < self.reached else '○'} {threshold:g}, {THRESHOLD_NAMES[index]}"
            for index, threshold in enumerate(self.thresholds)
        ]
        lines += [
            f"✓ {description}" if verdict.status == "right" else f"✗ {description} {verdict.advice}"
            for description, verdict in self.parts
        ]
        outcome = "Passed." if self.credit == 1 else f"Not passed yet: {self.credit:.0%} credit."
        return "\n".join([*lines, outcome])

    def __str__(self) -> str:
        return repr(self) if self.score is None else f"Your score: {self.score:.3f}\n{self!r}"

    def _ipython_display_(self) -> None:
        from IPython.display import display

        from lungkit.teaching.report_view import show_report

        html = format_status_html(str(self), self.status)
        display({"text/html": html, "text/plain": repr(self)}, raw=True)
        if self.report:
            show_report(self.report, text="<report>")


def assess(function: Callable[..., Any]) -> Assessment:
    """Score a student's function, and test the parts of the assignment that has its name.

    Parameters
    ----------
    function : function
        The answer, under the name that the lesson gave it.

    Returns
    -------
    Assessment
        It has the `score`, the number of thresholds `reached`, the `report` of `lk.evaluate`, the
        verdicts of the `parts`, and the `credit` from 0 to 1. A `status` of "right" is a pass.
    """
    assignment = load_questions().get(getattr(function, "__name__", ""))
    if not isinstance(assignment, Assignment):
        return Assessment(verdict=reject_unknown_name(function, "assignment", "assess"))
    with suppress(KeyboardInterrupt):
        return run_assignment(assignment, function)
    return Assessment()


def run_assignment(
    assignment: Assignment,
    function: Callable[..., Any],
    cohort: "Cohort | None" = None,
    jobs: int | None = None,
    questions: Iterable[Question] = (),
) -> Assessment:
    """Score `function` on `cohort`, by default the assignment's own, and test its parts.

    `function` must not call the solutions of `questions`, by default those of all lessons.
    """
    from lungkit.cohorts.evaluation import evaluate

    if isinstance(answer := try_call(build_answer, assignment, function, questions), Failure):
        return _assess_failure(answer)
    cohort = cohort or assignment.cohort()
    options = {**assignment.options, "jobs": jobs or assignment.options.get("jobs")}
    methods = {"yours": answer.method}
    # Try one case first, so that an assignment that was not attempted returns immediately.
    if isinstance(report := try_call(evaluate, methods, cohort[:1], **options), Failure):
        return _assess_failure(report)
    for failure in report.failures().values():
        if failure.kind in ("NotImplementedError", "ForbiddenCallError"):
            return _assess_failure(failure)
    if not (report := evaluate(methods, cohort, **options)).is_complete:  # interrupted
        return Assessment(report=report)
    parts = tuple((part.description, check_part(part, answer)) for part in assignment.parts)
    return Assessment(assignment.marks, report, parts=parts)


def build_answer(
    assignment: Assignment, function: Callable[..., Any], questions: Iterable[Question] = ()
) -> Answer:
    """Guard `function` against forbidden calls, and train it if `assignment` has training cases."""
    given = ("lungkit.metrics", "lungkit.data", *assignment.given)
    questions = questions or load_questions().values()
    solutions = [question.solution for question in questions if isinstance(question, Exercise)]
    guarded = GuardedFunction(function, given, solutions)
    method = guarded(assignment.training()) if assignment.training else function
    if not callable(method):
        raise TypeError("It must return a function: the trained method.")
    namespace = getattr(inspect.unwrap(getattr(function, "func", function)), "__globals__", {})
    return Answer(guarded, GuardedFunction(method, given, solutions), namespace)


def check_part(part: Part, answer: Answer) -> Verdict:
    """Run the test of `part` on `answer`."""
    with warnings.catch_warnings(action="ignore"):
        result = try_call(lambda: bool(part.test(answer)))
    if result is True:
        return Verdict("right")
    release_note = f"(This part is new since lungkit {part.new_since}.)" if part.new_since else ""
    error = f"\n    It raised {result}" if isinstance(result, Failure) else ""
    return Verdict("wrong", f"{release_note}{error}\n    Hint: {part.hint}", part.description)


def _assess_failure(failure: Failure) -> Assessment:
    if failure.kind == "NotImplementedError":
        advice = "This needs the function above, and the exercises that it uses."
        return Assessment(verdict=Verdict("not tried yet", advice))
    return Assessment(verdict=Verdict("wrong", f"\n{failure.format_traceback()}", str(failure)))
