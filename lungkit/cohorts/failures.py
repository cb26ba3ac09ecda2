"""Exceptions as values, so that the failure of one case does not end a run."""

import signal
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import current_thread, main_thread
from typing import Any, TypeVar

from lungkit.data import ModelError

Result = TypeVar("Result")

MAX_FRAME_COUNT = 5
_LIBRARY_DIRECTORIES = (
    Path(__file__).parents[1],
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")),
)


@dataclass(frozen=True)
class Failure:
    """A picklable exception. `frames` has the (file, line number, function) of the user's code."""

    kind: str
    message: str
    frames: tuple[tuple[str, int, str], ...] = ()

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"

    def format_traceback(self) -> str:
        """Return the traceback. Only a notebook's own process has the source lines of its cells."""
        lines = traceback.format_list([traceback.FrameSummary(*frame) for frame in self.frames])
        return "".join([*lines, str(self)])


def try_call(
    function: Callable[..., Result], /, *arguments: Any, **keywords: Any
) -> Result | Failure:
    """Return the result of `function`, or its exception as a Failure."""
    try:
        with _propagate_interrupt():
            return function(*arguments, **keywords)
    except ModelError:
        raise  # A damaged model file is not the failure of one case.
    except (Exception, SystemExit) as error:
        frames = tuple((f.filename, f.lineno or 0, f.name) for f in extract_user_frames(error))
        return Failure(type(error).__name__, str(error) or "no message", frames)


def call_or_default(
    default: Result, function: Callable[..., Result], /, *arguments: Any, **keywords: Any
) -> Result:
    """Return the result of `function`, or `default` if it fails."""
    result = try_call(function, *arguments, **keywords)
    return default if isinstance(result, Failure) else result


def extract_user_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """Return the last frames of the traceback that are not in a library."""
    stack = traceback.extract_tb(error.__traceback__)
    return [frame for frame in stack if not is_library_file(frame.filename)][-MAX_FRAME_COUNT:]


def is_library_file(filename: str) -> bool:
    """Return whether a source file belongs to lungkit, Python or an installed package."""
    is_frozen = filename.startswith("<frozen")
    return is_frozen or any(map(Path(filename).is_relative_to, _LIBRARY_DIRECTORIES))


@contextmanager
def _propagate_interrupt() -> Iterator[None]:
    """Raise KeyboardInterrupt at the end of a block that caught it.

    A bare ``except:`` catches it, and Numba converts it to a SystemError.
    """
    previous_handler = signal.getsignal(signal.SIGINT)
    if current_thread() is not main_thread() or not callable(previous_handler):
        yield
        return
    interrupts = []

    def record_interrupt(*arguments: Any) -> None:
        interrupts.append(arguments)
        previous_handler(*arguments)

    signal.signal(signal.SIGINT, record_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        if interrupts:
            raise KeyboardInterrupt
