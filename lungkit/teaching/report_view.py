"""A report in a notebook: its summary, then an explorer of its cases, worst first."""

from html import escape
from itertools import cycle
from typing import Any

import numpy as np
from IPython.display import display

from lungkit.cohorts.comparison import BASELINE
from lungkit.cohorts.report import (
    Report,
    format_legend,
    format_tables,
    format_warnings,
    get_picture_arguments,
)
from lungkit.rendering import COLORS, Picture, format_score, format_score_name
from lungkit.teaching.charts import Chart
from lungkit.teaching.controls import choice, slider
from lungkit.teaching.explorer import Explorer

_METHOD_COLORS = COLORS[1], COLORS[3], COLORS[6], COLORS[5]  # not those of the truth or the click
_LEFT_ALIGNED_TABLE = '<table style="margin:0 0 8px"'
_WARNING_STYLE = "border-left:4px solid #D55E00;padding:4px 10px;margin:6px 0;white-space:pre-wrap"


def show_report(report: Report, text: str = "") -> None:
    """Display a report's summary and its explorer. `text` replaces the plain-text summary."""
    display({"text/html": format_summary(report), "text/plain": text or repr(report)}, raw=True)
    if report.results:
        display(create_case_explorer(report))


def format_summary(report: Report) -> str:
    """Return the summary's warnings, tables and legend as HTML, with all text escaped."""
    heading = f"<p><b>{escape(report.title)}</b></p>"
    warnings = "".join(
        f'<pre style="{_WARNING_STYLE}">{escape(text)}</pre>' for text in format_warnings(report)
    )
    tables = "".join(
        f"<div><p>{escape(title)}</p>{table.to_html(border=0)}</div>"
        for title, table in format_tables(report).items()
    ).replace("<table", _LEFT_ALIGNED_TABLE)
    return (
        f'{heading}{warnings}<div style="display:flex;flex-wrap:wrap;gap:0 32px">{tables}</div>'
        f"<p>{escape(format_legend(report))}</p>"
    )


def create_case_explorer(report: Report) -> Explorer:
    """Return an explorer that steps through the cases, sorted by the score of one function."""
    task = report.task
    score_name = format_score_name(task.score_column).replace("_", " ")
    scores = {name: report.scores(name) for name in [*report.names, BASELINE]}
    case_orders = {name: report.worst_first(name) for name in report.names}

    def show_case(rank: int, sort_by: str = report.names[0]) -> Any:
        result = report.results[case_orders[sort_by][rank - 1]]
        case = result.case
        truth, *predictions = get_picture_arguments(report, case.name).values()
        pictures = []
        if len(predictions) == 1 or not task.overlays_truth:
            pictures.append(Picture(title="The truth", **truth))
        for name, arguments in zip(report.names, predictions, strict=True):
            score = f"{score_name} {format_score(scores[name][case.name])}"
            title = f"{name}: failed" if name in result.failures else f"{name}: {score}"
            pictures.append(Picture(title=title, **arguments))
        notes = [f"{name} failed. {failure}" for name, failure in result.failures.items()]
        if result.is_training_patient:
            notes.append("A model was trained on this patient.")
        chart = _plot_scores(scores, case_orders[sort_by], task.score_label, rank)
        return pictures, chart, {"case": case.name, "patient": case.patient} | case.info, notes

    controls = {"rank": slider(1, len(report.results), label="case, worst first")}
    if len(report.names) > 1:
        controls["sort_by"] = choice(report.names, label="worst for")
    return Explorer(show_case, controls, private=not report.cohort.is_bundled)


def _plot_scores(
    scores: dict[str, dict[str, float]], cases: list[str], label: str, selected_rank: int
) -> Chart:
    """Plot each method's score on `cases`, with a vertical line at `selected_rank`."""
    values = [value for by_case in scores.values() for value in by_case.values()]
    low, high = min(0, *values), max(1, *values)
    margin = (high - low) / 25
    limits: dict[str, Any] = {"xlim": (0, len(cases) + 1), "ylim": (low - margin, high + margin)}
    chart = Chart("Every case", xlabel="cases, worst first", ylabel=label, **limits)
    chart.axvline(selected_rank)
    ranks = np.arange(len(cases)) + 1
    for (name, by_case), color in zip(scores.items(), cycle(_METHOD_COLORS)):
        style = {"color": "#BBBBBB", "zorder": 1} if name == BASELINE else {"color": color}
        chart.plot(ranks, [by_case[case] for case in cases], ".", label=name, **style)
    return chart
