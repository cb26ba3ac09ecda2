"""`lungkit grade --homework`, and the pages of written answers."""

import csv
import re

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from lungkit.classroom.handout import BLANK_ANSWER, make_student_copy, strip_solutions
from lungkit.classroom.submissions import Student, assign_homework_ids
from lungkit.cli import main
from lungkit.data import bundled_folder
from lungkit.teaching.homework import load_homework_by_lesson

NAME = "homework_07.ipynb"
QUESTION = "### Written question 3.1\n\nWhy is it so?\n\n**Your answer:**"


def build_answered_homework(student_id):
    fault, numbers, score = load_homework_by_lesson()["07"].inject_fault(student_id)[1]
    notebook = strip_solutions(bundled_folder("notebooks") / NAME)
    for cell in notebook.cells:
        cell.source = cell.source.replace('"example"', repr(student_id))
        cell.source = cell.source.replace(BLANK_ANSWER, f"return {fault!r}, {numbers}, {score:.3f}")
    return notebook


@pytest.fixture
def grade(tmp_path):
    def run(notebooks, *options):
        for name, notebook in notebooks.items():
            (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            nbformat.write(notebook, tmp_path / "in" / name)
        arguments = ["grade", tmp_path / "in", "--out", tmp_path / "g.csv", "--overwrite", *options]
        assert main(list(map(str, arguments))) == 0
        with (tmp_path / "g.csv").open(encoding="utf-8-sig", newline="") as file:
            return {row["student"]: row for row in csv.DictReader(file)}

    return run


@pytest.mark.slow
def test_homework_is_graded_for_the_id_that_the_teacher_knows(tmp_path, grade):
    path, notebook = bundled_folder("notebooks") / NAME, build_answered_homework("Ann")
    notebook.cells.append(new_code_cell(f"open({str(tmp_path / 'has_run')!r}, 'w')"))
    notebooks = {
        f"ann_{NAME}": notebook,
        f"classmate_{NAME}": notebook,
        f"repository_{NAME}": strip_solutions(path, solutions=True),
        f"untouched_{NAME}": strip_solutions(path),
    }
    rows = grade(notebooks, "--homework", "--lesson", "7")
    assert [(row["total"], row["out_of"]) for row in rows.values()] == [("1", "1")] + 3 * [
        ("0", "1")
    ]
    assert rows["classmate"]["notes"] == f"classmate_{NAME}: has the ID Ann, not classmate"
    assert (rows["ann"]["notes"], rows["untouched"]["notes"]) == ("", "no answer found")
    assert not (tmp_path / "has_run").exists()


@pytest.mark.slow
def test_roster_gives_the_ids_of_a_moodle_download(tmp_path, grade):
    roster = "student;homework_id;id\nAnn Lee;7;12\nAnn Lee;8;13\nBo;00123;\nAbsent;9;"
    (tmp_path / "roster.csv").write_text(roster, encoding="utf-8-sig")
    notebooks = {
        f"{name}_assignsubmission_file/{NAME}": build_answered_homework(student_id)
        for name, student_id in {"Ann Lee_12": "7", "Ann Lee_13": "7", "BO_14": "123"}.items()
    }
    grade(notebooks, "--homework", "--roster", tmp_path / "roster.csv")
    assert (tmp_path / "g_report/moodle.csv").read_text("utf-8-sig").splitlines()[1:] == [
        "Participant 12,Ann Lee,1,4,",
        "Participant 13,Ann Lee,0,4,",
        "Participant 14,BO,1,4,",
    ]


@pytest.mark.parametrize(
    ("roster", "names"),
    [
        ("student,homework_id\nann,1", "bo"),
        ("student,homework_id\nann,1\nbo,", "bo"),
        ("student,homework_id\nann,1\nbo,2\nbo,3", "bo"),
        ("student,homework_id\nann,1\nbo,01", "ann, bo"),
        ("name,number\nann,1\nbo,2", "ann, bo"),
        ("", "ann, bo"),
    ],
)
def test_roster_without_one_id_for_each_student_is_refused(tmp_path, roster, names):
    (tmp_path / "roster.csv").write_text(roster)
    with pytest.raises(ValueError, match=f"do not for: {names}\\."):
        assign_homework_ids([Student("ann"), Student("bo")], tmp_path / "roster.csv")


@pytest.mark.slow
def test_updated_homework_keeps_its_id_report_and_written_answer(tmp_path, grade):
    notebook = build_answered_homework("ann")
    notebook.cells[-1].source += " The threshold rose."
    notebook.metadata.lungkit.fingerprint = "of an earlier version"
    nbformat.write(notebook, tmp_path / NAME)
    assert "with 3 of your cells" in make_student_copy(tmp_path)[0][NAME]
    updated = nbformat.read(tmp_path / NAME, 4)
    code = "\n".join(cell.source for cell in updated.cells if cell.cell_type == "code")
    assert re.findall(r"STUDENT_ID = (.*)", code) == ["'ann'"]
    assert grade({f"ann/{NAME}": updated}, "--homework")["ann"]["total"] == "1"
    page = (tmp_path / "g_report/answers/question 07.html").read_text("utf-8")
    assert re.findall(r'(?s)<p class="text">(.*?)</p>', page)[1:] == ["The threshold rose."]


def test_written_answers_are_collected_as_text_on_one_page_per_question(tmp_path, grade):
    second_question = QUESTION.replace("3.1", "3.2")
    texts = {
        "ann": [f"{QUESTION} <script>a & b</script> {{{{ 1 }}}}", f"{second_question}\nSecond."],
        "bo": [QUESTION, "# Mine", "In a new cell.", "## Key points", "The lesson's."],
        "cy": [QUESTION.replace("**Your answer:**", "No prompt.")],
        "di": [QUESTION],
        "ed": ["Another notebook."],
    }
    notebooks = {
        f"{name}/a.ipynb": new_notebook(cells=list(map(new_markdown_cell, cells)))
        for name, cells in texts.items()
    }
    grade(notebooks | {"ann/copy.ipynb": notebooks["ann/a.ipynb"]}, "--lesson", "00")
    pages = {path.stem: path.read_text("utf-8") for path in tmp_path.glob("g_report/answers/*")}
    assert pages.keys() == {"question 3.1", "question 3.2"}
    assert re.findall(r"(?s)<(?:h2|p)[^>]*>(?:<i>)?(.*?) ?</", pages["question 3.1"]) == [
        "Why is it so?",
        *("ann", "&lt;script&gt;a &amp; b&lt;/script&gt; {{ 1 }}"),
        *("bo", "# Mine\n\nIn a new cell."),
        *("cy", "No prompt."),
        *("di", "No answer."),
        *("ed", "No answer."),
    ]
    assert "Second." in pages["question 3.2"]
