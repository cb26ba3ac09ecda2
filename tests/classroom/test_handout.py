"""`lungkit init` and `lab`: the copy, and updates that keep a student's work."""

import contextlib
import errno
import json
import os
import re
import sys
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_raw_cell

from lungkit.classroom import handout
from lungkit.classroom.handout import list_lesson_files, make_student_copy, strip_solutions
from lungkit.cli import main
from lungkit.data import bundled_folder
from tests.classroom.released import RELEASES, build_answered_notebook, read_released_copy

NAME = "00_lesson.ipynb"
DIAGRAM = "diagrams/00_a.svg"


def build_exercise(name):
    return f"def {name}():\n    ### BEGIN SOLUTION\n    return 42\n    ### END SOLUTION\n\n\ncheck({name})"  # noqa: E501


OLD_LESSON = [
    "import math\nfrom os import sep\ncheck = print",
    "# Part one is about the size of things",
    "size = 3\nshown = [size, size + 1, 'of', 'things']",
    build_exercise("f"),
    "# Part two is about something else altogether",
    build_exercise("g"),
    "assert size == 3",
]
NEW_LESSON = [
    "import math\ncheck = print",
    "# A new opening",
    build_exercise("g"),
    "# Part two is about something else altogether, reworded",
    "size = 5\nshown = [size, size + 2, 'of', 'things']",
    "GIVEN = 7\n" + build_exercise("f"),
    "assert (size, GIVEN, len(shown)) == (5, 7, 4)\nfinished = True",
]


def create_cell(source):
    return (new_markdown_cell if source.startswith("# ") else new_code_cell)(source)


def read_sources(path):
    return [cell.source for cell in nbformat.read(path, 4).cells]


@contextlib.contextmanager
def edit_cells(path):
    notebook = nbformat.read(path, 4)
    yield notebook.cells
    nbformat.write(notebook, path)


def run_all(path):
    """Run a notebook's cells as Jupyter does, and return its variables."""
    notebook, namespace = nbformat.read(path, 4), {}
    assert len({cell["id"] for cell in json.loads(path.read_bytes())["cells"]}) == len(
        notebook.cells
    )
    nbformat.validate(notebook)
    for cell in notebook.cells:
        may_fail = "raises-exception" in cell.metadata.get("tags", [])
        with contextlib.suppress(*[Exception] * may_fail):
            if cell.cell_type == "code":
                exec(cell.source, namespace)
    return namespace


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Return a function that releases a version of a course of one small lesson."""
    course = tmp_path / "course"
    (course / "diagrams").mkdir(parents=True)
    (course / handout.RELEASED_CELLS_FILE).write_text('{"blank": {}, "solutions": {}}')
    monkeypatch.setattr(handout, "bundled_folder", lambda _: course)

    def publish(cells):
        nbformat.write(new_notebook(cells=list(map(create_cell, cells))), course / NAME)
        for name in ("glossary.md", DIAGRAM):
            (course / name).write_text(cells[0])

    return publish


@pytest.fixture
def copy(tmp_path, publish):
    """A student's copy of the first version, after the release of the second."""
    publish(OLD_LESSON)
    assert make_student_copy(tmp_path / "copy") == ({}, {})
    publish(NEW_LESSON)
    return tmp_path / "copy" / NAME


def test_the_copy_has_all_lessons_without_solutions_or_outputs(tmp_path, capsys):
    directory = tmp_path / "Zoë's course"
    assert main(["init", str(directory)]) == 0
    assert "solutions" not in capsys.readouterr().out.replace(str(directory), "")
    copied = {path.name for path in directory.glob("*.ipynb")}
    assert copied == {path.name for path in bundled_folder("notebooks").glob("*.ipynb")}
    assert len(list_lesson_files()) >= 9
    for path in directory.glob("*.ipynb"):
        notebook = nbformat.read(path, as_version=4)
        nbformat.validate(notebook)
        code = [cell for cell in notebook.cells if cell.cell_type == "code"]
        assert not any(cell.outputs or "SOLUTION" in cell.source for cell in code)
        blank_count = sum("raise NotImplementedError" in cell.source for cell in code)
        assert blank_count >= 3 or not path.name[:2].isdigit()
        for link in re.findall(r"\]\((glossary.md|diagrams/[^)]+)", "".join(read_sources(path))):
            assert (directory / link).is_file()


