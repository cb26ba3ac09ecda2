import imagecodecs
import numpy as np
import pytest
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from lungkit.data import ScanError, read_scan
from tests.data.helpers import (
    CT,
    RADIOGRAPH,
    RAMP,
    RAMP_8_BIT,
    RAMP_12_BIT,
    assert_close,
    assert_reads,
    save_and_read_dicom,
)
from tests.dicom_files import make_dicom, save


@pytest.mark.parametrize(
    ("dtype", "fill", "tags"),
    [
        ("u2", 4095, {"PixelPaddingValue": 4095}),
        ("u2", 0, {"PixelPaddingValue": 0}),
        ("u2", 4000, {"PixelPaddingValue": 4095, "PixelPaddingRangeLimit": 3900}),
        ("i2", -500, {"PixelPaddingValue": -500, "RescaleSlope": 2, "RescaleIntercept": 5}),
    ],
)
@pytest.mark.parametrize("inverted", [False, True])
def test_declared_padding_becomes_background(tmp_path, dtype, fill, tags, inverted):
    values = np.pad(1000 + 1000 * abs(inverted - RADIOGRAPH), 60, constant_values=fill).astype(
        dtype
    )
    interpretation = {"PhotometricInterpretation": f"MONOCHROME{2 - inverted}"}
    assert_close(
        save_and_read_dicom(tmp_path, values, **tags, **interpretation).pixels,
        np.pad(RADIOGRAPH, 60),
    )


@pytest.mark.parametrize("inverted", [False, True])
@pytest.mark.parametrize("level", [6500, [6500, 100]])
def test_radiograph_window_sets_the_range(tmp_path, inverted, level):
    values = np.pad(
        5000 + 3000 * abs(inverted - RADIOGRAPH), 40, constant_values=(0, 16383)
    ).astype("u2")
    tags = {"WindowCenter": level, "WindowWidth": [3000, 50][: np.size(level)], "Modality": "DX"}
    scan = save_and_read_dicom(
        tmp_path, values, PhotometricInterpretation=f"MONOCHROME{2 - inverted}", **tags
    )
    assert_close(scan.pixels[40:-40, 40:-40], RADIOGRAPH)
    assert np.array_equal(scan.values, values)


@pytest.mark.parametrize("window", [(128, 256), (30000, 60000), (9000, 10), (0, 0), (None, None)])
def test_implausible_window_is_ignored(tmp_path, window):
    scan = save_and_read_dicom(
        tmp_path, (4095 * RADIOGRAPH).astype("u2"), WindowCenter=window[0], WindowWidth=window[1]
    )
    assert_close(scan.pixels, RADIOGRAPH)


def test_radiograph_voi_lut_is_applied(tmp_path):
    curve = Dataset()
    curve.add_new("LUTDescriptor", "US", [4096, 0, 16])
    curve.add_new("LUTData", "OW", (np.linspace(0, 1, 4096) ** 0.5 * 4095).astype("<u2").tobytes())
    values = np.rint(4095 * RADIOGRAPH**2).astype("u2")
    assert_close(save_and_read_dicom(tmp_path, values, VOILUTSequence=[curve]).pixels, RADIOGRAPH)


def test_ct_window_does_not_change_pixels(tmp_path):
    values = np.rint(CT.values).astype("i2")
    for tags in ({"Modality": "CT"}, {}):
        scan = save_and_read_dicom(tmp_path, values, WindowCenter=40, WindowWidth=400, **tags)
        assert_close(scan.pixels, CT.pixels)
        assert scan.stored_window == (40, 400)


def test_monochrome1_is_inverted(tmp_path):
    file = make_dicom(4095 - RAMP_12_BIT, PhotometricInterpretation="MONOCHROME1")
    file.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    assert_reads(tmp_path / "a.dcm")
    np.testing.assert_allclose(read_scan(tmp_path / "a.dcm").window(2047.5, 4095), RAMP, atol=1e-3)


