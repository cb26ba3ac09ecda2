"""`lungkit run`: its results are compared with the originals in SimpleITK and nibabel."""

import nibabel
import numpy as np
import pandas
import pytest
import SimpleITK
from nibabel.processing import resample_from_to
from PIL import Image
from scipy.spatial.transform import Rotation

import lungkit as lk
from lungkit.cli import main
from lungkit.data import resize, sample_mask_path, sample_path
from lungkit.metrics import dice
from tests.dicom_files import make_dicom, write_series

pytestmark = pytest.mark.slow


def run_task(task, *arguments):
    return main(["run", task, *map(str, arguments), "--jobs", "1"])


def to_array(image):
    return SimpleITK.GetArrayFromImage(image)


@pytest.fixture(scope="module")
def radiograph():
    return np.uint8(255 * resize(lk.load_sample("film").pixels, (400, 376)).clip(0, 1))


@pytest.mark.parametrize(
    ("name", "axes"), [("a.nii.gz", "RAS"), ("a.nrrd", "PIL"), ("a.mha", "LSA"), ("a", "LPS")]
)
def test_tumor_mask_lines_up_with_its_volume_in_every_format(tmp_path, name, axes):
    files = sample_path("brain1"), sample_mask_path("brain1")
    scan, truth = (SimpleITK.DICOMOrient(SimpleITK.ReadImage(file), axes) for file in files)
    tilt = Rotation.from_euler("xz", [9, -7], degrees=True).as_matrix()
    scan.SetDirection((tilt @ np.reshape(scan.GetDirection(), (3, 3))).ravel())
    scan.SetOrigin((12, -30, 45))
    truth.CopyInformation(scan)
    if "." in name:
        SimpleITK.WriteImage(scan, tmp_path / name)
    else:
        write_series(tmp_path / name, SimpleITK.Cast(scan, SimpleITK.sitkInt16))
    volume, labels = map(lk.read_volume, files)
    point = volume.count() // 2, 154, 181
    assert run_task("tumor", tmp_path / name, "--out", tmp_path, "--point", *point) == 0

    result = SimpleITK.ReadImage(tmp_path / "a_tumor.nii.gz")
    for getter in ("GetSize", "GetSpacing", "GetOrigin", "GetDirection"):
        assert getattr(result, getter)() == pytest.approx(getattr(scan, getter)(), abs=1e-3)
    expected = dice(labels.labels, lk.segment_tumor(volume, point))
    assert (
        dice(to_array(truth), to_array(result)) == pytest.approx(expected, abs=0.005)
        and expected > 0.4
    )
    SimpleITK.WriteImage(truth, tmp_path / "truth.nii")
    expected_image = nibabel.load(tmp_path / "truth.nii")
    actual_image = resample_from_to(
        nibabel.load(tmp_path / "a_tumor.nii.gz"), expected_image, 0, "nearest"
    )
    assert dice(expected_image.get_fdata(), actual_image.get_fdata()) == dice(
        to_array(truth), to_array(result)
    )
    table = pandas.read_csv(tmp_path / "tumor_measurements.csv")
    milliliters = to_array(result).sum() * np.prod(scan.GetSpacing()) / 1000
    assert table.milliliters[0] == pytest.approx(milliliters, rel=1e-3)
    assert Image.open(tmp_path / "a_tumor.png").width > 600


def test_bad_files_are_reported_and_the_others_processed(tmp_path, radiograph, capsys):
    directory, out = tmp_path / "Doe Jane", tmp_path / "out"
    directory.mkdir()
    make_dicom(radiograph, PixelSpacing=[0.9, 0.9]).save_as(
        directory / "a.dcm", enforce_file_format=True
    )
    exif = Image.Exif()
    exif[274] = 6  # stored on its side, as by a phone
    Image.fromarray(np.rot90(radiograph)).save(directory / "a.png", exif=exif)
    Image.fromarray(radiograph[::-1]).save(directory / "turned.png")
    (directory / "cut.png").write_bytes(b"\x89PNG")
    assert run_task("lungs", directory, "--out", out) == 1

    table = pandas.read_csv(out / "lungs_measurements.csv").set_index("case")
    assert list(table.error.dropna().index) == ["cut", "turned"]
    lungs = lk.segment_lungs(radiograph)
    assert table.area_mm2["a"] == pytest.approx(lungs.sum() * 0.81, rel=0.01)
    assert dice(lungs, to_array(SimpleITK.ReadImage(out / "a_lungs.nii.gz")).squeeze()) > 0.99
    assert np.array_equal(np.rot90(lungs), to_array(SimpleITK.ReadImage(out / "a_2_lungs.nii.gz")))
    assert not any(b"Doe" in path.read_bytes() for path in out.iterdir())
    assert run_task("lungs", directory, "--out", out) == 1
    assert "--overwrite" in capsys.readouterr().err


