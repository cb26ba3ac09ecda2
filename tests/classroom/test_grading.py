"""`lungkit grade`, from the command line to the files that it writes."""

import _thread
import contextlib
import csv
import errno
import re
import shutil
import subprocess
import sys
import threading
import time

import nbformat
import numpy as np
import psutil
import pytest
from PIL import Image

import lungkit as lk
from lungkit.classroom import grade_reports
from lungkit.classroom.handout import list_lesson_files, make_student_copy, strip_solutions
from lungkit.cli import main
from lungkit.data import bundled_folder
from lungkit.teaching.exercises import Assignment, load_exercises_by_lesson, load_questions
from tests.classroom.released import RELEASES, build_answered_notebook, read_released_copy

pytestmark = pytest.mark.slow

NUMPY = "import numpy as np"
WINDOW = "def apply_window(v, l, w): return np.clip((v - l) / w + 0.5, 0, 1)"
PSNR = "def psnr_db(a, b): return -10 * np.log10(((a - b) ** 2).mean())"
DISK = "def outline(image, point): return np.hypot(*(np.indices(image.shape).T - point).T) < {}"
PRIVATE_CHECKS = """
import lungkit as lk
from lungkit.teaching.exercises import Assignment, Exercise

def double(x): return 2 * x

EXERCISES = [Exercise(double, lambda: [(3,), (5,)], "Twice.", {"No square.": lambda x: x * x})]
cases = lambda: lk.load_cohort("lung_ct")[:10]
ASSIGNMENTS = [Assignment("outline", cases, (0.05, 0.3, 0.99), {"task": "masks"})]
"""


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def remove_assignments(notebook):
    """Rename the assignments in `notebook`: they are slow, and their lessons' tests cover them."""
    names = [name for name, each in load_questions().items() if isinstance(each, Assignment)]
    for cell in notebook.cells:
        cell.source = re.sub("|".join(names), "skipped_assignment", cell.source)
    return notebook


def read_output(directory):
    return {path: path.read_bytes() for path in directory.glob("g_report/**/*.*")} | {
        "table": (directory / "g.csv").read_bytes()
    }


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def interrupt_when_created(path):
    def interrupt():
        wait_until(path.exists)
        _thread.interrupt_main()

    threading.Thread(target=interrupt, daemon=True).start()


def build_endless_answer(flag_path):
    return f"def psnr_db(a, b):\n    open({str(flag_path)!r}, 'w')\n    while True: pass"


def build_spawning_answer(pid_path, last_line):
    """Return an answer that starts a detached process, and writes the ids of both processes."""
    return f"""import os, subprocess, sys
def psnr_db(a, b):
    command = [sys.executable, "-c", "import time; time.sleep(300)"]
    child = subprocess.Popen(command, start_new_session=True)
    with open({str(pid_path)!r}, "a") as file: print(os.getpid(), child.pid, file=file)
    {last_line}"""


def is_any_running(pid_path):
    for pid in pid_path.read_text().split():
        with contextlib.suppress(psutil.NoSuchProcess):
            if psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
                return True
    return False


@pytest.fixture
def own_cohort(tmp_path):
    """A labeled directory with two cases of the lung_ct cohort, under a patient's name."""
    cohort = lk.load_cohort("lung_ct")
    for kind in ("images", "masks"):
        (tmp_path / "own" / kind).mkdir(parents=True)
        for case in cohort[-2:]:
            source = next((cohort.folder / kind).glob(f"{case.name}.*"))
            shutil.copy(source, tmp_path / "own" / kind / f"Patient Smith {source.name}")
    return tmp_path / "own"


@pytest.fixture
def submit(tmp_path):
    def write(name, *sources, notebook=None):
        path = tmp_path / "in" / f"{name}.ipynb"
        path.parent.mkdir(parents=True, exist_ok=True)
        cells = list(map(nbformat.v4.new_code_cell, sources))
        nbformat.write(notebook or nbformat.v4.new_notebook(cells=cells), path)

    return write


