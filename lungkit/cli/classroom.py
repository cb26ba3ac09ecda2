"""`lungkit lab`, `init`, `doctor`, `handout` and `grade`."""

import os
import sys
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import Any

from lungkit.cli.options import add_jobs, add_output, validate_output_path

GRADE_WARNING = "This runs the students' code on this computer, with your rights. It is no sandbox."
MISSING_LAB_MESSAGE = (
    "JupyterLab is not installed. In a clone of lungkit, run `python start.py`, or "
    '`pip install ".[lab]"`. Google Colab needs neither: use `lungkit init DIR --colab SOURCE`.'
)
MAX_TIMEOUT_SECONDS = 1_000_000
_JUPYTER_FLAGS = ("--no-browser", "--allow-root", "--debug", "-y")  # options without a value


def add_commands(commands: Any, jupyter_options: list[str]) -> None:
    """Add the five commands to the subparsers `commands`."""
    lab = commands.add_parser(
        "lab",
        help="make your copy of the lessons and open it",
        epilog="Other options, such as --port 8890, go to JupyterLab.",
        allow_abbrev=False,
    )
    lab.add_argument("directory", type=Path, nargs="?", default=Path("my_lessons"), metavar="DIR")
    lab.set_defaults(run=run_lab, jupyter_options=jupyter_options)
    init = commands.add_parser("init", help="only make the copy")
    init.add_argument("directory", type=Path, metavar="DIR")
    init.add_argument(
        "--colab",
        metavar="SOURCE",
        help="write notebooks for Google Colab, which install from this wheel's or git+https URL",
    )
    init.set_defaults(run=run_init)
    for parser in (lab, init):
        parser.add_argument("--solutions", action="store_true", help="keep the solutions")

    commands.add_parser("doctor", help="check the installation").set_defaults(run=run_doctor)

    handout = commands.add_parser("handout", help="hand out your own notebook, without solutions")
    handout.add_argument("notebook", type=Path, help="with its checks/ directory beside it")
    handout.add_argument("directory", type=Path, metavar="DIR")
    handout.set_defaults(run=run_handout)

    grade = commands.add_parser(
        "grade", help="grade submitted notebooks", description=GRADE_WARNING
    )
    grade.add_argument("submissions", type=Path, help="a directory or a zip")
    grade.add_argument("--lesson", metavar="NN", help="grade only this lesson, such as 02")
    grade.add_argument("--homework", action="store_true", help="grade the debugging homework")
    grade.add_argument("--roster", type=Path, metavar="CSV", help="each student's homework_id")
    grade.add_argument("--checks", type=Path, metavar="DIR", help="your own lessonNN.py files")
    grade.add_argument("--cohort", metavar="DIR", help="your own cases for the lesson's assignment")
    grade.add_argument("--timeout", type=float, default=300, help="seconds per notebook (300)")
    grade.add_argument("--memory", type=float, default=2, help="GB per notebook (2)")
    add_jobs(grade)
    add_output(grade, "the table to write (default: grades.csv)")
    grade.set_defaults(run=run_grade)


