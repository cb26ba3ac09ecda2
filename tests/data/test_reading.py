import gzip
import struct
import tempfile
import tracemalloc
import zipfile
import zlib

import nibabel
import numpy as np
import pytest
import SimpleITK
import tifffile
from PIL import Image
from pydicom import uid

from lungkit.data import ScanError, SeveralScans, read_scan, read_volume, reading
from tests.data.helpers import BODY, RAMP_12_BIT, assert_reads_body, write_stack
from tests.dicom_files import make_dicom, save


def write_noise(path):
    noise = np.random.default_rng(0).integers(0, 256, (4, 40, 56), np.uint8)
    if path.suffix == ".dcm":
        make_dicom(noise).save_as(path, enforce_file_format=True)
    elif path.suffix in (".png", ".jpg", ".bmp", ".tif"):
        Image.fromarray(noise[0]).save(path)
    else:
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(noise), path, "packed" in path.name)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha", ".npy", ".tif", "echoes"])
def test_volume_selects_from_4d_data(tmp_path, suffix):
    path, volumes = tmp_path / f"a{suffix}", np.stack([BODY[::-1], BODY])
    if suffix == ".npy":
        np.save(path, volumes)
    elif suffix == ".tif":
        tifffile.imwrite(path, volumes.swapaxes(0, 1), imagej=True, metadata={"axes": "ZCYX"})
    elif suffix == "echoes":
        write_stack(write_stack(path, volumes[0], InstanceNumber=1), name="E{}", InstanceNumber=2)
    else:
        SimpleITK.WriteImage(
            SimpleITK.JoinSeries([*map(SimpleITK.GetImageFromArray, volumes)]), path
        )
    with pytest.raises(SeveralScans, match="2 volumes; choose with volume=0 to 1"):
        read_volume(path)
    assert_reads_body(path, volume=1)


def test_only_index_zero_is_valid_for_a_single_scan(tmp_path):
    np.save(tmp_path / "a.npy", BODY)
    assert_reads_body(tmp_path / "a.npy", series=0, volume=0)
    with pytest.raises(ScanError, match="no volume 1"):
        read_scan(tmp_path / "a.npy", volume=1)


@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".mha", ".mhd", ".hdr"])
@pytest.mark.parametrize("compressed", [False, True])
def test_non_ascii_path_is_read(tmp_path, suffix, compressed):
    (tmp_path / "a").mkdir()
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(BODY), tmp_path / f"a/a{suffix}", compressed)
    assert_reads_body((tmp_path / "a").rename(tmp_path / "Zoë 肺") / f"a{suffix}")


def test_zip_is_size_limited_and_leaves_no_files(tmp_path, monkeypatch):
    (temporary_directory := tmp_path / "deep/scratch").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    np.save(tmp_path / "a.npy", BODY)
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as compressed:
        compressed.writestr("../../escaped.npy", (tmp_path / "a.npy").read_bytes())
        compressed.writestr("__MACOSX/._escaped.npy", "x")
    assert_reads_body(path)
    monkeypatch.setattr(reading, "MAX_UNPACKED_BYTES", BODY.nbytes)
    with pytest.raises(ScanError, match="limit"):
        read_scan(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ScanError, match="truncated"):
        read_scan(path)
    assert list(temporary_directory.parent.rglob("*")) == [temporary_directory]


