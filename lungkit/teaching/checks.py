"""Test a student's function against an exercise's solution, and explain each failure."""

import warnings
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from html import escape
from math import prod
from typing import Any, Literal

import numpy as np

from lungkit.cohorts.failures import Failure, call_or_default, try_call
from lungkit.teaching.call_guard import GuardedFunction
from lungkit.teaching.exercises import Exercise, load_questions

Status = Literal["not tried yet", "right", "wrong"]

_MAX_QUOTED_VALUES = 30
_EXACT_DTYPES = {"b": "bool", "i": "int", "u": "int"}
_STATUS_STYLES = {
    "not tried yet": ("○ Not tried yet.", "#999999"),
    "right": ("✓ Right.", "#009E73"),
    "wrong": ("✗ Not yet.", "#D55E00"),
}


@dataclass(frozen=True, repr=False)
class Verdict:
    """The result of a check. A notebook displays it when it is the last line of a cell."""

    status: Status
    advice: str = ""
    cause: str = ""  # equal for all answers with the same mistake

    def __repr__(self) -> str:
        return f"{_STATUS_STYLES[self.status][0]} {self.advice}".strip()

    def _repr_html_(self) -> str:
        return format_status_html(repr(self), self.status)


def format_status_html(text: str, status: Status) -> str:
    """Return `text` as HTML, with a left border in the color of `status`."""
    style = f"border-left:4px solid {_STATUS_STYLES[status][1]};padding:4px 10px"
    return f'<div style="{style};white-space:pre-wrap">{escape(text)}</div>'


def check(function: Callable[..., Any]) -> Verdict:
    """Test a student's function on the cases of the exercise that has its name.

    Parameters
    ----------
    function : function
        The answer, under the name that the lesson gave it.

    Returns
    -------
    Verdict
        Its `status` is "right", "wrong" or "not tried yet", and its `advice` explains a failure.

    Examples
    --------
    >>> def apply_window(values, level, width):
    ...     return np.clip((values - level) / width + 0.5, 0, 1)
    >>> check(apply_window).status
    'right'
    """
    if isinstance(exercise := load_questions().get(getattr(function, "__name__", "")), Exercise):
        return check_answer(exercise, function)
    return reject_unknown_name(function, "exercise", "check")


def reject_unknown_name(function: Any, kind: str, command: str) -> Verdict:
    """Return the verdict on a `function` that names no exercise or assignment."""
    return Verdict(
        "wrong",
        f"There is no {kind} named {getattr(function, '__name__', '')!r}. Keep the function's "
        f"name as given, and pass the function itself: {command}(name).",
    )


def check_answer(exercise: Exercise, function: Callable[..., Any]) -> Verdict:
    """Compare the results of `function` with those of the solution and of the known mistakes."""
    cases = exercise.cases()
    # The lambda gives every callable a signature, which GuardedFunction reads.
    guarded = GuardedFunction(lambda *case: function(*case), exercise.given, [exercise.solution])
    results, mutations = zip(*(_run_case(guarded, case) for case in cases), strict=True)
    failures = {each.kind: each.message for each in results if isinstance(each, Failure)}
    if message := failures.get("ForbiddenCallError"):
        return Verdict("wrong", message, message)
    if all(isinstance(each, Failure) and each.kind == "NotImplementedError" for each in results):
        return Verdict(
            "not tried yet", "Write your answer in place of the line that starts with raise."
        )

    expected_results = [_run_case(exercise.solution, case)[0] for case in cases]
    for index, (expected, actual) in enumerate(zip(expected_results, results, strict=True)):
        if not _is_match(exercise, expected, actual):
            call = f"{exercise.name}({', '.join(map(_format_value, cases[index]))})"
            mistake = _identify_mistake(exercise, cases, results, index)
            advice = mistake or f"Hint: {exercise.hint}"
            cause = (
                f"It raised {actual.kind}." if isinstance(actual, Failure) else "A wrong result."
            )
            return Verdict(
                "wrong",
                f"For {call}:\n{_describe_mismatch(expected, actual)}\n{advice}",
                mistake or cause,
            )
    if any(mutations):
        advice = "The result is right, but it changes its input. Use a copy."
    else:
        advice = max(map(_describe_wrong_dtype, cases, expected_results, results))
    return Verdict("wrong" if advice else "right", advice, advice)


def _identify_mistake(
    exercise: Exercise, cases: Sequence[Any], results: Sequence[Any], failed_index: int
) -> str:
    """Return the advice of the mistake that reproduces `results[failed_index]` and most others."""
    matches = {
        advice: [
            _is_match(exercise, _run_case(mistake, case)[0], result)
            for case, result in zip(cases, results, strict=True)
        ]
        for advice, mistake in exercise.mistakes.items()
    }
    counts = {advice: sum(each) for advice, each in matches.items() if each[failed_index]}
    best_advice = max(counts, key=counts.__getitem__, default="")
    return best_advice if counts.get(best_advice, 0) > len(cases) / 2 else ""