def split_lab_arguments(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Return lungkit's arguments and JupyterLab's, which are unknown options and their values."""
    if arguments[:1] != ["lab"]:
        return arguments, []
    own_arguments: list[str] = []
    jupyter_arguments: list[str] = []
    for previous, argument in pairwise(["", *arguments]):
        follows_option = jupyter_arguments[-1:] == [previous] and previous.startswith("-")
        is_value = follows_option and "=" not in previous and previous not in _JUPYTER_FLAGS
        if argument in ("--solutions", "-h", "--help") or not (argument[:1] == "-" or is_value):
            own_arguments.append(argument)
        else:
            jupyter_arguments.append(argument)
    return own_arguments, jupyter_arguments


def run_init(directory: Path, solutions: bool, colab: str | None = None) -> int:
    from lungkit.classroom import handout

    directory = directory.expanduser()
    messages, errors = handout.make_student_copy(directory, solutions=solutions, colab=colab)
    for name, message in messages.items():
        print(f"{name}: {message}")
    if not solutions and (names := handout.find_lessons_with_solutions(directory)):
        print(f"This directory still holds solutions, in {', '.join(names)}.")
        print("To hand the lessons out, make a copy in a new directory.")
    for name, error in errors.items():
        print(f"lungkit: {directory / name}: {error}", file=sys.stderr)
    if errors:
        return 1
    print(
        f"Your {len(handout.list_lesson_files())} lessons are in {directory.resolve()}", flush=True
    )
    return 0


def run_lab(directory: Path, solutions: bool, jupyter_options: list[str]) -> int:
    if not find_spec("jupyterlab"):
        raise ValueError(MISSING_LAB_MESSAGE)
    from jupyterlab import labapp

    status = run_init(directory, solutions)
    os.chdir(directory.expanduser())
    # One lesson that failed to update must not keep a student from the others.
    if any(Path().glob("*.ipynb")):
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        sys.argv[1:] = ["--allow-root", *jupyter_options] if is_root else jupyter_options
        labapp.main()
    return status


def run_doctor() -> int:
    from lungkit.classroom.doctor import check_installation

    status = 0
    for component, problems in check_installation():
        print(f"{component}: {'FAULT' if problems else 'ok'}", *problems, sep="\n  ", flush=True)
        if problems:
            status = 1
    return status


def run_handout(notebook: Path, directory: Path) -> None:
    from lungkit.classroom.teacher_handout import write_handout

    print("Wrote", *write_handout(notebook.expanduser(), directory.expanduser()), sep="\n  ")


def run_grade(
    submissions: Path,
    lesson: str | None,
    homework: bool,
    roster: Path | None,
    checks: Path | None,
    cohort: str | None,
    timeout: float,
    memory: float,
    jobs: int,
    out: Path | None,
    overwrite: bool,
) -> int:
    from lungkit.classroom import grade_reports
    from lungkit.classroom.grading import Grader, select_questions
    from lungkit.classroom.submissions import assign_homework_ids, find_students
    from lungkit.cohorts import load_cohort
    from lungkit.teaching.exercises import LOCAL_CHECKS_DIRECTORY, Assignment

    if not 0 < timeout <= MAX_TIMEOUT_SECONDS:
        raise ValueError(
            f"--timeout must be above 0 and at most {MAX_TIMEOUT_SECONDS:,}, not {timeout:g}."
        )
    if not memory > 0:
        raise ValueError(f"--memory must be above 0, not {memory:g}.")
    if (checks or cohort) if homework else roster:
        raise ValueError("--roster needs --homework, which takes neither --checks nor --cohort.")
    checks = checks and checks.expanduser().resolve()
    title, columns = select_questions(lesson, checks, homework)
    if cohort and not (lesson and any(isinstance(each, Assignment) for each in columns.values())):
        raise ValueError("--cohort needs the --lesson whose assignment it is to score.")
    cases = load_cohort(cohort) if cohort else None
    grader = Grader(list(columns.values()), timeout, memory * 1e9, cases, checks, jobs or -1)

    out = validate_output_path(out or Path("grades.csv"), overwrite)
    with grade_reports.lock_output(out):
        earlier_output = grade_reports.list_earlier_output(out)
        students, unassigned_names = find_students(submissions.expanduser(), earlier_output)
        if roster:
            assign_homework_ids(students, roster.expanduser())
        if not homework:
            print(GRADE_WARNING, flush=True)
        for path in sorted(LOCAL_CHECKS_DIRECTORY.glob("lesson*.py")):
            print(f"Found {path} in the working directory. It replaces any bundled file.")
        results = grader.grade_students(students)
        out, report_directory = grade_reports.write_grades(results, columns, title, out, overwrite)

    table = grade_reports.build_grade_table(results, columns)
    summary = table[["student", "total", "out_of", "notes"]]
    print(summary.to_string(index=False, na_rep="", float_format="{:g}".format))
    if unassigned_names:
        print(f"Files of no student, so not graded: {', '.join(unassigned_names)}")
    print(f"Wrote {out}, and the feedback and reports in {report_directory}")
    return 0 if all(result.is_complete for result in results) else 130
