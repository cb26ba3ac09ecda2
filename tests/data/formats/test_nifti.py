import nibabel
import numpy as np
import pytest
import SimpleITK
from PIL import Image
from pydicom import uid

from lungkit.data import align_mask, read_mask, read_scan, read_volume, write_nifti
from tests.data.helpers import BODY, RAMP_12_BIT, SIGNED_BODY, assert_reads_body, make_itk_image
from tests.dicom_files import iterate_slices, make_dicom, save, write_series


def assert_same_grid(path, original):
    """The file has the original's grid, and marks the voxels that are bright in the original."""
    written = SimpleITK.ReadImage(path)
    assert written.GetSize() == original.GetSize()
    for part in ("GetSpacing", "GetOrigin", "GetDirection"):
        np.testing.assert_allclose(getattr(written, part)(), getattr(original, part)(), atol=1e-4)
    bright = SimpleITK.GetArrayFromImage(original) > 125
    assert np.array_equal(SimpleITK.GetArrayFromImage(written), bright)
    assert np.array_equal(nibabel.load(path).get_fdata().T, bright)
    assert b"Doe" not in nibabel.load(path).to_bytes()


def check_round_trip(source, original, out):
    volume = read_volume(source)
    write_nifti(out, volume.values > 125, volume)
    assert_same_grid(out, original)
    assert np.array_equal(read_volume(out).labels, volume.values > 125)
    assert np.array_equal(align_mask(read_volume(out), volume).values, volume.values > 125)


@pytest.mark.parametrize(
    "name", ["scan.nii (1).gz", "scan.nii(2).gz", "SCAN.NII.GZ", "unpacked.nii"]
)
@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_nifti_is_detected_by_content(tmp_path, name, kind):
    kind(BODY.T, np.diag([-1, -1, 2, 1])).to_filename(tmp_path / "a.nii.gz")
    assert_reads_body((tmp_path / "a.nii.gz").rename(tmp_path / name))


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha", ".mhd", ".nhdr", "series"])
@pytest.mark.parametrize(
    ("orientation", "degrees"), [("LPS", (0, 0, 0)), ("RAS", (15, -8, 20)), ("PIR", (10, 0, 0))]
)
def test_volume_is_read_axially_and_written_on_its_grid(tmp_path, suffix, orientation, degrees):
    image, path = make_itk_image(BODY, orientation, degrees), tmp_path / f"a{suffix}"
    if suffix == "series":
        write_series(path, image)
        image = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(path))
    else:
        SimpleITK.WriteImage(image, path)
    volume = read_volume(path)
    assert np.array_equal(volume.values, BODY)
    np.testing.assert_allclose(volume.spacing_mm, (2, 0.75, 0.5), atol=1e-5)
    check_round_trip(path, image, tmp_path / "out.nii.gz")


@pytest.mark.parametrize("orientation", ["LPS", "RAS", "PIR", "SLP"])
@pytest.mark.parametrize("kind", [uid.CTImageStorage, uid.ComputedRadiographyImageStorage])
def test_single_dicom_result_has_the_original_grid(tmp_path, orientation, kind):
    values, geometry = next(iterate_slices(make_itk_image(BODY, orientation, (9, 0, 5))))
    file = make_dicom(values, SOPClassUID=kind, ImagerPixelSpacing=[0.2, 0.3], **geometry)
    path = save(tmp_path / "a.dcm", file)
    assert np.array_equal(read_volume(path).values[0], values)
    check_round_trip(path, SimpleITK.ReadImage(path), tmp_path / "out.nii.gz")


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotated_result_is_written_in_storage_order(tmp_path, suffix, orientation):
    picture = Image.fromarray((BODY[0] > 125) * np.uint8(250))
    picture.getexif()[0x0112] = orientation
    path = tmp_path / f"a{suffix}"
    picture.save(path, exif=picture.getexif(), dpi=(300, 300))
    original = SimpleITK.ReadImage(path)
    if original.GetNumberOfComponentsPerPixel() > 1:  # as ITK reads most turned TIFFs
        original = SimpleITK.VectorIndexSelectionCast(original, 0)
    check_round_trip(path, original, tmp_path / "out.nii.gz")


