"""An assignment is graded by its score, and only the student's own work scores."""

import signal
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import lungkit as lk
from lungkit.cohorts.failures import try_call
from lungkit.kmeans import kmeans
from lungkit.teaching import Assignment, Part, assess, assignments
from lungkit.teaching.assignments import run_assignment


def load_cases():
    return lk.load_cohort("lung_ct")[:10]


OUTLINE = Assignment("outline", load_cases, (0.05, 0.3, 0.99), {"task": "masks"}, given=("kmeans",))


def draw_disk(image, point, radius=6):
    return np.hypot(*(np.indices(image.shape).T - point).T) < radius


def test_score_is_the_cohort_mean_and_counts_thresholds():
    result = run_assignment(OUTLINE, draw_disk)
    assert result.score == pytest.approx(lk.evaluate(draw_disk, load_cases()).table.dice.mean())
    assert (result.reached, repr(result).count("✓")) == (2, 2)


def test_blank_and_misnamed_answers_are_reported():
    def blank_answer(image, point):
        raise NotImplementedError

    assert "Not tried yet" in repr(run_assignment(OUTLINE, blank_answer))
    assert "no assignment named 'draw_disk'" in repr(assess(draw_disk))


def test_only_given_functions_may_be_called():
    def call_given(image):
        return kmeans(lk.data.resize(image, image.shape), 2).labels == 2

    def catch_guard_error(image, point):
        kmeans(image, 2)
        try:
            return lk.segment_tumor(image, point)
        except ValueError:
            return draw_disk(image, point)

    def call_indirectly(image, point):
        return try_call(lk.segment_tumor, image, point)

    assert run_assignment(OUTLINE, call_given).score > 0
    for function in lk.segment_tumor, partial(lk.segment_tumor), catch_guard_error, call_indirectly:
        result = run_assignment(OUTLINE, function)
        assert (result.reached, "segment_tumor, which earns nothing" in repr(result)) == (0, True)


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [1, 2])
def test_trainable_answer_gets_the_training_cases(jobs):
    def learn(training):
        area = np.mean([np.count_nonzero(case.read_mask()) for case in training])
        return lambda image, point: draw_disk(image, point, np.sqrt(area / np.pi))

    learning = Assignment("learn", load_cases, OUTLINE.marks, OUTLINE.options, training=load_cases)
    assert run_assignment(learning, learn, jobs=jobs).reached == 2
    assert "return a function" in repr(run_assignment(learning, lambda training: 1))


NOTEBOOK = """
import numpy as np

def get_radius():
    return 6

def outline(image, point):
    return np.hypot(*(np.indices(image.shape).T - point).T) < {radius}
"""


def load_outline(radius):
    namespace = {}
    exec(NOTEBOOK.format(radius=radius), namespace)
    return namespace["outline"]


def uses_radius(answer):
    with answer.patch("get_radius", lambda: 1):
        return answer(np.zeros((9, 9)), (4, 4)).sum() == 1


PARTS = [
    Part("It uses get_radius.", uses_radius, "Call it.", new_since="0.2.0"),
    Part("The radius is 6.", lambda answer: answer.get_function("get_radius")() == 6, "Return 6."),
]
WITH_PARTS = replace(OUTLINE, cohort=lambda: load_cases()[:3], marks=(0, 0.01, 1), parts=PARTS)


def test_a_pass_needs_the_score_and_every_part():
    passed = run_assignment(WITH_PARTS, load_outline("get_radius()"))
    assert (passed.status, passed.credit) == ("right", 1)
    low_score = run_assignment(replace(WITH_PARTS, marks=(0, 1, 1)), load_outline("get_radius()"))
    assert (low_score.status, low_score.credit) == ("wrong", 2 / 3)
    shortcut = run_assignment(WITH_PARTS, load_outline("6"))
    assert (shortcut.status, shortcut.reached, shortcut.credit) == ("wrong", 2, 2 / 3)
    assert repr(shortcut).splitlines()[3:] == [
        "✗ It uses get_radius. (This part is new since lungkit 0.2.0.)",
        "    Hint: Call it.",
        "✓ The radius is 6.",
        "Not passed yet: 67% credit.",
    ]


def test_an_exception_fails_one_part_and_restores_the_patched_global():
    outline = load_outline("30 / (get_radius() - 1)")
    result = run_assignment(WITH_PARTS, outline)
    assert [verdict.status for _, verdict in result.parts] == ["wrong", "right"]
    assert "It raised ZeroDivisionError" in repr(result)
    assert "does not define get_radius" in repr(run_assignment(WITH_PARTS, draw_disk))


def test_a_part_passes_copies_of_its_arrays():
    def overwrite_image(image, point):
        image[...] = 0
        return draw_disk(image, point)

    image = np.ones((9, 9))
    part = Part("It draws a disk.", lambda answer: answer(image, (4, 4)).any(), "")
    assert run_assignment(replace(WITH_PARTS, parts=[part]), overwrite_image).status == "right"
    assert image.all()


# The calls are: the trial case, the three cases of the cohort, and the first part.
@pytest.mark.parametrize("interrupted_call", [1, 2, 4, 5])
@pytest.mark.parametrize("caught_errors", [(), BaseException])
def test_the_first_interrupt_stops_assess(interrupted_call, caught_errors, monkeypatch):
    calls = []

    def outline(image, point):
        calls.append(point)
        if len(calls) == interrupted_call:
            with suppress(caught_errors):
                signal.raise_signal(signal.SIGINT)
        return draw_disk(image, point)

    assignment = replace(WITH_PARTS, parts=PARTS[:1] * 2)
    monkeypatch.setattr(assignments, "load_questions", lambda: {"outline": assignment})
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        result = assess(outline)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert (len(calls), result.score, result.credit) == (interrupted_call, None, 0)
    assert "stopped before the end" in repr(result)


def test_descending_thresholds_reward_a_lower_score():
    assignment = replace(WITH_PARTS, parts=(), marks=(0.99, 0.9, 0.01))
    result = run_assignment(assignment, draw_disk)
    assert 0.01 < result.score < 0.9
    assert (result.reached, result.status) == (2, "right")
