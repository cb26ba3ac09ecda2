"""The result of `lk.evaluate` or `lk.cross_validate`: scores, their summary, and predictions."""

import os
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from io import BytesIO
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any
from weakref import finalize

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from lungkit import hooks
from lungkit.cohorts.cohort import Cohort
from lungkit.cohorts.comparison import BASELINE, CaseResult, Function, MethodAdapter, run_method
from lungkit.cohorts.failures import Failure
from lungkit.cohorts.runner import Row
from lungkit.cohorts.tasks import Task
from lungkit.data import Case
from lungkit.metrics.bootstrap import bootstrap_interval, paired_p_value

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_LISTED_CASES = 3


class PredictionStore:
    """Keeps arrays in a temporary file, so that memory does not grow with the cohort."""

    def __init__(self) -> None:
        self._file = TemporaryFile()  # noqa: SIM115
        self._extents: dict[tuple[str, str], tuple[int, int]] = {}  # the file offset and length
        finalize(self, self._file.close)

    def save(self, key: tuple[str, str], array: NDArray[Any]) -> None:
        """Append `array` to the file. An image hardly compresses, so it is stored as float16."""
        is_image, buffer = array.dtype == np.float32, BytesIO()
        np.save(buffer, array.astype(np.float16) if is_image else array)
        contents = zlib.compress(buffer.getvalue(), 0 if is_image else 1)
        self._extents[key] = self._file.seek(0, os.SEEK_END), self._file.write(contents)

    def load(self, key: tuple[str, str]) -> NDArray[Any]:
        """Return the array that was saved under `key`."""
        offset, length = self._extents[key]
        self._file.seek(offset)
        array: NDArray[Any] = np.load(BytesIO(zlib.decompress(self._file.read(length))))
        return array.astype(np.float32) if array.dtype == np.float16 else array


