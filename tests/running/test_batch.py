"""Which files `lungkit run` processes, and what it leaves when it cannot finish."""

import errno
import os
import subprocess
import sys

import numpy as np
import pandas
import pytest
from PIL import Image

from lungkit import denoising
from lungkit.cli import main
from lungkit.running import batch


def write_images(directory, *names):
    for index, name in enumerate(names):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(index).integers(0, 256, (24, 32), np.uint8)
        Image.fromarray(pixels).save(directory / name)
    return directory


def run_denoise(source, output_directory, *options):
    arguments = [source, "--out", output_directory, "--jobs", 1, *options]
    return main(["run", "denoise", *map(str, arguments)])


def read_case_names(output_directory):
    table = pandas.read_csv(output_directory / "denoise_measurements.csv", dtype=str)
    return sorted(table["case"])


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def call_before_image(monkeypatch, index, action):
    """Replace the denoiser with one that halves the image and calls `action` before one image."""
    images = []

    def denoise(image):
        images.append(image)
        if len(images) == index + 1:
            action()
        return image / 2

    monkeypatch.setattr(denoising, "remove_impulses", denoise)


def interrupt():
    raise KeyboardInterrupt


def test_every_scan_below_a_directory_is_processed_and_other_files_are_named(tmp_path, capsys):
    source = write_images(tmp_path / "in", "x.png", "2024/a.png", "2024/b.png", "2025/x/a.png")
    (source / "notes.txt").write_text("no scan")
    assert run_denoise(source, source / "out") == 0
    assert len(read_case_names(source / "out")) == 4
    assert "notes.txt" in capsys.readouterr().err
    assert run_denoise(source, source / "out", "--overwrite") == 0
    assert len(read_case_names(source / "out")) == 4


@pytest.mark.parametrize("name", ["locked", "2024/locked"])
def test_unlistable_subdirectory_is_named_and_exits_1(tmp_path, monkeypatch, capsys, name):
    source = write_images(tmp_path / "in", "x.png", f"{name}/a.png")
    locked, access = str(source / name), os.access

    def deny_listing(list_directory):
        def list_or_raise(path="."):
            if str(path) == locked:
                raise PermissionError(errno.EACCES, "Permission denied", locked)
            return list_directory(path)

        return list_or_raise

    # chmod would have no effect on Windows, or for root.
    monkeypatch.setattr(os, "listdir", deny_listing(os.listdir))
    monkeypatch.setattr(os, "scandir", deny_listing(os.scandir))
    monkeypatch.setattr(os, "access", lambda path, mode: str(path) != locked and access(path, mode))
    assert run_denoise(source, tmp_path / "out") == 1
    assert "locked" in capsys.readouterr().err


@pytest.mark.parametrize("other_files", [[], ["masks/absent.png"]])
def test_table_row_without_a_scan_is_named_and_exits_1(tmp_path, capsys, other_files):
    source = write_images(tmp_path / "in", "images/a.png", *other_files)
    (source / "cases.csv").write_text("case,patient\na,1\nabsent,2\n")
    assert run_denoise(source, tmp_path / "out") == 1
    assert "absent: " in capsys.readouterr().err
    table = pandas.read_csv(tmp_path / "out" / "denoise_measurements.csv").set_index("case")
    assert table.error.notna().to_dict() == {"a": False, "absent": True}


def test_interrupted_overwrite_keeps_all_earlier_output(tmp_path, monkeypatch):
    source, output = write_images(tmp_path / "in", "a.png", "b.png", "c.png"), tmp_path / "out"
    assert run_denoise(source, output) == 0
    expected = read_files(output)
    call_before_image(monkeypatch, 2, interrupt)
    assert run_denoise(source, output, "--overwrite") == 130
    assert read_files(output) == expected


def test_interrupted_first_run_keeps_the_finished_results(tmp_path, monkeypatch):
    source, output = write_images(tmp_path / "in", "a.png", "b.png", "c.png"), tmp_path / "out"
    call_before_image(monkeypatch, 2, interrupt)
    assert run_denoise(source, output) == 130
    assert read_case_names(output) == ["a", "b"]
    assert len(read_files(output)) == 5


@pytest.mark.parametrize("writer", ["write_outcome", "write_table"])
def test_full_disk_exits_1_and_keeps_all_earlier_output(tmp_path, monkeypatch, capsys, writer):
    source, output = write_images(tmp_path / "in", "a.png", "b.png"), tmp_path / "out"
    assert run_denoise(source, output) == 0
    expected, write, calls = read_files(output), getattr(batch, writer), []

    def write_only_once(*arguments):
        if calls:
            raise OSError(errno.ENOSPC, "No space left on device")
        calls.append(arguments)
        return write(*arguments)

    monkeypatch.setattr(denoising, "remove_impulses", lambda image: image / 2)
    monkeypatch.setattr(batch, writer, write_only_once)
    assert run_denoise(source, output, "--overwrite") == 1
    assert "No space left" in capsys.readouterr().err
    assert read_files(output) == expected


def test_failed_scan_keeps_its_earlier_result(tmp_path):
    source, output = write_images(tmp_path / "in", "a.png", "b.png"), tmp_path / "out"
    assert run_denoise(source, output) == 0
    expected = (output / "b_denoise.nii.gz").read_bytes()
    (source / "b.png").write_bytes(b"\x89PNG")
    assert run_denoise(source, output, "--overwrite") == 1
    assert (output / "b_denoise.nii.gz").read_bytes() == expected
    assert pandas.read_csv(output / "denoise_measurements.csv").file.count() == 2


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_second_run_adds_its_rows(tmp_path, options):
    first = write_images(tmp_path / "first", "007.png", "=a.png", "NA.png")
    second, output = write_images(tmp_path / "second", "b.png"), tmp_path / "out"
    assert run_denoise(first, output) == run_denoise(second, output, *options) == 0
    assert run_denoise(first, output, "--overwrite") == 0
    lines = (output / "denoise_measurements.csv").read_text().splitlines()[1:]
    assert sorted(line.split(",")[0] for line in lines) == ["'=a", "007", "NA", "b"]


@pytest.mark.parametrize(("name", "status", "expected"), [("b", 0, ["a", "b"]), ("a", 1, ["a"])])
def test_overlapping_runs_lose_no_result(tmp_path, monkeypatch, name, status, expected):
    first = write_images(tmp_path / "first", "a.png")
    second, output = write_images(tmp_path / "second", f"{name}.png"), tmp_path / "out"
    call_before_image(monkeypatch, 0, lambda: run_denoise(second, output))
    assert run_denoise(first, output) == status
    assert read_case_names(output) == expected


def test_result_never_replaces_an_input(tmp_path, capsys):
    write_images(tmp_path, "a.png", "a_denoise.png")
    expected = read_files(tmp_path)
    arguments = [*tmp_path.iterdir(), "--out", tmp_path, "--overwrite"]
    assert main(["run", "denoise", *map(str, arguments)]) == 1
    assert "both an input and a result" in capsys.readouterr().err
    assert read_files(tmp_path) == expected


@pytest.mark.slow
def test_run_imports_no_widget_code(tmp_path):
    write_images(tmp_path, "a.png")
    code = (
        "import sys; from lungkit.cli import main;"
        "assert main('run denoise a.png --out out --jobs 1'.split()) == 0;"
        "assert not {'lungkit.teaching', 'ipywidgets', 'anywidget', 'IPython'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
