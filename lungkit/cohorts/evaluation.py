"""`lk.evaluate` and `lk.cross_validate`: score any function on a cohort."""

import inspect
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from lungkit.cohorts.classes import ClassificationTask
from lungkit.cohorts.cohort import Cohort, load_cohort
from lungkit.cohorts.comparison import (
    BASELINE,
    Function,
    MethodAdapter,
    evaluate_case,
    get_package_task,
)
from lungkit.cohorts.marks import DetectionTask
from lungkit.cohorts.masks import LabelTask, MaskTask, TissueTask, find_labeled_case
from lungkit.cohorts.registration import RegistrationTask
from lungkit.cohorts.report import Report
from lungkit.cohorts.runner import map_usable_cases
from lungkit.cohorts.tasks import DenoisingTask, RibRemovalTask, Task
from lungkit.data import Case, Seed, find_file
from lungkit.metrics.tissues import has_tissue_labels

TASKS: dict[str, type[Task]] = {
    "masks": MaskTask,
    "labels": LabelTask,
    "tissues": TissueTask,
    "nodules": DetectionTask,
    "denoise": DenoisingTask,
    "ribs": RibRemovalTask,
    "classification": ClassificationTask,
    "registration": RegistrationTask,
}
# How a function that expects a training cohort fails when it gets an image.
_FIT_FAILURE = re.compile(
    r"It returned a function|'numpy\.\w+' object has no attribute "
    r"'(read_\w+|info|name|patients?|held_out|cases|where|sample|split|folds)'"
)


def evaluate(
    function: Function | Mapping[str, Function],
    cohort: Cohort | str | PathLike[str],
    *,
    task: str | None = None,
    click: str | None = "auto",
    click_count: int = 1,
    noise: float | None = None,
    label: str | None = None,
    metrics: Mapping[str, Function] | None = None,
    jobs: int | None = None,
) -> Report:
    """Score a function, or a dict of named functions side by side, on every case of a cohort.

    A function gets the image, and `point` or `spacing_mm` if it names them. An exception or a
    refusal counts as a miss. Ctrl+C stops the run, and returns the report of the finished cases.

    Parameters
    ----------
    function : function, or dict of name to function
    cohort : Cohort, or a name or directory for `load_cohort`
    task : str, optional
        "masks", "labels", "tissues", "nodules", "denoise", "ribs", "classification" or
        "registration". By default, the task of a lungkit method among the functions, or else of
        the cohort's only kind of ground truth.
    click : {"auto", "center", "off-center", None}
        For "masks": where the simulated `point` lies in the true mask. "auto" is "center" if every
        function takes a click or one requires it, and otherwise None.
    click_count : int
        For "masks": the number of clicks for a function that names `positive_points` and
        `negative_points`. Each click after the first is at the deepest point of the error.
    noise : float, optional
        For "denoise": the fraction of pixels that are set to black or white; by default 0.1.
    label : str, optional
        For "classification", which it implies: the column of `cases.csv` that has the classes.
    metrics : dict of name to function, optional
        Further scores, each a function of (truth, result), such as `lk.metrics.hd95`. One that
        names `spacing_mm` gets the case's, and its score is unknown where the spacing is.
    jobs : int, optional
        The number of processes; -1 for one per core. By default, only this process.

    Returns
    -------
    Report

    Examples
    --------
    >>> def threshold(image):
    ...     return image > 0.5
    >>> report = evaluate(threshold, load_cohort("lung_ct")[:10])
    >>> len(report.table), bool(0 < report.table.dice.mean() < 1)
    (10, True)
    """
    functions = _name_functions(function)
    options = {"click": click, "click_count": click_count, "noise": noise, "label": label}
    report = _create_report(cohort, functions.values(), task, metrics, **options)
    _set_methods(report, functions)
    with _keep_finished_cases(report):
        _score_cases(report, _find_usable_cases(report, jobs), jobs, "Scoring")
    return report


