"""The lessons in real JupyterLab and Chromium."""

import re

import nbformat
import numpy as np
import pytest

from lungkit.classroom.handout import list_lesson_files, strip_solutions
from tests.dicom_files import make_dicom

browser = pytest.importorskip("tools.browser", reason="Playwright is not installed")
expect = browser.expect
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not browser.find_chromium(), reason="no Chromium on PATH or LUNGKIT_CHROMIUM"
    ),
]


def write_student_notebook(lesson_index, directory, cell_count=None):
    notebook = strip_solutions(list_lesson_files()[lesson_index])
    notebook.cells = notebook.cells[:cell_count]
    nbformat.write(notebook, directory / "lesson.ipynb")
    return directory / "lesson.ipynb"


def read_canvases(explorer):
    return explorer.locator("canvas").evaluate_all("all => all.map(each => each.toDataURL())")


def test_dragging_and_clicking_change_the_picture(tmp_path):
    with browser.open_notebook(write_student_notebook(0, tmp_path)) as page:
        browser.run_all(page)
        expect(page.get_by_text("Not tried yet").first).to_be_visible()
        clickable = page.locator("canvas[style*=crosshair]")
        magnifier = browser.get_explorers(page).filter(has=clickable).first
        window = browser.get_explorers(page).filter(has=page.locator(".noUi-handle")).first

        before = read_canvases(magnifier)
        with browser.expect_new_frame(magnifier):
            magnifier.locator(clickable).first.click(position={"x": 100, "y": 100})
        assert read_canvases(magnifier) != before

        before = read_canvases(magnifier)
        with browser.expect_new_frame(magnifier):
            for key in ("ArrowDown", "ArrowDown", "Enter"):  # JupyterLab has its own use for these
                page.keyboard.press(key)
        expect(magnifier.locator(clickable).first).to_be_focused()
        assert read_canvases(magnifier)[1] != before[1]

        before = read_canvases(window)
        handle = window.locator(".noUi-handle").first
        handle.hover()
        box = handle.bounding_box()
        page.mouse.down()
        with browser.expect_new_frame(window):  # the picture follows before the button is released
            page.mouse.move(box["x"] + 60, box["y"] + 5, steps=10)
        assert read_canvases(window) != before
        page.mouse.up()
        expect(page.locator(".lk-failed")).to_have_count(0)


def test_30_mb_dicom_can_be_uploaded(tmp_path):
    values = np.random.default_rng(0).integers(0, 4096, (4000, 3900), np.uint16)
    make_dicom(values).save_as(tmp_path / "large.dcm", enforce_file_format=True)
    with browser.open_notebook(write_student_notebook(8, tmp_path, cell_count=4)) as page:
        browser.run_all(page)
        chooser = browser.get_explorers(page).first
        chooser.locator("input[type=file]").first.set_input_files(tmp_path / "large.dcm")
        expect(chooser.locator(".lk-scores")).to_have_text(re.compile("4000 × 3900"))
