"""Group the files of a download by student. Zip files are read without being extracted."""

import csv
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

from lungkit.classroom.handout import list_lesson_files
from lungkit.classroom.notebook_code import read_notebook
from lungkit.cohorts.failures import call_or_default
from lungkit.teaching.exercises import load_questions
from lungkit.teaching.homework import normalize_id

MAX_NOTEBOOK_BYTES = 100_000_000
MAX_ZIP_BYTES = 500_000_000  # of a zip inside a zip, which is read into memory
MAX_ZIP_DEPTH = 4
NOT_A_NOTEBOOK = "not a notebook"

# How each learning management system names a file or directory; docs/grading.md has examples.
# Canvas is last, because its pattern is the least specific.
_SYSTEM_PATTERNS = {
    "moodle": re.compile(r"(?P<name>.+?)(_(?P<id>\d+))?_assignsubmission_"),
    "blackboard": re.compile(r"(?P<name>.+?_.+?)_[^\W\d_]+_\d{4}(-\d\d){5}"),
    "brightspace": re.compile(r"(?P<id>\d+)-\d+ - (?P<name>.+?) - [^-]*\d{4}"),
    "canvas": re.compile(
        r"(?P<name>[\w\-\x80-\U0010ffff]+?)(_late)?"  # \w lacks the vowel signs of Hindi and Thai
        r"(_(?P<id>[1-9]\d*)|(?<=anon)_(?P<alias>[a-z\d]{5}))"
        r"_([1-9]\d+_.|(text|link)\.html$)",
        re.IGNORECASE,
    ),
}
_IGNORED_NAME = re.compile(  # created by an operating system or by `lungkit init`
    r"\..*|__MACOSX|__pycache__|Thumbs\.db|desktop\.ini|glossary\.md|diagrams"
)
_NOTEBOOK_SUFFIX = re.compile(r"\.ipynb[^.]*(\.json|\.txt)?$")
_SUFFIX = re.compile(r"\.ipynb.*|\.(zip|json|txt|pdf|html?|py|docx?|rar|7z|tar|tgz|tar\.gz)$", re.I)
_COPY_MARKER = re.compile(
    r"\(\d\d?\)|^copy of |[ _-](copy ?\d*|checkpoint|final|v\d+)(?![^\W_])", re.IGNORECASE
)
_GENERIC_NAME = re.compile(
    r"(week|lesson|lab|hw|homework|assignment|download)s?[ _-]*\d*|submissions?|handed[ _-]in"
    r"|archive|(my_)?lessons|earlier_versions|notebooks?|work|(section|class)[ _-]*\w{0,2}"
    r"|lungkit|untitled\d*|",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Upload:
    """A submitted file: the `parts` of its path, and either its cells or an `error`."""

    parts: tuple[str, ...]
    cells: tuple[str, ...] = ()  # the code cells
    text_cells: tuple[str, ...] = ()
    error: str = ""

    @property
    def name(self) -> str:
        return self.parts[-1]


@dataclass
class Student:
    """A student's files, and their `id` in the learning management `system`.

    Their homework is drawn from `homework_id`, or from `name` if that is empty.
    """

    name: str
    id: str = ""
    system: str = ""
    uploads: list[Upload] = field(default_factory=list)
    homework_id: str = ""


def find_students(source: Path, ignore: Collection[Path] = ()) -> tuple[list[Student], list[str]]:
    """Return the students in the directory or zip `source`, and the files of no student."""
    if not source.exists():
        raise ValueError(f"There is no directory or file {source}.")
    source = source.resolve()
    uploads = list(_read_path(source, (source.name,), {path.resolve() for path in ignore}))
    if not _contains_notebook(uploads):
        raise ValueError(f"{source} holds no notebooks.")
    if len(uploads[0].parts) == 1 and source.suffix.lower() == ".zip":
        raise ValueError(f"{source}: {uploads[0].error}.")
    students: dict[tuple[str, str], Student] = {}
    unassigned_names = []
    default_name = source.stem if source.is_file() else source.name
    for student in _group_by_student(_remove_top_directory(uploads) or uploads, default_name):
        if student.name:
            key = student.name.casefold(), student.id
            students.setdefault(key, replace(student, uploads=[])).uploads += student.uploads
        else:
            unassigned_names += [upload.name for upload in student.uploads]
    return [students[key] for key in sorted(students)], unassigned_names


def assign_homework_ids(students: list[Student], roster_path: Path) -> None:
    """Set each `homework_id` from a table with the columns student, homework_id and maybe id."""
    # Not `read_table`, which would turn numeric IDs into floats. Excel may write semicolons.
    lines = roster_path.read_text("utf-8-sig").splitlines()
    roster = list(
        csv.DictReader(lines, restval="", delimiter=";" if ";" in "".join(lines[:1]) else ",")
    )
    for student in students:
        homework_ids = {
            row.get("homework_id", "")
            for row in roster
            if normalize_id(row.get("student")) == normalize_id(student.name)
            and row.get("id", "") in ("", student.id)
        }
        student.homework_id = homework_ids.pop() if len(homework_ids) == 1 else ""
    counts = Counter(normalize_id(student.homework_id) for student in students)
    if names := [
        f"{each.name} {each.id}".strip()
        for each in students
        if not each.homework_id or counts[normalize_id(each.homework_id)] > 1
    ]:
        raise ValueError(
            f"The columns student and homework_id of {roster_path} must give each student one ID "
            f"of their own, and do not for: {', '.join(names)}. A column id tells namesakes apart."
        )


def _group_by_student(uploads: list[Upload], default_name: str) -> Iterator[Student]:
    """Yield a student for each entry of a directory, or recurse if the entry wraps students."""
    entries = _group_by_entry(uploads)
    is_only_entry = sum(map(_contains_notebook, entries.values())) == 1
    for entry, files in entries.items():
        children = _remove_top_directory(files)
        name = _extract_student_name(entry, is_file=not children)
        name_count = _count_student_names(children)
        if student := _parse_system_name(entry, entries):
            yield replace(student, uploads=files)
        elif (
            any(_parse_system_name(part) for child in children for part in child.parts)
            or (name_count and not name)
            or (is_only_entry and name_count > 1 and not _is_from_one_student(children))
        ):
            yield from _group_by_student(children, name or _SUFFIX.sub("", entry))
        elif children:
            yield Student(name or _SUFFIX.sub("", entry), uploads=files)
        elif _contains_notebook(files) or _compile_lesson_pattern().search(entry):
            yield Student(name or default_name, uploads=files)
        else:
            yield Student("", uploads=files)


def _count_student_names(uploads: list[Upload]) -> int:
    """Return the number of student names in a directory, below any further wrapper directories."""
    paths = [
        [
            name.casefold()
            for depth, part in enumerate(upload.parts, 1)
            if (name := _extract_student_name(part, is_file=depth == len(upload.parts)))
        ]
        for upload in uploads
        if upload.error != NOT_A_NOTEBOOK
    ]
    common_path = os.path.commonprefix(paths)  # noqa: RUF071
    depth = len(common_path)
    return len({path[depth] for path in paths if path[depth:]}) or int(depth > 0)


def _is_from_one_student(uploads: list[Upload]) -> bool:
    """Whether a directory holds only freely named notebooks that answer different exercises."""
    notebooks = [upload for upload in uploads if upload.cells]
    if any(each.parts[1:] or _compile_lesson_pattern().search(each.name) for each in notebooks):
        return False
    names = load_questions().keys()
    answers = [names & re.findall(r"def (\w+)", "\n".join(each.cells)) for each in notebooks]
    return sum(map(bool, answers)) > 1 and sum(map(len, answers)) == len(set().union(*answers))


def _remove_top_directory(uploads: list[Upload]) -> list[Upload]:
    return [replace(upload, parts=upload.parts[1:]) for upload in uploads if upload.parts[1:]]


def _group_by_entry(uploads: list[Upload]) -> dict[str, list[Upload]]:
    entries = defaultdict(list)
    for upload in uploads:
        entries[upload.parts[0]].append(upload)
    return entries


def _contains_notebook(uploads: list[Upload]) -> bool:
    return any(upload.error != NOT_A_NOTEBOOK for upload in uploads)


def _parse_system_name(entry: str, siblings: Collection[str] = ()) -> Student | None:
    """Return the student of an `entry` that a learning management system has named."""
    for system, pattern in _SYSTEM_PATTERNS.items():
        if match := pattern.match(entry):
            fields = match.groupdict()
            name = "_".join(filter(None, [fields["name"], fields.get("alias")]))
            if system == "blackboard":
                # TITLE_USERNAME. Both may contain "_", but the title is the same in all entries.
                names = [each["name"] for each in map(pattern.match, siblings) if each]
                common_prefix = os.path.commonprefix(names)  # noqa: RUF071
                title_length = max(common_prefix.rfind("_"), name.find("_"))
                name = name[title_length + 1 :]
            return Student(name, fields.get("id") or "", system)
    return None


def _extract_student_name(entry: str, *, is_file: bool) -> str:
    """Return `entry` without its suffix, copy marker and lesson name; "" if that is generic."""
    stem = _COPY_MARKER.sub("", _SUFFIX.sub("", entry))
    name = _compile_lesson_pattern().sub(" ", stem).strip(" _-")
    is_lesson_number = is_file and re.fullmatch(r"\d\d?", name)
    return "" if is_lesson_number or _GENERIC_NAME.fullmatch(name) else name


@cache
def _compile_lesson_pattern() -> re.Pattern[str]:
    stems = "|".join(re.escape(lesson.stem).replace("_", "[ _-]") for lesson in list_lesson_files())
    return re.compile(
        rf"[ _-]*({stems}|(?<![^\W_])(lesson|homework)[ _-]?\d\d?)(-\d$)?[ _-]*", re.IGNORECASE
    )


def _read_path(path: Path, parts: tuple[str, ...], ignore: set[Path]) -> Iterator[Upload]:
    """Yield the files at or below `path`. An OSError propagates: it is not the student's fault."""
    if path.is_file():
        path.open("rb").close()  # raise here, since `_read_file` takes any error for damage
        yield from _read_file(parts, path.stat().st_size, path.read_bytes, path)
        return
    real_path, children = path.resolve(), []
    if path.is_dir() and real_path not in ignore:  # a link can point to an ancestor
        children = [each for each in path.iterdir() if not _IGNORED_NAME.fullmatch(each.name)]
    for child in sorted(set(children) - ignore):
        yield from _read_path(child, (*parts, _normalize_name(child.name)), ignore | {real_path})
    if not children and len(parts) > 1:
        yield Upload((*parts, "an empty directory"), error=NOT_A_NOTEBOOK)


def _read_file(
    parts: tuple[str, ...], size: int, read: Callable[[], bytes], path: Path | None = None
) -> Iterator[Upload]:
    """Yield the file whose content `read` returns, or its members if it is a zip."""
    name = parts[-1].lower()
    is_zip, is_notebook = name.endswith(".zip"), bool(_NOTEBOOK_SUFFIX.search(name))
    max_bytes = MAX_ZIP_BYTES if is_zip else MAX_NOTEBOOK_BYTES
    if not (is_zip or is_notebook or Path(name).suffix in ("", ".json", ".txt")):
        yield Upload(parts, error=NOT_A_NOTEBOOK)
    elif size > max_bytes and not (is_zip and path):
        yield Upload(parts, error=f"over the limit of {max_bytes:,} bytes")
    elif is_zip:
        members: list[Upload] = call_or_default(
            [], lambda: list(_read_zip(parts, path or BytesIO(read())))
        )
        yield from members or [Upload(parts, error="an empty, damaged or too deeply nested zip")]
    elif (notebook := read_notebook(call_or_default(b"", read))) is None:
        yield Upload(parts, error="not a readable notebook" if is_notebook else NOT_A_NOTEBOOK)
    else:
        yield Upload(
            parts,
            cells=tuple(cell.source for cell in notebook.cells if cell.cell_type == "code"),
            text_cells=tuple(cell.source for cell in notebook.cells if cell.cell_type != "code"),
        )


def _read_zip(parts: tuple[str, ...], file: Path | BytesIO) -> Iterator[Upload]:
    if sum(part.lower().endswith(".zip") for part in parts) > MAX_ZIP_DEPTH:
        return
    with ZipFile(file) as archive:
        for member in archive.infolist():
            # macOS and Canvas write UTF-8 names without the flag, so Python decodes them as cp437.
            name = call_or_default(member.filename, _redecode_name, member.filename)
            inner_parts = [p for p in re.split(r"[/\\]", _normalize_name(name)) if p.strip(".")]
            is_directory = name.endswith(("/", "\\"))
            if not is_directory and not any(map(_IGNORED_NAME.fullmatch, inner_parts)):
                read = partial(archive.read, member)
                yield from _read_file((*parts, *inner_parts), member.file_size, read)


def _redecode_name(name: str) -> str:
    return name.encode("cp437").decode()


def _normalize_name(name: str) -> str:
    """Return `name` in Unicode's composed form. macOS stores file names decomposed."""
    return unicodedata.normalize("NFC", name.encode(errors="replace").decode())