def cross_validate(
    fit: Function | Mapping[str, Function],
    cohort: Cohort | str | PathLike[str],
    folds: int = 5,
    *,
    rng: Seed = 0,
    jobs: int | None = None,
    **options: Any,
) -> Report:
    """Train and score a method on each fold of a cohort, split by patient, and pool the scores.

    Each case is scored once, by a function that was fitted without its patient.

    Parameters
    ----------
    fit : function, or dict of name to function
        Takes a training `Cohort`, and returns a function that `evaluate` could score. Each call
        must start from an untrained model. An exception in it stops the run.
    cohort : Cohort, or a name or directory for `load_cohort`
    folds : int
        The number of folds. They are those of ``cohort.folds(folds, rng=rng)``.
    rng : int or Generator
    jobs : int, optional
        The number of processes that score. `fit` runs in this process.
    **options
        `task`, `click`, `click_count`, `noise`, `label` and `metrics`, as for `evaluate`.

    Returns
    -------
    Report
        Its table has the column `fold`, counted from 0.

    Examples
    --------
    >>> def fit(training):
    ...     means = [case.read_scan().pixels[case.read_mask() > 0].mean() for case in training]
    ...     return lambda image: image > np.mean(means)
    >>> report = cross_validate(fit, load_cohort("brain_t1c").sample(4), folds=2)
    >>> int(report.table.groupby("patient").fold.nunique().max())
    1
    """
    fits = _name_functions(fit)
    report = _create_report(cohort, (), **options)
    with _keep_finished_cases(report):
        splits = _find_usable_cases(report, jobs).folds(folds, rng=rng)
        report.fold_indices = {case: i for i, (_, test) in enumerate(splits) for case in test}
        for index, (training, test) in enumerate(splits):
            # Score before the next fit, which may train the same model object again.
            _set_methods(report, {name: _fit(name, each, training) for name, each in fits.items()})
            _score_cases(report, test, jobs, f"Fold {index + 1} of {folds}")
    return report


def create_task(name: str, cohort: Cohort, **options: Any) -> Task:
    """Return the task `name` for a cohort. An option that it does not take must be unset."""
    if name not in TASKS:
        raise ValueError(f"task must be one of {', '.join(TASKS)}, not {name!r}.")
    accepted = inspect.signature(TASKS[name]).parameters
    for key, value in options.items():
        is_unset = value is None or (key, value) in (("click", "auto"), ("click_count", 1))
        if key not in accepted and not is_unset:
            raise ValueError(f"{key}={value!r} does not apply to the task {name!r}.")
    return TASKS[name](cohort, **{key: options[key] for key in options if key in accepted})


def _create_report(
    source: Cohort | str | PathLike[str],
    functions: Iterable[Function],
    task: str | None = None,
    metrics: Mapping[str, Function] | None = None,
    **options: Any,
) -> Report:
    """Validate the arguments, and return a report without results."""
    cohort = source if isinstance(source, Cohort) else load_cohort(source)
    if not cohort:
        raise ValueError("There is nothing to score: cohort has no case.")
    metrics = {} if metrics is None else metrics
    if not isinstance(metrics, Mapping) or not all(map(callable, metrics.values())):
        raise ValueError(f"metrics must be a dict of name to function, not {metrics!r}.")
    if task is None:
        task = "classification" if options.get("label") else _infer_task(functions, cohort)
    return Report(create_task(task, cohort, **options), cohort, metrics)


def _set_methods(report: Report, functions: Mapping[str, Function]) -> None:
    """Make `functions` the ones that `_score_cases` calls. The first ones determine the click."""
    task, is_first = report.task, not report.methods
    report.methods = {
        name: MethodAdapter(name, function, task.image_count)
        for name, function in functions.items()
    }
    if is_first and isinstance(task, MaskTask):
        task.select_click(report.methods.values(), report.cohort)


