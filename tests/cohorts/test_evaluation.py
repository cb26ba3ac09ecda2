"""`lk.evaluate`: its inputs, its choice of task and clicks, and its options."""

import signal
from functools import partial

import numpy as np
import pytest
from sklearn.metrics import f1_score

import lungkit as lk
from lungkit.data import ModelError
from tests.cohorts.helpers import BRAINS, threshold, write_cohort, write_damaged_model

LABELS = np.tile(np.repeat([0, 1, 2, 3], 4), (16, 1))


def segment_square(image, point=None):
    """Return a square around `point`, or an empty mask without one."""
    mask = np.zeros(image.shape, bool)
    if point:
        mask[point[0] - 8 : point[0] + 8, point[1] - 8 : point[1] + 8] = True
    return mask


def test_scores_match_scikit_learn_and_cases_are_sorted_worst_first():
    report = lk.evaluate(threshold, BRAINS[:4])
    expected = {
        case.name: f1_score(case.read_mask().ravel() > 0, case.read_scan().pixels.ravel() > 0.5)
        for case in BRAINS[:4]
    }
    assert dict(zip(report.table.case, report.table.dice, strict=True)) == pytest.approx(expected)
    assert report.worst_first() == sorted(expected, key=expected.get)
    assert np.array_equal(report.answer("t1c_4"), threshold(BRAINS[0].read_scan().pixels))


def test_a_function_gets_the_inputs_that_it_names_and_a_copy_of_the_image():
    cohort, calls = lk.load_cohort("lung_ct")[:2], []

    def overwrite(image, spacing_mm, point, level=0.5):
        calls.append((spacing_mm, point))
        image[:] = 1
        return image > level

    functions = {"first": overwrite, "bound": partial(overwrite, point=(0, 0)), "last": threshold}
    table = lk.evaluate(functions, cohort).table
    assert calls[0][0] == (2, 2) and cohort[0].read_mask()[calls[0][1]] and calls[1][1] == (0, 0)
    assert table.last_dice.tolist() == lk.evaluate(threshold, cohort).table.dice.tolist()


def test_a_function_that_cannot_be_called_is_rejected():
    with pytest.raises(ValueError, match=r"'level'.*default"):
        lk.evaluate(lambda image, level: image > level, BRAINS)
    with pytest.raises(ValueError, match="without parentheses"):
        lk.evaluate(np.zeros((2, 2)), BRAINS)


def test_an_optional_click_is_withheld_beside_a_function_of_the_image_alone():
    report = lk.evaluate({"mine": threshold, "other": segment_square}, BRAINS[:1])
    assert report.table.other_dice[0] == 0
    assert "Clicks per case: 0 for mine, 0 for other." in repr(report)
    assert "mine − other" in set(report.summary.method)


def test_functions_that_all_name_point_all_get_the_click():
    functions = {"mine": lambda image, point: segment_square(image, point), "other": segment_square}
    report = lk.evaluate(functions, BRAINS[:1])
    assert report.table.mine_dice[0] == report.table.other_dice[0] > 0
    assert "Clicks per case: 1 for mine, 1 for other." in repr(report)


