"""Lesson 08's controls, used as a student would."""

import subprocess
import sys
from base64 import b64encode
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK
from PIL import Image

import lungkit as lk
from lungkit.data import sample_mask_path
from lungkit.running.saving import save_outcomes
from lungkit.teaching import Explorer, click, corrective_clicks
from lungkit.teaching.own_scans import SaveButton, ScanChooser, apply
from tests.dicom_files import make_dicom, write_series

RAMP = np.arange(30 * 40, dtype=np.uint16).reshape(30, 40)


def find_bright_pixels(image):
    return image > 0.5


def write_random_series(directory, **attributes):
    values = np.random.default_rng(0).integers(0, 900, (4, 12, 16)).astype(np.int16)
    write_series(directory, SimpleITK.GetImageFromArray(values), **attributes)
    return directory


def upload_files(control, *paths):
    control.handle_request(None, {"action": "begin"}, [])
    for path in paths:
        for chunk in (path.read_bytes()[:50], path.read_bytes()[50:]):
            request = {"action": "append", "name": f"../{path.name}", "data": b64encode(chunk)}
            control.handle_request(None, request, [])
    control.handle_request(None, {"action": "end"}, [])


@pytest.fixture
def chooser():
    return ScanChooser("brain1")


def test_controls_set_the_fields_of_the_scan(chooser):
    chooser.plane.value, chooser.window.value, chooser.slice.value = "coronal", (100, 1700), 7
    chooser.rotation.value, chooser.flip.value, chooser.invert.value = 3, True, True
    scan = chooser.value
    assert (scan.plane, scan.slice, scan.window) == ("coronal", 7, (900, 1600))
    assert (scan.quarter_turns, scan.flip, scan.invert) == (3, True, True)


@pytest.mark.slow
def test_series_is_saved_without_the_patients_name_and_its_script_runs(tmp_path, chooser):
    series = write_random_series(tmp_path / "Doe Jane")
    loaders = (
        partial(upload_files, chooser.upload, *series.iterdir()),
        partial(chooser.load, series),
    )
    for number, load_series in enumerate(loaders, 1):
        load_series()
        saved = save_outcomes([apply("noise", lk.remove_impulses, chooser.value)], tmp_path / "out")
        assert (saved.name, chooser.value.volume.count()) == (f"run_00{number}", 4)
        assert not any(b"Doe" in path.read_bytes() for path in saved.iterdir())
    subprocess.run([sys.executable, saved / "repeat.py"], check=True)


def test_no_picture_of_a_private_scan_is_stored_in_the_notebook(tmp_path, chooser):
    def get_outputs():
        controls = {"scan": chooser.create_follower()}
        return str(Explorer(lambda scan: scan.create_picture(""), controls)._build_outputs())

    assert "image/jpeg" in get_outputs()
    chooser.load(write_random_series(tmp_path))
    assert "image/jpeg" not in get_outputs()


@pytest.mark.slow
def test_save_takes_the_displayed_scan_after_cells_are_run_again(tmp_path, chooser):
    def compare(scan, to_save):
        to_save.clear()
        yield scan.create_picture("")
        to_save.append(apply("bright", find_bright_pixels, scan))
        yield to_save[0].create_pictures()

    for _ in range(2):
        explorer = Explorer(compare, {"scan": chooser.create_follower(), "to_save": SaveButton()})
        explorer.run()
    save_button = explorer.controls["to_save"]
    save_button.directory.value = str(tmp_path)
    ScanChooser("brain1").sample.value = "lung1"
    save_button.button.click()
    assert "no result" in save_button.message.value
    explorer.run()
    save_button.button.click()
    assert np.load(tmp_path / "run_001" / "image.npy").shape == (512, 512)


def test_clicks_are_reset_when_the_geometry_changes(chooser):
    point, clicks = chooser.link_clicks(click()), chooser.link_clicks(corrective_clicks())
    for name, value, expected in [
        ("invert", True, (154, 181)),
        ("flip", True, None),
        ("sample", "brain2", None),
    ]:
        point.add_click(154, 181)
        clicks.add_click(154, 181)
        getattr(chooser, name).value = value
        assert point.value == clicks.value.point == expected


def test_bad_input_is_reported_as_text_and_keeps_the_scan(tmp_path, chooser):
    previous = chooser.value
    chooser.path.value = f'"{tmp_path / "<img>.png"}"'
    assert "&lt;img&gt;.png" in chooser.message.value
    assert "<img>" not in chooser.message.value
    Image.fromarray(RAMP < 80).save(tmp_path / "mask.png")
    chooser.mask_path.value = str(tmp_path / "mask.png")
    assert "30 x 40" in chooser.message.value
    assert chooser.value is previous