def _run_case(function: Callable[..., Any], case: tuple[Any, ...]) -> tuple[Any, bool]:
    """Return the result or the Failure, and whether `function` mutated an argument."""
    arguments = deepcopy(case)
    snapshot = _take_snapshot(arguments)
    with warnings.catch_warnings(action="ignore"):
        result = try_call(function, *arguments)
    return result, _take_snapshot(arguments) != snapshot


def _take_snapshot(value: Any) -> Any:
    """Return a value that changes when an array, tensor, list or dict in `value` is mutated."""
    if isinstance(value, list | tuple | dict):
        return list(map(_take_snapshot, value.items() if isinstance(value, dict) else value))
    if isinstance(value, np.ndarray):
        return value.shape, value.tobytes()
    return repr(value.tolist() if hasattr(value, "tolist") else value)


def _is_match(exercise: Exercise, expected: Any, actual: Any) -> bool:
    if isinstance(expected, Failure) or isinstance(actual, Failure):
        return type(expected) is type(actual) and expected.kind == actual.kind
    is_same = exercise.same or partial(_is_close, tolerance=exercise.tolerance)
    # The comparison raises if `actual` has another type or shape.
    return call_or_default(False, lambda: bool(is_same(expected, actual)))


def _is_close(expected: Any, actual: Any, tolerance: float) -> bool:
    if isinstance(expected, tuple):
        return all(_is_close(*pair, tolerance) for pair in zip(expected, actual, strict=True))
    if isinstance(expected, str) or actual is None:
        return bool(expected == actual)
    return np.shape(expected) == np.shape(actual) and np.allclose(
        np.asarray(actual, float), np.asarray(expected, float), tolerance, tolerance, equal_nan=True
    )


def _describe_wrong_dtype(case: tuple[Any, ...], expected: Any, actual: Any) -> str:
    """Return advice if `expected` is a bool or integer array and `actual` is not, or else ""."""
    if isinstance(expected, tuple):
        return max(map(partial(_describe_wrong_dtype, case), expected, actual), default="")
    dtype = _get_exact_dtype(expected)
    # Require int only if no argument is an integer array, whose dtype a result may just inherit.
    is_required = dtype == "bool" or (dtype == "int" and dtype not in map(_get_exact_dtype, case))
    if not is_required or not expected.size or _get_exact_dtype(np.asarray(actual)) == dtype:
        return ""
    return f"The values are right, but their dtype is {np.asarray(actual).dtype}; expected {dtype}."


def _get_exact_dtype(value: Any) -> str | None:
    """Return "bool" or "int" for an array of such a dtype, and None for any other value."""
    return _EXACT_DTYPES.get(value.dtype.kind) if isinstance(value, np.ndarray) else None


def _describe_mismatch(expected: Any, actual: Any) -> str:
    if isinstance(actual, Failure):
        if actual.kind == "NotImplementedError":
            return "It reached raise NotImplementedError. Delete that line."
        return f"It raised {actual}"
    if actual is None:
        return "It returned nothing. Is a return missing?"
    array = call_or_default(None, np.asarray, actual, float)
    if array is not None and (shape := tuple(getattr(expected, "shape", ()))):
        if array.shape != shape:
            return f"It returned shape {array.shape}; expected an array of shape {shape}."
        if array.size > _MAX_QUOTED_VALUES:
            errors = np.nan_to_num(abs(array - np.array(expected.tolist())), nan=np.inf)
            index = np.unravel_index(errors.argmax(), shape)
            return (
                f"At [{', '.join(map(str, index))}] it returned {_format_value(array[index])}; "
                f"expected {_format_value(float(expected[index]))}."
            )
    return f"It returned {_format_value(actual)}; expected {_format_value(expected)}."


def _format_value(value: Any) -> str:
    if isinstance(value, tuple | list):
        items = ", ".join(map(_format_value, value[:_MAX_QUOTED_VALUES]))
        items += ", ..." if len(value) > _MAX_QUOTED_VALUES else ""
        return f"({items})" if isinstance(value, tuple) else f"[{items}]"
    if prod(getattr(value, "shape", ())) > _MAX_QUOTED_VALUES:
        return f"an array of shape {tuple(value.shape)}"
    if isinstance(value, np.random.Generator):
        return "rng"
    if isinstance(value, np.ndarray | np.generic | float):
        array = np.asarray(value)
        return str((array.astype(float).round(4) if array.dtype.kind == "f" else array).tolist())
    return getattr(value, "__name__", None) or repr(value)
