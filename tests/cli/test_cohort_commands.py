"""`lungkit evaluate` and `lungkit train`."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas
import psutil
import pytest

import lungkit as lk
from lungkit.cli import cohort_commands, main
from lungkit.cohorts.runner import read_cases
from tests.cohorts.helpers import threshold, write_cohort, write_damaged_model

MASK = np.pad(np.ones((8, 8)), 4)
METHODS_SOURCE = """
import os
import time
import settings

def mine(image):
    return image > settings.LEVEL

def clicked(image, point, positive_points, negative_points):
    return image > (0.5 if positive_points else 1)

def failing(image):
    raise ValueError("refused")

def blocking(image):
    if image.max() < 0.9:
        os.write(1, b"blocked\\n")  # one write: the lines that two workers print can interleave
        while True:
            time.sleep(1)
    os.write(1, b"finished\\n")
    return image > 0.5
"""
# Runs a command in its own console, and presses Ctrl+C there once it has written two lines.
CONSOLE_SOURCE = """
import ctypes, os, signal, subprocess, sys

ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)  # a parent may have disabled Ctrl+C
signal.signal(signal.SIGINT, lambda *_: None)
process = subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
try:
    process.stdout.readline(), process.stdout.readline()
    os.kill(0, signal.CTRL_C_EVENT)
    print(process.communicate(timeout=60)[1], process.returncode)
finally:
    process.kill()
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Change to a directory that has my.py and the cohort `cases`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("settings.py").write_text("LEVEL = 0.5")
    Path("my.py").write_text(METHODS_SOURCE)
    images = {"a": MASK * 255, "b": MASK * 200}
    write_cohort(tmp_path / "cases", images=images, masks=dict.fromkeys("ab", MASK))


def run_evaluate(arguments):
    return main(["evaluate", *arguments.split(), "--jobs", "1", "--out", "t.csv", "--overwrite"])


def test_the_command_writes_the_table_of_lk_evaluate():
    assert run_evaluate("tumor cases --method my.py:mine") == 0
    expected = lk.evaluate(threshold, "cases").table
    pandas.testing.assert_frame_equal(pandas.read_csv("t.csv"), expected, check_dtype=False)


def test_without_a_method_it_scores_lungkits_own_with_the_options():
    assert run_evaluate("denoise cases --noise 0.3") == 0
    expected = lk.evaluate(lk.remove_impulses, "cases", noise=0.3).table
    assert np.allclose(pandas.read_csv("t.csv").psnr, expected.psnr, rtol=1e-5)


def test_click_count_adds_the_dice_after_each_click():
    assert run_evaluate("tumor cases --method my.py:clicked --click-count 2") == 0
    assert pandas.read_csv("t.csv").loc[0, ["dice_after_1", "dice_after_2"]].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tumor cases --method my.py:other", "has no function other"),
        ("tumor cases --method my.py", "FILE.py:FUNCTION"),
        ("tumor cases --method my.py:mine --model m.npz", "--model"),
        ("tumor cases --method my.py:mine --noise 0.2", "noise=0.2"),
        ("denoise cases --model m.npz", "--model m.npz"),
        ("denoise cases --click center", "click='center'"),
    ],
)
def test_a_bad_option_is_an_error(arguments, message, capsys):
    assert run_evaluate(arguments) == 1
    assert message in capsys.readouterr().err and not Path("t.csv").exists()


def test_an_unreadable_case_exits_1_and_keeps_the_old_table():
    Path("t.csv").write_text("old")
    Path("cases/images/b.png").write_text("damaged")
    assert run_evaluate("tumor cases --method my.py:mine") == 1
    assert Path("t.csv").read_text() == "old"
    assert pandas.read_csv("unfinished_t.csv").error.notna().tolist() == [False, True]


def test_the_run_continues_past_an_empty_mask_file_and_does_not_overwrite(capsys):
    Path("cases/masks/a.png").write_bytes(b"")
    command = ["evaluate", "tumor", "cases", "--method", "my.py:mine", "--jobs", "1"]
    assert main(command) == 1
    table = pandas.read_csv("tumor_cases.csv")
    assert "a.png" in table.error[0] and table.dice[1] == 1
    assert main(command) == 1
    assert "pass --overwrite" in capsys.readouterr().err


def test_a_method_that_fails_on_every_case_exits_1():
    assert run_evaluate("tumor cases --method my.py:failing") == 1


