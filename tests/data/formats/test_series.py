import pickle
import shutil
from pathlib import Path

import numpy as np
import pydicom.data
import pytest
import SimpleITK
from PIL import Image

from lungkit.data import ScanError, SeveralScans, is_dicom_folder, read_scan, read_volume
from tests.data.helpers import (
    BODY,
    CORONAL,
    RAMP_12_BIT,
    assert_planes_match,
    assert_reads_body,
    orient_body,
    write_slice,
    write_stack,
)
from tests.dicom_files import iterate_slices, make_dicom, save

PYDICOM_CD = Path(pydicom.data.__file__).parent / "test_files" / "dicomdirtests"


@pytest.mark.parametrize(
    "add_extra_file",
    [
        lambda directory: write_slice(
            directory / "IM9", BODY[0], 0, CORONAL, ImageType=["A", "B", "LOCALIZER"]
        ),
        lambda directory: write_slice(
            directory / "IM9", BODY[0], 40, ImageType=["A", "B", "LOCALIZER"]
        ),
        lambda directory: write_slice(directory / "IM9", BODY[0], 0, CORONAL),
        lambda directory: write_slice(directory / "IM9", BODY[0, :5]),
        lambda directory: write_slice(
            directory / "S", BODY[0], ImageType="LOCALIZER", SeriesInstanceUID="1.9"
        ),
        lambda directory: shutil.copy(directory / "IM2", directory / "IM2 - Copy"),
        lambda directory: write_slice(directory / "IM9", BODY[3], 6, InstanceNumber=99),
        lambda directory: shutil.copytree(directory, directory.with_name("again")),
        lambda directory: (directory / "._IM2").write_bytes(b"\0\5\x16\7"),
        lambda directory: (directory.parent / "VIEWER.EXE").write_bytes(b"MZ" * 99),
        lambda directory: (directory / "VERSION").write_bytes(b"\x02\0\0\0"),
        lambda directory: Image.new("L", (9, 9)).save(directory.parents[2] / "logo.jpg"),
    ],
)
def test_cd_ignores_localizers_duplicates_and_other_files(tmp_path, add_extra_file):
    add_extra_file(write_stack(tmp_path / "cd/DICOM/PA1/SE1"))
    assert is_dicom_folder(tmp_path / "cd")
    assert_reads_body(tmp_path / "cd")
    assert_reads_body(shutil.make_archive(tmp_path / "cd", "zip", tmp_path / "cd"))


@pytest.mark.parametrize("depths", [(0, 2, 4, 8, 10, 12), (0, 2, 6), (0, 2.5, 5, 10, 15, 20)])
def test_missing_or_uneven_slices_raise(tmp_path, depths):
    with pytest.raises(ScanError, match="mm apart: some are missing"):
        read_volume(write_stack(tmp_path, depths=depths))


def test_rounded_positions_are_accepted(tmp_path):
    volume = read_volume(write_stack(tmp_path, depths=np.round(np.arange(6) * 0.625, 1).tolist()))
    assert volume.spacing_mm[0] == pytest.approx(0.62)


@pytest.mark.parametrize("byte_count", [0, 60, 140, 300, 420, -250, -20])
@pytest.mark.parametrize("name", ["IM{}", "{}.dcm"])
def test_truncated_last_slice_is_named(tmp_path, byte_count, name):
    last = write_stack(tmp_path, name=name) / name.format(5)
    last.write_bytes(last.read_bytes()[:byte_count])
    assert is_dicom_folder(tmp_path)
    with pytest.raises(ScanError, match=f"{last.name} .*truncated"):
        read_volume(tmp_path)


def test_two_slices_at_one_position_raise(tmp_path):
    write_slice(write_stack(tmp_path) / "IM9", BODY[0], 6)
    with pytest.raises(ScanError, match="one position"):
        read_volume(tmp_path)


def test_series_choices_contain_no_patient_text(tmp_path):
    write_stack(tmp_path / "Doe1", SeriesNumber=7, SeriesDescription="Doe")
    other = write_stack(
        tmp_path / "Doe2", BODY[::-1], (0, 1), SeriesInstanceUID="1.4", SeriesNumber=3
    )
    (other / "IM1").write_bytes((other / "IM1").read_bytes()[:-9])
    with pytest.raises(SeveralScans) as caught:
        read_scan(tmp_path)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.choices == ["CT no. 3, 10 x 12, 2 slices", "CT no. 7, 10 x 12, 6 slices"]
    assert (error.keyword, "Doe" in str(error)) == ("series", False)
    assert_reads_body(tmp_path, series=1)
    with pytest.raises(ScanError, match="no series 2"):
        read_scan(tmp_path, series=2)


