import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK

from lungkit.data import Volume, read_scan, read_volume, write_nifti
from tests.data.helpers import BODY, TUMOR, assert_planes_match, orient_body


def test_constructor_reorients_to_axial(tmp_path):
    volume = Volume(BODY.T[::-1], (1, 2, 3), np.diag([-1.0, 1, 1]))
    assert np.array_equal(volume.values, BODY)
    assert volume.spacing_mm == (3, 2, 1)
    write_nifti(tmp_path / "a.nii", TUMOR, Volume(BODY, (3, 2, 1)))
    assert SimpleITK.ReadImage(tmp_path / "a.nii").GetSpacing() == (1, 2, 3)


def test_unstated_spacing_is_none(tmp_path):
    for suffix in (".nii", ".nrrd", ".mha"):
        image = SimpleITK.GetImageFromArray(BODY[0])
        SimpleITK.WriteImage(image, path := tmp_path / f"a{suffix}")
        assert read_scan(path).spacing_mm is None
        np.testing.assert_allclose(read_scan(path).values, BODY[0], atol=0.01)
        image.SetSpacing((0.5, 0.25))
        SimpleITK.WriteImage(image, path)
        assert read_scan(path).spacing_mm == (0.25, 0.5)
    for affine in (np.eye(4), None):
        nibabel.Nifti1Image(BODY, affine).to_filename(tmp_path / "b.nii")
        assert read_scan(tmp_path / "b.nii").spacing_mm is None
    headers = {
        "c.nrrd": "NRRD0004\ntype: short\ndimension: 3\nsizes: 12 10 6\nendian: big\n"
        "encoding: raw\n\n",
        "c.mha": "NDims = 3\nDimSize = 12 10 6\nElementType = MET_SHORT\n"
        "ElementByteOrderMSB = True\nElementDataFile = LOCAL\n",
    }
    for name, header in headers.items():
        (tmp_path / name).write_bytes(header.encode() + BODY.astype(">i2").tobytes())
        assert read_scan(tmp_path / name).spacing_mm is None
        assert np.array_equal(read_volume(tmp_path / name).values, BODY)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("orientation", ["LPS", "RAS", "LAI", "PIR", "SLA"])
def test_orientation_is_independent_of_storage_order(tmp_path, orientation, suffix):
    SimpleITK.WriteImage(orient_body(orientation), tmp_path / f"a{suffix}")
    assert_planes_match(tmp_path / f"a{suffix}")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (None, None),
        ((0, 0, 0), None),
        ((0, 2, 3), (None, 2, 3)),
        ((5, None, np.nan), (5, None, None)),
    ],
)
def test_unknown_distances_are_none(given, expected):
    assert Volume(BODY, given).spacing_mm == expected


@pytest.mark.parametrize("suffix", [".nii", ".nrrd"])
def test_sheared_grid_has_the_true_voxel_volume(tmp_path, suffix):
    steps = np.array([[0.5, 0, 0], [0, 0.8, 0], [0, 1.5, 3]])
    if suffix == ".nii":
        affine = nibabel.affines.from_matvec(steps.T, [1, 2, 3])
        nibabel.Nifti1Image(BODY.T, affine).to_filename(tmp_path / "a.nii")
    else:
        nrrd.write(str(tmp_path / "a.nrrd"), BODY.T, {"space": "LPS", "space directions": steps})
    volume = read_volume(tmp_path / f"a{suffix}")
    assert volume.spacing_mm == pytest.approx((3, 0.8, 0.5), rel=1e-5)
    assert np.prod(volume.spacing_mm) == pytest.approx(np.linalg.det(steps), rel=1e-5)


@pytest.mark.parametrize(
    ("shape", "spacing", "expected"),
    [
        ((8, 8, 8), (5, 1, 1), "axial"),
        ((8, 8, 8), (1, 5, 1), "coronal"),
        ((8, 8, 8), (1, 1, 5), "sagittal"),
        ((8, 8, 8), (0.5, 0.9, 0.9), "axial"),
        ((30, 5, 30), (1, 1, 1), "coronal"),
        ((8, 8, 8), None, "axial"),
    ],
)
def test_acquired_plane_is_that_of_the_thick_slices(shape, spacing, expected):
    assert Volume(np.zeros(shape), spacing, np.eye(3)[::-1]).acquired_plane == expected
    assert Volume(np.zeros(shape), spacing).acquired_plane == "axial"  # it has no other plane
