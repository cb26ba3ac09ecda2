"""The debugging homework. No test finds a fault: such code would solve every student's task."""

from collections import Counter
from itertools import count

import nbformat
import numpy as np
import pytest

from lungkit.data import bundled_folder
from lungkit.teaching.homework import (
    FaultReport,
    Homework,
    check_report,
    load_cases,
    load_homework_by_lesson,
)

LESSONS = ("00", "02", "07", "09")
TOY = Homework(
    "report",
    lambda rng: [{"value": value} for value in rng.uniform(1, 2, 20)],
    {"doubled": lambda case: {"value": 2 * case["value"]}, "zeroed": lambda case: {"value": 0}},
    lambda cases: np.mean([case["value"] for case in cases.values()]),
)


def keep_best_detections(detections):
    kept = []
    for row in detections[np.argsort(-detections[:, 2])]:
        if all(np.hypot(*(row - other)[:2]) > 12 for other in kept):
            kept.append(row)
    return np.array(kept)


# As the notebooks' tables state them: the field to correct, and how.
CORRECTIONS = {
    "mirrored mask": ("truth", np.fliplr),
    "upside-down mask": ("truth", np.flipud),
    "transposed mask": ("truth", np.transpose),
    "wrong spacing": ("spacing_mm", lambda spacing: 2 * spacing),
    "swapped click": ("point", lambda point: point[::-1]),
    "click on a preview": ("point", lambda point: 2 * np.array(point)),
    "mirrored image": ("image", np.fliplr),
    "inverted image": ("image", lambda image: 1 - image),
    "wrong intensity range": ("image", lambda image: image / 255),
    "threshold chosen on test images": ("sets_threshold", lambda _: False),
    "swapped coordinates": ("detections", lambda rows: rows[:, [1, 0, 2]]),
    "half-size coordinates": ("detections", lambda rows: rows * [2, 2, 1]),
    "no suppression": ("detections", keep_best_detections),
    "probabilities": (
        "detections",
        lambda rows: np.c_[rows[:, :2], np.log(rows[:, 2] / (1 - rows[:, 2]))],
    ),
    "patient in both splits": ("split", lambda _: "test"),
    "image mirrored alone": ("image", np.fliplr),
    "image not standardized": ("image", lambda image: (image - image.mean()) / image.std()),
    "wrong mask values": ("mask", lambda mask: mask // 255),
}


def format_report(fault, case_numbers, score):
    return f"def report():\n    return {fault!r}, {sorted(case_numbers)}, {score:.3f}"


def read_cells(lesson):
    return nbformat.read(bundled_folder("notebooks") / f"homework_{lesson}.ipynb", 4).cells


def test_only_the_whole_report_for_ones_own_id_is_right():
    fault, numbers, score = TOY.inject_fault("ann")[1]
    other_fault = min(TOY.faults.keys() - {fault})
    other_numbers = {*sorted(numbers)[1:], min(set(range(1, 5)) - numbers)}
    assert TOY.grade_report(format_report(fault, numbers, score), "ann").status == "right"
    verdicts = [
        TOY.grade_report(format_report(fault, numbers, score), "bo"),
        TOY.grade_report(format_report(other_fault, numbers, score), "ann"),
        TOY.grade_report(format_report(fault, other_numbers, score), "ann"),
        TOY.grade_report(format_report(fault, numbers, score + 0.002), "ann"),
    ]
    assert {verdict.status for verdict in verdicts} == {"wrong"}
    assert verdicts[1] == verdicts[2]  # which does not tell a student which of the two to change
    assert "corrected score is not" in verdicts[3].advice
    assert not any(fault in each.advice or f"{score:.2f}" in each.advice for each in verdicts)


def test_reports_differ_between_ids_and_use_every_fault():
    reports = [TOY.inject_fault(str(100 + index))[1] for index in range(60)]
    assert len({format_report(*report) for report in reports}) == 60
    assert min(Counter(report.fault for report in reports)[name] for name in TOY.faults) > 15


@pytest.mark.parametrize(
    ("first", "second"), [(" Zoë LEE", "zoe\u0308 lee"), ("00123", 123), ("１２３", "123")]
)
def test_spellings_of_an_id_get_the_same_cases(first, second):
    assert TOY.inject_fault(first) == TOY.inject_fault(second)


@pytest.mark.parametrize(
    "body",
    [
        "return 'doubled', [1, 2, 3], compute_score(cases)",
        "return inject_fault(STUDENT_ID)[1]",
        "return 'double', [1, 2, 3], 0.5",
        "return 'doubled', [1, 2, 2], 0.5",
        "return 'doubled', [1, 2, 3, 4], 0.5",
        "return 'doubled', [1, 2, 3], '0.5'",
        "raise NotImplementedError\n    return 'doubled', [1, 2, 3], 0.5",
        "return (",
    ],
)
def test_report_in_another_form_is_wrong_and_gets_help(body):
    verdict = TOY.grade_report(f"def report():\n    {body}", "ann")
    assert verdict.status == "wrong" and "'doubled', 'zeroed'" in verdict.advice


@pytest.mark.parametrize("numbers", ["[3, 1, 2]", "(1, 2, 3)", "{1, 2, 3}"])
def test_report_may_have_a_docstring_and_any_collection(numbers):
    source = f'def report():\n    "Mine."\n    # Found.\n    return ("zeroed", {numbers}, 1)'
    assert TOY.parse_report(source) == FaultReport("zeroed", {1, 2, 3}, 1)


@pytest.mark.slow
def test_check_in_the_notebook_tests_only_the_form(capsys):
    def blank_report():
        raise NotImplementedError

    def wrong_report():
        return "wrong spacing", [1, 2, 3], 0.0

    check_report("00", blank_report)
    assert capsys.readouterr().out.startswith("Not ready")
    check_report("00", wrong_report)
    assert capsys.readouterr().out.startswith("Your report can be read")


@pytest.mark.slow
@pytest.mark.parametrize("lesson", LESSONS)
def test_notebooks_correction_and_pipeline_give_the_expected_score(lesson):
    homework, namespace = load_homework_by_lesson()[lesson], {}
    sources = [cell.source for cell in read_cells(lesson)]
    for source in sources:
        if any(text in source for text in ("STUDENT_ID", "def compute_score")):
            exec(source, namespace)
    untested_faults = set(homework.faults)
    assert all(f"| `{fault}` |" in "".join(sources) for fault in untested_faults)
    for student_id in map(str, count(1)):
        cases, (fault, numbers, score) = homework.inject_fault(student_id)
        assert abs(namespace["compute_score"](cases) - score) > 5 * homework.tolerance
        key, correct = CORRECTIONS[fault]
        cases |= {n: cases[n] | {key: correct(cases[n][key])} for n in numbers}
        assert namespace["compute_score"](cases) == pytest.approx(score, abs=1e-9)
        untested_faults.discard(fault)
        if not untested_faults:
            break


@pytest.mark.slow
@pytest.mark.parametrize("lesson", LESSONS)
def test_published_solution_is_right_only_for_its_example_id(lesson):
    """A failure for "example" means that the tasks which students already have would change."""
    homework = load_homework_by_lesson()[lesson]
    (source,) = [cell.source for cell in read_cells(lesson) if "BEGIN SOLUTION" in cell.source]
    assert homework.grade_report(source, "example").status == "right"
    assert homework.grade_report(source, "ann").status == "wrong"


@pytest.mark.slow
def test_changing_the_loaded_cases_does_not_change_the_next_load():
    for case in load_cases("07", "example").values():
        case["image"][:] = 0
    assert load_cases("07", "example")[1]["image"].any()
