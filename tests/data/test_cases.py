import json
from pathlib import Path

import nibabel
import numpy as np
import pytest
from PIL import Image

from lungkit.data import ScanError, list_cases
from tests.data.helpers import LAYOUTS, create_files


def test_patient_defaults_to_the_case_name(labeled_directory):
    assert [(case.name, case.patient) for case in list_cases(labeled_directory)] == [
        ("007",) * 2,
        ("b",) * 2,
    ]
    assert [case.name for case in list_cases(labeled_directory / "images")] == ["007", "b"]


def test_decathlon_sequences_are_cases_of_one_patient(tmp_path):
    values = np.arange(4 * 4 * 3 * 2, dtype=np.int16).reshape(4, 4, 3, 2)
    for name, array in (("imagesTr", values), ("labelsTr", values[..., 0] % 2)):
        (tmp_path / name).mkdir()
        nibabel.Nifti1Image(array, np.eye(4)).to_filename(tmp_path / name / "B_1.nii.gz")
    with pytest.raises(ScanError, match="volume_index"):
        list_cases(tmp_path)[0].read_scan()
    (tmp_path / "dataset.json").write_text(json.dumps({"modality": {"0": "FLAIR", "1": "t1gd"}}))
    found = [(c.name, c.patient, c.read_volume().values.min()) for c in list_cases(tmp_path)]
    assert found == [("B_1_FLAIR", "B_1", 0), ("B_1_t1gd", "B_1", 1)]


def test_unmatched_row_or_mask_raises_when_read(tmp_path):
    create_files(tmp_path, "images/a.png", "masks/b_mask.png")
    (tmp_path / "cases.csv").write_text("case\nc")
    row, _, mask = list_cases(tmp_path)
    with pytest.raises(ScanError, match="no file for case c"):
        row.read_scan()
    with pytest.raises(ScanError, match=r"b_mask\.png matches no image"):
        mask.read_mask()


@pytest.mark.parametrize(
    "text",
    [
        "Case,Patient ID\nimages/Film_A.png,007\nimages/012.png,007",
        "Image Index,PatientID\nC:\\my films\\film_a.PNG,007\n12,007",
        "File name,subject\n./Film_A,007\n/data/012.png,007",
        "case_id,patient_id,Pixel spacing (mm)\nfilm a,007,\n12.0,007,",
    ],
)
@pytest.mark.parametrize("table", ["cases.csv", "Cases.CSV"])
def test_rows_match_files_by_name_path_or_number(tmp_path, table, text):
    create_files(tmp_path, "images/Film_A.png", "images/012.png")
    (tmp_path / table).write_text(text)
    assert [(c.name, c.patient) for c in list_cases(tmp_path)] == [
        ("Film_A", "007"),
        ("012", "007"),
    ]


def test_path_in_a_row_distinguishes_equal_file_names(tmp_path):
    create_files(tmp_path, *" ".join(LAYOUTS["splits"]).split())
    (tmp_path / "cases.csv").write_text("case,patient\nval/images/1.png,v\ntrain/images/1.png,t")
    assert [(c.name, c.patient) for c in list_cases(tmp_path)] == [("val_1", "v"), ("train_1", "t")]


def test_changed_file_is_read_again(tmp_path):
    for level in (10, 20):
        Image.new("L", (4, 4), level).save(tmp_path / "a.bmp")
        case = list_cases(tmp_path)[0]
        case.read_scan().pixels[:] = case.read_volume().values[:] = 0
        assert case.read_scan().values.max() == pytest.approx(level)


@pytest.mark.parametrize(
    ("first", "second", "patient_count"),
    [
        ("Ann", "ANN", 1),
        ("007", "7", 1),
        ("7", "7.0", 1),
        ("P-01", "p1", 1),
        ("Ann  Lee", "ann_lee", 1),
        ("Zoë", "Zoe\u0308", 1),
        ("1-12", "11-2", 2),
        ("राम", "रमा", 2),
    ],
)
def test_patient_spellings_are_unified(labeled_directory, first, second, patient_count):
    text = f"case,patient\n007,{first}\nb,{second}\n"
    (labeled_directory / "cases.csv").write_text(text, encoding="utf-8")
    assert len({case.patient for case in list_cases(labeled_directory)}) == patient_count


def test_fractional_slice_index_raises(labeled_directory):
    (labeled_directory / "cases.csv").write_text("case,slice\nb,1.5")
    with pytest.raises(ValueError, match="integers as indexes"):
        list_cases(labeled_directory)


@pytest.mark.parametrize(
    "name", ["labels/b.txt", "annotations/instances.json", "images/b.json", "2024/c.png", "c.png"]
)
def test_ignored_file_is_named(labeled_directory, capsys, name):
    create_files(labeled_directory, "README.md")
    list_cases(labeled_directory)
    assert not capsys.readouterr().err
    create_files(labeled_directory, name)
    assert len(list_cases(labeled_directory)) == 2
    assert str(Path(name)) in capsys.readouterr().err


def test_nested_scan_with_a_top_level_name_is_reported(tmp_path, capsys):
    create_files(tmp_path, "x.png", "2024/x.png")
    assert len(list_cases(tmp_path)) == 1
    assert str(Path("2024/x.png")) in capsys.readouterr().err
