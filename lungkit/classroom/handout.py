"""Create or update a student's copy of the course.

A copied lesson has `metadata.lungkit`, whose hashes tell the lesson's cells from the student's.
"""

import base64
import hashlib
import json
import re
from itertools import chain, count
from pathlib import Path
from typing import Any

import nbformat

from lungkit.classroom.notebook_code import read_notebook
from lungkit.classroom.notebook_merge import MAY_FAIL_TAG, merge_cells
from lungkit.cohorts.failures import call_or_default
from lungkit.data import bundled_folder, write_atomically

SOLUTION_DELIMITER = "### BEGIN SOLUTION"
BLANK_ANSWER = "raise NotImplementedError  # replace this line with your answer"
BACKUP_DIRECTORY = "earlier_versions"
RELEASED_CELLS_FILE = "released_cells.json"  # the cell hashes of 0.1.0, whose copies list none
_MANIFEST_FILE = ".lungkit.json"  # the hashes of the glossary and the diagrams, as copied
_NOTEBOOK_PATTERNS = ("[0-9][0-9]_*.ipynb", "homework_*.ipynb", "project*.ipynb")
_RELATIVE_LINK = re.compile(r"(!?)\[([^\]]*)\]\(([\w./-]+\.(?:svg|md|ipynb))(?:#[\w-]*)?\)")
# Without the characters that IPython or a shell expands between double quotes.
_COLAB_SOURCE = re.compile(r"(?=git\+|.*\.whl\b)(git\+)?(https?|file)://[\w.~:/?#@&=+%-]+")
_INSTALL_CELL = """\
# Run this cell first, each time that Colab connects to a new runtime.
# If the address no longer exists, copy this cell from the course's current notebook.
%pip install --quiet "lungkit @ {}\""""
_SOLUTION = re.compile(
    rf"^( *){SOLUTION_DELIMITER}\n.*?^ *### END SOLUTION$", re.DOTALL | re.MULTILINE
)


def list_lesson_files() -> list[Path]:
    """Return the paths of the installed lessons, in order."""
    return sorted(bundled_folder("notebooks").glob("[0-9][0-9]_*.ipynb"))


def list_notebook_files() -> list[Path]:
    """Return the paths of all notebooks that students get: lessons, homework and project."""
    directory = bundled_folder("notebooks")
    return [path for pattern in _NOTEBOOK_PATTERNS for path in sorted(directory.glob(pattern))]


def strip_solutions(lesson: Path, *, solutions: bool = False, colab: str | None = None) -> Any:
    """Return the notebook at `lesson` without outputs, and without solutions unless `solutions`.

    With `colab`, it needs no file beside it, and its first cell installs lungkit from that URL.
    """
    notebook = nbformat.read(lesson, as_version=4)
    if colab:
        _convert_for_colab(notebook, colab)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.update(outputs=[], execution_count=None)
            if not solutions:
                cell.source = _SOLUTION.sub(rf"\1{BLANK_ANSWER}", cell.source)
    notebook.metadata.lungkit = {
        "fingerprint": _hash_notebook(notebook),
        "solutions": solutions,
        "cells": " ".join(map(_hash_cell, notebook.cells)),
    }
    return notebook


def make_student_copy(
    directory: Path, *, solutions: bool = False, colab: str | None = None
) -> tuple[dict[str, str], dict[str, str]]:
    """Copy the course into `directory`, or update the copy there. Solutions are never removed.

    With `colab`, the URL of lungkit's wheel or git repository, it copies only the notebooks.

    Returns
    -------
    messages, errors : dict of str to str
        By file name: what was done, and why a file could not be copied or updated.
    """
    course_directory = bundled_folder("notebooks")
    if directory.resolve() == course_directory.resolve():
        raise ValueError(f"{directory} holds the course's originals. Choose another directory.")
    if colab is not None and not _COLAB_SOURCE.fullmatch(colab):
        raise ValueError(
            f"--colab must be a wheel's URL (https://.../NAME.whl) or a git URL (git+https://...), "
            f"without spaces or quotes, not {colab!r}."
        )
    directory.mkdir(parents=True, exist_ok=True)
    manifest_path = directory / _MANIFEST_FILE
    old_manifest: dict[str, str] = call_or_default(
        {}, lambda: dict(json.loads(manifest_path.read_bytes()))
    )
    manifest, messages, errors = dict(old_manifest), {}, {}
    assets = [*course_directory.glob("glossary.md"), *course_directory.glob("diagrams/*")]
    for source in [*list_notebook_files(), *([] if colab else assets)]:
        name = source.relative_to(course_directory).as_posix()
        try:
            if source in assets:
                messages[name] = _update_asset(source, directory, name, manifest)
            else:
                messages[name] = _update_lesson(source, directory / name, solutions, colab)
        except (OSError, ValueError) as error:
            errors[name] = f"not written: {getattr(error, 'strerror', None) or error}."
    if manifest != old_manifest:
        _write_file(manifest_path, json.dumps(manifest).encode())
    return {name: message for name, message in messages.items() if message}, errors


def find_lessons_with_solutions(directory: Path) -> list[str]:
    """Return the notebooks with solutions in `directory` and its subdirectories, hidden too."""
    return [
        path.relative_to(directory).as_posix()
        for path in sorted([*directory.glob("*.ipynb"), *directory.glob("*/*.ipynb")])
        if SOLUTION_DELIMITER.encode() in call_or_default(b"", path.read_bytes)
    ]


