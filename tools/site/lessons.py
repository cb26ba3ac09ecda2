"""Run a lesson, and write it for the site: no solutions, and recordings in place of widgets."""

import json
import os
import re
from collections.abc import Iterator
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_output

from lungkit.classroom.handout import SOLUTION_DELIMITER, strip_solutions
from lungkit.teaching.exercises import load_questions_by_lesson
from tools.run_notebooks import WIDGET_MIME_TYPE, is_transient_output
from tools.site.recorder import RECORDING_MIME_TYPE
from tools.site.size import write_states

ROOT = Path(__file__).resolve().parents[2]
SITE_NOTE = """\
```{note}
On this site the explorers replay recordings, so each control snaps to a recorded setting. No \
code runs here. Where the text asks you to write or run code, [install the \
course](../docs/installing.md) and open this lesson's notebook.
```"""
TEXT_ONLY_NOTE = """\
```{note}
This page has the notebook's text and code, but not its results. To run it, [install the \
course](../docs/installing.md) and open the notebook.
```"""
EXERCISE_NOTE = "Write your answer in the notebook, which checks it and shows the result."
SOLUTION_NOTE = "This shows our solution for {}. The notebook shows yours."


def run_lesson(lesson: Path, frames_directory: Path, effort: float) -> Any:
    """Return a lesson with its outputs. Those of explorers and figures hold their recordings."""
    notebook = strip_solutions(lesson, solutions=True)
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    client = NotebookClient(
        notebook, coalesce_streams=True, record_timing=False, store_widget_state=False
    )

    def execute(code: str) -> None:
        notebook.cells.append(new_code_cell(code))
        client.execute_cell(notebook.cells[-1], len(notebook.cells) - 1, store_history=False)
        notebook.cells.pop()

    with (
        TemporaryDirectory() as work_directory,
        client.setup_kernel(cwd=work_directory, env=environment),
    ):
        execute(
            "from tools.site.recorder import Recorder as _Recorder\n"
            f"(_recorder := _Recorder({str(frames_directory)!r}, {effort})).record_figures()"
        )
        for index, cell in enumerate(notebook.cells):
            client.execute_cell(cell, index)
        widgets = _find_widgets(notebook)
        options = {
            key: _get_recording_options(notebook, index) for key, (index, _) in widgets.items()
        }
        path = Path(work_directory, "recordings.json")
        execute(f"_recorder.record_explorers({options!r}, {str(path)!r})")
        for key, recording in json.loads(path.read_text(encoding="utf-8")).items():
            widgets[key][1].data = {RECORDING_MIME_TYPE: recording}
    return notebook


def convert_for_site(notebook: Any, lesson: Path, frames_directory: Path) -> Any:
    """Return the lesson from `run_lesson` for the site, and write its explorers' scripts."""
    question_names = [question.name for question in load_questions_by_lesson()[lesson.name[:2]]]
    handout = strip_solutions(lesson)
    for index, (cell, handout_cell) in enumerate(zip(notebook.cells, handout.cells, strict=True)):
        if cell.cell_type == "code" and _is_exercise(cell):
            cell.outputs = [_make_note_output(EXERCISE_NOTE)]
        elif cell.cell_type == "code":
            used_names = " and ".join(
                name for name in question_names if re.search(rf"\b{name}\b(?!\.)", cell.source)
            )
            note = SOLUTION_NOTE.format(used_names) if used_names else ""
            cell.outputs = list(_convert_outputs(cell, note, frames_directory / str(index)))
        cell.source = handout_cell.source
    insert_below_title(notebook, SITE_NOTE)
    return notebook


def convert_without_running(path: Path) -> Any:
    """Return the notebook at `path` for the site, without solutions and outputs."""
    notebook = strip_solutions(path)
    insert_below_title(notebook, TEXT_ONLY_NOTE)
    return notebook


def insert_below_title(notebook: Any, markdown: str) -> None:
    title, _, introduction = notebook.cells[0].source.partition("\n")
    notebook.cells[0].source = f"{title}\n\n{markdown}\n\n{introduction}"


def _is_exercise(cell: Any) -> bool:
    return SOLUTION_DELIMITER in cell.source or bool(
        re.search(r"^assess\(", cell.source, re.MULTILINE)
    )


def _find_widgets(notebook: Any) -> dict[str, tuple[int, Any]]:
    """Return each widget's cell index and output, by the widget's id."""
    return {
        output.data[WIDGET_MIME_TYPE]["model_id"]: (index, output)
        for index, cell in enumerate(notebook.cells)
        for output in cell.get("outputs", [])
        if WIDGET_MIME_TYPE in output.get("data", {}) and not _is_exercise(cell)
    }


def _get_recording_options(notebook: Any, index: int) -> dict[str, Any]:
    return {
        "preferred_values": _find_adjacent_numbers(notebook, index),
        **notebook.cells[index].metadata.get("site", {}),
    }


def _find_adjacent_numbers(notebook: Any, index: int) -> list[float]:
    """Return the numbers in the question and answer around a cell, as values to record first."""
    before, *after = (notebook.cells[i] for i in (index - 1, index + 1) if i < len(notebook.cells))
    texts = [before.source.split("**Predict.**")[-1][-800:] if before.cell_type != "code" else ""]
    texts += [cell.source[:1200] for cell in after if cell.cell_type != "code"]
    numbers = re.findall(r"(?<![\w.])-?\d+(?:\.\d+)?", " ".join(texts).replace("−", "-"))
    return list(dict.fromkeys(map(float, numbers)))


def _convert_outputs(cell: Any, note: str, stem: Path) -> Iterator[Any]:
    """Yield a cell's outputs for the page, with a note below them. Progress bars are left out."""
    needs_note = False
    for output_index, output in enumerate(cell.outputs):
        data = output.get("data", {})
        if RECORDING_MIME_TYPE in data:
            script = stem.with_name(f"{stem.name}-{output_index}.js")
            yield _embed_recording(data[RECORDING_MIME_TYPE] | {"note": note}, script)
            # An explorer shows the note itself.
            needs_note = "controls" not in data[RECORDING_MIME_TYPE]
        elif not (
            WIDGET_MIME_TYPE in data
            or is_transient_output(output)
            or output.get("name") == "stderr"
        ):
            yield output
            needs_note = True
    if note and needs_note:
        yield _make_note_output(note)


def _embed_recording(recording: dict[str, Any], script: Path) -> Any:
    """Put the first frame into the page, and all others into a script that is loaded later."""
    if states := recording.pop("states", None):
        write_states(script, states)
        recording["script"] = f"{script.parent.name}/{script.name}"
    attribute = escape(json.dumps(recording))
    return _make_html_output(f'<div class="lk-recording" data-recording="{attribute}"></div>')


def _make_note_output(text: str) -> Any:
    return _make_html_output(f'<p class="lk-footnote">{escape(text)}</p>')


def _make_html_output(html: str) -> Any:
    return new_output("display_data", {"text/html": html})