def test_implausible_spacing_is_reported_and_gives_no_area(tmp_path, radiograph, capsys):
    file = make_dicom(radiograph, Modality="DX", PixelSpacing=[0.143, 0.143])
    file.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    assert run_task("lungs", tmp_path / "a.dcm", "--out", tmp_path) == 0
    table = pandas.read_csv(tmp_path / "lungs_measurements.csv")
    assert "area_mm2" not in table and "0.143 mm is implausible" in table.note[0]
    assert table.note[0] in capsys.readouterr().err


def test_denoised_volume_keeps_the_scanners_values(tmp_path):
    clean = np.add.outer(np.arange(3) * 200, np.add.outer(np.arange(40), np.arange(50)) - 500)
    noisy = clean.astype(np.int16)
    noisy[:, 5::7, 5::7] = 400
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(noisy), tmp_path / "a.nrrd")
    assert run_task("denoise", tmp_path / "a.nrrd", "--out", tmp_path) == 0
    result = to_array(SimpleITK.ReadImage(tmp_path / "a_denoise.nii.gz"))
    assert np.abs(result - clean)[:, 2:-2, 2:-2].max() < 2


def test_each_detection_is_a_row_and_a_numbered_disk(tmp_path, radiograph):
    Image.fromarray(radiograph).save(tmp_path / "a.png")
    assert run_task("nodules", tmp_path / "a.png", "--out", tmp_path) == 0
    table, detections = (
        pandas.read_csv(tmp_path / "nodules_measurements.csv"),
        lk.detect_nodules(radiograph),
    )
    assert table.score.tolist() == pytest.approx(
        [detection.score for detection in detections], abs=1e-3
    )
    disks = to_array(SimpleITK.ReadImage(tmp_path / "a_nodules.nii.gz"))
    assert disks[round(detections[0].row), round(detections[0].col)] == 1


@pytest.mark.parametrize("method", ["unet", "kmeans-watershed", "classic"])
@pytest.mark.parametrize("name", ["lung1", "lung2", "healthy_brain", "film"])
def test_tumor_search_without_a_click_is_refused(tmp_path, capsys, name, method):
    assert run_task("tumor", sample_path(name), "--out", tmp_path, "--method", method) == 1
    assert "--point" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_tumor_mask_agrees_with_the_corrective_points(tmp_path):
    points = "--point 12 154 181 --positive-points 12 150 160 --negative-points 12 154 186"
    assert run_task("tumor", sample_path("brain1"), "--out", tmp_path, *points.split()) == 0
    mask = lk.read_mask(tmp_path / "brain1_tumor.nii.gz", 12)
    assert (mask[154, 181], mask[150, 160], mask[154, 186]) == (1, 1, 0)


def test_damaged_model_stops_the_run(tmp_path, radiograph, capsys):
    Image.fromarray(radiograph).save(tmp_path / "a.png")
    (tmp_path / "model.npz").write_bytes(b"truncated")
    options = "--out", tmp_path / "out", "--model", tmp_path / "model.npz"
    assert run_task("lungs", tmp_path / "a.png", *options) == 1
    assert capsys.readouterr().err.startswith("lungkit: ")
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("tumor --point 154 181", "SLICE ROW COL"),
        ("tumor --point 99 154 181", "outside"),
        ("tumor --slice 1 --point 2 154 181", "slice 2"),
        ("tumor --point 1 154 181 --point 1 150 180", "--point once"),
        ("tumor --negative-points 1", "ROW COL"),
        ("lungs --point 1 2", "not for the task"),
        ("tissues --threshold 1", "not for the task"),
    ],
)
def test_bad_options_name_the_cause(tmp_path, capsys, command, cause):
    task, *options = command.split()
    assert run_task(task, sample_path("brain1"), "--out", tmp_path, *options) == 1
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
