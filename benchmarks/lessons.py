"""Each lesson as a student meets it, in Chromium: Run All, then every live slider."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import nbformat
from playwright.sync_api import Locator, Page

from benchmarks.harness import read_memory_mb
from lungkit.classroom.handout import list_lesson_files, strip_solutions
from tools import browser

KEY_PRESS_COUNT = 6
_INTERACT_SOURCE = """
import matplotlib.pyplot as plt
from ipywidgets import interact
from lungkit import load_sample

ct = load_sample("lung2")

@interact(level=(-1000, 1000, 20))
def window(level=0):
    _, axes = plt.subplots(1, 3, figsize=(12, 4))
    for width, panel in zip((400, 800, 1500), axes):
        panel.imshow(ct.window(level, width), cmap="gray")
    plt.show()
"""
# From the key going down to the first paint after a new picture is in the page.
STOPWATCH = """root => { window.latencyMs = new Promise(resolve => {
  let start;
  root.addEventListener("keydown", () => start = performance.now(), {capture: true, once: true});
  const isPicture = change => change.type === "attributes" ||
    [...change.addedNodes].some(node => node.nodeName === "IMG" || node.querySelector?.("img"));
  const observer = new MutationObserver(changes => {
    if (!start || !changes.some(isPicture)) return;
    observer.disconnect();
    requestAnimationFrame(() => resolve(performance.now() - start));
  });
  observer.observe(root, {subtree: true, childList: true, attributeFilter: ["data-frames"]});
}) }"""
_EVALUATE_SCRIPT = """async ([code, expression]) => {
  const kernel = window.jupyterapp.shell.currentWidget.sessionContext.session.kernel;
  const reply = await kernel.requestExecute({code, user_expressions: {it: expression}}).done;
  if (reply.content.status !== "ok") throw new Error(reply.content.evalue);
  return reply.content.user_expressions.it.data["text/plain"];
}"""
_MOVE_SLIDERS_SOURCE = """
from itertools import cycle, islice
from lungkit.teaching.explorer import OPEN_EXPLORERS
_controls = [c for e in OPEN_EXPLORERS for c in e.controls.values()]
_sliders = [c for c in _controls if hasattr(c, "step")]
if not _sliders:  # lesson 08's are inside its chooser
    chooser.sample.value = "brain1"
    _sliders = [chooser.slice]
for _move, _slider in enumerate(islice(cycle(_sliders), {move_count})):
    _value = round((_slider.max - _slider.min) * (_move * 0.618 % 1) / _slider.step) * _slider.step
    _value += _slider.min
    _slider.value = _value
"""


def build_table() -> Iterator[dict[str, str]]:
    with TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory, "lesson.ipynb")
        interact_notebook = strip_solutions(list_lesson_files()[0])
        interact_notebook.cells = [nbformat.v4.new_code_cell(_INTERACT_SOURCE)]
        nbformat.write(interact_notebook, path)
        for lesson in list_lesson_files():
            nbformat.write(strip_solutions(lesson), path.with_name(lesson.name))
            yield _measure_lesson(path.with_name(lesson.name))
        yield _measure_interact(path)


def _measure_lesson(lesson: Path) -> dict[str, str]:
    with browser.open_notebook(lesson) as page:
        start = time.perf_counter()
        browser.start_command(page, "notebook:run-all-cells")
        page.locator(".jp-OutputArea img:visible, .lk-screen[data-frames]").first.wait_for()
        first_picture_seconds = time.perf_counter() - start
        page.wait_for_function("!document.body.innerText.includes('[*]')", polling=250)
        run_all_seconds = time.perf_counter() - start
        page.wait_for_timeout(2000)  # the last explorers appear after their cells have run
        latencies_ms = {}
        for index, explorer in enumerate(browser.get_explorers(page).all(), 1):
            for slider in explorer.locator(".widget-slider:visible").all():
                name = f"{index}: {slider.locator('label').inner_text()}"
                latencies_ms[name] = _measure_latency_ms(
                    page, explorer, slider.locator(".noUi-handle").first
                )
        print(lesson.stem, {name: round(ms) for name, ms in latencies_ms.items()}, file=sys.stderr)

        kernel_pid = _evaluate_in_kernel(page, "import os", "os.getpid()")
        # Fills the lesson's caches.
        _evaluate_in_kernel(page, _MOVE_SLIDERS_SOURCE.format(move_count=100), "0")
        before = read_memory_mb(kernel_pid, "VmRSS")
        _evaluate_in_kernel(page, _MOVE_SLIDERS_SOURCE.format(move_count=500), "0")
        growth, peak = (
            read_memory_mb(kernel_pid, "VmRSS") - before,
            read_memory_mb(kernel_pid, "VmHWM"),
        )
    return {
        "Lesson": lesson.stem,
        "First picture (s)": f"{first_picture_seconds:.1f}",
        "Run All (s)": f"{run_all_seconds:.0f}",
        "Sliders": str(len(latencies_ms)),
        "Median slider (ms)": f"{median(latencies_ms.values()):.0f}",
        "Slowest slider (ms)": f"{max(latencies_ms.values()):.0f}",
        "Peak MB": f"{peak:.0f}",
        "MB gained in 500 moves": f"{growth:.0f}",
    }


def _measure_interact(notebook: Path) -> dict[str, str]:
    with browser.open_notebook(notebook) as page:
        browser.run_all(page)
        widget = page.locator(".widget-interact")
        widget.locator("img").wait_for()
        latency = f"{_measure_latency_ms(page, widget, widget.locator('.noUi-handle')):.0f}"
    cells = ["peer: `interact`, three matplotlib panels", "", "", "1", latency, latency, "", ""]
    return dict(zip(map(str, range(len(cells))), cells, strict=True))


def _measure_latency_ms(page: Page, widget: Locator, handle: Locator) -> float:
    """The median over steps to new positions, which no cache has seen."""
    widget.scroll_into_view_if_needed()
    key, latencies_ms = "ArrowRight", []
    for _ in range(KEY_PRESS_COUNT):
        now, low, high = (handle.get_attribute(f"aria-value{end}") for end in ("now", "min", "max"))
        key = "ArrowLeft" if now == high else "ArrowRight" if now == low else key
        widget.evaluate(STOPWATCH)
        handle.press(key)
        latencies_ms.append(page.evaluate("window.latencyMs"))
        browser.wait_until_idle(page)
        page.wait_for_timeout(150)
    return float(median(latencies_ms))


def _evaluate_in_kernel(page: Page, code: str, expression: str) -> str:
    return str(page.evaluate(_EVALUATE_SCRIPT, [code, expression]))
