"""Test settings shared by the notebooks, the docstrings and tests/."""

import os
from collections import defaultdict
from pathlib import Path

import matplotlib
import nbformat
import pytest
from nbval.plugin import IPyNbCell, IPyNbFile

# Two workers, each with a kernel, already fill the cores; more threads only wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
matplotlib.use("agg")  # on Windows and macOS, pyplot would open windows

SWEEP_PATH = str(Path(__file__).with_name("tests") / "sweep.py")
# Runs in each notebook's kernel after its last cell, since nbval itself never moves a control.
SWEEP_SOURCE = """
import runpy
import sys

from lungkit.teaching.checks import check_answer
from lungkit.teaching.exercises import load_exercises_by_lesson

sweep_open_explorers = runpy.run_path({sweep_path!r})["sweep_open_explorers"]
_exercises = load_exercises_by_lesson()["{number}"] if {is_lesson} else []
_unsolved = [e.name for e in _exercises if check_answer(e, globals()[e.name]).status != "right"]
assert not _unsolved, _unsolved
assert sweep_open_explorers() > 0 or not {is_lesson}, "the lesson has no explorer"
if {is_lesson}:
    sys.path.append({root!r})
    runpy.run_path({root!r} + "/tests/site/sweep.py")["check_site_metadata"]({lesson_path!r})
"""


def pytest_collectstart(collector):
    if isinstance(collector, IPyNbFile):
        collector.skip_compare += ("application/vnd.jupyter.widget-view+json", "stderr")


def pytest_collection_modifyitems(items):
    last_cells = {item.parent: item for item in items if isinstance(item, IPyNbCell)}
    for notebook, last in last_cells.items():
        number = notebook.name[:2]
        source = SWEEP_SOURCE.format(
            number=number,
            is_lesson=number.isdigit(),
            sweep_path=SWEEP_PATH,
            root=str(Path(__file__).parent),
            lesson_path=str(notebook.path),
        )
        sweep = IPyNbCell.from_parent(
            notebook,
            name="Sweep of all controls",
            cell_num=last.cell_num + 1,
            cell=nbformat.v4.new_code_cell(source),
            options=defaultdict(bool),  # no option set: run it, and compare no output
        )
        items.insert(items.index(last) + 1, sweep)


def pytest_runtest_setup(item):
    if item.path.name == "10_classification.ipynb":
        from tests.lessons.weights import require_resnet_weights

        require_resnet_weights()


@pytest.fixture(scope="session")
def data_dir():
    directory = os.environ.get("LUNGKIT_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("LUNGKIT_DATA does not name a directory of labeled cohorts")
    return Path(directory)