@pytest.mark.parametrize("codes", [(0, 0), (1, 0), (0, 2), (1, 4)])
@pytest.mark.parametrize("unit", ["mm", "meter"])
def test_qform_and_sform_are_preserved(tmp_path, codes, unit):
    file = nibabel.Nifti1Image(BODY, None)
    file.header.set_qform(nibabel.affines.from_matvec(np.diag([2, 3, 4]), [1, 2, 3]), codes[0])
    file.header.set_sform(nibabel.affines.from_matvec(np.diag([-2, 3, 4]), [9, 8, 7]), codes[1])
    file.header.set_xyzt_units(unit)
    file.header["descrip"] = "Doe"
    nibabel.save(file, path := tmp_path / "a.nii")
    check_round_trip(path, SimpleITK.ReadImage(path), out := tmp_path / "out.nii")
    assert np.array_equal(nibabel.load(out).affine, nibabel.load(path).affine)


def test_gantry_tilt_is_preserved_in_the_sform(tmp_path):
    for k, values in enumerate(BODY):
        geometry = {"ImageOrientationPatient": [1, 0, 0, 0, 0.96, -0.28], "PixelSpacing": [1, 1]}
        save(
            tmp_path / "s" / f"{k}",
            make_dicom(values, ImagePositionPatient=[0, 5, 3 * k], **geometry),
        )
    names = SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(tmp_path / "s")
    check_round_trip(tmp_path / "s", SimpleITK.ReadImage(names), out := tmp_path / "out.nii")
    np.testing.assert_allclose(nibabel.load(out).affine @ [0, 0, 5, 1], [0, -5, 15, 1], atol=1e-4)


@pytest.mark.parametrize("plane", ["axial", "coronal", "sagittal"])
def test_other_slices_are_written_as_zero(tmp_path, plane):
    SimpleITK.WriteImage(make_itk_image(BODY, "SLA"), tmp_path / "a.mha")
    volume, out = read_volume(tmp_path / "a.mha"), tmp_path / "out.nii.gz"
    mask = volume.scan(1, plane).pixels > 0.5
    write_nifti(out, mask, volume, 1, plane)
    assert np.array_equal(read_mask(out, 1, plane=plane), mask)
    assert read_volume(out).values.sum() == mask.sum()
    with pytest.raises(ValueError, match="shape"):
        write_nifti(out, mask[1:], volume, 1, plane)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.mha", "out.nii.gz"]


def test_nan_is_filled_and_zero_spacing_is_none(tmp_path):
    values = SIGNED_BODY.astype(np.float32)
    values[0, 0] = np.nan
    file = nibabel.Nifti1Image(values, None)
    file.header["pixdim"][1:4] = 0
    nibabel.save(file, path := tmp_path / "a.nii")
    content = bytearray(path.read_bytes())
    content[80:92] = bytes(12)
    path.write_bytes(content)
    scan = read_scan(path)
    assert np.isfinite(scan.pixels).all()
    assert scan.spacing_mm is None


@pytest.mark.parametrize(
    "tags",
    [
        {},
        {"BitsStored": 12, "HighBit": 11, "RescaleSlope": 2, "RescaleIntercept": 5},
        {"PixelRepresentation": 1},
    ],
)
def test_monochrome1_result_has_the_values_that_itk_reads(tmp_path, tags):
    dataset = make_dicom(RAMP_12_BIT, PhotometricInterpretation="MONOCHROME1", **tags)
    volume, output = read_volume(path := save(tmp_path / "a.dcm", dataset)), tmp_path / "a.nii"
    write_nifti(output, volume.scan().values, volume)
    actual, expected = (SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(p)) for p in (output, path))
    np.testing.assert_allclose(actual, expected, atol=0.02)
    write_nifti(output, volume.scan().pixels, volume)
    assert np.array_equal(read_scan(output).pixels, volume.scan().pixels)
