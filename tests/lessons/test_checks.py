from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest

from lungkit.classroom.handout import list_lesson_files
from lungkit.teaching import check
from lungkit.teaching.checks import check_answer
from lungkit.teaching.exercises import Exercise, load_exercises_by_lesson
from tests.lessons.mutation import (
    generate_argument_mutants,
    generate_mutants,
    load_notebook_solution,
)

EXERCISES = [exercise for lesson in load_exercises_by_lesson().values() for exercise in lesson]


def test_every_lesson_has_three_exercises_with_unique_names():
    assert [path.name[:2] for path in list_lesson_files()] == list(load_exercises_by_lesson())
    assert min(map(len, load_exercises_by_lesson().values())) >= 3
    assert len({exercise.name for exercise in EXERCISES}) == len(EXERCISES)


@pytest.mark.slow
@pytest.mark.parametrize("exercise", EXERCISES, ids=lambda exercise: exercise.name)
def test_check_recognizes_solution_blank_and_known_mistakes(exercise):
    def blank_answer(*arguments):
        raise NotImplementedError

    assert check_answer(exercise, load_notebook_solution(exercise.name)).status == "right"
    assert check_answer(exercise, blank_answer).status == "not tried yet"
    assert exercise.mistakes
    lenient = replace(exercise, solution=load_notebook_solution(exercise.name), given=("lungkit",))
    for advice, mistake in exercise.mistakes.items():  # these may be built on the solution
        assert check_answer(lenient, mistake).advice.endswith(advice)
    for invalid_result in (None, 0, "text", [[1], [1, 2]], {"a": 1}):
        assert check_answer(exercise, lambda *_, answer=invalid_result: answer).status == "wrong"
    assert check_answer(exercise, lambda *arguments: arguments[0]).status == "wrong"


def test_feedback_names_the_exception_and_escapes_html():
    def apply_window(values, level, width):
        raise KeyError("<b>")

    verdict = check(apply_window)
    assert "KeyError" in verdict.advice
    assert "<b>" not in verdict._repr_html_()
    assert "no exercise named" in check(lambda: 0).advice


def test_mutating_the_input_is_wrong():
    def apply_window(values, level, width):
        values -= level
        return np.clip(values / width + 0.5, 0, 1)

    assert "changes its input" in check(apply_window).advice


def double_levels(levels):
    return tuple(2 * level for level in levels["arrays"])


@pytest.mark.parametrize(
    "mutate",
    [
        lambda levels: levels["arrays"][1].fill(0),
        lambda levels: levels["arrays"].pop(),
        lambda levels: levels["arrays"].reverse(),
        lambda levels: levels["pair"][0].fill(0),
        lambda levels: levels["numbers"].sort(),
        lambda levels: levels.pop("pair"),
    ],
)
def test_mutating_a_nested_input_is_wrong(mutate):
    case = {"arrays": [np.ones(2), np.ones(3)], "pair": (np.ones(2), 1), "numbers": [2, 1]}
    exercise = Exercise(double_levels, lambda: [(case,)], "")

    def answer(levels):
        result = tuple(level + level for level in levels["arrays"])
        mutate(levels)
        return result

    assert "changes its input" in check_answer(exercise, answer).advice


@pytest.mark.slow
def test_mutating_a_tensor_is_wrong():
    import torch

    exercise = Exercise(lambda x: 2 * x, lambda: [(torch.ones(3),)], "")
    assert check_answer(exercise, lambda x: x + x).status == "right"
    assert "changes its input" in check_answer(exercise, lambda x: x.mul_(2)).advice


@pytest.mark.parametrize(
    ("values", "expected_dtype", "actual_dtype", "status"),
    [
        ([0.0, 1.0], bool, float, "wrong"),
        ([0.0, 1.0], bool, int, "wrong"),
        ([0.0, 1.0], int, float, "wrong"),
        ([0.0, 1.0], int, bool, "wrong"),
        ([0.0, 1.0], int, np.uint8, "right"),
        ([0.0, 1.0], float, int, "right"),
        ([0, 1], int, float, "right"),  # the solution only inherits the argument's dtype
        ([False, True], bool, float, "wrong"),
    ],
)
@pytest.mark.parametrize("wrap", [lambda array: array, lambda array: (1.5, array)])
def test_bool_and_integer_results_need_their_dtype(
    values, expected_dtype, actual_dtype, status, wrap
):
    exercise = Exercise(lambda x: wrap(x.astype(expected_dtype)), lambda: [(np.array(values),)], "")
    verdict = check_answer(exercise, lambda x: wrap(x.astype(actual_dtype)))
    assert (verdict.status, "dtype" in verdict.advice) == (status, status == "wrong")


def test_exiting_python_is_a_wrong_answer():
    def apply_window(values, level, width):
        raise SystemExit

    assert "It raised SystemExit" in check(apply_window).advice


def test_a_failure_shows_the_input_and_the_values():
    def apply_window(values, level, width):
        return [9 for _ in values]

    advice = check(apply_window).advice
    assert advice.startswith("For apply_window([") and "It returned [9, 9" in advice


def test_calling_the_solution_is_wrong():
    solution = next(each.solution for each in EXERCISES if each.name == "apply_window")

    def apply_window(values, level, width):
        try:
            return solution(values, level, width)
        except ValueError:
            return solution(values, level, width)

    for function in (solution, apply_window):
        assert "earns nothing" in check(function).advice


def test_checks_load_from_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "checks").mkdir()
    (tmp_path / "checks" / "lesson42.py").write_text(
        "from lungkit.teaching import Exercise\n"
        "def double(x): return 2 * x\n"
        "EXERCISES = [Exercise(double, lambda: [(1,), (3,)], 'Add it to itself.')]"
    )
    monkeypatch.chdir(tmp_path)

    def double(x):
        return x + x

    assert check(double).status == "right"


@pytest.mark.slow
@pytest.mark.parametrize("exercise", EXERCISES, ids=lambda exercise: exercise.name)
def test_check_rejects_mutants_of_the_solution(exercise):
    harmless = getattr(import_answers(exercise), "HARMLESS", {}).get(exercise.name, ())
    survivors = {
        change
        for change, mutant in generate_mutants(exercise.name)
        if check_answer(exercise, mutant).status == "right"
    }
    assert survivors == set(harmless)


@pytest.mark.slow
@pytest.mark.parametrize("exercise", EXERCISES, ids=lambda exercise: exercise.name)
def test_check_rejects_answers_that_ignore_or_sort_an_argument(exercise):
    mutants = generate_argument_mutants(load_notebook_solution(exercise.name), [*exercise.cases()])
    survivors = [name for name, each in mutants if check_answer(exercise, each).status == "right"]
    assert not survivors


@pytest.mark.slow
@pytest.mark.parametrize("exercise", EXERCISES, ids=lambda exercise: exercise.name)
def test_check_accepts_other_right_answers_and_rejects_wrong_ones(exercise):
    answers = import_answers(exercise)
    assert len(answers.RIGHT[exercise.name]) >= 2
    for function in answers.RIGHT[exercise.name]:
        assert check_answer(exercise, function).advice == ""
    for function in getattr(answers, "WRONG", {}).get(exercise.name, ()):
        assert check_answer(exercise, function).status == "wrong"


def import_answers(exercise):
    """Return the module with a lesson's RIGHT and WRONG answers, and its HARMLESS mutants."""
    number = next(n for n, each in load_exercises_by_lesson().items() if exercise in each)
    return import_module(f"tests.lessons.answers{number}")
