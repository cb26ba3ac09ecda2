import pickle

import numpy as np
import pytest
from PIL import Image

from lungkit.data import ScanError, is_dicom_folder, list_cases
from tests.data.helpers import LAYOUTS, create_files


def list_pairs(directory):
    def get_paths(case, role):
        return [path.relative_to(directory).as_posix() for path in case.files.get(role, [])]

    return sorted(
        (*get_paths(case, "images"), *get_paths(case, "masks")) for case in list_cases(directory)
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_pairs_each_mask_with_its_image(tmp_path, layout):
    expected = sorted(tuple(case.split()) for case in LAYOUTS[layout])
    create_files(tmp_path, "README.md", "dataset.json", *sum(expected, ()))
    assert list_pairs(tmp_path) == expected
    assert not is_dicom_folder(tmp_path)


@pytest.mark.parametrize(
    ("layout", "count"), [("nnu-net", 2), ("brats", 2), ("brats 2023", 1), ("lgg", 2), ("apart", 3)]
)
def test_sequences_and_slices_share_a_patient(tmp_path, layout, count):
    create_files(tmp_path, *" ".join(LAYOUTS[layout]).split())
    assert len({case.patient for case in list_cases(tmp_path)}) == count


def test_dicom_subdirectory_is_one_scan(tmp_path):
    create_files(
        tmp_path, "images/a/1.dcm", "images/a/2.dcm", "masks/a.nii", "images/b/ST1/SE1/1.dcm"
    )
    assert list_pairs(tmp_path) == [("images/a", "masks/a.nii"), ("images/b",)]
    assert (is_dicom_folder(tmp_path), is_dicom_folder(tmp_path / "images/a")) == (False, True)


def test_left_and_right_lung_masks_are_merged(tmp_path):
    parts = {"left lung": 1, "right lung": 5, "left clavicle": 2, "right clavicle": 6, "heart": 3}
    for name, col in {"../images": 0, **parts}.items():
        (directory := tmp_path / "masks" / name).resolve().mkdir(parents=True)
        Image.fromarray(np.tile(np.arange(8) == col, (8, 1))).save(directory.resolve() / "a.gif")
    (case,) = list_cases(tmp_path)
    assert np.flatnonzero(case.read_mask()[4]).tolist() == [1, 5]
    assert pickle.loads(pickle.dumps(case)) in {case}
    for name in list(parts)[1:]:
        (tmp_path / "masks" / name / "a.gif").unlink()
    with pytest.raises(ScanError, match="other side"):
        list_cases(tmp_path)[0].read_mask()


@pytest.mark.parametrize("parents", [[""], ["VOC2012/"], ["train/", "val/"]])
@pytest.mark.parametrize(
    "sibling", ["SegmentationObject", "SegmentationClassVisualization", "SegmentationClassNpy"]
)
def test_voc_export_uses_the_class_masks(tmp_path, parents, sibling):
    expected = [(f"{p}JPEGImages/a.jpg", f"{p}SegmentationClass/a.png") for p in parents]
    others = [f"{p}{name}" for p in parents for name in (f"{sibling}/a.png", "ImageSets/a.txt")]
    create_files(tmp_path, "labelmap.txt", *others, *sum(expected, ()))
    assert list_pairs(tmp_path) == expected


def test_labelme_json_export_ignores_the_preview(tmp_path):
    names = ("img.png", "label.png", "label_viz.png", "label_names.txt")
    create_files(tmp_path, *(f"{case}_json/{name}" for case in "ab" for name in names))
    assert list_pairs(tmp_path) == [(f"{c}_json/img.png", f"{c}_json/label.png") for c in "ab"]


def test_images_that_share_a_mask_share_a_patient(tmp_path):
    create_files(
        tmp_path, *(f"{p}/{name}.nii" for p in ("ann", "bo") for name in ("t1", "t2", "seg"))
    )
    assert [case.patient for case in list_cases(tmp_path)] == ["ann", "ann", "bo", "bo"]


def test_two_masks_for_one_image_are_named_by_their_paths(tmp_path):
    create_files(tmp_path, "images/a.png", "gt/a.png", "labels/a.png")
    with pytest.raises(ScanError, match=r"gt.a\.png and labels.a\.png"):
        list_cases(tmp_path)[0].path("masks")