@pytest.mark.parametrize(
    "name",
    [
        "a.dcm",
        "a.png",
        "a.jpg",
        "a.bmp",
        "a.tif",
        "a.nii",
        "a.nii.gz",
        "a.nrrd",
        "packed.nrrd",
        "a.mha",
        "packed.mha",
    ],
)
def test_empty_truncated_or_foreign_file_is_named(tmp_path, name):
    write_noise(path := tmp_path / name)
    original = path.read_bytes()
    for content in (
        b"",
        original[:20],
        original[:200],
        original[: len(original) // 2],
        b"<html>" * 99,
    ):
        path.write_bytes(content)
        with pytest.raises(ScanError, match=name):
            read_scan(path)
    with pytest.raises(ScanError, match="no such file"):
        read_scan(tmp_path / "missing.png")


def test_size_over_the_limit_raises_from_the_header(tmp_path):
    make_dicom(RAMP_12_BIT, Rows=60000, Columns=60000).save_as(
        tmp_path / "a.dcm", enforce_file_format=True
    )
    header = nibabel.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(4)))
    (tmp_path / "a.nrrd").write_text(
        "NRRD0004\ntype: short\ndimension: 3\nsizes: 2000 2000 2000\nendian: little\n"
        "encoding: raw\n\n"
    )
    for side in (9000, 90000):
        write_noise(path := tmp_path / f"{side}.png")
        content = bytearray(path.read_bytes())
        content[16:24] = struct.pack(">II", side, side)
        content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
        path.write_bytes(content)
    for path in tmp_path.iterdir():
        with pytest.raises(ScanError, match="limit"):
            read_scan(path)


def write_oversized_header(path):
    """Write a small file that declares gigabytes of voxels, within the size limit."""
    if path.name.endswith((".nii", ".nii.gz")):
        header = nibabel.Nifti1Header()
        header.set_data_shape((512, 512, 4000))
        header.set_data_dtype(np.float64)
        content = header.binaryblock + bytes(4)
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    elif path.suffix == ".hdr":
        nibabel.Nifti1Pair(BODY, None).to_filename(path)
        header = nibabel.load(path).header
        header.set_data_shape((512, 512, 4000))
        path.write_bytes(header.binaryblock)
    elif path.suffix == ".nrrd":
        text = "NRRD0004\ntype: short\ndimension: 3\nsizes: 512 512 4000\n"
        text += f"endian: little\nencoding: {path.stem}\n\n"
        path.write_bytes(text.encode() + gzip.compress(bytes(100)))
    elif path.suffix == ".mha":
        text = "DimSize = 512 512 4000\nElementType = MET_DOUBLE\n"
        text += f"CompressedData = {path.stem}\nElementDataFile = LOCAL\n"
        path.write_bytes(text.encode() + zlib.compress(bytes(100)))
    elif path.suffix == ".npy":
        with path.open("wb") as file:
            header = {"descr": "<f8", "fortran_order": False, "shape": (4000, 512, 512)}
            np.lib.format.write_array_header_1_0(file, header)
    elif path.suffix == ".dcm":
        dataset = make_dicom(np.zeros((512, 512), np.uint16))
        dataset.compress(uid.RLELossless)
        dataset.NumberOfFrames = 4000
        save(path, dataset)
    elif path.suffix == ".tif":
        tifffile.imwrite(path, np.zeros((16, 16)), compression="zlib", metadata=None)
        with tifffile.TiffFile(path, mode="r+") as file:
            for name in ("ImageWidth", "ImageLength"):
                file.pages[0].tags[name].overwrite(8000)
    else:
        first, *rest = (Image.new("L", (4, 4), value) for value in range(12))
        first.save(path, save_all=True, append_images=rest)
        content = path.read_bytes()
        path.write_bytes(content[:6] + struct.pack("<HH", 8000, 8000) + content[10:])


@pytest.mark.parametrize(
    "name",
    [
        *("a.nii", "a.nii.gz", "a.hdr", "raw.nrrd", "gzip.nrrd", "True.mha", "False.mha"),
        *("a.npy", "a.dcm", "a.tif", "a.gif"),
    ],
)
def test_declared_size_is_not_allocated(tmp_path, name):
    write_oversized_header(tmp_path / name)
    tracemalloc.start()
    try:
        with pytest.raises(ScanError, match="truncated"):
            read_volume(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_zip_over_the_compression_ratio_is_not_extracted(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.npy", bytes(100))
        archive.getinfo("a.npy").file_size = 2**30  # below MAX_UNPACKED_BYTES
    with pytest.raises(ScanError, match="over the limit of 2000 to 1"):
        read_volume(path)