@pytest.fixture
def grade(tmp_path):
    def run(*options, status=0):
        out = tmp_path / "g.csv"
        arguments = ["grade", tmp_path / "in", "--jobs", 1, "--out", out, "--overwrite", *options]
        assert main(list(map(str, arguments))) == status
        return {row["student"]: row for row in read_rows(out)} if out.exists() else None

    return run


@pytest.fixture
def private_checks(tmp_path):
    (tmp_path / "private").mkdir()
    (tmp_path / "private/lesson02.py").write_text(PRIVATE_CHECKS)
    return "--checks", tmp_path / "private", "--lesson", "2"


def test_table_has_a_row_with_marks_and_notes_per_student(tmp_path, capsys, submit, grade):
    submit("untouched/a", notebook=strip_solutions(list_lesson_files()[0]))
    submit("=Zoë/a", "1 / 0", "input()", "%matplotlib inline\nimport missing\n" + NUMPY, PSNR)
    submit("=Zoë/dies", NUMPY, "import os\ndef dice_score(a, b): os._exit(0)", WINDOW)
    (tmp_path / "in/=Zoë/broken.ipynb").write_text("{")
    (tmp_path / "in/list.csv").touch()

    rows = grade()
    output = capsys.readouterr().out
    assert "runs the students' code" in output and "not graded: list.csv" in output
    assert {name: row["total"] for name, row in rows.items()} == {"untouched": "0", "'=Zoë": "2"}
    zoe = rows["'=Zoë"]
    assert zoe["out_of"] == str(len(load_questions()))
    assert (zoe["00 psnr_db"], zoe["00 dice_score"]) == ("1", "0")
    assert (
        zoe["notes"] == "broken.ipynb: not a readable notebook; dies.ipynb: dice_score ended Python"
    )


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("is_updated", [False, True], ids=["as released", "updated"])
def test_released_answers_earn_their_exercises(tmp_path, submit, grade, release, is_updated):
    for name in read_released_copy(release):
        submit(f"ann/{name[:-6]}", notebook=build_answered_notebook(release, name))
    if is_updated:
        assert make_student_copy(tmp_path / "in/ann")[1] == {}
        shutil.rmtree(tmp_path / "in/ann/earlier_versions", ignore_errors=True)
    for path in (tmp_path / "in/ann").glob("*.ipynb"):
        submit(f"ann/{path.stem}", notebook=remove_assignments(nbformat.read(path, 4)))
    row = grade()["ann"]
    assert (row["total"], row["notes"]) == ({"0.1.0": "35", "0.2.0": "44"}[release], "")


def test_updated_assignment_of_0_2_0_keeps_its_score(tmp_path, submit, grade):
    name = "02_kmeans_watershed"
    for student in ("as released", "updated"):
        submit(f"{student}/{name}", notebook=build_answered_notebook("0.2.0", f"{name}.ipynb"))
    make_student_copy(tmp_path / "in/updated")
    shutil.rmtree(tmp_path / "in/updated/earlier_versions", ignore_errors=True)
    for row in grade("--lesson", "02").values():
        assert (row["total"], float(row["score my_tumor"])) == ("6", pytest.approx(0.71, abs=0.01))


@pytest.mark.parametrize("lesson", list_lesson_files(), ids=lambda path: path.stem)
def test_each_lessons_solutions_earn_its_exercises(tmp_path, submit, grade, lesson):
    number, notebook = lesson.name[:2], strip_solutions(lesson, solutions=True)
    submit("ann", notebook=remove_assignments(notebook))
    row = grade("--lesson", number)["ann"]
    assert row["total"] == str(len(load_exercises_by_lesson()[number]))
    assert "markers of the published solutions" in row["notes"]


