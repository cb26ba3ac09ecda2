"""What must work in every front end. LUNGKIT_FRONT_END selects one; see tools/browser.py."""

import re

import nbformat
import numpy as np
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from lungkit.classroom.handout import list_lesson_files, strip_solutions
from tests.dicom_files import make_dicom
from tools.run_notebooks import METADATA
from tools.site.colab import build_wheel

browser = pytest.importorskip("tools.browser", reason="Playwright is not installed")
expect = browser.expect
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not browser.find_chromium(), reason="no Chromium on PATH or LUNGKIT_CHROMIUM"
    ),
]
# Like Colab, this kernel delivers no widget message from another thread, and no received buffers.
COLAB_RESTRICTIONS = """
import threading
from ipywidgets import Widget

send, receive = Widget._send, Widget._handle_custom_msg
is_worker = lambda: "_run_generator" in threading.current_thread().name
Widget._send = lambda *arguments, **keywords: is_worker() or send(*arguments, **keywords)
Widget._handle_custom_msg = lambda widget, content, _: receive(widget, content, [])
"""
SLOW_WORK = """
from lungkit.teaching import click, explore, play, toggle
import numpy as np

resumed = threading.Event()
resume = toggle(label="resume")
resume.observe(lambda _: resumed.set(), "value")
display(resume)

@explore(button="Train")
def train():
    yield "untrained"
    yield np.zeros((8, 8)), "first epoch"
    resumed.wait()
    yield np.ones((8, 8)), "last epoch"

@explore(step=play(3, interval_ms=10))
def replay(step):
    return f"frame {step}"
"""
UPLOAD = """
from lungkit.teaching.own_scans import ScanChooser

@explore(scan=ScanChooser("brain1"))
def show_shape(scan):
    return f"shape {scan.image.shape}"

@explore(point=click())
def show_point(point):
    return np.zeros((100, 100)), f"point {point}"
"""
FAILING_CELL = "def divide(value):\n    return value / len([])\n\ndivide(1)"


def write_notebook(notebook, directory):
    nbformat.write(notebook, directory / "notebook.ipynb")
    return directory / "notebook.ipynb"


@pytest.mark.skipif(browser.FRONT_END != "notebook6", reason="tools/check_colab.py runs it")
def test_colab_lesson_installs_lungkit_and_works_alone(tmp_path):
    notebook = strip_solutions(list_lesson_files()[0], colab=build_wheel(tmp_path).as_uri())
    with browser.open_notebook(write_notebook(notebook, tmp_path)) as page:
        browser.run_all(page)
        expect(page.locator(".output_error, .lk-failed")).to_have_count(0)
        widths = page.locator(".text_cell img").evaluate_all("all => all.map(i => i.naturalWidth)")
        assert widths and all(widths)

        clickable = page.locator("canvas[style*=crosshair]")
        magnifier = browser.get_explorers(page).filter(has=clickable).first
        with browser.expect_new_frame(magnifier):
            magnifier.locator(clickable).first.click(position={"x": 100, "y": 100})
        handle = page.locator(".ui-slider-handle")
        window = browser.get_explorers(page).filter(has=handle).first
        with browser.expect_new_frame(window):
            window.locator(handle).first.drag_to(window.locator(".widget-readout").first)
        page.screenshot(path=tmp_path / "lesson.png")

        page.get_by_role("link", name="glossary").first.click()
        expect(page.get_by_role("heading", name="Glossary")).to_be_in_viewport()


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    cells = map(new_code_cell, [COLAB_RESTRICTIONS, SLOW_WORK, UPLOAD, FAILING_CELL])
    notebook = new_notebook(cells=list(cells), metadata=METADATA)
    with browser.open_notebook(write_notebook(notebook, tmp_path_factory.mktemp("page"))) as page:
        browser.run_all(page)
        yield page


def test_traceback_quotes_the_students_lines_without_color_codes(page):
    traceback = page.locator(".jp-RenderedText, .output_error", has_text="ZeroDivisionError")
    text = traceback.inner_text()
    assert "return value / len([])" in text and "divide(1)" in text
    assert not re.search(r"\x1b|\d+;\d+|\[\d+m", text)


def test_slow_work_is_shown_although_its_thread_cannot_send(page):
    explorer = browser.get_explorers(page).nth(0)
    explorer.get_by_role("button", name="Train").click()
    expect(explorer.locator(".lk-notes")).to_have_text("first epoch")
    expect(explorer.get_by_role("button")).to_have_text("Stop")
    page.get_by_role("checkbox", name="resume").check()
    expect(explorer.locator(".lk-notes")).to_have_text("last epoch")
    expect(explorer.get_by_role("button")).to_have_text("Train")
    read_gray = "canvas => canvas.getContext('2d').getImageData(0, 0, 1, 1).data[0]"
    assert explorer.locator("canvas").evaluate(read_gray) == 255


def test_play_button_moves_its_slider(page):
    explorer = browser.get_explorers(page).nth(1)
    explorer.locator(".widget-play button").first.click()
    expect(explorer.locator(".lk-notes")).to_have_text("frame 3")


def test_keys_on_a_picture_are_not_taken_as_shortcuts(page):
    explorer = browser.get_explorers(page).nth(3)
    explorer.locator("canvas").focus()
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(explorer.locator(".lk-notes")).to_have_text("point (54, 50)")


def test_upload_needs_no_binary_buffers(page, tmp_path):
    values = np.random.default_rng(0).integers(0, 4096, (1000, 900), np.uint16)
    make_dicom(values).save_as(tmp_path / "scan.dcm", enforce_file_format=True)
    explorer = browser.get_explorers(page).nth(2)
    explorer.locator("input[type=file]").first.set_input_files(tmp_path / "scan.dcm")
    expect(explorer.locator(".lk-notes")).to_have_text("shape (1000, 900)")
