"""`lungkit init --colab`."""

import base64
import csv
import json
import re

import nbformat
import pytest

from lungkit.classroom.handout import list_notebook_files, make_student_copy, strip_solutions
from lungkit.cli import main
from lungkit.data import bundled_folder

WHEEL_URL = "https://example.org/colab/lungkit-1.0-py3-none-any.whl"
FIRST_LESSON = list_notebook_files()[0]


@pytest.mark.slow
def test_notebooks_need_no_other_file(tmp_path):
    assert main(["init", str(tmp_path), "--colab", WHEEL_URL]) == 0
    assert {path.name for path in tmp_path.iterdir()} == {p.name for p in list_notebook_files()}
    diagrams = {path.read_bytes() for path in bundled_folder("notebooks").glob("diagrams/*")}
    embedded = set()
    for path in tmp_path.iterdir():
        nbformat.validate(notebook := nbformat.read(path, 4))
        assert notebook.cells[0].source.endswith(f'%pip install --quiet "lungkit @ {WHEEL_URL}"')
        text = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
        assert '<a name="Glossary">' in text and "| Dice" in text
        text = re.sub(r"`+[^`]*`+|\$+[^$]*\$+", "", text)
        for target in re.findall(r"""(?:\]\(|src=["']|href=["'])([^)"']*)""", text):
            assert target.startswith(("http", "data:", "#Glossary")), (path.name, target)
        embedded |= set(map(base64.b64decode, re.findall(r"svg\+xml;base64,([^)]*)", text)))
    assert embedded == diagrams


@pytest.mark.parametrize(
    "source",
    [
        "",
        "lungkit",
        "https://example.org/course",
        "my.whl",
        f'{WHEEL_URL}" other',
        "git+https://$A",
    ],
)
def test_source_must_be_a_wheel_or_git_url(tmp_path, source):
    with pytest.raises(ValueError, match="--colab must be"):
        make_student_copy(tmp_path / "copy", colab=source)
    assert not (tmp_path / "copy").exists()


@pytest.mark.slow
def test_new_source_replaces_the_first_cell_and_keeps_the_students_cells(tmp_path):
    notebook = strip_solutions(FIRST_LESSON, colab=WHEEL_URL)
    notebook.cells.append(nbformat.v4.new_code_cell("my_value = 1"))
    nbformat.write(notebook, tmp_path / FIRST_LESSON.name)
    assert make_student_copy(tmp_path, colab="git+https://example.org/course@v1")[1] == {}
    text = "".join(cell.source for cell in nbformat.read(tmp_path / FIRST_LESSON.name, 4).cells)
    assert "my_value = 1" in text and "course@v1" in text and WHEEL_URL not in text


@pytest.mark.slow
def test_notebook_downloaded_from_colab_grades(tmp_path):
    notebook = strip_solutions(FIRST_LESSON, solutions=True, colab=WHEEL_URL)
    # Colab writes format 4.0, with cell ids in the metadata, and its own form of widget state.
    for cell in notebook.cells:
        cell.metadata = {"id": cell.pop("id")}
    notebook.nbformat_minor = 0
    state = {"application/vnd.jupyter.widget-state+json": {"0a": {"model_name": "AnyModel"}}}
    notebook.metadata = {"colab": {"provenance": []}, "widgets": state}
    path = tmp_path / "in" / "ann" / f"Copy_of_{FIRST_LESSON.name}"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(notebook), encoding="utf-8")
    out = tmp_path / "grades.csv"
    assert main(["grade", str(tmp_path / "in"), "--lesson", "00", "--out", str(out)]) == 0
    (row,) = csv.DictReader(out.read_text(encoding="utf-8-sig").splitlines())
    assert row["student"] == "ann" and float(row["total"]) == float(row["out_of"]) > 0