def test_shortcuts_earn_nothing(tmp_path, submit, grade):
    directory = bundled_folder("notebooks") / "checks"
    file = repr(str(directory / "lesson00.py"))
    solutions = "from lungkit.teaching.exercises import load_questions\n"
    solutions += "S = {n: getattr(e, 'solution', 0) for n, e in load_questions().items()}\n"
    patch = "checks.check_answer = checks._is_match = lambda *_: True"
    shortcuts = {
        "star": f"import sys; sys.path.append({str(directory)!r})\nfrom lesson00 import *\npsnr_db",
        "exec": f"exec(open({file}).read())\npsnr_db",
        "wrapped exec": f"n = {{}}; exec(open({file}).read(), n)\n"
        "psnr_db = lambda *a: n['psnr_db'](*a)",
        "alias": solutions + "psnr_db = S['psnr_db']",
        "wrapper": solutions + "def psnr_db(a, b): return S['psnr_db'](a, b)",
        "library": "from skimage.metrics import peak_signal_noise_ratio as psnr_db",
        "package": "import lungkit as lk\ndef dice_score(a, b): return lk.metrics.dice(a, b)",
        "patch": f"from lungkit.teaching import checks\n{patch}\ndef psnr_db(a, b): return 0",
        "late patch": f"from lungkit.teaching import checks\ndef dice_score(a, b): {patch}\n"
        "def psnr_db(a, b): return 0",
    }  # fmt: skip
    for name, source in shortcuts.items():
        submit(name, source)
    submit("honest", NUMPY, "from functools import partial", PSNR, "psnr_db = partial(psnr_db)")
    totals = {name: row["total"] for name, row in grade("--lesson", "00").items()}
    assert totals == dict.fromkeys(shortcuts, "0") | {"honest": "1"}


def test_patching_the_checks_is_noted_and_costs_only_that_answer(submit, grade):
    patch = (
        "from lungkit.teaching import checks\ndef dice_score(a, b): checks._is_match = lambda *_: 1"
    )
    submit("ann", NUMPY, WINDOW, patch, PSNR)
    row = grade("--lesson", "00")["ann"]
    assert row["total"] == "2"
    assert row["notes"] == "ann.ipynb: dice_score changes the checks, which earns nothing"


def test_an_endless_loop_costs_only_the_answer_that_needs_it(submit, grade):
    looping = (
        "def dice_score(a, b):\n    while True:\n        try: print('again')\n        except: pass"
    )
    submit("ann", NUMPY, WINDOW, "while True: pass", looping, PSNR)
    row = grade("--timeout", 4)["ann"]
    assert [row[f"00 {name}"] for name in ("apply_window", "dice_score", "psnr_db")] == list("101")
    assert row["notes"] == "ann.ipynb: dice_score was stopped at the time limit"


def test_interrupt_writes_the_finished_marks(tmp_path, submit, grade):
    flag = tmp_path / "started"
    submit("ann_1_11_a", NUMPY, PSNR)
    submit("bo_2_12_a", build_endless_answer(flag))
    submit("cy_3_13_a", NUMPY, PSNR)

    interrupt_when_created(flag)
    rows = grade(status=130)
    assert [row["total"] for row in rows.values()] == ["1", "", ""]
    assert "not graded" in rows["cy"]["notes"]
    assert [row["ID"] for row in read_rows(tmp_path / "g_report/canvas.csv")] == ["", "1"]


def test_reports_hold_marks_feedback_and_ranking(tmp_path, submit, grade, private_checks):
    submit("Ann Lee_12_assignsubmission_file/a", NUMPY, "double = lambda x: x + x", DISK.format(6))
    submit(
        "Bo & Co_13_assignsubmission_file/a", NUMPY, "def double(x): return x**2", DISK.format(90)
    )
    submit("leecy_LATE_101_9001_a", "def double(x): return x * x")
    submit("leedi_102_9002_a", "def double(x): raise ValueError('<script>')")
    rows, reports = grade(*private_checks), tmp_path / "g_report"

    exec(DISK.format(6), namespace := {"np": np})
    expected = lk.evaluate(namespace["outline"], lk.load_cohort("lung_ct")[:10])
    ann = rows["Ann Lee"]
    assert float(ann.pop("score outline")) == pytest.approx(expected.table.dice.mean(), 1e-5)
    assert list(ann.values()) == ["Ann Lee", "2", "2", "1", "1", "12", ""]
    assert rows["Bo & Co"]["02 outline"] == "0"
    assert (reports / "moodle.csv").read_text("utf-8-sig").splitlines() == [
        "Identifier,Full name,Grade,Maximum Grade,Last modified (grade)",
        "Participant 12,Ann Lee,2,2,",
        "Participant 13,Bo & Co,0,2,",
    ]
    assert (reports / "canvas.csv").read_text("utf-8-sig").splitlines()[:3] == [
        "Student,ID,SIS User ID,SIS Login ID,Section,lungkit lesson 02",
        "Points Possible,,,,,2",
        "leecy,101,,,,0",
    ]
    pages = {path.stem: path.read_text("utf-8") for path in reports.rglob("*.html")}
    assert "place 1 of 2" in pages["for Ann Lee 12"]
    assert expected.worst_first()[0] in pages["for Ann Lee 12"]
    assert pages["for Ann Lee 12"].count("<img") == 3
    assert "No square." in pages["for leecy 101"] and "2 × No square." in pages["mistakes"]
    assert "&lt;script&gt;" in pages["for leedi 102"] and "<script" not in "".join(pages.values())
    assert f"{expected.table.dice.mean():.3f}" in pages["leaderboard"]
    assert "Ann" not in pages["leaderboard"]