def _fit(name: str, fit: Function, training: Cohort) -> Function:
    usage = f"lk.cross_validate calls {name}(training_cohort), which must return a function."
    try:
        function: Function = fit(training)
    except Exception as error:
        error.add_note(usage)
        raise
    if not callable(function):
        raise ValueError(f"{usage} It returned a {type(function).__name__}.")
    return function


def _find_usable_cases(report: Report, jobs: int | None) -> Cohort:
    """Report a user's unreadable cases before the long run, and return the others."""
    cohort = report.cohort
    if cohort.is_bundled:
        return cohort
    check = partial(_check_case, report.task)
    checks = map_usable_cases(
        check, cohort, report.skipped_cases, len(cohort), jobs=jobs, description="Reading"
    )
    return cohort.where(dict(checks).__contains__)


def _score_cases(report: Report, cases: Sequence[Case], jobs: int | None, description: str) -> None:
    """Add the results of `cases` to `report`."""
    score = partial(evaluate_case, report.task, report.methods, report.metrics)
    outputs = map_usable_cases(
        score, cases, report.skipped_cases, len(report.cohort), jobs=jobs, description=description
    )
    with closing(outputs):  # stops the workers
        for case, (result, predictions) in outputs:
            for name, failure in result.failures.items():
                if not report.results and _FIT_FAILURE.search(failure.message):
                    raise ValueError(
                        f"{name} gets one image, as an array, and must return its prediction. To "
                        "train on a cohort, call lk.cross_validate(fit, cohort), where "
                        f"fit(training_cohort) returns such a function. The failure: {failure}"
                    )
            for name, prediction in predictions.items():
                report.predictions.save((case.name, name), prediction)
            report.results[case.name] = result


@contextmanager
def _keep_finished_cases(report: Report) -> Iterator[None]:
    """End the block at Ctrl+C, and propagate it only if `report` has no result."""
    try:
        yield
    except KeyboardInterrupt:
        if not report.results:
            raise
        print(
            f"Stopped after {len(report.results)} of {len(report.cohort)} cases.", file=sys.stderr
        )


def _check_case(task: Task, case: Case) -> None:
    task.load_preview(case)  # Returning the arrays would copy them from the worker.


def _infer_task(functions: Iterable[Function], cohort: Cohort) -> str:
    """Return the task that the functions or the ground truth determine, or raise ValueError."""
    if task := next(filter(None, map(get_package_task, functions)), None):
        return task
    if any(case.has("moving") for case in cohort):
        return "registration"
    choices = []
    if any(case.has("masks") for case in cohort):
        loaded = find_labeled_case(cohort)
        if loaded is None or len(np.union1d(loaded.truth, [0])) == 2:
            choices += ["masks"]
        elif has_tissue_labels(loaded.truth, loaded.image):
            choices += ["tissues"]
        else:
            choices += ["masks", "labels"]
    if find_file(cohort.folder, "nodules.csv") or find_file(cohort.folder, "CLNDAT_EN.txt"):
        choices += ["nodules"]
    if any(case.has("soft_tissue") for case in cohort):
        choices += ["ribs"]
    if len(choices) == 1:
        return choices[0]
    if not choices:
        raise ValueError(
            f"{cohort.name} has no masks, nodule list or soft-tissue images to score against. "
            "To score a denoiser, pass task='denoise'; for a classifier, name its column as label=."
        )
    raise ValueError(
        f"The ground truth of {cohort.name} fits several tasks. "
        f"Pass task= one of {', '.join(choices)}, denoise."
    )


def _name_functions(function: Function | Mapping[str, Function]) -> dict[str, Function]:
    if not isinstance(function, Mapping):
        name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
        function = {"yours" if name == "<lambda>" else name: function}
    if not function:
        raise ValueError("There is nothing to score: give at least one function.")
    return {f"your {key}" if key == BASELINE else str(key): function[key] for key in function}
