import os

import numpy as np
import pytest
from PIL import Image

from lungkit.data import ScanError, list_scans
from tests.data.helpers import BODY, create_files, write_slice, write_stack
from tests.dicom_files import make_dicom, save


@pytest.mark.parametrize(
    ("scan_names", "other_names"),
    [
        (["x.png", "2024/a.png", "2024/b.png", "2024/x.png"], []),
        (["scans/a.png", "followup/b.png", "a.png", "a.jpg"], ["notes.txt", "b.heic"]),
        (["a.png"], ["b_GT.png", "c white label.png", "a_mask.png"]),
        (["images/a.png", "more/b.png"], ["masks/a.png", "soft_tissue/a.png"]),
        (["seg_1.png", "seg_2.png"], []),
    ],
)
def test_list_scans_returns_or_names_every_file(tmp_path, scan_names, other_names):
    create_files(tmp_path, "out/a_lungs.png", *scan_names, *other_names)
    scans, skipped = list_scans(tmp_path, exclude=tmp_path / "out")
    assert sorted(scan.path() for scan in scans) == sorted(tmp_path / name for name in scan_names)
    assert set(skipped) == {tmp_path / name for name in other_names}


@pytest.mark.skipif(os.name == "nt", reason="creating a symbolic link needs a privilege")
def test_list_scans_keeps_table_rows_and_follows_links(labeled_directory, tmp_path_factory):
    create_files(linked := tmp_path_factory.mktemp("linked"), "c.png")
    (labeled_directory / "more").symlink_to(linked)
    (linked / "cycle").symlink_to(labeled_directory)
    (labeled_directory / "cases.csv").write_text("case,spacing_mm\nb,2\nabsent,")
    scans, skipped = list_scans(labeled_directory)
    assert {s.name: s.info for s in scans} == {
        "b": {"spacing_mm": 2},
        "absent": {},
        "007": {},
        "c": {},
    }
    assert labeled_directory / "more/cycle" in skipped
    with pytest.raises(ScanError, match="no such file"):
        scans[1].read_scan()


def test_list_scans_separates_dicom_series_and_radiographs(tmp_path):
    write_stack(tmp_path / "ct")
    assert [(s.name, s.path()) for s in list_scans(tmp_path)[0]] == [
        (tmp_path.name, tmp_path / "ct")
    ]
    write_stack(tmp_path / "ct", BODY[::-1], name="B{}", SeriesInstanceUID="1.4", SeriesNumber=2)
    write_slice(tmp_path / "ct/scout", BODY[0], ImageType=["A", "B", "LOCALIZER"])
    for index in range(2):
        save(tmp_path / f"2024/{index}.dcm", make_dicom(BODY[index], Modality="DX"))
    Image.fromarray(BODY[2].astype(np.uint8)).save(tmp_path / "ct/photo.png")
    (tmp_path / "broken.dcm").write_bytes(b"")
    scans, skipped = list_scans(tmp_path)
    assert list(skipped) == [tmp_path / "ct/scout"]
    with pytest.raises(ScanError, match="empty"):
        next(scan for scan in scans if scan.name == "broken").read_scan()
    actual = [scan.read_volume().values.tolist() for scan in scans if scan.name != "broken"]
    expected = [BODY, BODY[::-1], BODY[:1], BODY[1:2], BODY[2:3]]
    assert sorted(actual) == sorted(values.tolist() for values in expected)


def test_listed_case_without_its_image_is_an_unreadable_scan(tmp_path):
    create_files(tmp_path, "images/a.png", "masks/a.png", "masks/b.png")
    (tmp_path / "cases.csv").write_text("case\na\nb\n")
    scans = {scan.name: scan for scan in list_scans(tmp_path)[0]}
    assert sorted(scans) == ["a", "b"]
    with pytest.raises(ValueError, match="no such file"):
        scans["b"].read_scan()