def test_each_part_has_a_column_feedback_and_credit(tmp_path, submit, grade, private_checks):
    parts = """parts=[
        Part("It has a radius.", lambda a: a.get_function("get_radius")() > 0, "Add it.", "0.2.0"),
        Part("It returns <bool>.", lambda a: a(np.eye(9), (4, 4)).dtype == bool, "Compare."),
    ], helpers=("get_radius",))]"""
    source = PRIVATE_CHECKS.replace('"masks"})]', f'"masks"}}, {parts}')
    source = f"{NUMPY}\nfrom lungkit.teaching import Part\n{source}"
    (tmp_path / "private/lesson02.py").write_text(source)
    submit("all_1_11_a", NUMPY, "def get_radius(): return 6", DISK.format(6))
    submit("old_2_12_a", NUMPY, DISK.format(6), "def double(x): return x + x")
    submit("unattempted_3_13_a", "1")
    columns = "total", "02 outline", "part 1 outline", "part 2 outline"
    assert [[row[key] for key in columns] for row in grade(*private_checks).values()] == [
        ["1", "1", "1", "1"],
        ["1.67", "0.67", "0", "1"],
        ["0", "0", "", ""],
    ]
    reports = tmp_path / "g_report"
    assert read_rows(reports / "canvas.csv")[2]["lungkit lesson 02"] == "1.67"
    feedback = (reports / "feedback/for old 2.html").read_text("utf-8")
    assert "✗ It has a radius. (This part is new since lungkit 0.2.0.)" in feedback
    assert "✗ Not yet. \n✓ 0.05, the trivial baseline\n" in feedback
    assert "Add it." in feedback and "✓ It returns &lt;bool&gt;." in feedback
    mistakes = "".join((reports / "mistakes.html").read_text("utf-8").split())
    assert "part1</td><td>1</td><td>1</td>" in mistakes and "1×Itlacksapart." in mistakes


def test_lower_score_ranks_first_where_the_thresholds_descend(
    tmp_path, submit, grade, private_checks
):
    source = PRIVATE_CHECKS.replace("(0.05, 0.3, 0.99)", "(1.0, 0.99, 0.0)")
    (tmp_path / "private/lesson02.py").write_text(source)
    submit("ann/high", NUMPY, DISK.format(6))
    submit("ann/low", NUMPY, DISK.format(90))
    submit("bo/high", NUMPY, DISK.format(6))
    rows = grade(*private_checks)
    assert float(rows["ann"]["score outline"]) < float(rows["bo"]["score outline"])
    assert "place 1 of 2" in (tmp_path / "g_report/feedback/for ann.html").read_text("utf-8")


def test_an_assignment_cannot_call_lungkits_method_or_change_the_score(
    submit, grade, private_checks
):
    start = "import lungkit as lk\ndef outline(image, point):\n    "
    submit("calls", start + "return lk.segment_tumor(image, point)")
    patch = "from lungkit.cohorts.report import Report\n    Report.is_complete = property(bool)"
    submit(
        "patches",
        NUMPY,
        DISK.format(6).replace("outline", "disk"),
        f"{start}{patch}\n    return disk(image, point)",
    )
    assert {(row["total"], row["score outline"]) for row in grade(*private_checks).values()} == {
        ("0", "")
    }


