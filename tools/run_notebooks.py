"""Execute lessons and store their outputs: python tools/run_notebooks.py [NOTEBOOK...]"""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

LESSON_DIRECTORY = Path(__file__).resolve().parents[1] / "notebooks"
WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json"
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}
# An explorer shows its error in its widget, and its cell succeeds.
RAISE_EXPLORER_ERRORS = """
from lungkit.teaching.explorer import OPEN_EXPLORERS

for _explorer in OPEN_EXPLORERS:
    if _explorer.first_error:
        raise _explorer.first_error
"""


def run_notebook(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(RAISE_EXPLORER_ERRORS))
    NotebookClient(
        notebook,
        kernel_name="python3",
        coalesce_streams=True,
        record_timing=False,
        store_widget_state=False,
    ).execute(cwd=path.parent)
    notebook.cells.pop()
    notebook.metadata = nbformat.from_dict(METADATA)
    for index, cell in enumerate(notebook.cells):
        cell.id = f"cell-{index}"
        cell.metadata = {
            key: cell.metadata[key] for key in ("tags", "site") if key in cell.metadata
        }
        if "hide-input" in cell.metadata.get("tags", []):
            cell.metadata.jupyter = {"source_hidden": True}
        if "outputs" in cell:
            cell.outputs = [output for output in cell.outputs if not is_transient_output(output)]
        for output in cell.get("outputs", []):
            # A widget needs its kernel. With the widget removed, every viewer shows the still.
            output.get("data", {}).pop(WIDGET_MIME_TYPE, None)
    nbformat.write(notebook, path)


def is_transient_output(output: nbformat.NotebookNode) -> bool:
    """Return whether `output` is a finished progress bar, or a widget's fallback."""
    data = output.get("data")
    return data is not None and (not data or "lk-fallback" in data.get("text/html", ""))


if __name__ == "__main__":
    for name in sys.argv[1:] or map(str, sorted(LESSON_DIRECTORY.glob("*.ipynb"))):
        run_notebook(Path(name))
        print(f"Ran {name}")