def test_course_directory_is_refused_as_a_target():
    with pytest.raises(ValueError, match="originals"):
        make_student_copy(bundled_folder("notebooks"))


def test_current_copy_is_not_rewritten(copy, publish):
    publish(OLD_LESSON)
    with edit_cells(copy) as cells:
        cells.append(new_markdown_cell("mine"))
    before = {path: path.read_bytes() for path in copy.parent.rglob("*.*")}
    assert make_student_copy(copy.parent) == ({}, {})
    assert {path: path.read_bytes() for path in copy.parent.rglob("*.*")} == before


@pytest.mark.parametrize("was_run", [False, True])
def test_a_copy_without_work_becomes_the_new_lesson(copy, was_run):
    with edit_cells(copy) as cells:
        cells[0].outputs += [nbformat.v4.new_output("stream")] * was_run
    make_student_copy(copy.parent)
    assert read_sources(copy) == [
        cell.source for cell in strip_solutions(list_lesson_files()[0]).cells
    ]
    assert (copy.parent / "earlier_versions").exists() == was_run


def test_student_cells_are_merged_and_run_all_passes(copy, publish):
    with edit_cells(copy) as cells:
        cells[0].source += "\nimport json\nfrom lungkit.training import gone"
        cells[2].source = cells[2].source.replace("3", "4")
        cells[3].source = "def f():\n    return helper() + json.loads('1') + len(sep)\ncheck(f)"
        cells[4].source += ". I predict a rise."
        cells[5].source = "def g(:\n    return"
        cells.insert(
            5, new_markdown_cell("![](attachment:a)", attachments={"a": {"image/png": ""}})
        )
        cells += map(
            new_code_cell, ["def helper(): return 40", "1 / 0", "shown.clear()", "mine = 1"]
        )
    work = [source for source in read_sources(copy) if source not in OLD_LESSON]

    for version, backup_name in enumerate([NAME, "00_lesson (2).ipynb"]):
        before = copy.read_bytes()
        assert f"earlier_versions/{backup_name}" in make_student_copy(copy.parent)[0][NAME]
        assert (copy.parent / "earlier_versions" / backup_name).read_bytes() == before
        sources = read_sources(copy)
        assert [sources.count(source) for source in work] == [1] * len(work)
        # The two answers have no note. The first update adds a cell with the helpers of `f`.
        assert sum("earlier version" in source for source in sources) == len(work) - 2 + version
        assert not {OLD_LESSON[1], OLD_LESSON[6]} & set(sources)
        for student_source, lesson_source in ((work[1], NEW_LESSON[4]), (work[3], NEW_LESSON[3])):
            assert sources.index(student_source) == sources.index(lesson_source) + 2
        if version == 0:
            assert (
                "conflicts with the lesson's `shown`, `size`" in sources[sources.index(work[1]) - 1]
            )
        assert "image/png" in copy.read_text()
        namespace = run_all(copy)
        assert (namespace["f"](), namespace["finished"], namespace["mine"]) == (42, True, 1)
        assert namespace["shown"] == [5, 7, "of", "things"]
        publish([*NEW_LESSON, f"# Version {version}"])


@pytest.mark.parametrize(
    ("added", "expected"),
    [
        (["def f(): return 1", "def g(): return 2"], (1, 2)),
        (["def f(): return 1\ndef g(): return 2"], (1, 2)),
        (["def f(): return 1", "def f(): return 3\ndef g(): return 2"], (3, 2)),
        (["def f(): return 1\ndef g(): return 2", "g = lambda: 4"], (1, 4)),
        (["def shown(): return 2", "def f(): return size\ndef g(): return shown()"], (3, 2)),
        (["from math import floor as size\ndef f(): return size(1.5)", "g = lambda: f()"], (1, 1)),
        (["size = 0\nONE = 1\ndef f(): return ONE\ndef g(): return 2\nf() / size"], (1, 2)),
    ],
)
def test_the_last_answer_counts_wherever_it_was_written(copy, added, expected):
    with edit_cells(copy) as cells:
        cells += map(new_code_cell, added)
    make_student_copy(copy.parent)
    namespace = run_all(copy)
    assert (namespace["f"](), namespace["g"]()) == expected
    assert {*added, "check(f)", "check(g)"} <= set(read_sources(copy))