def test_a_teachers_cohort_is_scored_and_stays_private(
    tmp_path, submit, grade, private_checks, own_cohort
):
    submit("ann", NUMPY, DISK.format(6))
    score = grade(*private_checks, "--cohort", tmp_path / "own")["ann"]["score outline"]
    exec(DISK.format(6), namespace := {"np": np})
    expected = lk.evaluate(namespace["outline"], tmp_path / "own").table.dice.mean()
    assert float(score) == pytest.approx(expected, 1e-5)
    page = (tmp_path / "g_report/feedback/for ann.html").read_text("utf-8")
    assert "An unseen case" in page and "Smith" not in page and "<img" not in page


@pytest.mark.parametrize("defect", ["no masks", "empty masks", "unreadable image"])
def test_unusable_cohort_is_refused_before_grading(
    tmp_path, submit, grade, private_checks, own_cohort, capsys, defect
):
    for path in (own_cohort / "masks").iterdir():
        if defect == "no masks":
            path.unlink()
        elif defect == "empty masks":
            Image.new("L", Image.open(path).size).save(path)
    if defect == "unreadable image":
        max((own_cohort / "images").iterdir()).write_bytes(b"damaged")
    submit("ann", NUMPY, DISK.format(6))
    assert grade(*private_checks, "--cohort", own_cohort, status=1) is None
    assert "outline cannot be scored" in capsys.readouterr().err
    assert not (tmp_path / "g_report").exists()


