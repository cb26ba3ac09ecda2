"""Saved results are compared with the originals in SimpleITK."""

import runpy
from dataclasses import replace
from functools import partial

import numpy as np
import pandas
import pytest
import SimpleITK
from PIL import Image
from scipy import ndimage

import lungkit as lk
from lungkit.data import resize, sample_mask_path, sample_path
from lungkit.running import saving
from lungkit.running.outcomes import apply
from lungkit.running.saving import save_outcomes
from lungkit.running.scans import open_scan
from tests.dicom_files import make_dicom

THRESHOLD = 0.5


def smooth_image(image, sigma=THRESHOLD):
    return ndimage.gaussian_filter(image, sigma)


def find_bright_pixels(image):
    return smooth_image(image) > THRESHOLD


def detect_brightest_pixel(image):
    return [(*np.unravel_index(image.argmax(), image.shape), 1.0)]


def read_array(path):
    return SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path))


@pytest.fixture(scope="module")
def radiograph():
    return np.uint8(255 * resize(lk.load_sample("film").pixels, (400, 376)).clip(0, 1))


@pytest.mark.slow
@pytest.mark.parametrize("plane", ["axial", "coronal", "sagittal"])
@pytest.mark.parametrize("turns", range(4))
def test_saved_result_lines_up_with_the_original_in_every_view(tmp_path, plane, turns):
    scan = replace(open_scan(sample_path("brain1"), sample_mask_path("brain1")), plane=plane)
    scan = replace(scan, slice=int(scan.mask_areas.argmax()), window=(900, 1600))
    scan = replace(scan, quarter_turns=turns, flip=turns > 1, invert=turns == 1)
    functions = [lambda image: scan.truth > 0, lambda image: image * 0.999]
    directory = save_outcomes([apply("method", function, scan) for function in functions], tmp_path)

    paths = [directory / "result1.nii.gz", directory / "result2.nii.gz"]
    paths += [sample_mask_path("brain1"), sample_path("brain1")]
    mask, image, truth, original = map(read_array, paths)
    assert truth[mask > 0].all() and mask.sum() == scan.mask_areas.max()
    assert np.allclose(image[mask > 0], original[mask > 0].clip(100, 1700), atol=3)
    assert pandas.read_csv(directory / "measurements.csv").dice[0] == 1
    assert scan.masks.values[scan.get_voxel(tuple(np.argwhere(scan.truth)[0]))]


@pytest.mark.parametrize("name", ["a.png", "a.nii.gz"])
@pytest.mark.parametrize(("turns", "flip"), [(0, False), (1, False), (2, True), (3, True)])
def test_detection_coordinates_match_the_original_and_the_nifti(tmp_path, name, turns, flip):
    values = np.zeros((3, 30, 50), np.uint8)
    values[1, 4, 37] = 200
    image = SimpleITK.GetImageFromArray(values[1] if name == "a.png" else values)
    if name == "a.nii.gz":  # stored in another orientation than it is shown in
        image.SetDirection((0, -1, 0, 1, 0, 0, 0, 0, 1))
    SimpleITK.WriteImage(image, tmp_path / name)
    scan = replace(open_scan(tmp_path / name), quarter_turns=turns, flip=flip)
    directory = save_outcomes([apply("peak", detect_brightest_pixel, scan)], tmp_path)

    row = pandas.read_csv(directory / "measurements.csv").iloc[0]
    original = lk.read_scan(tmp_path / name).pixels
    assert (row["row"], row["col"]) == np.unravel_index(original.argmax(), original.shape)
    index = int(row.voxel_i), int(row.voxel_j), int(row.voxel_k)
    assert index == (37, 4, 0 if name == "a.png" else 1)
    assert SimpleITK.ReadImage(directory / "result1.nii.gz")[index[: image.GetDimension()]] == 1


@pytest.mark.parametrize("interpretation", ["MONOCHROME1", "MONOCHROME2"])
def test_saved_image_has_the_polarity_of_the_original_in_itk(tmp_path, interpretation):
    values = np.arange(30 * 40, dtype=np.uint16).reshape(30, 40)
    dataset = make_dicom(values, PhotometricInterpretation=interpretation)
    dataset.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    outcome = apply("smooth", smooth_image, open_scan(tmp_path / "a.dcm"))
    result = read_array(save_outcomes([outcome], tmp_path) / "result1.nii.gz")
    assert np.corrcoef(result.ravel(), read_array(tmp_path / "a.dcm").ravel())[0, 1] > 0.99


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spacing_mm", "expected_note"),
    [(0.9, None), (0.143, "0.143 x 0.143 mm is implausible"), (None, "states no pixel spacing")],
)
def test_estimated_diameters_are_labeled(tmp_path, radiograph, spacing_mm, expected_note):
    if spacing_mm:
        dataset = make_dicom(radiograph, Modality="DX", PixelSpacing=[spacing_mm] * 2)
        dataset.save_as(path := tmp_path / "a.dcm", enforce_file_format=True)
    else:
        Image.fromarray(radiograph).save(path := tmp_path / "a.png")
    outcome = apply("nodules", lk.detect_nodules, open_scan(path))
    table = pandas.read_csv(save_outcomes([outcome], tmp_path) / "measurements.csv")
    columns = {"diameter_mm", "estimated_diameter_mm", "note"} & set(table)
    if expected_note:
        assert columns == {"estimated_diameter_mm", "note"}
        assert expected_note in table.note[0] and expected_note in outcome.format_summary()
    else:
        assert columns == {"diameter_mm"}


@pytest.mark.slow
def test_repeat_script_reproduces_library_and_user_functions(tmp_path):
    scan = replace(open_scan(sample_path("brain1")), quarter_turns=2, window=(900, 1600))
    lambdas = [lambda image: ~find_bright_pixels(image), lambda image: image < THRESHOLD]
    segment = partial(lk.segment_tumor, method="kmeans-watershed", negative_points=((99, 74),))
    functions = [segment, find_bright_pixels, *lambdas]
    outcomes = [apply("method", function, scan, (101, 74)) for function in functions]
    variables = runpy.run_path(save_outcomes(outcomes, tmp_path) / "repeat.py")
    for number, outcome in enumerate(outcomes, 1):
        assert outcome.mask.any() and np.array_equal(variables[f"result{number}"], outcome.mask)


def test_errors_are_not_saved(tmp_path):
    failed = apply("mine", lambda image: 1 / 0, open_scan(sample_path("brain1")))
    with pytest.raises(ValueError, match="no result"):
        save_outcomes([failed], tmp_path)


def test_failed_save_leaves_no_partial_directory(tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(saving, "write_table", raise_disk_full)
    outcome = apply("mine", find_bright_pixels, open_scan(sample_path("brain1")))
    with pytest.raises(OSError, match="No space"):
        save_outcomes([outcome], tmp_path)
    assert not list(tmp_path.iterdir())
