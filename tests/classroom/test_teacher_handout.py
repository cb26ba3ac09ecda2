"""`lungkit handout`: a teacher's notebook and checks, without their solutions."""

import shutil
from dataclasses import replace
from runpy import run_path

import nbformat
import numpy as np
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from lungkit.classroom.teacher_handout import write_handout
from lungkit.cli import main
from lungkit.data import bundled_folder
from lungkit.teaching import check
from lungkit.teaching.checks import check_answer

EXERCISE = """def invert(image):
    ### BEGIN SOLUTION
    return 1 - image  # secret
    ### END SOLUTION


check(invert)"""
CHECKS = """
import numpy as np

import lungkit as lk
from lungkit.teaching import Assignment, Exercise, Part

def compute_secret(image):
    return 1 - image

def invert(image):
    if not image.size:
        raise ValueError("secret")
    return compute_secret(image)

def is_mask(answer):
    return answer(np.eye(9), (4, 4)).dtype == bool

def cases():
    return [(np.array([0.0, 0.1, np.nan]),), (np.eye(40, dtype=np.uint8),), (np.empty((0, 2)),)]

EXERCISES = [Exercise(invert, cases, "White is 1.", {"Add 1.": lambda image: -image})]
ASSIGNMENTS = [
    Assignment("outline", lambda: lk.load_cohort("lung_ct"), (0.1, 0.5, 0.8), {"task": "masks"},
               parts=[Part("It returns a mask.", is_mask, "Compare.")])
]
"""


@pytest.fixture
def write_course(tmp_path):
    def write(exercise=EXERCISE, checks=CHECKS):
        (tmp_path / "checks").mkdir(exist_ok=True)
        (tmp_path / "checks/lesson42.py").write_text(checks, encoding="utf-8")
        (tmp_path / "checks/lesson43.py").write_text(CHECKS.replace("invert", "next_week"))
        cells = [
            new_code_cell(exercise, outputs=[new_output("stream", text="secret")]),
            new_markdown_cell("Why?\n\n### BEGIN SOLUTION\nA secret.\n### END SOLUTION"),
        ]
        notebook = new_notebook(cells=cells, metadata={"widgets": {"state": "secret"}})
        nbformat.write(notebook, tmp_path / "42_own.ipynb")
        return tmp_path / "42_own.ipynb"

    return write


def test_handout_has_no_solution_and_gives_the_same_verdicts(tmp_path, write_course, monkeypatch):
    assert main(["handout", str(write_course()), str(tmp_path / "out")]) == 0
    texts = {path.name: path.read_text("utf-8") for path in (tmp_path / "out").rglob("*.*")}
    assert texts.keys() == {"42_own.ipynb", "lesson42.py"}
    assert not any(word in "".join(texts.values()) for word in ("secret", "- image", "-image"))
    assert "raise NotImplementedError" in texts["42_own.ipynb"] and "Why?" in texts["42_own.ipynb"]
    nbformat.validate(nbformat.reads(texts["42_own.ipynb"], 4))

    answers = [
        lambda image: 1 - image,
        lambda image: -image,
        lambda image: 1.0 - image + 0 * image.max(),
    ]
    verdicts = []
    for directory in (tmp_path, tmp_path / "out"):
        monkeypatch.chdir(directory)
        namespace = run_path("checks/lesson42.py")
        verdicts.append([check_answer(namespace["EXERCISES"][0], each) for each in answers])
    assert [each.cause for each in verdicts[0]] == [each.cause for each in verdicts[1]]
    assert verdicts[1][1].advice.endswith("Add 1.")

    def invert(image):
        image.max()  # raises ValueError if it is empty
        return np.ones_like(image) - image

    assert check(invert).status == "right"
    assert namespace["ASSIGNMENTS"][0].parts[0].test(lambda image, point: image > 0)


def test_functions_in_cases_and_comparisons_are_copied(tmp_path, write_course):
    checks = """from lungkit.teaching import Exercise
def square(x): return x * x
def is_same_set(a, b): return set(a) == set(b)
def invert(function, options): return [function(x) for x in options["é"]]
EXERCISES = [Exercise(invert, lambda: [(square, {"é": (2, 3)})], "", same=is_same_set)]"""
    paths = write_handout(write_course(checks=checks), tmp_path / "out")
    (exercise,) = run_path(str(paths[1]))["EXERCISES"]
    assert check_answer(exercise, lambda function, _: [function(3), 4]).status == "right"
    assert check_answer(exercise, lambda *_: [9]).status == "wrong"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"exercise": EXERCISE.replace("    ### END SOLUTION\n", "")}, "unpaired"),
        ({"exercise": EXERCISE.replace("### BEGIN SOLUTION", "# begin solution")}, "misspelled"),
        ({"exercise": "def invert(image): return 1 - image"}, "invert has no ### BEGIN"),
        ({"checks": CHECKS.replace("np.eye(9)", "invert(np.eye(9))")}, "needs .*invert"),
        ({"checks": CHECKS.replace("np.eye(9)", "compute_secret(1)")}, "needs compute_secret"),
        ({"checks": CHECKS.replace("np.empty((0, 2))", "np.random.default_rng()")}, "recorded"),
        (
            {"checks": CHECKS.replace('"White is 1.",', '"", same=lambda a, b: 1, mistakes=')},
            "recorded",
        ),
        ({"checks": CHECKS + "1 / 0"}, "ZeroDivisionError"),
    ],
)
def test_handout_that_would_leak_or_break_is_refused(tmp_path, write_course, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        write_handout(write_course(**arguments), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_teachers_files_are_never_replaced(tmp_path, write_course):
    path = write_course()
    with pytest.raises(ValueError, match="exists"):
        write_handout(path, tmp_path)
    assert "secret" in path.read_text("utf-8")
    assert (tmp_path / "checks/lesson42.py").read_text("utf-8") == CHECKS


@pytest.mark.slow
def test_recorded_checks_of_a_bundled_lesson_identify_its_mistakes(tmp_path):
    directory = bundled_folder("notebooks")
    notebook_path = shutil.copy(directory / "00_scans_and_scores.ipynb", tmp_path / "own.ipynb")
    shutil.copytree(directory / "checks", tmp_path / "checks")
    paths = write_handout(notebook_path, tmp_path / "out")
    assert [path.name for path in paths] == ["own.ipynb", "lesson00.py"]
    originals = run_path(str(directory / "checks/lesson00.py"))["EXERCISES"]
    for recorded, original in zip(run_path(str(paths[1]))["EXERCISES"], originals, strict=True):
        for advice, mistake in original.mistakes.items():
            verdict = check_answer(replace(recorded, given=("lungkit",)), mistake)
            assert verdict.advice.endswith(advice)
