"""Test an assignment's parts on a student's cell, without scoring the cohort."""

from lungkit.teaching.assignments import build_answer, check_part
from tests.lessons.mutation import load_notebook_solution


def list_failed_parts(assignment, source=""):
    """Return the indices of the parts that fail, and print their advice.

    `source` is the student's cell, by default the lesson's solution. It runs after the lesson's
    imports, constants and functions, so that correct exercises stand beside a shortcut.
    """
    answer = build_answer(assignment, load_notebook_solution(assignment.name, source))
    verdicts = [check_part(part, answer) for part in assignment.parts]
    print(*verdicts, sep="\n")
    return [index for index, verdict in enumerate(verdicts) if verdict.status != "right"]