def test_signed_rescaled_ct_gives_hounsfield_units(tmp_path):
    stored = RAMP_12_BIT.astype(np.int16) // 2
    stored[:4] = -2000
    file = make_dicom(stored, RescaleSlope=2, RescaleIntercept=-1024, PixelSpacing=[0.5, 0.8])
    file.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    scan = read_scan(tmp_path / "a.dcm")
    np.testing.assert_allclose(scan.values, np.maximum(stored * 2 - 1024, -1024), atol=0.01)
    assert scan.spacing_mm == (0.5, 0.8)
    assert "Doe" not in repr(scan) + repr(vars(scan))


@pytest.mark.parametrize(
    ("syntax", "values", "encode"),
    [
        (uid.JPEGBaseline8Bit, RAMP_8_BIT, lambda a: imagecodecs.jpeg8_encode(a, level=100)),
        (
            uid.JPEGLosslessSV1,
            RAMP_12_BIT,
            lambda a: imagecodecs.jpeg8_encode(a, lossless=True, predictor=1, bitspersample=16),
        ),
        (
            uid.JPEG2000Lossless,
            RAMP_12_BIT,
            lambda a: imagecodecs.jpeg2k_encode(a, codecformat="j2k"),
        ),
        (uid.JPEGLSLossless, RAMP_12_BIT, imagecodecs.jpegls_encode),
        (uid.RLELossless, RAMP_12_BIT, None),
    ],
)
def test_compressed_dicom_is_decoded_and_truncation_raises(tmp_path, syntax, values, encode):
    file = make_dicom(values)
    if encode:
        file.PixelData = encapsulate([bytes(encode(values))])
        file.file_meta.TransferSyntaxUID = syntax
    else:
        file.compress(syntax)
    file.save_as(path := tmp_path / "a.dcm", enforce_file_format=True)
    assert_reads(path, tolerance=0.01)
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(ScanError, match="truncated"):
        read_scan(path)


@pytest.mark.parametrize("interpretation", ["MONOCHROME1", "MONOCHROME2"])
def test_inverse_presentation_lut_inverts_once(tmp_path, interpretation):
    tags = {"PhotometricInterpretation": interpretation, "PresentationLUTShape": "INVERSE"}
    assert_close(save_and_read_dicom(tmp_path, 4095 - RAMP_12_BIT, **tags).pixels, RAMP)


def test_codestream_larger_than_the_header_raises(tmp_path):
    codestream = bytearray(imagecodecs.jpegls_encode(RAMP_12_BIT))
    size_offset = codestream.index(b"\xff\xf7") + 5  # rows and columns in the frame header
    codestream[size_offset : size_offset + 4] = (20000).to_bytes(2, "big") * 2
    dataset = make_dicom(RAMP_12_BIT, PixelData=encapsulate([bytes(codestream)]))
    dataset.file_meta.TransferSyntaxUID = uid.JPEGLSLossless
    dataset.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    with pytest.raises(ScanError, match="buffer is smaller"):
        read_scan(tmp_path / "a.dcm")


ENCODERS = {
    uid.JPEGBaseline8Bit: imagecodecs.jpeg8_encode,
    uid.JPEGLosslessSV1: lambda values: imagecodecs.jpeg8_encode(values, lossless=True),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda values: imagecodecs.jpeg2k_encode(values, codecformat="j2k"),
}


def save_codestreams(path, syntax, frames):
    """Save `frames` under the header of a single RAMP_8_BIT."""
    codestreams = [bytes(ENCODERS[syntax](frame)) for frame in frames]
    dataset = make_dicom(RAMP_8_BIT, PixelData=encapsulate(codestreams))
    dataset.file_meta.TransferSyntaxUID = syntax
    return save(path, dataset)


@pytest.mark.parametrize("syntax", ENCODERS)
@pytest.mark.parametrize("shape", [(400, 560), (56, 40)], ids=["larger", "transposed"])
def test_codestream_of_another_size_raises(tmp_path, syntax, shape):
    path = save_codestreams(tmp_path / "a.dcm", syntax, [np.zeros(shape, np.uint8)])
    with pytest.raises(ScanError, match=r"Rows|buffer is smaller"):
        read_scan(path)


@pytest.mark.parametrize("syntax", ENCODERS)
def test_undeclared_frames_raise(tmp_path, syntax):
    with pytest.raises(ScanError, match="more frames than the 1"):
        read_scan(save_codestreams(tmp_path / "a.dcm", syntax, [RAMP_8_BIT] * 2))
