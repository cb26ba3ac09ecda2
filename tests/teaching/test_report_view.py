"""A report's display in a notebook."""

import subprocess
import sys

import numpy as np
import pytest

import lungkit as lk
from lungkit.teaching.report_view import create_case_explorer, format_summary
from tests.sweep import sweep_explorer


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "cohort", "function"),
    [
        ("masks", "brain_t1c", lambda image, point: image > 0.5),
        ("denoise", "brain_t1c", lambda image: image),
        ("tissues", "brain_template", lambda image: np.digitize(image, [0.1, 0.4, 0.7])),
        ("ribs", "ct_projections", lambda image: image),
        ("nodules", "nih", lambda image: [(200, 150)]),
        ("classification", "brain_t1c", lambda image: "glioma"),
        ("registration", "chest_pairs", lambda fixed, moving: np.ones((2, *fixed.shape))),
        ("registration", "chest_warps", lambda fixed, moving: np.ones((2, *fixed.shape))),
    ],
)
def test_the_explorer_shows_predictions_and_failures_of_each_task(task, cohort, function):
    functions = {"working": function, "failing": lambda *images: 1 / 0}
    label = "type" if task == "classification" else None
    report = lk.evaluate(functions, lk.load_cohort(cohort)[:2], task=task, label=label)
    assert not report.failures("working")
    explorer = create_case_explorer(report)
    sweep_explorer(explorer)
    assert "failing failed. ZeroDivisionError" in str(explorer.frame.notes)


def test_names_and_messages_are_escaped():
    report = lk.evaluate({"<i>": lambda image: int("<u>")}, lk.load_cohort("lung_ct")[:1])
    html = format_summary(report)
    assert "&lt;i&gt;" in html and "<i>" not in html and "<u>" not in html


@pytest.mark.slow
def test_a_report_displays_its_explorer_after_importing_only_lungkit():
    code = (
        "import lungkit as lk\n"
        "lk.evaluate(lambda image: image > 0.5, lk.load_cohort('lung_ct')[:1])._ipython_display_()"
    )
    assert "Explorer" in subprocess.check_output([sys.executable, "-c", code], text=True)
