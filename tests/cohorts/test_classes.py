"""The classification task, against scikit-learn's metrics."""

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB

import lungkit as lk
from tests.cohorts.helpers import BRAINS, get_summary_row, write_cohort

GLIOMA = BRAINS.where(type="glioma")[:1]
COHORT = BRAINS[::10]


def compute_features(image):
    return [image.mean(), image.std()]


def test_cross_validation_agrees_with_scikit_learn():
    features = {case: compute_features(case.read_scan().pixels) for case in COHORT}

    def fit(training):
        labels = [case.info["type"] for case in training]
        model = GaussianNB().fit([features[case] for case in training], labels)
        return lambda image: model.predict_proba([compute_features(image)])

    report = lk.cross_validate(fit, COHORT, folds=3, label="type")
    table, split = report.table, PredefinedSplit(report.table.fold)
    arguments = GaussianNB(), list(features.values()), table.type.tolist()
    expected = cross_val_predict(*arguments, cv=split, method="predict_proba")
    assert table.probability_meningioma.tolist() == pytest.approx(expected[:, 1], abs=1e-4)
    assert table.predicted.tolist() == cross_val_predict(*arguments, cv=split).tolist()
    scores = [f(table.type, table.predicted) for f in (accuracy_score, balanced_accuracy_score)]
    assert report.summary.value[:2].tolist() == pytest.approx(scores)
    assert get_summary_row(report, "baseline").value == table.type.value_counts().max() / 20


@pytest.mark.parametrize(
    ("output", "probability"),
    [
        ("glioma", 1),
        (np.array(["meningioma"]), 0),
        ({"meningioma": 0.25, "glioma": 0.75}, 0.75),
        ([0.25, 0.75], 0.25),
    ],
)
def test_a_class_or_probabilities_are_accepted(output, probability):
    report = lk.evaluate(lambda image: output, GLIOMA, label="type")
    assert not report.failures() and report.table.correct[0] == (probability > 0.5)
    assert report.table.probability_glioma[0] == probability


@pytest.mark.parametrize(
    "output", [None, 0, "Glioma", [2.0, -1.0], [0.9, 0.9], [np.nan, 1], [1, 0, 0], {}]
)
def test_any_other_output_is_a_miss(output):
    report = lk.evaluate(lambda image: output, GLIOMA, label="type")
    assert "It returned" in report.table.miss[0] and report.table.correct[0] == 0


def test_a_function_that_names_point_gets_a_click_inside_the_mask():
    mask = GLIOMA[0].read_mask()
    report = lk.evaluate(lambda image, point: mask[point] and "glioma", GLIOMA, label="type")
    assert report.table.correct[0] == 1 and report.click_counts == {"yours": 1}


def test_integer_classes_need_no_masks_and_an_unlabeled_case_is_skipped(tmp_path):
    write_cohort(tmp_path, images=dict.fromkeys("abcd", np.eye(8)))
    (tmp_path / "cases.csv").write_text("case,grade\na,1\nb,2\nc,\nd,2\n")
    report = lk.evaluate(lambda image: 2, tmp_path, label="grade")
    assert report.summary.value[:2].tolist() == pytest.approx([2 / 3, 1 / 2])
    assert list(report.skipped) == ["c"] and report.table.probability_2[0] == 1


@pytest.mark.parametrize("options", [{"label": "kind"}, {"task": "classification"}])
def test_a_missing_label_names_the_columns(options):
    with pytest.raises(ValueError, match=r"label must name .*patient, type"):
        lk.evaluate(lambda image: "glioma", GLIOMA, **options)