@dataclass(eq=False, repr=False)
class Report:
    """The scores of one or more functions on a cohort. A notebook displays it as an explorer.

    The parameter `name` selects one of the functions, by default the first.

    Examples
    --------
    >>> import lungkit as lk
    >>> report = lk.evaluate(lambda image: image > 0.5, lk.load_cohort("lung_ct")[:3])
    >>> report.summary["method"].tolist(), report.answer(report.worst_first()[0]).shape
    (['yours', 'baseline'], (48, 48))
    """

    task: Task
    cohort: Cohort
    metrics: Mapping[str, Function]
    methods: Mapping[str, MethodAdapter] = field(default_factory=dict)  # of the last fold
    results: dict[str, CaseResult] = field(default_factory=dict)
    skipped_cases: dict[Case, Failure] = field(default_factory=dict)
    fold_indices: dict[Case, int] = field(default_factory=dict)
    predictions: PredictionStore = field(default_factory=PredictionStore)

    @cached_property
    def table(self) -> DataFrame:
        """One row per case. With several functions, each score's column starts with a name."""
        rows = []
        for case in self.cohort:
            identity = {"case": case.name, "patient": case.patient, "held_out": case.held_out}
            row = identity | case.info | identity  # These columns come first, with these values.
            row |= {"fold": self.fold_indices[case]} if case in self.fold_indices else {}
            if case in self.skipped_cases:
                rows.append(row | {"error": self.skipped_cases[case].message})
            elif result := self.results.get(case.name):
                row["learned"] = result.is_training_patient
                for name, scores in result.scores.items():
                    prefix = "" if [name] == self.names else f"{name}_"
                    row |= {prefix + key: value for key, value in scores.items() if key[0] != "_"}
                    if name in result.failures:
                        row[f"{prefix}miss"] = str(result.failures[name])
                rows.append(row)
        return DataFrame(rows)

    @cached_property
    def summary(self) -> DataFrame:
        """One row per group of `patients`, `method` and `measure`, with its `value`.

        The 95% confidence interval is from `low` to `high`. A difference between two functions
        also has the `p` of a paired permutation test by patient.
        """
        groups = self._group_results()
        rows = [(title, *row) for title, results in groups for row in self._summarize(results)]
        columns = ["patients", "method", "measure", "value", "low", "high", "p"]
        return DataFrame(rows, columns=columns)

    @property
    def title(self) -> str:
        """The task, the cohort and any cross-validation."""
        fold_count = len(set(self.fold_indices.values()))
        suffix = f", {fold_count}-fold cross-validation" if fold_count else ""
        return f"{self.task.title} on {self.cohort.name}{suffix}"

    @property
    def names(self) -> list[str]:
        """The names of the functions."""
        return list(self.methods)

    @property
    def skipped(self) -> dict[str, Failure]:
        """The cases that could not be scored, by name, each with the cause."""
        return {case.name: failure for case, failure in self.skipped_cases.items()}

    @property
    def is_complete(self) -> bool:
        """False if Ctrl+C stopped the run."""
        return len(self.results) + len(self.skipped) == len(self.cohort)

    @property
    def click_counts(self) -> dict[str, int]:
        """The number of simulated clicks per case that each function got."""
        available_count = self.task.click_count
        return {name: method.count_clicks(available_count) for name, method in self.methods.items()}

    def scores(self, name: str | None = None) -> dict[str, float]:
        """Return the main score of a function, or of "baseline", by case name."""
        name, column = self._resolve_name(name), self.task.score_column
        return {case: result.scores[name][column] for case, result in self.results.items()}

    def worst_first(self, name: str | None = None) -> list[str]:
        """Return the names of the scored cases, from a function's worst to its best."""
        scores = self.scores(name)
        return sorted(scores, key=scores.__getitem__, reverse=not self.task.higher_is_better)

    def answer(self, case: str, name: str | None = None) -> NDArray[Any] | None:
        """Return a function's prediction for a case; None if the function failed."""
        name = self._resolve_name(name)
        return None if name in self.results[case].failures else self.predictions.load((case, name))

    def failures(self, name: str | None = None) -> dict[str, Failure]:
        """Return the cases on which a function failed, each with the cause."""
        name, results = self._resolve_name(name), self.results.items()
        return {case: result.failures[name] for case, result in results if name in result.failures}

    def plot(self) -> "Figure":
        """Return a matplotlib figure with a panel for each measure; save it with `savefig`.

        It shows each method's value and 95% interval, over the scores of the single cases. If a
        model was trained on some of the patients, it shows only the others.
        """
        from matplotlib import pyplot

        title, results = next(self._group_results())
        names, columns = [*self.names, BASELINE], self.task.measures | {m: m for m in self.metrics}
        rows = self.summary[
            (self.summary["patients"] == title) & self.summary["method"].isin(names)
        ]
        panels = rows[~rows["measure"].isin(f"median {m}" for m in self.metrics)].groupby(
            "measure", sort=False
        )
        size = 1.5 + 3 * max(len(panels), 1.5), 1.4 + 0.45 * len(names)
        figure = pyplot.figure(figsize=size, layout="constrained")
        figure.suptitle(f"{self.title}\n{title}", fontsize="medium", parse_math=False)
        positions = np.arange(len(names))
        jitter = np.random.default_rng(0).uniform(-0.25, 0.25, (len(results), 1))
        all_axes = figure.subplots(ncols=len(panels), sharey=True, squeeze=False)[0]
        for axes, (measure, values) in zip(all_axes, panels, strict=True):
            if column := columns.get(measure):
                scores = [[result.scores[name][column] for name in names] for result in results]
                axes.scatter(scores, positions + jitter, 10, "#56B4E9", alpha=0.5, linewidths=0)
            axes.hlines(positions, values["low"], values["high"], "black")
            axes.plot(values["value"], positions, "o", color="black")
            for position in positions[~np.isfinite(values["value"])]:
                text = f"mean: {_format_number(values['value'].iloc[position])}"
                axes.text(1, position, text, ha="right", transform=axes.get_yaxis_transform())
            axes.set_xlabel(measure, parse_math=False)
            axes.set_yticks(positions, names, parse_math=False)
            axes.set_ylim(len(names) - 0.5, -0.5)
            axes.spines[["top", "right"]].set_visible(False)
        pyplot.close(figure)  # or a notebook would show it twice
        return figure

    def __repr__(self) -> str:
        tables = [f"{title}\n{table.to_string()}" for title, table in format_tables(self).items()]
        return "\n\n".join([self.title, *tables, format_legend(self), *format_warnings(self)])

    def _ipython_display_(self) -> None:
        hooks.show_report(self)

    def _resolve_name(self, name: str | None) -> str:
        if name not in (None, *self.names, BASELINE):
            raise ValueError(f"name must be one of {', '.join(self.names)}, not {name!r}.")
        return name or self.names[0]

    def _group_results(self) -> Iterator[tuple[str, list[CaseResult]]]:
        """Yield a title and the results of the unseen patients, then of the training patients."""
        for is_training, suffix in (
            (False, " that no model was trained on"),
            (True, " that a model was trained on, so its scores are optimistic"),
        ):
            results = [r for r in self.results.values() if r.is_training_patient == is_training]
            title = f"{len(results)} cases"
            if self.cohort.knows_patients:
                patient_count = len({result.case.patient for result in results})
                title += f" of {patient_count} patients" if patient_count > 1 else " of one patient"
            if is_training or len(results) < len(self.results):
                title += suffix
            if results:
                yield title, results

    def _summarize(self, results: list[CaseResult]) -> Iterator[tuple[Any, ...]]:
        """Yield (method, measure, value, low, high, p). All methods share the resamples."""
        names, click_counts = [*self.names, BASELINE], list(self.click_counts.values())
        table = DataFrame([result.scores[name] for name in names for result in results])
        scores = np.asarray(table.to_records(index=False)).reshape(len(names), len(results))
        others = [i for i, count in enumerate(click_counts) if i and count == click_counts[0]]
        patients, all_indices = [result.case.patient for result in results], np.arange(len(results))

        def compute_measures(indices: NDArray[np.intp]) -> NDArray[Any]:
            values = np.array([[*self._aggregate(each[indices]).values()] for each in scores])
            return np.vstack([values, values[0] - values[others]])

        def compute_difference(other: int, is_swapped: NDArray[np.bool_]) -> Any:
            pair = scores[np.where([is_swapped, ~is_swapped], other, 0), all_indices]
            first, second = ([*self._aggregate(each).values()] for each in pair)
            return np.subtract(first, second)

        with np.errstate(invalid="ignore"):  # an infinite score, as HD95 of an empty mask
            values = compute_measures(all_indices)
            lows, highs = bootstrap_interval(compute_measures, patients)
            p_values = np.full(values.shape, np.nan)
            for row, other in enumerate(others, len(names)):
                p_values[row] = paired_p_value(partial(compute_difference, other), patients)
        methods = [*names, *(f"{names[0]} − {names[other]}" for other in others)]
        for row, method in enumerate(methods):
            for column, measure in enumerate(self._aggregate(scores[0])):
                yield method, measure, *(x[row, column] for x in (values, lows, highs, p_values))

    def _aggregate(self, scores: NDArray[Any]) -> dict[str, float]:
        """Return the task's measures, and each metric's mean and median."""
        measures = self.task.aggregate_scores(scores)
        for key in self.metrics:
            measures |= {key: scores[key].mean(), f"median {key}": float(np.median(scores[key]))}
        return measures


