"""Grouping the files of a download by student."""

import io
import zipfile

import nbformat
import pytest

from lungkit.classroom import submissions
from lungkit.classroom.handout import make_student_copy
from lungkit.classroom.submissions import find_students

NOTEBOOK = nbformat.writes(
    nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("1")])
).encode()
LESSON_00, LESSON_01 = "00_scans_and_scores", "01_denoising"


def build_files(paths):
    """Return files by name. A path through a .zip puts the rest of it into that zip."""
    files, zips = {}, {}
    for path in paths:
        outer, is_zipped, inner = path.partition(".zip/")
        if is_zipped:
            zips.setdefault(f"{outer}.zip", []).append(inner)
        else:
            files[path] = b"%PDF" if path.endswith((".pdf", ".html", ".csv")) else NOTEBOOK
    for name, inner in zips.items():
        with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            for path, content in build_files(inner).items():
                archive.writestr(path, content)
        files[name] = buffer.getvalue()
    return files


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def count_notebooks(source):
    students, _ = find_students(source)
    return {f"{s.name} {s.id}".strip(): sum(not u.error for u in s.uploads) for s in students}


CLASSES = {
    "directories": (
        [
            "ann/a.ipynb",
            "ann/more/b.ipynb",
            "bo/x.IPYNB",
            "bo/.ipynb_checkpoints/x.ipynb",
            "cy/a.pdf",
            "di/00.ipynb.json",
            "ed/work.zip/my_lessons/00.ipynb",
            "flo.zip/a.ipynb",
            "flo (1).zip/b.ipynb",
            "01/answers.ipynb",
            "02/answers.ipynb",
            "__MACOSX/ann/._a.ipynb",
            "Zoe\u0308/a.ipynb.txt",
        ],
        {"01": 1, "02": 1, "ann": 2, "bo": 1, "cy": 0, "di": 1, "ed": 1, "flo": 2, "Zoë": 1},
    ),
    "names": (
        [
            f"ann_{LESSON_00}.ipynb",
            f"ann_{LESSON_01} (1).ipynb",
            f"ann_{LESSON_01}-Copy1.ipynb",
            f"{LESSON_01} - ann - Copy.ipynb",
            f"Copy of ann_{LESSON_01}.ipynb",
            f"ann_{LESSON_01}_final(2).ipynb.json",
            f"ann_{LESSON_01}.ipynb (1).json",
            "ann_lesson02.ipynb",
            "bo.ipynb",
            "j.r.ipynb",
            f"s_1234_{LESSON_01}.ipynb",
            f"cy_{LESSON_01}.pdf",
        ],
        {"ann": 8, "bo": 1, "cy": 0, "j.r": 1, "s_1234": 1},
    ),
    "moodle": (
        [
            f"Ann Lee_12_assignsubmission_file/{LESSON_01}.ipynb",
            "Ann Lee_12_assignsubmission_onlinetext/o.html",
            "Ann Lee_13_assignsubmission_file_/work.zip/a/b.ipynb",
            "Participant_7_assignsubmission_file/a.pdf",
            f"Zoë O'Neil_14_assignsubmission_file_{LESSON_01}.ipynb",
            "Default group_assignsubmission_file/a.ipynb",
        ],
        {
            "Ann Lee 12": 1,
            "Ann Lee 13": 1,
            "Default group": 1,
            "Participant 7": 0,
            "Zoë O'Neil 14": 1,
        },
    ),
    "canvas": (
        [
            f"leeann_101_9001_{LESSON_00}.ipynb",
            f"leeann_101_9002_{LESSON_01}-1.ipynb",
            "nunezbo_LATE_102_9003_a.zip/b.ipynb",
            "oneilzoë_103_text.html",
            "anon_aB3xZ_9004_a.ipynb",
            "anon_Qq3xZ_9005_a.ipynb",
        ],
        {"anon_aB3xZ": 1, "anon_Qq3xZ": 1, "leeann 101": 2, "nunezbo 102": 1, "oneilzoë 103": 0},
    ),
    "canvas in other scripts": (
        ["शर्मा_102_9102_a.ipynb", "ทองดี_LATE_103_9103_a.ipynb", "عل\u200cی_104_9104_a.ipynb"],
        {"शर्मा 102": 1, "ทองดี 103": 1, "عل\u200cی 104": 1},
    ),
    "blackboard": (
        [
            f"Lab_12_13_ann_lee_attempt_2026-03-01-10-00-00_{LESSON_00}.ipynb",
            f"Lab_12_13_ann_lee_attempt_2026-03-02-09-30-15_{LESSON_00}(1).ipynb",
            "Lab_12_13_bo_lee_attempt_2026-03-01-11-00-00_work.zip/a.ipynb",
            "Lab_12_13_cy_attempt_2026-03-01-11-00-00_a.pdf",
        ],
        {"ann_lee": 2, "bo_lee": 1, "cy": 0},
    ),
    "brightspace": (
        [
            f"13394-80551 - Ann Lee - Mar 1, 2026 1205 PM - {LESSON_00}.ipynb",
            "13394-80551 - Ann Lee - Mar 2, 2026 905 AM - Lee - Lab 1.ipynb",
            "13395-80551 - Ann Lee - 1 March 2026 1205/a.ipynb",
            "13395-80551 - Ann Lee - 2 March 2026 0905/a.ipynb",
            "13396-80551 - Bo Li-Wu - Mar 1, 2026 1205 PM/a.ipynb",
        ],
        {"Ann Lee 13394": 2, "Ann Lee 13395": 2, "Bo Li-Wu 13396": 1},
    ),
}


