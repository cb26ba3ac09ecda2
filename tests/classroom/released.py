"""Students' copies of the lessons, as earlier releases made them.

released_copies.zip holds the output of `lungkit init` of each release, with and without
--solutions.
"""

import re
import zipfile
from pathlib import Path

import nbformat

RELEASES = ("0.1.0", "0.2.0")


def read_released_copy(release, kind="blank"):
    """Return the bytes of each lesson of `release`, "blank" or with "solutions", by file name."""
    with zipfile.ZipFile(Path(__file__).with_name("released_copies.zip")) as archive:
        paths = zipfile.Path(archive, f"{release}/{kind}/").iterdir()
        return {path.name: path.read_bytes() for path in paths}


def build_answered_notebook(release, name):
    """Return the blank lesson `name` of `release`, with every answer filled in."""
    notebook = nbformat.reads(read_released_copy(release)[name], 4)
    solved = nbformat.reads(read_released_copy(release, "solutions")[name], 4)
    for cell, solved_cell in zip(notebook.cells, solved.cells, strict=True):
        cell.source = re.sub(r" *### (BEGIN|END) SOLUTION\n?", "", solved_cell.source)
    return notebook
