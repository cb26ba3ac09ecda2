"""The report's intervals, groups and warnings."""

from functools import partial

import numpy as np
import pytest
from scipy import stats

import lungkit as lk
from lungkit.cohorts.report import format_tables
from tests.cohorts.helpers import BRAINS, get_summary_row, threshold, write_cohort


@pytest.mark.slow
def test_intervals_resample_patients_and_the_difference_is_paired():
    report = lk.evaluate({"a": threshold, "b": lambda image: image > 0.45}, BRAINS)
    table = report.table.assign(difference=report.table.a_dice - report.table.b_dice)
    for method, column in {"a": "a_dice", "a − b": "difference"}.items():
        patients = table.groupby("patient")[column]
        expected = stats.bootstrap(
            (patients.sum(), patients.count()),
            lambda sums, counts, axis: sums.sum(axis) / counts.sum(axis),
            paired=True,
            method="percentile",
            rng=0,
        ).confidence_interval
        row = get_summary_row(report, method)
        assert row.value == pytest.approx(table[column].mean())
        assert (row.low, row.high) == pytest.approx(expected, abs=(row.high - row.low) / 12)


@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_failure_is_a_miss_and_its_source_line_is_quoted(jobs):
    def segment(image, point):
        if point[0] < 100:
            return np.reshape(image, 7)
        return image > 0

    report = lk.evaluate(segment, BRAINS[:20], jobs=jobs)
    missed = report.table[report.table.miss.notna()]
    assert 0 < len(missed) < 20 and (missed.dice == 0).all()
    assert get_summary_row(report, "segment").value == pytest.approx(report.table.dice.sum() / 20)
    assert "return np.reshape(image, 7)" in repr(report)
    assert "site-packages" not in repr(report)


def test_training_patients_are_summarized_separately_in_any_spelling(tmp_path):
    cohort, path = BRAINS.sample(4), tmp_path / "model.npz"
    card = lk.data.ModelCard(
        "test", "", "", patients=[name.upper() for name in cohort.patients[:2]]
    )
    lk.data.save_model(path, {"level": np.array(0.3)}, card)

    def segment(image):
        return image > lk.data.recall_model("test", lambda model: model.arrays["level"], path)

    report = lk.evaluate(segment, cohort)
    assert report.table.learned.tolist() == [case.patient in cohort.patients[:2] for case in cohort]
    first, second = format_tables(report)
    assert "no model was trained" in first and "optimistic" in second
    unseen = report.table[~report.table.learned]
    assert get_summary_row(report, "segment").value == pytest.approx(unseen.dice.mean())
    assert not lk.evaluate(threshold, cohort).table.learned.any()


def test_the_legend_mentions_intervals_only_if_there_are_any():
    cohort = lk.load_cohort("lung_ct")
    assert "interval" in repr(lk.evaluate(threshold, cohort[:8]))
    assert "interval" not in repr(lk.evaluate(threshold, cohort[:1]))


def test_an_unknown_function_name_is_rejected():
    report = lk.evaluate(threshold, BRAINS[:1])
    for method in (report.scores, report.worst_first, report.failures):
        with pytest.raises(ValueError, match="one of threshold, not 'mine'"):
            method("mine")


@pytest.mark.parametrize(
    ("patient_count", "tolerance"), [(7, 1e-9), pytest.param(25, 0.03, marks=pytest.mark.slow)]
)
def test_p_value_equals_scipys_permutation_test_by_patient(patient_count, tolerance):
    cohort = BRAINS.sample(patient_count)
    report = lk.evaluate({"a": threshold, "b": lambda image: image > 0.45}, cohort)
    sums = report.table.groupby("patient")[["a_dice", "b_dice"]].sum()
    expected = stats.permutation_test(
        (sums.a_dice, sums.b_dice),
        lambda a, b, axis: (a - b).sum(axis) / len(cohort),
        permutation_type="samples",
        rng=0,
    ).pvalue
    p_value = get_summary_row(report, "a − b").p
    assert p_value == pytest.approx(expected, abs=tolerance) and len(cohort) > patient_count
    assert f"p = {p_value:.2g}" in repr(report) and np.isnan(get_summary_row(report, "a").p)


def test_equal_functions_have_a_p_value_of_one():
    report = lk.evaluate({"a": threshold, "b": threshold}, BRAINS[:6])
    assert get_summary_row(report, "a − b").p == 1


@pytest.fixture
def squares(tmp_path):
    """Three cases whose bright column lies 2 pixels from the true one; c has no spacing."""
    image = np.zeros((8, 8))
    image[:, 2] = 255
    masks = dict.fromkeys("abc", np.roll(image, 2, axis=1))
    write_cohort(tmp_path, images=dict.fromkeys("abc", image), masks=masks)
    (tmp_path / "cases.csv").write_text("case,spacing_mm\na,0.5\nb,3\nc,\n")
    return lk.load_cohort(tmp_path)


def test_hd95_is_in_mm_and_unknown_without_a_spacing(squares):
    metrics = {"hd95": lk.metrics.hd95, "pixels": partial(lk.metrics.hd95, spacing_mm=1)}
    report = lk.evaluate(threshold, squares, metrics=metrics)
    assert report.table.hd95.tolist() == pytest.approx([1, 6, np.nan], nan_ok=True)
    assert report.table.pixels.tolist() == [2, 2, 2]
    assert np.isnan(report.summary.set_index(["method", "measure"]).value["threshold", "hd95"])
    assert "hd95 is unknown on 1 cases" in repr(report) and "spacing_mm column" in repr(report)
    summary = lk.evaluate(threshold, squares[:2], metrics=metrics).summary
    assert summary.set_index(["method", "measure"]).value["threshold", "hd95"] == 3.5


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_miss_has_an_infinite_hd95(squares):
    functions = {"failing": lambda image: None, "working": threshold}
    report = lk.evaluate(functions, squares[:2], metrics={"hd95": lk.metrics.hd95})
    assert report.table.failing_hd95.tolist() == [np.inf] * 2 and "nan" not in repr(report)
    assert [text.get_text() for text in report.plot().axes[1].texts] == ["mean: inf"]


def test_a_faulty_metric_changes_no_other_score(squares):
    def erase(truth, result):
        truth[:] = result[:] = False
        return 1 / 0

    report = lk.evaluate(threshold, squares, metrics={"x": erase, "area": lambda t, r: r.sum()})
    assert report.table.area.tolist() == [8] * 3 and report.answer("a").sum() == 8
    assert "x is unknown on 3 cases. The first cause: ZeroDivisionError" in repr(report)


def test_plot_shows_each_case_and_each_methods_interval(tmp_path):
    report = lk.evaluate({"$\\a$": threshold, "b": lambda image: image > 0.3}, BRAINS[:8])
    figure = report.plot()
    figure.savefig(tmp_path / "scores.svg")
    (axes,), rows = figure.axes, report.summary[:3]
    points, intervals = axes.collections
    assert [label.get_text() for label in axes.get_yticklabels()] == rows.method.tolist()
    assert axes.lines[0].get_xdata().tolist() == rows.value.tolist()
    assert np.array_equal(np.array(intervals.get_segments())[..., 0], rows[["low", "high"]])
    values, positions = points.get_offsets().T
    assert values[positions.round() == 1].tolist() == report.table.b_dice.tolist()
