import nrrd
import numpy as np
import pytest

from lungkit.data import ScanError, read_scan, read_volume
from tests.data.helpers import BODY, assert_reads


def test_data_file_outside_the_header_directory_raises(tmp_path):
    BODY.tofile(tmp_path / "a.raw")
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.mhd").write_text(
        "DimSize = 12 10 6\nElementType = MET_SHORT\nElementDataFile = ../a.raw"
    )
    with pytest.raises(ScanError, match="beside it"):
        read_scan(tmp_path / "in/a.mhd")


def test_pickled_or_truncated_npy_raises(tmp_path):
    np.save(path := tmp_path / "a.npy", np.array([{}]))
    with pytest.raises(ScanError, match="Python objects"):
        read_scan(path)
    np.save(path, BODY)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ScanError, match="truncated"):
        read_scan(path)


def test_jsrt_radiograph_is_inverted_and_has_spacing(tmp_path):
    stored = np.tile(np.arange(2048) * 2, (2048, 1))
    stored.astype(">u2").tofile(tmp_path / "JPCLN001.IMG")
    assert_reads(tmp_path / "JPCLN001.IMG", 1 - stored / 4095, 1e-6)
    assert read_scan(tmp_path / "JPCLN001.IMG").spacing_mm == (0.175, 0.175)


@pytest.mark.parametrize(("unit", "mm"), [("mm", 1), ("cm", 10), ("m", 1000), ("microns", 0.001)])
def test_length_units_are_applied(tmp_path, unit, mm):
    geometry = {"space": "LPS", "space directions": np.diag([1.0, 2, 3]), "space origin": [4, 5, 6]}
    nrrd.write(str(tmp_path / "a.nrrd"), BODY.T, geometry | {"space units": [unit] * 3})
    nrrd.write(str(tmp_path / "b.nrrd"), BODY.T, {"spacings": [1, 2, 3], "units": [unit] * 3})
    write_metaimage(tmp_path / "c.mha", f"ElementSpacing = 1 2 3\nDistanceUnits = {unit}")
    for path in tmp_path.iterdir():
        assert read_volume(path).spacing_mm == pytest.approx((3 * mm, 2 * mm, mm))
    assert read_volume(tmp_path / "a.nrrd").grid.affine[0, 3] == 4 * mm


def write_metaimage(path, fields):
    header = f"DimSize = 12 10 6\nElementType = MET_SHORT\n{fields}\nElementDataFile = LOCAL\n"
    path.write_bytes(header.encode() + BODY.astype("<i2").tobytes())
    return path


@pytest.mark.parametrize("field", ["DistanceUnits = inch", "AnatomicalOrientation = LPI"])
def test_unsupported_metaimage_field_raises(tmp_path, field):
    with pytest.raises(ScanError, match=r"inch|AnatomicalOrientation"):
        read_volume(write_metaimage(tmp_path / "a.mha", field))


def test_metaimage_intensity_function_is_applied(tmp_path):
    fields = "ElementToIntensityFunctionSlope = 2\nElementToIntensityFunctionOffset = -1024"
    volume = read_volume(write_metaimage(tmp_path / "a.mha", fields))
    assert np.array_equal(volume.values, 2 * BODY - 1024)


@pytest.mark.parametrize("encoding", ["raw", "gzip", "bzip2", "ascii"])
@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr"])
def test_every_nrrd_encoding_is_read(tmp_path, encoding, suffix):
    nrrd.write(str(tmp_path / f"a{suffix}"), BODY.T, {"encoding": encoding})
    assert np.array_equal(read_volume(tmp_path / f"a{suffix}").values, BODY)
