"""Eight students press Run All at once, with the thread limits of the JupyterHub recipe."""

import os
import runpy
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from traitlets.config import Config

from lungkit.classroom.handout import list_lesson_files, strip_solutions

STUDENT_COUNT = 8
HUB_CONFIG = Path(__file__).resolve().parents[1] / "hosting" / "jupyterhub_config.py"
_USAGE_CELL = """
import resource, threadpoolctl
threads = max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024, threads)
"""


def build_table() -> Iterator[dict[str, str]]:
    config = Config()
    runpy.run_path(str(HUB_CONFIG), {"get_config": lambda: config})
    environment = os.environ | config.Spawner.environment
    for lesson in (list_lesson_files()[2], list_lesson_files()[7]):
        for student_count in (1, STUDENT_COUNT):
            start = time.perf_counter()
            with ThreadPoolExecutor(student_count) as pool:
                reports = list(
                    pool.map(_run_lesson, [lesson] * student_count, [environment] * student_count)
                )
            megabytes, threads = map(max, zip(*reports, strict=True))
            yield {
                "Lesson": lesson.stem,
                "Kernels at once": str(student_count),
                "Seconds until all are done": f"{time.perf_counter() - start:.0f}",
                "Peak MB of a kernel": str(megabytes),
                "Compute threads per kernel": str(threads),
            }


def _run_lesson(lesson: Path, environment: dict[str, str]) -> list[int]:
    notebook = strip_solutions(lesson)
    notebook.cells.append(nbformat.v4.new_code_cell(_USAGE_CELL))
    NotebookClient(notebook, startup_timeout=300, store_widget_state=False).execute(env=environment)
    return [int(word) for word in notebook.cells[-1].outputs[0].text.split()]