@pytest.mark.parametrize("content", [b"", b"{", b"[]", b"\xff", b'{"nbformat": 4}'])
def test_damaged_notebook_is_an_error_and_is_not_changed(copy, content):
    copy.write_bytes(content)
    assert "damaged" in make_student_copy(copy.parent)[1][NAME]
    assert main(["init", str(copy.parent)]) == 1
    assert copy.read_bytes() == content


def test_another_notebook_of_that_name_is_not_changed(copy):
    nbformat.write(new_notebook(cells=[new_code_cell("mine = 1")]), copy)
    assert "another notebook" in make_student_copy(copy.parent)[1][NAME]
    assert read_sources(copy) == ["mine = 1"]


def test_the_glossary_and_diagrams_are_updated_unless_edited(copy):
    (copy.parent / "glossary.md").write_text("my words")
    (copy.parent / "diagrams/mine.svg").write_text("my drawing")
    assert "yours is kept" in make_student_copy(copy.parent)[0]["glossary.md"]
    texts = [(copy.parent / n).read_text() for n in ("glossary.md", "diagrams/mine.svg", DIAGRAM)]
    assert texts == ["my words", "my drawing", NEW_LESSON[0]]


def test_solutions_are_kept_and_reported(copy, capsys):
    make_student_copy(copy.parent, solutions=True)
    main(["init", str(copy.parent)])
    assert "return 42" in copy.read_text()
    assert f"still holds solutions, in {NAME}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("old_helpers", "new_helpers"),
    [
        ("def scale(x): return 2 * x", "def double(x): return 2 * x"),
        ("def scale(x): return 2 * x", "def scale(x): return 3 * x\nassert scale(1) == 3"),
        ("K = 2\ndef scale(x): return K * x", "K = 3\ndef scale(x): return K * x\nscale(1)"),
        ("K = 2\ndef scale(x, K=K): return K * x", "K = 3\nprint(K)"),
        ("K = 1\ndef g(K=K): return K\ndef scale(x): return g(2) * x", "K = 3\nprint(K)"),
        ("K = 2\nmy_K = 1\ndef scale(x): return K * my_K * x", "K = 3\nprint(K)"),
        ("from lungkit.kmeans import kmeans, removed\nscale = lambda x: kmeans and 2 * x", "K = 3"),
    ],
)
def test_answer_keeps_its_result_when_the_lesson_changes_a_helper(
    tmp_path, publish, old_helpers, new_helpers
):
    path = tmp_path / "copy" / NAME
    publish(["check = print", old_helpers, build_exercise("f"), "K = 100"])
    make_student_copy(path.parent)
    with edit_cells(path) as cells:
        cells[2].source = "def f(): return scale(21)\ncheck(f)"
    for version in range(2):
        publish(["check = print", new_helpers, build_exercise("f"), f"# Version {version}"])
        make_student_copy(path.parent)
        assert run_all(path)["f"]() == 42
        assert read_sources(path).count("def f(): return scale(21)\ncheck(f)") == 1


def test_answer_survives_a_removed_name_in_its_own_import(copy):
    answer = "from lungkit.kmeans import kmeans, removed\ndef f(): return kmeans.__name__"
    with edit_cells(copy) as cells:
        cells[3].source = answer
    make_student_copy(copy.parent)
    sources = read_sources(copy)
    assert "`removed`" in sources[sources.index(answer) - 1]
    assert run_all(copy)["f"]() == "kmeans"


