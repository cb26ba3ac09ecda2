"""Build the web site into site/, then open each lesson from its file and move every slider."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit
from urllib.request import url2pathname

from playwright.sync_api import Locator, Page

from benchmarks.lessons import KEY_PRESS_COUNT, STOPWATCH
from tools import browser
from tools.site.lessons import ROOT


def build_table() -> Iterator[dict[str, str]]:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "tools.site"], check=True, stdout=sys.stderr)
    print(f"\nThe site was built in {(time.perf_counter() - start) / 60:.1f} minutes.")
    for lesson in sorted((ROOT / "site" / "notebooks").glob("[0-9]*.html")):
        yield measure_lesson(lesson)


def measure_lesson(lesson: Path) -> dict[str, str]:
    requested_paths: set[str] = set()
    with browser.open_page() as page:
        page.on(
            "request", lambda request: requested_paths.add(url2pathname(urlsplit(request.url).path))
        )
        page.goto(lesson.as_uri(), wait_until="networkidle")
        first_screen = sum(Path(path).stat().st_size for path in requested_paths)
        explorers = page.locator(".lk-explorer").all()
        delays = [
            _measure_delay(page, explorer, slider)
            for explorer in explorers
            for slider in explorer.get_by_role("slider").all()
        ]
    frames = list((lesson.parents[1] / "frames" / lesson.name[:2]).iterdir())
    return {
        "Lesson": lesson.stem,
        "Explorers": str(len(explorers)),
        "Pictures": f"{sum(path.suffix == '.avif' for path in frames):,}",
        "MB": f"{sum(path.stat().st_size for path in frames) / 1e6:.0f}",
        "First screen (MB)": f"{first_screen / 1e6:.1f}",
        "Median slider (ms)": f"{median(delays):.0f}" if delays else "",
        "Slowest slider (ms)": f"{max(delays):.0f}" if delays else "",
    }


def _measure_delay(page: Page, explorer: Locator, slider: Locator) -> float:
    slider.scroll_into_view_if_needed()
    with browser.expect_new_frame(explorer):
        slider.press("End" if slider.input_value() == "0" else "Home")
    page.wait_for_timeout(1000)  # focusing the slider prefetches its frames
    durations = []
    key = "ArrowRight"
    for _ in range(KEY_PRESS_COUNT):
        ends = {"0": "ArrowRight", slider.get_attribute("max"): "ArrowLeft"}
        key = ends.get(slider.input_value(), key)
        explorer.evaluate(STOPWATCH)
        slider.press(key)
        durations.append(page.evaluate("window.latencyMs"))
        page.wait_for_timeout(100)
    return float(median(durations))