def test_duplicate_file_is_ignored_and_truncated_file_is_named(tmp_path, chooser):
    series = write_random_series(tmp_path)
    (series / "IM1 copy").write_bytes(content := (series / "IM1").read_bytes())
    chooser.path.value = str(series)
    assert (chooser.value.volume.count(), chooser.cases) == (4, [])
    (series / "IM2").write_bytes(content[:-100])
    chooser.path.value = f"{series}/"
    assert "IM2" in chooser.message.value and not chooser.cases


def test_several_series_are_listed_in_a_menu(tmp_path, chooser):
    write_random_series(tmp_path / "a")
    rescale = {"RescaleIntercept": -1000, "RescaleSlope": 1}
    write_random_series(tmp_path / "b", SeriesInstanceUID="1.2.4", **rescale)
    chooser.path.value = str(tmp_path)
    assert len(chooser.part.options) == 2 and "Doe" not in str(chooser.part.options)
    has_negative_values = set()
    for index in (0, 1):
        chooser.part.index = index
        has_negative_values.add(chooser.value.volume.values.min() < 0)
    assert has_negative_values == {False, True}


def test_mask_and_view_are_kept_when_the_volume_of_a_4d_file_changes(tmp_path, chooser):
    values = np.random.default_rng(0).integers(0, 900, (16, 12, 5, 2)).astype(np.int16)
    mask = np.zeros(values.shape[:3], np.uint8)
    mask[3:6, 4:8, 1] = 1
    for name, array in (("a.nii.gz", values), ("mask.nii.gz", mask)):
        nibabel.Nifti1Image(array, np.diag([2, 2, 3, 1])).to_filename(tmp_path / name)
    upload_files(chooser.upload, tmp_path / "a.nii.gz")
    upload_files(chooser.mask_upload, tmp_path / "mask.nii.gz")
    assert "Choose the volume first" in chooser.message.value
    chooser.part.index = 0
    upload_files(chooser.mask_upload, tmp_path / "mask.nii.gz")
    chooser.flip.value = True
    truth = chooser.value.truth
    chooser.part.index = 1
    assert chooser.value.volume.values.sum() == values[..., 1].sum()
    assert (chooser.value.index, chooser.flip.value, truth.sum()) == (1, True, 12)
    assert np.array_equal(chooser.value.truth, truth)


def test_directory_opens_although_its_first_case_is_unreadable(tmp_path, chooser):
    (tmp_path / "a.png").write_bytes(b"truncated")
    Image.fromarray(RAMP).save(tmp_path / "b.png")
    (tmp_path / "cases.csv").write_text("Case;Spacing_mm\na;1\nb;0,5\n")
    chooser.path.value = str(tmp_path)
    assert "a.png" in chooser.message.value
    chooser.case.index = 1
    assert (chooser.value.image.shape, chooser.value.spacing_mm) == (RAMP.shape, (0.5, 0.5))


def test_case_with_two_files_is_skipped_and_the_others_are_scored(tmp_path):
    for role, values in (("images", RAMP), ("masks", RAMP >= 600)):
        (tmp_path / role).mkdir()
        for name in "ab":
            Image.fromarray(values).save(tmp_path / role / f"{name}.png")
    make_dicom(RAMP).save_as(tmp_path / "images" / "a.dcm", enforce_file_format=True)
    table = lk.evaluate(find_bright_pixels, tmp_path).table.set_index("case")
    assert f"a.dcm and {Path('images/a.png')}" in table.error["a"] and table.dice["b"] > 0.99


def test_mask_is_kept_in_another_plane_and_can_be_removed(chooser):
    chooser.remove_mask.click()
    assert chooser.value.truth is None
    chooser.slice.value = 0
    upload_files(chooser.mask_upload, sample_mask_path("brain1"))
    assert chooser.value.truth.any()
    chooser.plane.value = "coronal"
    assert chooser.value.truth.any() and chooser.value.truth.shape == chooser.value.image.shape
    chooser.remove_mask.click()
    assert chooser.value.truth is None


@pytest.mark.slow
def test_stale_value_of_the_previous_window_slider_is_ignored():
    chooser = ScanChooser("lung2")
    previous_window = chooser.window
    chooser.sample.value = "brain1"
    previous_window.value = (previous_window.max, previous_window.max)
    assert np.array_equal(chooser.value.image, lk.load_sample("brain1").pixels)