@pytest.mark.parametrize(
    ("source", "cell_type", "note"),
    [
        ("print(size)", "code", "The lesson has changed `size`"),
        ("print(sep)", "raw", "uses `sep`, which this version no longer has"),
        ("print(math.pi)", "code", "this lesson.*"),
    ],
)
def test_note_names_each_changed_or_removed_variable(copy, source, cell_type, note):
    with edit_cells(copy) as cells:
        cells.insert(3, new_code_cell(source))
    make_student_copy(copy.parent)
    cells, index = nbformat.read(copy, 4).cells, read_sources(copy).index(source)
    assert cells[index].cell_type == cell_type
    assert note in cells[index - 1].source
    assert ("changed" in cells[index - 1].source) == ("changed" in note)


def test_answer_copied_by_an_update_of_0_2_0_is_kept(copy):
    """That release lists the running copy of a disabled answer as a cell of the lesson."""
    notebook = nbformat.read(copy, 4)
    answer = new_code_cell("my_size = 3\ndef f(): return my_size")
    answer.metadata.tags = ["raises-exception"]
    notebook.cells[3:4] = [new_raw_cell("size = 3\ndef f(): return size"), answer]
    notebook.metadata.lungkit["cells"] += f" {handout._hash_cell(answer)}"
    nbformat.write(notebook, copy)
    make_student_copy(copy.parent)
    assert run_all(copy)["f"]() == 3


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("kind", ["blank", "solutions"])
def test_unedited_released_copy_becomes_the_new_lesson(tmp_path, release, kind):
    files = read_released_copy(release, kind)
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
        with edit_cells(tmp_path / name) as cells:
            code_cell = next(cell for cell in cells if cell.cell_type == "code")
            code_cell.outputs.append(nbformat.v4.new_output("stream"))
    make_student_copy(tmp_path)
    for lesson in list_lesson_files():
        expected = strip_solutions(lesson, solutions=kind != "blank" and lesson.name in files)
        assert read_sources(tmp_path / lesson.name) == [cell.source for cell in expected.cells]


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_released_answers_appear_once_after_an_update(tmp_path, release):
    notebooks = {
        name: build_answered_notebook(release, name) for name in read_released_copy(release)
    }
    for name, notebook in notebooks.items():
        nbformat.write(notebook, tmp_path / name)
    make_student_copy(tmp_path)
    for name, notebook in notebooks.items():
        answers = [cell.source for cell in notebook.cells if "\ncheck(" in cell.source]
        assert answers
        assert all(read_sources(tmp_path / name).count(answer) == 1 for answer in answers)


@pytest.mark.parametrize("command", ["init", "lab"])
@pytest.mark.parametrize("error_number", [errno.EACCES, errno.ENOSPC])
def test_failed_write_exits_with_1_and_keeps_the_work(
    copy, monkeypatch, capsys, command, error_number
):
    def raise_error(*_):
        raise OSError(error_number, os.strerror(error_number))

    with edit_cells(copy) as cells:
        cells.append(new_code_cell("mine = 1"))
    content = copy.read_bytes()
    monkeypatch.chdir(copy.parent)
    monkeypatch.setattr(sys, "argv", ["lungkit"])
    monkeypatch.setattr("jupyterlab.labapp.main", lambda: None)
    monkeypatch.setattr(Path, "write_bytes", raise_error)
    assert main([command, str(copy.parent)]) == 1
    assert f"{NAME}: not written: {os.strerror(error_number)}" in capsys.readouterr().err
    assert copy.read_bytes() == content


def test_lab_passes_the_port_option_to_jupyterlab(tmp_path, monkeypatch, publish):
    publish(OLD_LESSON)
    (work_directory := tmp_path / "work_directory").mkdir()
    monkeypatch.chdir(work_directory)
    monkeypatch.setattr(sys, "argv", ["lungkit"])
    monkeypatch.setattr("jupyterlab.labapp.main", lambda: None)
    assert main(["lab", "--port", "8890"]) == 0
    assert sys.argv[-2:] == ["--port", "8890"]
    assert [path.name for path in work_directory.iterdir()] == ["my_lessons"]
