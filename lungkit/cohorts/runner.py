"""Apply a function to each case, with a progress bar and optionally in worker processes."""

import os
import signal
import sys
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from html import escape
from io import StringIO
from pickle import PicklingError
from threading import Thread
from typing import Any, TypeAlias, TypeVar

from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend

from lungkit.cohorts.failures import Failure, try_call
from lungkit.data import Case

Result = TypeVar("Result")
Row: TypeAlias = dict[str, Any]

#: `train_to_file` sets this to a list, to collect the cases that `report_skipped_case` reports.
skipped_cases: ContextVar[list[Case]] = ContextVar("skipped_cases")
PARENT_POLL_SECONDS = 0.5


def map_cases(
    function: Callable[[Case], Result],
    cases: Sequence[Case],
    *,
    jobs: int | None = None,
    description: str = "",
) -> Generator[tuple[Case, Result | Failure], None, None]:
    """Yield each case in order, with the result of `function` or its Failure.

    Parameters
    ----------
    function : function
    cases : sequence of Case
    jobs : int, optional
        The number of processes; -1 for one per core. By default the function runs in this process,
        unless `joblib.parallel_config` is active.
    description : str
        The label of the progress bar.
    """
    if jobs is not None:
        jobs = min(effective_n_jobs(jobs), len(cases)) or 1
    parallel = Parallel(
        jobs,
        return_as="generator" if get_active_backend()[0].supports_return_generator else "list",
        initializer=_start_parent_monitor,
        initargs=(os.getpid(),),
    )
    with _show_progress(description, len(cases)) as progress_bar, warnings.catch_warnings():
        # joblib warns about the tasks that Ctrl+C cancels, and when it restarts a large worker.
        warnings.filterwarnings("ignore", ".*(input task iterator|A worker stopped)")
        try:
            calls = (delayed(try_call)(function, case) for case in cases)
            for case, result in zip(cases, parallel(calls), strict=True):
                yield case, result
                progress_bar.update()
        except PicklingError as error:
            raise ValueError("The function cannot be pickled. Set jobs to 1.") from error


def map_usable_cases(
    function: Callable[[Case], Result],
    cases: Sequence[Case],
    skipped: dict[Case, Failure],
    cohort_size: int,
    **options: Any,
) -> Generator[tuple[Case, Result], None, None]:
    """As `map_cases`, but report each failing case and add it to `skipped`.

    Raise ValueError if `skipped` then has `cohort_size` cases.
    """
    for case, result in map_cases(function, cases, **options):
        if isinstance(result, Failure):
            skipped[case] = result
            report_skipped_case(case, result)
        else:
            yield case, result
    if cases and len(skipped) == cohort_size:
        raise ValueError(f"No case can be used. The first: {skipped[cases[0]].message}")


def read_cases(
    read: Callable[[Case], Result], cases: Sequence[Case], *, jobs: int | None = None
) -> dict[Case, Result]:
    """Return the result of `read` for each case. A case on which it fails is reported."""
    return dict(
        map_usable_cases(read, cases, {}, len(set(cases)), jobs=jobs, description="Reading")
    )


def report_skipped_case(case: Case, failure: Failure) -> None:
    """Print why a case is skipped to standard error, above any progress bar."""
    from tqdm import tqdm

    skipped_cases.get([]).append(case)
    tqdm.write(f"Skipped {case.name}: {failure.message}", file=sys.stderr)


def _start_parent_monitor(parent_pid: int) -> None:
    """Make this worker exit when its parent does. A killed parent cannot stop its workers."""
    import psutil

    # The parent handles Ctrl+C. In an idle worker, it would print a traceback.
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def wait_and_exit() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(PARENT_POLL_SECONDS)
        os._exit(1)

    Thread(target=wait_and_exit, daemon=True).start()


@contextmanager
def _show_progress(description: str, total: int) -> Iterator[Any]:
    """Yield a tqdm bar that is erased at the end. Redirected output gets none."""
    from tqdm.auto import notebook_tqdm, std_tqdm

    options = {"desc": description, "total": total, "unit": "case", "leave": False}
    if notebook_tqdm is std_tqdm:
        with std_tqdm(disable=None, **options) as progress_bar:
            yield progress_bar
        return
    from IPython.display import display

    output = display({}, raw=True, display_id=True)

    # tqdm's own widget would open as an error in a notebook that was saved during the run.
    class HtmlProgressBar(std_tqdm):  # type: ignore[misc]
        def display(self, *_: Any, **__: Any) -> None:
            element = f'<progress value="{self.n}" max="{total}"></progress>'
            output.update({"text/html": f"{escape(description)} {element} {self}"}, raw=True)

    bar_format = "{n} of {total} cases, {remaining} left"
    try:
        with HtmlProgressBar(bar_format=bar_format, file=StringIO(), **options) as progress_bar:
            yield progress_bar
    finally:
        output.update({}, raw=True)