def _convert_for_colab(notebook: Any, source_url: str) -> None:
    """Embed the diagrams and the glossary, and add a first cell that installs from `source_url`."""
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = _RELATIVE_LINK.sub(_replace_link, cell.source)
    glossary = (bundled_folder("notebooks") / "glossary.md").read_text(encoding="utf-8")
    notebook.cells = [
        nbformat.v4.new_code_cell(_INSTALL_CELL.format(source_url), id="install"),
        *notebook.cells,
        nbformat.v4.new_markdown_cell(f'<a name="Glossary"></a>\n\n{glossary}', id="glossary"),
    ]


def _replace_link(match: re.Match[str]) -> str:
    """Return a Markdown link or image that needs no other file. Colab shows no attachments."""
    is_image, text, name = match.groups()
    if is_image:
        content = base64.b64encode((bundled_folder("notebooks") / name).read_bytes())
        return f"![{text}](data:image/svg+xml;base64,{content.decode()})"
    return f"[{text}](#Glossary)" if name == "glossary.md" else f"{text} (`{name}`)"


def _update_asset(source: Path, directory: Path, name: str, manifest: dict[str, str]) -> str:
    """Copy the glossary or a diagram, unless the student has edited their copy."""
    target, content = directory / name, source.read_bytes()
    new_hash = hashlib.sha256(content).hexdigest()
    target_hash = hashlib.sha256(target.read_bytes()).hexdigest() if target.exists() else None
    if target_hash not in (None, new_hash, manifest.get(name)):
        advice = "yours is kept. For the course's, rename it and run this again."
        return "" if manifest.get(name) == new_hash else advice
    if target_hash != new_hash:
        _write_file(target, content)
    manifest[name] = new_hash
    return ""


def _update_lesson(source: Path, target: Path, solutions: bool, colab: str | None) -> str:
    """Copy the lesson `source` to `target`, and merge the student's work there into it."""
    if not target.exists():
        _write_notebook(target, strip_solutions(source, solutions=solutions, colab=colab))
        return ""
    content = target.read_bytes()
    if (old := read_notebook(content)) is None:
        raise ValueError("the existing file is damaged. Rename it and run this again")
    # Some editors drop the metadata.
    metadata: dict[str, Any] = call_or_default({}, lambda: dict(old.metadata.lungkit))
    is_solved = SOLUTION_DELIMITER.encode() in content and BLANK_ANSWER.encode() not in content
    had_solutions = bool(metadata.get("solutions", is_solved))
    new = strip_solutions(source, solutions=solutions or had_solutions, colab=colab)
    if metadata.get("fingerprint") == new.metadata.lungkit["fingerprint"]:
        return ""
    if metadata.get("fingerprint") == _hash_notebook(old):
        _write_notebook(target, new)
        return "updated; you had not edited it."

    released = json.loads((bundled_folder("notebooks") / RELEASED_CELLS_FILE).read_bytes())
    released_hashes = released["solutions" if had_solutions else "blank"].get(source.name, "")
    lesson_hashes = f"{metadata.get('cells', released_hashes)} {new.metadata.lungkit['cells']}"
    is_from_lesson = [_hash_cell(cell) in lesson_hashes.split() for cell in old.cells]
    if not metadata and not any(is_from_lesson):
        raise ValueError("the existing file is another notebook. Rename it and run this again")
    student_indexes = {
        index
        for index, cell in enumerate(old.cells)
        # An update by 0.2.0 lists its copies of answers as the lesson's cells, but tags them.
        if not is_from_lesson[index] or MAY_FAIL_TAG in cell.get("metadata", {}).get("tags", [])
        if cell.source.strip()
    }
    new.cells, generated_cells = merge_cells(old.cells, student_indexes, new.cells)
    new.metadata.lungkit["cells"] += "".join(f" {_hash_cell(cell)}" for cell in generated_cells)
    backup_name = _write_backup(target, content)
    _write_notebook(target, new)
    return f"updated, with {len(student_indexes)} of your cells. The old file is {backup_name}."


def _write_backup(target: Path, content: bytes) -> str:
    """Write `content` under an unused name in `BACKUP_DIRECTORY`, and return its relative path."""
    numbered_names = (f"{BACKUP_DIRECTORY}/{target.stem} ({number}).ipynb" for number in count(2))
    names = chain([f"{BACKUP_DIRECTORY}/{target.name}"], numbered_names)
    name = next(name for name in names if not (target.parent / name).exists())
    _write_file(target.parent / name, content)
    return name


def _write_notebook(path: Path, notebook: Any) -> None:
    _write_file(path, nbformat.writes(notebook).encode(errors="backslashreplace"))


def _write_file(path: Path, content: bytes) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def _hash_notebook(notebook: Any) -> str:
    """Return a hash that changes when `notebook` is edited or run."""
    cells = [
        (cell.cell_type, cell.source, bool(cell.get("outputs") or cell.get("attachments")))
        for cell in notebook.cells
    ]
    return hashlib.sha256(json.dumps(cells).encode()).hexdigest()


def _hash_cell(cell: Any) -> str:
    """Return a hash of a cell's type and source, without the trailing whitespace of its lines."""
    lines = [line.rstrip() for line in cell.source.strip().splitlines()]
    return hashlib.sha256(json.dumps([cell.cell_type, lines]).encode()).hexdigest()[:12]
