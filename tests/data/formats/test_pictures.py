import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from lungkit.data import ScanError, read_mask, read_scan, read_volume
from tests.data.helpers import (
    BODY,
    RAMP,
    RAMP_8_BIT,
    RAMP_12_BIT,
    SIGNED_BODY,
    assert_reads,
    assert_reads_body,
)


def test_tiff_pages_form_one_stack(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for page in BODY:
            file.write(page)
            file.write(page[::2, ::2], subfiletype=1)  # a thumbnail
    for page in BODY:
        tifffile.imwrite(tmp_path / "b.tif", page, append=True)
    first, *rest = map(Image.fromarray, BODY.astype(np.uint8))
    first.save(tmp_path / "c.tif", save_all=True, append_images=rest)
    for name in "abc":
        assert_reads_body(tmp_path / f"{name}.tif")


def test_volume_selects_a_channel_and_lgg_defaults_to_flair(tmp_path):
    colors = BODY[:3].astype(np.uint8).transpose(1, 2, 0)
    for name in ("TCGA_CS_4941_19960909_11.tif", "a.png"):
        Image.fromarray(colors).save(tmp_path / name)
        assert np.array_equal(read_volume(tmp_path / name, volume=2).values[0], BODY[2])
    assert np.array_equal(read_volume(tmp_path / "TCGA_CS_4941_19960909_11.tif").values[0], BODY[1])


@pytest.mark.parametrize(
    "name",
    [
        "L.png",
        "LA.png",
        "RGB.png",
        "RGBA.png",
        "P.png",
        "L.bmp",
        "RGB.bmp",
        "P.bmp",
        "L.tif",
        "RGB.tif",
        "RGBA.tif",
        "P.tif",
        "CMYK.tif",
        "L.jpg",
        "RGB.jpg",
        "CMYK.jpg",
    ],
)
def test_every_pillow_mode_gives_the_same_pixels(tmp_path, name):
    Image.fromarray(RAMP_8_BIT).convert(name.split(".")[0]).save(tmp_path / name)
    assert_reads(tmp_path / name, tolerance=0.03 if name.endswith("jpg") else 1 / 500)


@pytest.mark.parametrize("suffix", [".png", ".bmp", ".tif"])
def test_one_bit_picture_is_read(tmp_path, suffix):
    Image.fromarray(RAMP > 0.5).save(path := tmp_path / f"a{suffix}")
    assert_reads(path, RAMP > 0.5)
    assert np.array_equal(read_mask(path), RAMP > 0.5)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_12_bit_png_keeps_contrast_and_precision(tmp_path, channels):
    planes = [RAMP_12_BIT] * (3 if channels > 2 else 1) + [np.full_like(RAMP_12_BIT, 65535)] * (
        1 - channels % 2
    )
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.dstack(planes)))
    assert_reads(tmp_path / "a.png", RAMP_12_BIT / 4095, 1e-6)


@pytest.mark.parametrize("dtype", ["u2", ">u2", "i2", "u4", "f4", "f8"])
def test_every_tiff_dtype_gives_the_same_pixels(tmp_path, dtype):
    tifffile.imwrite(tmp_path / "a.tif", RAMP_12_BIT.astype(dtype), compression="lzw")
    assert_reads(tmp_path / "a.tif", RAMP_12_BIT / 4095, 1e-6)


def test_miniswhite_planar_and_stacked_tiffs_are_read(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", 255 - RAMP_8_BIT, photometric="miniswhite")
    assert_reads(path)
    tifffile.imwrite(path, [RAMP_8_BIT] * 3, photometric="rgb", planarconfig="separate")
    assert_reads(path)
    tifffile.imwrite(path, [0 * RAMP_8_BIT, RAMP_8_BIT, 0 * RAMP_8_BIT], photometric="minisblack")
    assert_reads(path)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_matches_pillow(tmp_path, orientation, suffix):
    picture = Image.fromarray(RAMP_8_BIT)
    picture.getexif()[0x0112] = orientation
    picture.save(path := tmp_path / f"a{suffix}", exif=picture.getexif())
    assert_reads(path, np.asarray(ImageOps.exif_transpose(picture)) / 255, 0.03)


def test_imagej_signed_offset_and_spacing_are_applied(tmp_path):
    stored = (SIGNED_BODY.astype(int) + 32768).astype(np.uint16)
    metadata = {"axes": "ZYX", "unit": "mm", "spacing": 5, "cf": 0, "c0": -32768, "c1": 1}
    tifffile.imwrite(
        path := tmp_path / "a.tif", stored, imagej=True, resolution=(2, 4), metadata=metadata
    )
    volume = read_volume(path)
    assert np.array_equal(volume.values, SIGNED_BODY)
    assert volume.spacing_mm == (5, 0.25, 0.5)
    tifffile.imwrite(path, stored, imagej=True, metadata=metadata | {"cf": 4})
    with pytest.raises(ScanError, match="not linear"):
        read_volume(path)


def test_lab_tiff_raises(tmp_path):
    Image.new("LAB", (8, 8)).save(tmp_path / "a.tif")
    with pytest.raises(ScanError, match="CIELAB"):
        read_scan(tmp_path / "a.tif")
