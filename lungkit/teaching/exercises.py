"""The definitions of exercises and assignments, and the loading of the lessons' check files.

`checks/lesson02.py`, beside the notebooks, defines lesson 02's lists `EXERCISES` and `ASSIGNMENTS`.
The first check loads all such files, so they must not import slow libraries at module level.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from runpy import run_path
from typing import TYPE_CHECKING, Any

from lungkit.data import bundled_folder

if TYPE_CHECKING:
    from lungkit.cohorts import Cohort

LOCAL_CHECKS_DIRECTORY = Path("checks")  # relative to the working directory


@dataclass(frozen=True)
class Exercise:
    """A function for the student to write.

    Attributes
    ----------
    solution : function
        A correct answer. Its name is the name of the exercise and of the student's function.
    cases : function
        Returns the argument tuples to test, smallest first: feedback quotes the small ones.
    hint : str
        Shown when a wrong answer matches none of `mistakes`.
    mistakes : dict of str to function
        The advice for a student whose results equal those of the function.
    tolerance : float
        The relative and absolute difference that is allowed.
    same : function, optional
        Compares (expected, actual), for exercises with more than one correct result.
    given : tuple of str
        The functions of lungkit that an answer may call.

    Notes
    -----
    An answer must not modify its arguments. Where the solution returns a bool array, or an integer
    array from arguments that have none, the answer must too.
    """

    solution: Callable[..., Any]
    cases: Callable[[], Sequence[tuple[Any, ...]]]
    hint: str
    mistakes: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    tolerance: float = 1e-4
    same: Callable[[Any, Any], bool] | None = None
    given: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.solution.__name__


@dataclass(frozen=True)
class Part:
    """A behavior that an assignment requires besides its score.

    Attributes
    ----------
    description : str
        The line that the student sees: "It leaves clean pixels unchanged."
    test : function
        Takes the student's `Answer`, and returns whether it has the behavior. An exception fails.
    hint : str
        Shown when the test fails.
    new_since : str
        The last release of lungkit whose lesson did not require this part. A failure names it.
    """

    description: str
    test: Callable[[Any], Any]
    hint: str
    new_since: str = ""


@dataclass(frozen=True)
class Assignment:
    """A whole method for the student to write, graded by its score on a cohort and by its parts.

    Attributes
    ----------
    name : str
        The name of the student's function.
    cohort : function
        Returns the cases to score on.
    marks : three floats
        The score thresholds: a trivial baseline, the pass mark, and the open challenge. If they
        descend, a lower score is better.
    options : dict
        Keyword arguments for `lk.evaluate`; at least `task`.
    given : tuple of str
        The functions, classes or modules of lungkit that the student may call.
    training : function, optional
        Returns the training cases. The student's function then takes those, and returns the
        function to score.
    parts : sequence of Part
        A pass needs all of them, and the pass mark.
    helpers : tuple of str
        The student's other functions that `parts` call, so that `lungkit grade` defines them.
    """

    name: str
    cohort: Callable[[], "Cohort"]
    marks: tuple[float, float, float]
    options: Mapping[str, Any]
    given: tuple[str, ...] = ()
    training: Callable[[], "Cohort"] | None = None
    parts: Sequence[Part] = ()
    helpers: tuple[str, ...] = ()


Question = Exercise | Assignment


def load_questions_by_lesson(checks_directory: Path | None = None) -> dict[str, list[Question]]:
    """Return the exercises and assignments by lesson number: "00", "01", ...

    A file in `LOCAL_CHECKS_DIRECTORY` replaces the bundled file of the same name, and a file in
    `checks_directory` replaces both.
    """
    directories = [bundled_folder("notebooks") / "checks", LOCAL_CHECKS_DIRECTORY]
    if checks_directory:
        if not any(checks_directory.glob("lesson*.py")):
            raise ValueError(f"{checks_directory} contains no check file, such as lesson02.py.")
        directories.append(checks_directory)
    paths = {
        path.stem.removeprefix("lesson"): path.resolve()
        for directory in directories
        for path in directory.glob("lesson*.py")
    }
    return {
        number: _load_check_file(path, path.stat().st_mtime_ns)
        for number, path in sorted(paths.items())
    }


def load_exercises_by_lesson() -> dict[str, list[Exercise]]:
    """Return the exercises by lesson number."""
    return {
        number: [question for question in questions if isinstance(question, Exercise)]
        for number, questions in load_questions_by_lesson().items()
    }


def load_assignments_by_lesson() -> dict[str, list[Assignment]]:
    """Return the assignments by lesson number."""
    return {
        number: [question for question in questions if isinstance(question, Assignment)]
        for number, questions in load_questions_by_lesson().items()
    }


def load_questions(checks_directory: Path | None = None) -> dict[str, Question]:
    """Return the exercises and assignments of all lessons by name."""
    lessons = load_questions_by_lesson(checks_directory).values()
    return {question.name: question for lesson in lessons for question in lesson}


@lru_cache(maxsize=64)
def _load_check_file(path: Path, _mtime_ns: int) -> list[Question]:
    """Run a check file. `_mtime_ns` is part of the cache key, so that an edited file reloads."""
    try:
        namespace = run_path(str(path))
    except Exception as error:
        raise ValueError(f"The checks in {path} raised {type(error).__name__}: {error}") from error
    return [*namespace.get("EXERCISES", []), *namespace.get("ASSIGNMENTS", [])]