def test_a_case_with_nothing_to_click_on_is_named_but_is_no_error(tmp_path, capsys):
    masks = {"a": MASK, "b": 0 * MASK}
    write_cohort(tmp_path / "mixed", images=dict.fromkeys("ab", MASK * 255), masks=masks)
    assert run_evaluate("tumor mixed --method my.py:clicked") == 0
    assert "b: Its mask is empty" in capsys.readouterr().out


@pytest.mark.slow
def test_a_damaged_model_exits_1_without_a_table(capsys):
    write_damaged_model("lungs.npz", "lungs")
    assert run_evaluate("lungs hannover --model lungs.npz") == 1
    assert "lungs.npz" in capsys.readouterr().err and not Path("t.csv").exists()


@pytest.mark.slow
@pytest.mark.parametrize("command", ["evaluate tumor brain_t1c", "train lungs hannover"])
def test_an_unwritable_destination_is_rejected_before_the_work(command, capsys):
    assert main([*command.split(), "--out", "my.py/out"]) == 1
    assert "Cannot write" in capsys.readouterr().err


def test_train_replaces_the_old_model_only_if_every_case_was_read(monkeypatch):
    def train(cohorts, out, seed):
        out.write_text(f"{len(read_cases(lk.data.Case.read_scan, cohorts[0]))} cases")

    module = SimpleNamespace(train=train, add_options=lambda parser: None)
    monkeypatch.setattr(cohort_commands, "import_module", lambda name: module)
    command = ["train", "lungs", "cases", "--overwrite"]
    Path("lungs.npz").write_text("old")
    assert main(command) == 0
    assert [path.read_text() for path in Path().glob("*.npz")] == ["2 cases"]
    Path("cases/images/b.png").write_text("damaged")
    assert main(command) == 1
    assert Path("lungs.npz").read_text() == "2 cases"
    assert Path("unfinished_lungs.npz").read_text() == "1 cases"


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
@pytest.mark.parametrize(
    ("signal_name", "jobs", "status"),
    [("SIGINT", 1, 130), ("SIGINT", 2, 130), ("SIGTERM", 2, 130), ("SIGKILL", 2, -9)],
)
def test_a_signal_keeps_the_old_table_and_leaves_no_worker(signal_name, jobs, status):
    Path("t.csv").write_text("old")
    arguments = f"evaluate tumor cases --method my.py:blocking --jobs {jobs} --out t.csv"
    with subprocess.Popen(
        [sys.executable, "-m", "lungkit", *arguments.split(), "--overwrite"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert sorted(process.stdout.readline() for _ in "ab") == ["blocked\n", "finished\n"]
            workers = psutil.Process(process.pid).children()
            send_signal = os.killpg if signal_name == "SIGINT" else os.kill  # as Ctrl+C does
            send_signal(process.pid, getattr(signal, signal_name))
            # The workers inherit the pipes, so this returns only once all of them have exited.
            errors = process.communicate(timeout=60)[1]
        finally:  # after a failure, Popen would wait for the blocked command forever
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == status and "Traceback" not in errors
    assert Path("t.csv").read_text() == "old"
    if jobs == 1:
        assert pandas.read_csv("unfinished_t.csv").case.tolist() == ["a"]
    else:
        assert len(workers) >= jobs


@pytest.mark.slow
@pytest.mark.skipif(os.name != "nt", reason="needs a Windows console")
@pytest.mark.parametrize("jobs", [1, 2])
def test_ctrl_c_in_a_windows_console_keeps_the_old_table_and_leaves_no_worker(jobs):
    Path("t.csv").write_text("old")
    arguments = f"evaluate tumor cases --method my.py:blocking --jobs {jobs} --out t.csv"
    command = [sys.executable, "-m", "lungkit", *arguments.split(), "--overwrite"]
    output = subprocess.check_output(
        [sys.executable, "-c", CONSOLE_SOURCE, *command],
        text=True,
        creationflags=subprocess.CREATE_NO_WINDOW,
    )
    assert output.split()[-1] == "130" and "Traceback" not in output
    assert Path("t.csv").read_text() == "old"


def test_an_interrupted_write_keeps_the_old_table():
    class InterruptingCell:
        def __str__(self):
            raise KeyboardInterrupt

    Path("t.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        lk.data.write_table(pandas.DataFrame({"a": [InterruptingCell()]}), "t.csv")
    assert [path.read_text() for path in Path().glob("*t.csv")] == ["old"]