def get_picture_arguments(report: Report, case: str) -> dict[str, Row]:
    """Return the keyword arguments of a case's pictures by title: the truth, then each name."""
    loaded = report.task.load_preview(report.results[case].case)
    pictures = [("The truth", report.task.get_picture_arguments(loaded, None))]
    for name, click_count in report.click_counts.items():
        prediction = report.predictions.load((case, name))
        shown = loaded if click_count else replace(loaded, point=None)
        pictures.append((name, report.task.get_picture_arguments(shown, prediction)))
    row_mm, col_mm = loaded.spacing_mm or (1, 1)
    return {title: arguments | {"aspect": row_mm / col_mm} for title, arguments in pictures}


def format_tables(report: Report) -> dict[str, DataFrame]:
    """Return the summary as text, in one table for each group of patients."""
    summary = report.summary.assign(text=list(map(_format_cell, report.summary.itertuples())))
    return {
        title: rows.groupby(["method", "measure"], sort=False)["text"]
        .first()
        .unstack(sort=False)
        .rename_axis(index=None, columns=None)
        for title, rows in summary.groupby("patients", sort=False)
    }


def format_warnings(report: Report) -> Iterator[str]:
    """Yield what limits the summary: an interruption, unequal clicks, failures and skips."""
    if not report.is_complete:
        yield f"STOPPED after {len(report.results)} of {len(report.cohort)} cases."
    if len(set(report.click_counts.values())) > 1:
        yield (
            "The functions got different numbers of clicks from the true mask, so their scores "
            "are not comparable. Only those with equal numbers get a difference."
        )
    for name in report.names:
        if failures := report.failures(name):
            case = next(iter(failures))
            yield (
                f"{name} failed on {len(failures)} of {len(report.results)} cases, which count "
                f"as misses. The first was {case}:\n{_format_traceback(report, name, case)}"
            )
            if len(failures) == len(report.results):
                yield f"The task was: {report.task.title}. For another one, pass task=."
    for key in report.metrics:
        results = report.results.values()
        if errors := [each.metric_failures[key] for each in results if key in each.metric_failures]:
            yield f"{key} is unknown on {len(errors)} cases. The first cause: {errors[0]}"
    if report.skipped:
        causes = [f"{case}: {failure.message}" for case, failure in report.skipped.items()]
        heading = f"{len(causes)} cases could not be used, and are left out."
        yield "\n".join([heading, *causes[:MAX_LISTED_CASES]])


