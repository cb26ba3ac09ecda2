"""`lk.cross_validate`: its folds, its pooled report and its errors."""

import numpy as np
import pytest

import lungkit as lk
from tests.cohorts.helpers import BRAINS, threshold, write_cohort

COHORT = BRAINS.where(lambda case: case.patient in BRAINS.patients[:4])


def fit_threshold(training):
    means = [case.read_scan().pixels[case.read_mask() > 0].mean() for case in training]
    return lambda image: image > np.mean(means)


def test_pooled_scores_equal_those_of_each_fold_scored_alone():
    fits = {"fitted": fit_threshold, "fixed": lambda training: threshold}
    report = lk.cross_validate(fits, COHORT, folds=2, rng=3)
    table = report.table.set_index("case")
    assert list(table.index) == [case.name for case in COHORT] and report.is_complete
    for index, (training, test) in enumerate(COHORT.folds(2, rng=3)):
        expected = lk.evaluate(fit_threshold(training), test).scores()
        assert table[table.fold == index].fitted_dice.to_dict() == expected
    assert report.scores("baseline") == lk.evaluate(threshold, COHORT).scores("baseline")
    assert "2-fold cross-validation" in repr(report) and "fitted − fixed" in repr(report)


def test_a_reused_model_object_never_scores_its_training_cases():
    memory = {}

    def fit(training):
        memory.clear()
        memory.update({case.read_scan().pixels.tobytes(): case.read_mask() for case in training})
        return lambda image: memory.get(image.tobytes(), image < 0)

    assert lk.cross_validate(fit, COHORT, folds=2).table.dice.max() == 0


def test_an_unreadable_case_is_in_no_training_cohort(tmp_path):
    image, names = np.eye(8) * 255, []
    write_cohort(tmp_path, images=dict.fromkeys("abc", image), masks=dict.fromkeys("ab", image))

    def fit(training):
        names.extend(case.name for case in training)
        return threshold

    report = lk.cross_validate(fit, tmp_path, folds=2)
    assert (sorted(names), list(report.skipped)) == (["a", "b"], ["c"])


def test_a_fold_with_nothing_to_click_on_does_not_end_the_run(tmp_path):
    image = np.eye(8) * 255
    masks = {"a": image, "b": 0 * image, "c": image}
    write_cohort(tmp_path, images=dict.fromkeys("abc", image), masks=masks)
    report = lk.cross_validate(lambda _: lambda image, point: threshold(image), tmp_path, folds=3)
    assert report.scores() == {"a": 1, "c": 1}


def test_ctrl_c_in_a_later_fit_returns_the_finished_folds():
    functions = [threshold]

    def fit(training):
        if not functions:
            raise KeyboardInterrupt
        return functions.pop()

    report = lk.cross_validate(fit, COHORT, folds=2)
    assert set(report.table.fold) == {0} and not report.is_complete


@pytest.mark.parametrize(
    ("cohort", "options", "message"),
    [
        (COHORT, {"folds": 9}, "4 patients, not 9"),
        (COHORT, {"noise": 0.2}, "noise=0.2"),
        (COHORT, {"metric": len}, "metric="),
        (COHORT, {"metrics": [len]}, "metrics must be a dict"),
        ("lung_ct", {}, "which patient"),
    ],
)
def test_bad_arguments_are_rejected_before_any_fit(cohort, options, message):
    with pytest.raises(ValueError, match=message):
        lk.cross_validate(lambda training: pytest.fail("fitted"), cohort, **options)


def test_a_function_that_is_no_fit_is_explained():
    with pytest.raises(ValueError, match=r"must return a function\. It returned a NoneType"):
        lk.cross_validate(lambda training: None, COHORT, folds=2)
    with pytest.raises(TypeError, match=r"calls threshold\(training_cohort\)"):
        lk.cross_validate(threshold, COHORT, folds=2)


@pytest.mark.parametrize(
    "fit", [fit_threshold, lambda training: threshold, lambda training: training.split()]
)
def test_evaluate_refers_a_fit_function_to_cross_validate(fit):
    with pytest.raises(ValueError, match=r"lk\.cross_validate\(fit, cohort\)"):
        lk.evaluate(fit, COHORT)