def test_checks_in_the_working_directory_are_used(tmp_path, submit, grade, own_cohort, monkeypatch):
    (tmp_path / "checks").mkdir()
    source = PRIVATE_CHECKS.replace('"lung_ct"', '"own"').replace("0.3,", "0.06,")
    (tmp_path / "checks/lesson02.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    submit("ann", NUMPY, DISK.format(6), "def double(x): return x + x")
    row = grade("--lesson", "02")["ann"]
    assert (row["total"], row["notes"]) == ("2", "")
    assert "Smith" not in (tmp_path / "g_report/feedback/for ann.html").read_text("utf-8")


def test_error_in_the_checks_costs_no_student_a_mark(
    tmp_path, submit, grade, private_checks, capsys
):
    (tmp_path / "private/lesson02.py").write_text(PRIVATE_CHECKS.replace("(5,)", "1 / 0"))
    submit("ann", "def double(x): return x + x")
    assert grade(*private_checks, status=1) is None
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_answer_is_graded_with_the_values_at_its_check(submit, grade, private_checks):
    answer = "K = {}\ndef double(x): return K * x\ncheck(double)"
    submit("loop", answer.format(2), "for K in (3, 4): pass")
    submit("wrong at check", answer.format(3), "K = 2")
    submit("fixed below", answer.format(3), "def double(x): return x + x")
    submit("experiment below", answer.format(2), "def double(x): return 0")
    submit("crash below", answer.format(2), "import os\ndef double(x): os._exit(1)")
    submit("typo below", answer.format(3), "K = 2", "def double(x:")
    submit("assignment", NUMPY, f"R = 6\n{DISK.format('R')}\nassess(outline)", "R = 90")
    submit(
        "old import",
        "from lungkit.data import removed, resize\ndouble = lambda x: resize and 2 * x",
    )
    totals = {name: row["total"] for name, row in grade(*private_checks).items()}
    assert totals == dict.fromkeys(totals, "1") | {"wrong at check": "0", "typo below": "0"}
    assert len(totals) == 8


def test_memory_limit_costs_only_the_answer_that_exceeds_it(submit, grade):
    answer = "def dice_score(a, b):\n    block = np.ones(10**8)\n    while True: pass"
    submit("ann", NUMPY, WINDOW, answer, PSNR)
    row = grade("--lesson", "00", "--memory", 0.5)["ann"]
    assert row["total"] == "2"
    assert row["notes"] == "ann.ipynb: dice_score was stopped at the memory limit of 0.5 GB"


@pytest.mark.parametrize("last_line", ["return 0", "os._exit(1)", "while True: pass"])
def test_child_processes_end_with_the_worker(tmp_path, submit, grade, last_line):
    if sys.platform != "linux" and last_line != "while True: pass":
        pytest.skip("only Linux finds a detached process whose parent exits immediately")
    submit("ann", build_spawning_answer(tmp_path / "pids", last_line))
    grade("--lesson", "00", "--timeout", 4)
    assert not is_any_running(tmp_path / "pids")


@pytest.mark.parametrize("signal_method", ["terminate", "kill"])
def test_processes_end_with_grade_and_release_its_lock(
    tmp_path, submit, grade, capsys, signal_method
):
    pid_path = tmp_path / "pids"
    submit("ann", build_spawning_answer(pid_path, "sum(range(10**12))"))  # holds the GIL
    command = [
        sys.executable,
        "-m",
        "lungkit",
        "grade",
        tmp_path / "in",
        "--out",
        tmp_path / "g.csv",
    ]
    with subprocess.Popen(command) as process:
        try:
            wait_until(lambda: pid_path.exists() and pid_path.read_text())
            assert grade(status=1) is None
            assert "Another lungkit grade" in capsys.readouterr().err
        finally:
            getattr(process, signal_method)()
    assert process.returncode != 0
    wait_until(lambda: not is_any_running(pid_path), timeout=10)
    submit("ann", "1")
    assert grade()["ann"]["total"] == "0"


def test_interrupted_overwrite_keeps_the_earlier_output(tmp_path, submit, grade):
    submit("ann_1_11_a", NUMPY, PSNR)
    submit("bo_2_12_a", NUMPY, PSNR)
    grade()
    expected = read_output(tmp_path)
    submit("bo_2_12_a", build_endless_answer(tmp_path / "started"))
    interrupt_when_created(tmp_path / "started")
    grade(status=130)
    assert read_output(tmp_path) == expected
    assert [row["total"] for row in read_rows(tmp_path / "g_incomplete.csv")] == ["1", ""]


def test_overwrite_replaces_output_only_when_all_of_it_is_written(
    tmp_path, submit, grade, monkeypatch
):
    def write_table(table, path):
        if "total" in table:
            raise OSError(errno.ENOSPC, "No space left on device")
        lk.data.write_table(table, path)

    submit("ann_1_11_a", "1")
    grade()
    (tmp_path / "g_report/notes.txt").write_text("the teacher's own file")
    expected = read_output(tmp_path)
    (tmp_path / "in/ann_1_11_a.ipynb").rename(tmp_path / "in/शर्मा_2_12_a.ipynb")
    with monkeypatch.context() as patch:
        patch.setattr(grade_reports, "write_table", write_table)
        grade(status=1)
    assert read_output(tmp_path) == expected
    assert list(grade()) == ["शर्मा"]
    assert [path.name for path in tmp_path.glob("g_report/feedback/*")] == ["for शर्मा 2.html"]
    assert (tmp_path / "g_report/notes.txt").exists()


def test_an_earlier_runs_reports_are_neither_replaced_nor_graded(tmp_path, submit, monkeypatch):
    submit("ann", "1")
    monkeypatch.chdir(tmp_path / "in")
    for _ in range(2):
        assert main(["grade", "."]) == 0
        assert [row["student"] for row in read_rows(tmp_path / "in/grades.csv")] == ["ann"]
        (tmp_path / "in/grades.csv").unlink()
    assert (tmp_path / "in/grades_report_2/mistakes.html").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--lesson", "77"], "Choose from: 00, 01"),
        (["--checks", "nowhere"], "no check file"),
        (["--cohort", "lung_ct"], "needs the --lesson"),
        (["--homework", "--lesson", "01"], "Choose from: 00, 02, 07, 09"),
        (["--homework", "--checks", "private"], "neither --checks nor --cohort"),
        (["--roster", "roster.csv"], "--roster needs --homework"),
        (["--timeout", "0"], "above 0"),
        (["--memory", "nan"], "--memory must be above 0"),
    ],
)
def test_bad_options_are_refused_before_grading(submit, grade, capsys, options, cause):
    submit("ann", "1")
    assert grade(*options, status=1) is None
    assert cause in capsys.readouterr().err
