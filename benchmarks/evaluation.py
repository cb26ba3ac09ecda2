"""`lk.evaluate` beside a plain loop that reads, clicks and scores the same cases."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from joblib.externals.loky import get_reusable_executor
from skimage.restoration import denoise_tv_chambolle

import lungkit as lk
from benchmarks.harness import read_memory_mb
from lungkit.cohorts import Cohort
from lungkit.cohorts.clicks import central_click
from lungkit.data import Image, Mask


def segment_cheaply(image: Image, point: tuple[int, int]) -> Mask:
    mask: Mask = abs(image - image[point]) < 0.1
    return mask


def segment_expensively(image: Image, point: tuple[int, int]) -> Mask:
    return segment_cheaply(denoise_tv_chambolle(image, eps=0, max_num_iter=200), point)


def build_table() -> Iterator[dict[str, str]]:
    cohort = lk.load_cohort("brain_t1c")
    copies = (replace(case, name=f"{case.name}_{n}") for n in range(10) for case in cohort)
    tenfold_cohort = replace(cohort, cases=tuple(copies))
    lk.evaluate(segment_cheaply, cohort[:2])  # Exclude the imports from the times.
    for function, cases, jobs in (
        (segment_cheaply, cohort, 1),
        (segment_cheaply, tenfold_cohort, 1),
        (segment_expensively, cohort, -1),
    ):
        get_reusable_executor().shutdown()  # starting the workers is part of the time
        seconds = _measure_seconds(_run_evaluate, function, cases, jobs)
        loop_seconds = _measure_seconds(_run_loop, function, cases)
        yield {
            "Function": function.__name__,
            "Jobs": str(jobs),
            "Cases": f"{len(cases):,}",
            "Seconds, with the summary": f"{seconds:.2f}",
            "Seconds of a plain loop": f"{loop_seconds:.2f}",
            "Speed-up": f"{loop_seconds / seconds:.1f}×",
            "Peak MB": f"{read_memory_mb('self', 'VmHWM'):.0f}",
        }


def _run_evaluate(function: Callable[..., Mask], cohort: Cohort, jobs: int) -> None:
    repr(lk.evaluate(function, cohort, jobs=jobs))


def _run_loop(function: Callable[..., Mask], cohort: Cohort) -> None:
    for case in cohort:
        truth = case.read_mask()
        lk.metrics.dice(truth, function(case.read_scan().pixels, central_click(truth)))


def _measure_seconds(run: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    run(*arguments)
    return time.perf_counter() - start