@pytest.mark.parametrize("wrapper", ["", "BME301-Tumors-77/", "a.zip/", "a/b.zip/c/", "week 2/"])
@pytest.mark.parametrize("kind", CLASSES)
def test_a_class_is_the_same_in_any_wrapper(tmp_path, kind, wrapper):
    paths, expected = CLASSES[kind]
    write_files(tmp_path, build_files([wrapper + path for path in paths] + ["list.csv"]))
    assert count_notebooks(tmp_path) == expected
    assert find_students(tmp_path)[1] == ["list.csv"]
    if wrapper == "a.zip/":
        assert count_notebooks(tmp_path / "a.zip") == expected


@pytest.mark.parametrize(
    "paths",
    [
        [f"ann/{LESSON_00}.ipynb", f"ann/{LESSON_01}.ipynb"],
        ["ann/00.ipynb", "ann/01.ipynb"],
        ["ann/my_lessons/00.ipynb", "ann/my_lessons/earlier_versions/00.ipynb"],
        ["ann/week1/00.ipynb", "ann/week2/01.ipynb"],
        ["week1/ann/a.ipynb", "week2.zip/ann/b.ipynb"],
        [f"submissions/ann/{LESSON_00}.ipynb", f"submissions/ann/{LESSON_01}.ipynb"],
    ],
)
def test_directories_of_one_student_are_not_split(tmp_path, paths):
    write_files(tmp_path, build_files(paths))
    assert count_notebooks(tmp_path) == {"ann": 2}


@pytest.mark.parametrize(
    ("second", "expected"), [("psnr_db", {"a": 1, "b": 1}), ("laplacian", {"folder": 2})]
)
def test_single_directory_is_a_class_if_notebooks_share_an_answer(tmp_path, second, expected):
    for name, answer in {"a": "psnr_db", "b": second}.items():
        code = f'"def {answer}(): pass"'.encode()
        write_files(tmp_path, {f"folder/{name}.ipynb": NOTEBOOK.replace(b'"1"', code)})
    assert count_notebooks(tmp_path) == expected


def test_a_whole_copy_of_the_course_needs_no_note(tmp_path):
    make_student_copy(tmp_path / "ann")
    (ann,), unassigned_names = find_students(tmp_path)
    assert ({upload.error for upload in ann.uploads}, unassigned_names) == ({""}, [])


def test_unreadable_files_get_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(submissions, "MAX_NOTEBOOK_BYTES", len(NOTEBOOK) + 3)
    files = {"bom.ipynb": b"\xef\xbb\xbf" + NOTEBOOK, "cut.ipynb": NOTEBOOK[:50], "cut2.zip": b"PK"}
    write_files(
        tmp_path, files | {"big.ipynb": NOTEBOOK * 2} | build_files(["deep.zip/" * 9 + "a.ipynb"])
    )
    (tmp_path / "empty").mkdir()
    errors = {student.name: student.uploads[0].error for student in find_students(tmp_path)[0]}
    expected = {
        "big": "limit",
        "cut": "readable",
        "cut2": "zip",
        "deep": "zip",
        "empty": "notebook",
    }
    assert errors.pop("bom") == ""
    assert {name: expected[name] in error for name, error in errors.items()} == dict.fromkeys(
        expected, True
    )
    for source, cause in {
        "cut2.zip": "damaged",
        "empty": "no notebooks",
        "gone": "no directory",
    }.items():
        with pytest.raises(ValueError, match=cause):
            find_students(tmp_path / source)


def test_a_zip_that_does_not_declare_utf8_keeps_its_accents(tmp_path):
    archive = build_files(["a.zip/Zo##/a.ipynb", "a.zip/bo\\a.ipynb"])["a.zip"]
    write_files(tmp_path, {"a.zip": archive.replace(b"Zo##", "Zoë".encode())})
    assert count_notebooks(tmp_path / "a.zip") == {"bo": 1, "Zoë": 1}
