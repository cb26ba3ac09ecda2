"""Detect an answer that delegates its task to lungkit or to a solution. This is not a sandbox."""

import inspect
import sys
from collections.abc import Callable, Collection
from types import CodeType, FrameType
from typing import Any

# No exercise is about reading, resizing or displaying images, except for `_EXERCISE_FUNCTIONS`.
# `failures` has the SIGINT handler. The modules that take callbacks stay guarded inside.
_CALLBACK_MODULES = ("lungkit.teaching.", "lungkit.rendering.", "lungkit.cohorts.failures")
_ALLOWED_MODULES = ("lungkit.data.", "lungkit.cohorts.cohort", *_CALLBACK_MODULES)
_EXERCISE_FUNCTIONS = ("Scan.window", "as_image")


class ForbiddenCallError(ValueError):
    """An answer called a function that it was meant to implement."""


class GuardedFunction:
    """Wraps `function`, and raises `ForbiddenCallError` if it makes a forbidden call.

    All of `solutions` are forbidden, and so is all of lungkit except for the functions, classes
    and modules that `given` names.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        given: Collection[str] = (),
        solutions: Collection[Callable[..., Any]] = (),
    ) -> None:
        self.function, self.given, self.solutions = function, tuple(given), solutions
        self.solution_locations = {_get_location(solution.__code__) for solution in solutions}
        self.__signature__ = inspect.signature(function)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        forbidden_calls: list[str] = []
        is_in_allowed_call = False  # an allowed function may itself call any part of lungkit

        def trace_call(frame: FrameType, _event: str, _argument: Any) -> Any:
            nonlocal is_in_allowed_call
            code, module = frame.f_code, frame.f_globals.get("__name__", "")
            enters_lungkit = module.startswith("lungkit.") and not is_in_allowed_call
            is_solution = _get_location(code) in self.solution_locations
            if is_solution or (enters_lungkit and not self._is_allowed(module, code)):
                forbidden_calls.append(code.co_qualname)
                raise ForbiddenCallError  # now, so that a slow method does not run to its end
            if not enters_lungkit or module.startswith(_CALLBACK_MODULES):
                return None
            is_in_allowed_call, frame.f_trace_lines = True, False
            return trace_return

        def trace_return(_frame: FrameType, event: str, _argument: Any) -> Any:
            nonlocal is_in_allowed_call
            is_in_allowed_call = event != "return"
            return trace_return

        previous_trace = sys.gettrace()
        sys.settrace(trace_call)
        try:
            return self.function(*arguments, **keywords)
        finally:
            sys.settrace(previous_trace)
            if forbidden_calls:  # also if the answer caught the first ForbiddenCallError
                raise ForbiddenCallError(
                    f"It calls lungkit's {forbidden_calls[0]}, which earns nothing. "
                    "Write it yourself."
                ) from None

    def _is_allowed(self, module: str, code: CodeType) -> bool:
        return (
            code.co_name.startswith(("<module>", "__"))  # imports and special methods
            or (module.startswith(_ALLOWED_MODULES) and code.co_qualname not in _EXERCISE_FUNCTIONS)
            or code.co_qualname.partition(".")[0] in self.given
            or module.startswith(self.given)
        )


def _get_location(code: CodeType) -> tuple[str, int, str]:
    return code.co_filename, code.co_firstlineno, code.co_name