@pytest.mark.parametrize(
    ("other", "options"),
    [
        (segment_square, {"click": "center"}),
        (lambda image, point: segment_square(image, point), {}),
    ],
)
def test_functions_with_unequal_clicks_are_named_and_not_compared(other, options):
    report = lk.evaluate({"mine": threshold, "other": other}, BRAINS[:1], **options)
    assert report.table.other_dice[0] > 0
    assert "0 for mine, 1 for other" in repr(report) and "not comparable" in repr(report)
    assert report.summary.method.tolist() == ["mine", "other", "baseline"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": 0.3}, "noise=0.3"),
        ({"noise": 0.1, "task": "masks"}, "noise=0.1"),
        ({"noise": 2, "task": "denoise"}, "noise must be"),
        ({"click": "center", "task": "denoise"}, "click='center'"),
        ({"click_count": 3, "task": "labels"}, "click_count=3"),
        ({"click": "off-center"}, "parameter named point"),
        ({"click": "middle"}, "click must be"),
        ({"click_count": 0}, "at least 1"),
        ({"click_count": 3}, "positive_points"),
        ({"task": "mask"}, "masks, labels"),
    ],
)
def test_an_invalid_or_unused_option_is_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        lk.evaluate(threshold, BRAINS[:1], **options)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda image: None, "return missing"),
        (lambda image: threshold(image)[1:], "shape (255, 256)"),
        (lambda image: 1 / (1 + np.exp(3 - 6 * image)), "fractions"),
        (lambda image: np.full(image.shape, np.nan), "NaN"),
        (lambda image: 1 + threshold(image), "labels"),
    ],
)
def test_an_output_that_is_no_mask_is_a_miss_and_does_not_change_the_task(function, cause):
    report = lk.evaluate(function, BRAINS[:1])
    assert cause in report.table.miss[0] and report.table.dice[0] == 0
    assert "pass task=" in repr(report)


def test_the_only_kind_of_ground_truth_determines_the_task(tmp_path):
    tissues = write_cohort(tmp_path, images={"a": LABELS * 80}, masks={"a": LABELS})
    assert lk.evaluate(lambda image: LABELS, tissues).table.fluid_dice[0] == 1
    assert "marks" in lk.evaluate(lambda image: [(200, 150)], lk.load_cohort("nih")[:1]).table


def test_a_lungkit_method_determines_the_task():
    assert "psnr" in lk.evaluate(lk.remove_impulses, BRAINS[:1], noise=0.2).table


def test_ambiguous_or_missing_ground_truth_needs_a_task(tmp_path):
    images = {"a": LABELS * 80}
    cohorts = {
        "masks, ribs": "ct_projections",
        "masks, labels": write_cohort(tmp_path / "x", images=images, masks={"a": LABELS % 3}),
        "has no masks": write_cohort(tmp_path / "y", images=images),
    }
    for message, cohort in cohorts.items():
        with pytest.raises(ValueError, match=message):
            lk.evaluate(lambda image: image, cohort)


def test_an_unreadable_case_is_reported_before_any_case_is_scored(tmp_path, capsys):
    write_cohort(tmp_path, images=dict.fromkeys("ab", LABELS), masks={"a": LABELS > 1})
    outputs = []

    def record_output(image):
        outputs.append(capsys.readouterr().err)
        return threshold(image)

    report = lk.evaluate(record_output, tmp_path)
    assert "Skipped b:" in outputs[0] and list(report.skipped) == ["b"]
    assert report.table.error.notna().tolist() == [False, True]


def test_ctrl_c_returns_the_finished_cases():
    remaining_calls = iter(range(3))

    def interrupt(image):
        if next(remaining_calls, None) is None:
            raise KeyboardInterrupt
        return threshold(image)

    report = lk.evaluate(interrupt, BRAINS[:6])
    assert len(report.table) == 3 and "STOPPED after 3 of 6" in repr(report)
    with pytest.raises(KeyboardInterrupt):  # no case has finished
        lk.evaluate(interrupt, BRAINS[:6])


@pytest.mark.slow
def test_a_damaged_model_aborts_the_run(tmp_path):
    model = write_damaged_model(tmp_path / "lungs.npz", "lungs")
    with pytest.raises(ModelError, match=r"lungs\.npz"):
        lk.evaluate(lambda image: lk.segment_lungs(image, model=model), "hannover")


@pytest.mark.parametrize("replacement", [None, SystemError])
def test_first_interrupt_stops_a_function_that_catches_it(replacement):
    calls = []

    def catch_interrupt(image):
        calls.append(image)
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            if replacement:
                raise replacement from None
        return image > 0.5

    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        lk.evaluate(catch_interrupt, BRAINS[:3])
    assert (len(calls), signal.getsignal(signal.SIGINT)) == (1, handler)
