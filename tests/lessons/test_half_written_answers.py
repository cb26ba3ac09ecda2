"""A student's mistake must neither stop Run All nor corrupt a lesson's scans."""

import ast

import nbformat
import numpy as np
import pytest

from lungkit.classroom.handout import list_lesson_files
from lungkit.teaching.assignments import run_assignment
from lungkit.teaching.exercises import Assignment, load_questions

ASSIGNMENTS = [each for each in load_questions().values() if isinstance(each, Assignment)]
TRAINING_FUNCTIONS = {assignment.name for assignment in ASSIGNMENTS if assignment.training}


def find_unsafe_calls(sources):
    """Return the calls of a student's function that can stop Run All or mutate a lesson's array.

    `check`, `assess`, `lk.evaluate` and explorers catch a student's exceptions.
    """
    statements = [(node, source) for source in sources for node in ast.parse(source).body]
    student_names, caller_names, problems = set(), set(), []
    for node, source in statements:
        is_function = isinstance(node, ast.FunctionDef)
        if is_function and "### BEGIN SOLUTION" in ast.get_source_segment(source, node):
            student_names.add(node.name)
            continue
        for call in (each for each in ast.walk(node) if isinstance(each, ast.Call)):
            name = ast.unparse(call.func)
            if name not in student_names | caller_names:
                continue
            if is_function:
                caller_names |= set() if node.decorator_list else {node.name}
            elif not catches_exceptions(node):
                problems.append(f"{ast.unparse(call)} is outside an explorer")
            takes_array = name in student_names - TRAINING_FUNCTIONS and call.args
            if takes_array and not isinstance(call.args[0], ast.Call | ast.Constant):
                problems.append(f"{ast.unparse(call)} gets no copy")
    return problems


def catches_exceptions(node):
    if isinstance(node, ast.With):
        return ast.unparse(node.items[0]) == "suppress(Exception)"
    return any(ast.unparse(each.type) == "Exception" for each in getattr(node, "handlers", []))


@pytest.mark.parametrize("path", list_lesson_files(), ids=lambda path: path.stem)
def test_lesson_calls_answers_only_in_explorers_and_on_copies(path):
    cells = nbformat.read(path, 4).cells
    assert not find_unsafe_calls([cell.source for cell in cells if cell.cell_type == "code"])


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("check(answer)\n@explore()\ndef view(): return answer(scan.copy())", []),
        ("@explore()\ndef view(): return answer(scan)", ["answer(scan) gets no copy"]),
        ("def run(): return answer(scan.copy())\nrun()", ["run() is outside an explorer"]),
        ("with suppress(NotImplementedError): answer(1)", ["answer(1) is outside an explorer"]),
        ("try: answer(1)\nexcept Exception as error: print(error)", []),
    ],
)
def test_unsafe_calls_are_found(source, expected):
    definition = "def answer(image):\n    ### BEGIN SOLUTION\n    return image"
    assert find_unsafe_calls([definition, source]) == expected


@pytest.mark.slow
@pytest.mark.parametrize("assignment", ASSIGNMENTS, ids=lambda assignment: assignment.name)
@pytest.mark.parametrize("error", [None, NameError], ids=["no return", "exception"])
def test_half_written_assignment_is_reported_and_changes_no_scan(assignment, error):
    def overwrite_image(image, *arguments, **keywords):
        image[...] = 0
        if error:
            raise error

    def overwrite_training_image(cohort, *arguments, **keywords):
        cohort[0].read_scan().pixels[...] = 0
        return overwrite_image

    cohort = assignment.cohort()[:1]
    cases = [cohort[0], (assignment.training or assignment.cohort)()[0]]
    expected_images = [case.read_scan().pixels.copy() for case in cases]
    answer = overwrite_training_image if assignment.training else overwrite_image
    assessment = run_assignment(assignment, answer, cohort, jobs=1)
    assessment._ipython_display_()
    assert (assessment.status, assessment.credit) == ("wrong", 0)
    for case, expected in zip(cases, expected_images, strict=True):
        assert np.array_equal(case.read_scan().pixels, expected)