def test_radiographs_of_one_series_are_separate_scans(tmp_path):
    for index in range(2):
        save(tmp_path / f"{index}.dcm", make_dicom(BODY[index], Modality="DX"))
    assert not is_dicom_folder(tmp_path)
    assert np.array_equal(read_volume(tmp_path, series=1).values, BODY[1:2])


def test_pydicom_example_cd_matches_simpleitk():
    for path in (PYDICOM_CD, PYDICOM_CD / "DICOMDIR"):
        with pytest.raises(SeveralScans) as caught:
            read_volume(path)
    index = caught.value.choices.index("CT no. 5, 16 x 16, 5 slices")
    names = SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(PYDICOM_CD / "98892001/CT5N")
    expected = SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(names))
    assert np.array_equal(read_volume(PYDICOM_CD, series=index).values, expected)
    assert np.array_equal(read_volume(PYDICOM_CD / "98892001").values, expected)  # and its scouts


@pytest.mark.parametrize("orientation", ["LPS", "RAI", "PIR"])
def test_series_is_sorted_by_position(tmp_path, orientation):
    for number, (values, geometry) in enumerate(iterate_slices(orient_body(orientation))):
        file = make_dicom(values, InstanceNumber=number, **geometry)
        file.save_as(tmp_path / f"IM{number}", enforce_file_format=True)
    (tmp_path / "notes.txt").write_text("not a slice")
    assert_planes_match(tmp_path)
    (tmp_path / "IM1").write_bytes((tmp_path / "IM1").read_bytes()[:-20])
    with pytest.raises(ScanError, match="IM1"):
        read_scan(tmp_path)


def test_two_series_require_a_selection(tmp_path):
    for name in "12":
        file = make_dicom(RAMP_12_BIT, SeriesInstanceUID=f"1.2.{name}")
        file.save_as(tmp_path / name, enforce_file_format=True)
    with pytest.raises(ScanError, match="2 series"):
        read_scan(tmp_path)


def write_shuffled_volumes(directory, get_tags):
    numbers = np.random.default_rng(0).permutation(12).reshape(2, 6)
    for (volume_index, z), number in np.ndenumerate(numbers):
        tags = {"InstanceNumber": int(number) + 1, **get_tags(volume_index)}
        write_slice(directory / f"IM{number}", BODY[z] + 300 * volume_index, z, **tags)


@pytest.mark.parametrize(
    "keyword",
    [
        "EchoNumbers",
        "EchoTime",
        "TemporalPositionIdentifier",
        "DiffusionBValue",
        "TriggerTime",
        "AcquisitionNumber",
    ],
)
def test_shuffled_files_are_sorted_into_volumes(tmp_path, keyword):
    write_shuffled_volumes(tmp_path, lambda index: {keyword: 9 + index})
    assert np.array_equal(read_volume(tmp_path, volume=0).values, BODY)
    assert np.array_equal(read_volume(tmp_path, volume=1).values, BODY + 300)


def test_shuffled_volumes_without_attributes_raise(tmp_path):
    write_shuffled_volumes(tmp_path, lambda index: {})
    with pytest.raises(ScanError, match="which belong to one volume"):
        read_volume(tmp_path, volume=0)


def test_echoes_of_a_single_slice_are_volumes(tmp_path):
    for echo in (1, 2):
        write_slice(tmp_path / f"IM{echo}", BODY[echo], EchoNumbers=echo, InstanceNumber=3 - echo)
    assert np.array_equal(read_volume(tmp_path, volume=0).values, BODY[1:2])


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"EchoNumbers": 2}, "differ in EchoNumbers"),
        ({"PixelSpacing": [2, 2]}, "differ in PixelSpacing"),
        ({"ImagePositionPatient": [9, 0, 6]}, "shifted"),
    ],
)
def test_inconsistent_slice_raises(tmp_path, tags, cause):
    shared = {"EchoNumbers": 1, "PixelSpacing": [1, 1]}
    write_slice(write_stack(tmp_path, **shared) / "IM3", BODY[3], 6, **shared | tags)
    with pytest.raises(ScanError, match=cause):
        read_volume(tmp_path)
