"""Make the README's pictures: python -m tools.make_pictures"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nbformat
import numpy as np
from PIL import Image, ImageDraw

import lungkit as lk
from lungkit.classroom.handout import list_lesson_files, strip_solutions
from lungkit.rendering import load_font
from lungkit.teaching import Picture
from lungkit.tumors import central_click
from tools import browser

IMAGE_DIRECTORY = Path(__file__).resolve().parents[1] / "docs" / "images"
RADIOGRAPH_CASE = "00030413_003"  # of a patient whom no model learned from
SIDE, CAPTION, GAP = 420, 56, 6


def save_screenshot() -> None:
    """Click the first tumor of lesson 02 in JupyterLab."""
    lesson = list_lesson_files()[2]
    with TemporaryDirectory() as directory:
        nbformat.write(strip_solutions(lesson), Path(directory, lesson.name))
        with browser.open_notebook(Path(directory, lesson.name)) as page:
            browser.start_command(page, "application:toggle-left-area")
            browser.run_all(page)
            explorer = browser.get_explorers(page).first
            with browser.expect_new_frame(explorer):
                explorer.locator("canvas").first.click(position={"x": 279, "y": 239})
            explorer.evaluate("element => element.scrollIntoView({block: 'end'})")
            page.wait_for_timeout(1000)
            page.screenshot(path=IMAGE_DIRECTORY / "screenshot.png")


def save_results_figure() -> None:
    """Run four methods on the bundled scans, and show their results side by side."""
    mri, radiograph = lk.load_sample("brain1"), lk.load_cohort("nih")[RADIOGRAPH_CASE].read_scan()
    brain, point = mri.window(800, 1600), central_click(np.asarray(mri.mask))
    tumor = {"tumor": lk.segment_tumor(brain, point, method="unet")}
    circles = [(nodule.row, nodule.col, 16) for nodule in lk.detect_nodules(radiograph)]
    window: dict[str, Any] = {"limits": (0.12, 0.72)}
    panels: list[Any] = [
        Picture(brain, "Segment a tumor", outlines=tumor, marks={"click": [point]}),
        Picture(
            radiograph, "Segment the lungs", fills={"lungs": lk.segment_lungs(radiograph)}, **window
        ),
        Picture(lk.suppress_ribs(radiograph), "Remove the ribs", **window),
        Picture(radiograph, "Detect nodules", marks={"nodules": circles}, **window),
    ]
    figure = Image.new("RGB", (len(panels) * (SIDE + GAP) - GAP, SIDE + CAPTION), "black")
    for index, panel in enumerate(panels):
        left = index * (SIDE + GAP)
        figure.paste(panel.draw(SIDE, {}).layers[0], (left, 0))
        middle = left + SIDE // 2, SIDE + CAPTION // 2
        ImageDraw.Draw(figure).text(middle, panel.title, "white", load_font(28), anchor="mm")
    figure.save(IMAGE_DIRECTORY / "results.jpg", quality=90, subsampling=0)


if __name__ == "__main__":
    IMAGE_DIRECTORY.mkdir(exist_ok=True)
    save_results_figure()
    save_screenshot()