def format_legend(report: Report) -> str:
    """Return the explanation of the intervals, the clicks and the baseline."""
    sentences = []
    unit = "patients" if report.cohort.knows_patients else "cases (the patients are unknown)"
    if report.summary["low"].notna().any():
        sentences.append(f"In parentheses: the 95% interval over {unit}.")
    if report.summary["p"].notna().any():
        sentences.append(f"p: a two-sided paired permutation test over {unit}.")
    if any(method.count_clicks(1) for method in report.methods.values()):
        counts = ", ".join(f"{count} for {name}" for name, count in report.click_counts.items())
        sentences.append(f"Clicks per case: {counts}.")
    return " ".join([*sentences, f"Baseline: {report.task.baseline_name}."])


def _format_traceback(report: Report, name: str, case: str) -> str:
    result = report.results[case]
    failure = result.failures[name]
    if any(filename.startswith("<") for filename, *_ in failure.frames):
        # A function that was pickled for a worker has no source file, so run it again here.
        *_, repeated = run_method(
            report.task, report.methods[name], report.task.load_case(result.case)
        )
        failure = repeated if repeated and str(repeated) == str(failure) else failure
    return failure.format_traceback()


def _format_cell(row: Any) -> str:
    spec = "+.3f" if " − " in row.method else ".3f" if abs(row.value) < 10 else ".1f"
    text = _format_number(row.value, spec)
    if np.isfinite([row.value, row.low, row.high]).all():
        text += f" ({row.low:{spec}} to {row.high:{spec}})"
    return text if np.isnan(row.p) else f"{text}, p = {row.p:.2g}"


def _format_number(value: float, spec: str = "") -> str:
    return "unknown" if np.isnan(value) else format(value, spec)
