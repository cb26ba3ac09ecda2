"""The output of grading: the table of marks, tables for Moodle and Canvas, and HTML pages."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import count, zip_longest
from pathlib import Path
from statistics import mode
from typing import Any

from filelock import FileLock, Timeout
from jinja2 import Environment, PackageLoader, StrictUndefined
from pandas import DataFrame

from lungkit.classroom.grading import StudentResult
from lungkit.classroom.notebook_merge import NOTE
from lungkit.data import write_atomically, write_table
from lungkit.teaching.exercises import Assignment, Question
from lungkit.teaching.homework import Homework

Columns = Mapping[str, Question | Homework]  # by the lesson's number, then the question's name

_MAX_NAME_LENGTH = 50  # characters of up to 4 bytes, in a file name of at most 255 bytes
_UNSAFE_CHARACTER = re.compile(r"[^\w \-\xa0-\U0010ffff]")  # \w lacks the vowel signs of Hindi
# In text cells that are joined by form feeds: a question's label, and all up to the next heading.
_WRITTEN_QUESTION = re.compile(r"(?is)#+ *written question *([\w.]{,40})(.*?)(?=\f##|\Z)")
_ANSWER_PROMPT = "**Your answer:**"
_TEMPLATES = Environment(
    loader=PackageLoader("lungkit.classroom"), autoescape=True, undefined=StrictUndefined
)


def build_grade_table(results: list[StudentResult], columns: Columns) -> DataFrame:
    """Return one row per student. A mark that an interrupt left undecided is missing, not 0."""
    rows = []
    for result in results:
        row = {
            "student": result.student.name,
            "total": result.total if result.is_complete else None,
            "out_of": len(columns),
        }
        for column, question in columns.items():
            credit = result.marks[question.name].credit
            row[column] = credit if credit == 1 or result.is_complete else None
        for assignment in (each for each in columns.values() if isinstance(each, Assignment)):
            mark = result.marks[assignment.name]
            row[f"score {assignment.name}"] = mark.score
            for number, (_, part) in enumerate(zip_longest(assignment.parts, mark.parts), 1):
                row[f"part {number} {assignment.name}"] = part
        rows.append(row | {"id": result.student.id, "notes": "; ".join(result.notes)})
    return DataFrame(rows).astype({"total": float})


@contextmanager
def lock_output(path: Path) -> Iterator[None]:
    """Refuse a second run with the output `path`. Killing the process releases the lock too."""
    lock_path = _get_stem(path).with_name(f".{_get_stem(path).name}.lock")
    try:
        lock = FileLock(lock_path).acquire(timeout=0)
    except Timeout:
        raise ValueError(
            f"Another lungkit grade is writing {path}. Choose another --out."
        ) from None
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows deletes the file when the lock is released
                lock_path.unlink()


def list_earlier_output(path: Path) -> list[Path]:
    """Return the files and directories that earlier runs with the output `path` have written."""
    stem = _get_stem(path)
    prefixes = f"{stem.name}_report", f"{stem.name}_incomplete"
    return [path, *(each for each in stem.parent.iterdir() if each.name.startswith(prefixes))]


def write_grades(
    results: list[StudentResult], columns: Columns, title: str, table_path: Path, overwrite: bool
) -> tuple[Path, Path]:
    """Write the grade table and the reports; return the table's path and the reports' directory.

    The files of an earlier run are replaced only if `overwrite` is set and all `results` are
    complete, and only after all the new files have been written.
    """
    complete_results = [result for result in results if result.is_complete]
    is_complete = len(complete_results) == len(results)
    if table_path.is_file() and not is_complete:
        table_path = _find_unused_path(f"{_get_stem(table_path)}_incomplete", table_path.suffix)
    directory = Path(f"{_get_stem(table_path)}_report")
    if not (overwrite and is_complete):
        directory = _find_unused_path(str(directory))
    reports = (
        _render_pages(complete_results, columns, title)
        | _render_written_answers(complete_results)
        | _build_upload_tables(complete_results, len(columns), title)
    )
    contents = {directory / name: content for name, content in reports.items()}
    # The stack renames the last file first. So if a spreadsheet locks it, nothing is replaced.
    contents[table_path] = build_grade_table(results, columns)
    with ExitStack() as stack:
        for path, content in contents.items():
            temporary_path = stack.enter_context(write_atomically(path))
            if isinstance(content, str):
                temporary_path.write_text(content, encoding="utf-8", errors="replace")
            else:
                write_table(content, temporary_path)
    patterns = "feedback/*.html", "answers/*.html", "moodle.csv", "canvas.csv"
    for path in [path for pattern in patterns for path in directory.glob(pattern)]:
        if not any(map(path.samefile, contents)):  # some file systems ignore letter case
            path.unlink()
    return table_path, directory


def _get_stem(table_path: Path) -> Path:
    """Return `table_path` without its suffix; for a device, such as /dev/stdout, "grades"."""
    is_device = table_path.exists() and not table_path.is_file()
    return Path("grades") if is_device else table_path.with_suffix("")


def _find_unused_path(stem: str, suffix: str = "") -> Path:
    """Return the first of STEM, STEM_2, STEM_3, ... that does not exist, each with `suffix`."""
    candidates = (Path(f"{stem}_{n}{suffix}" if n > 1 else f"{stem}{suffix}") for n in count(1))
    return next(path for path in candidates if not path.exists())


def _build_upload_tables(results: list[StudentResult], out_of: int, title: str) -> dict[str, Any]:
    """Return Moodle's grading worksheet and Canvas's gradebook, for the students with an id."""
    tables = {}
    if moodle_rows := [
        (f"Participant {result.student.id}", result.student.name, result.total, out_of, "")
        for result in results
        if result.student.id and result.student.system == "moodle"
    ]:
        # Moodle refuses a worksheet without the last column.
        header = ["Identifier", "Full name", "Grade", "Maximum Grade", "Last modified (grade)"]
        tables["moodle.csv"] = DataFrame(moodle_rows, columns=header)
    if canvas_rows := [
        (result.student.name, result.student.id, "", "", "", result.total)
        for result in results
        if result.student.id and result.student.system == "canvas"
    ]:
        # Canvas requires these columns in this order, and identifies a student by ID.
        header = ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", title]
        points_row = ("Points Possible", "", "", "", "", out_of)
        tables["canvas.csv"] = DataFrame([points_row, *canvas_rows], columns=header)
    return tables


def _render_pages(results: list[StudentResult], columns: Columns, title: str) -> dict[str, Any]:
    """Return the HTML of the class's pages and of each student's feedback, by relative path."""
    marks = {column: [each.marks[q.name] for each in results] for column, q in columns.items()}
    rankings = {
        column: [
            m.score for m in sorted(each, key=lambda m: -m.signed_score) if m.score is not None
        ]
        for column, each in marks.items()
    }
    context = {"title": title, "columns": columns, "marks": marks, "rankings": rankings}
    pages = {name: _render(name, **context) for name in ("mistakes.html", "leaderboard.html")}
    name_counts: Counter[str] = Counter()
    for result in results:
        name = f"{result.student.name[:_MAX_NAME_LENGTH]} {result.student.id}".strip()
        name = _UNSAFE_CHARACTER.sub("_", name)
        name_counts[name.casefold()] += 1
        if name_counts[name.casefold()] > 1:
            name += f" ({name_counts[name.casefold()]})"
        pages[f"feedback/for {name}.html"] = _render("feedback.html", result=result, **context)
    return pages


def _render_written_answers(results: list[StudentResult]) -> dict[str, Any]:
    """Return a page for each written question, with every student's text under it."""
    sections = defaultdict(list)  # by label: a student, and their text of the question and answer
    for student in (result.student for result in results):
        text_cells = [cell for upload in student.uploads for cell in (*upload.text_cells, "##")]
        for label, text in _WRITTEN_QUESTION.findall("\f".join(text_cells)):
            text = text.replace(NOTE, "").replace("\f", "\n\n")
            sections[label.casefold().strip(".")].append((student, text))
    return {
        f"answers/question {label}.html": _render(
            "answers.html",
            title=f"Written question {label}",
            # The question is what most notebooks have, so text that is typed into it is shown too.
            question=mode(text.partition(_ANSWER_PROMPT)[0] for _, text in texts),
            prompt=_ANSWER_PROMPT,
            students=[result.student for result in results],
            texts=texts,
        )
        for label, texts in sections.items()
    }


def _render(template_name: str, **context: Any) -> str:
    return _TEMPLATES.get_template(template_name).render(context, Counter=Counter)
