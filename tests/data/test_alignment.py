import nibabel
import numpy as np
import pytest
import SimpleITK
from PIL import Image

from lungkit.data import ScanError, Volume, align_mask, list_cases, read_volume
from tests.data.helpers import BODY, TUMOR, make_itk_image, write_stack
from tests.dicom_files import make_seg, save, write_series


def write_case(directory, mask, name="a.nrrd", scan=None):
    for role in ("images", "masks"):
        (directory / role).mkdir(exist_ok=True)
    SimpleITK.WriteImage(scan or make_itk_image(BODY, "RAS"), directory / "images/a.nii.gz")
    if isinstance(mask, SimpleITK.Image):
        SimpleITK.WriteImage(mask, directory / "masks" / name)
    else:
        mask(directory / "masks" / name)
    (case,) = list_cases(directory)
    return case


def set_origin(image, origin):
    image.SetOrigin(origin)
    return image


@pytest.mark.parametrize(
    "mask",
    [
        make_itk_image(TUMOR, "PIR"),
        make_itk_image(TUMOR)[2:5, 1:6, 1:5],
        SimpleITK.DICOMOrient(make_itk_image(TUMOR)[1:, :7, 1:], "SLA"),
        SimpleITK.ConstantPad(make_itk_image(TUMOR), (3, 0, 2), (1, 1, 1)),
        SimpleITK.Expand(make_itk_image(TUMOR), (2, 2, 3), SimpleITK.sitkNearestNeighbor),
        SimpleITK.ConstantPad(make_itk_image(TUMOR)[1:, :, :], (0, 0, 0), (1, 0, 0)),
    ],
    ids=["other axes", "cropped", "cropped and turned", "padded", "finer", "shifted"],
)
def test_mask_is_aligned_by_position(tmp_path, mask):
    case = write_case(tmp_path, mask)
    assert np.array_equal(case.read_volume("masks").values, TUMOR)
    assert case.slice == 4
    assert np.array_equal(case.read_mask(), TUMOR[4])
    np.testing.assert_allclose(case.read_scan().values, BODY[4], atol=0.01)


def test_resampling_matches_simpleitk(tmp_path):
    ball = (np.linalg.norm(np.indices((30,) * 3) - 15, axis=0) < 8).astype(np.uint8)
    mask, scan = (
        make_itk_image(ball, degrees=(5, 3, 10)),
        make_itk_image(np.zeros((31, 40, 35), np.int16), "RAS"),
    )
    expected = SimpleITK.Resample(mask, SimpleITK.DICOMOrient(scan, "LPS"), interpolator=1)
    actual = write_case(tmp_path, mask, scan=scan).read_volume("masks").values
    assert np.array_equal(actual, SimpleITK.GetArrayFromImage(expected))


@pytest.mark.parametrize(
    ("mask", "name", "cause"),
    [
        (nibabel.Nifti1Image(TUMOR.T, np.eye(4)).to_filename, "a.nii", "identity affine"),
        (nibabel.Nifti1Image(TUMOR.T[:5], np.eye(4)).to_filename, "a.nii", "identity affine"),
        (nibabel.Nifti1Image(TUMOR.T, None).to_filename, "a.nii", "Only one"),
        (SimpleITK.GetImageFromArray(TUMOR), "a.mha", "identity affine"),
        (set_origin(make_itk_image(TUMOR), (0, 0, 0)), "a.nrrd", "another position"),
        (set_origin(make_itk_image(TUMOR), (-30, 12, 110)), "a.nrrd", "outside the scan"),
        (set_origin(make_itk_image(TUMOR)[:, :, 1:], (70, 12, 102)), "a.nrrd", "outside the scan"),
        (lambda path: np.save(path, TUMOR), "a.npy", "Only one"),
        (Image.fromarray(TUMOR[4]).save, "a.png", "`slice`"),
    ],
)
def test_mask_with_ambiguous_position_raises(tmp_path, mask, name, cause):
    with pytest.raises(ScanError, match=cause):
        write_case(tmp_path, mask, name).read_mask()


def test_picture_mask_labels_the_slice_in_cases_csv(tmp_path):
    (tmp_path / "cases.csv").write_text("case,slice,spacing_mm\na,2,3")
    case = write_case(tmp_path, Image.fromarray(TUMOR[4]).save, "a.png")
    assert np.array_equal(case.read_mask(), TUMOR[4])
    assert case.read_volume().spacing_mm == (2, 3, 3)


def test_pictures_are_aligned_edge_to_edge(tmp_path):
    radiograph = Volume(np.zeros((1, 20, 24), np.uint8))
    assert np.array_equal(
        align_mask(Volume(TUMOR[4:5]), radiograph).mask(), np.kron(TUMOR[4], [[1, 1]] * 2)
    )
    with pytest.raises(ValueError, match="aspect ratio"):
        align_mask(Volume(TUMOR[4:5, :5]), radiograph)
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(TUMOR[4]), path := tmp_path / "a.nii")
    assert np.array_equal(align_mask(read_volume(path), Volume(BODY[:1])).mask(), TUMOR[4])
    nibabel.Nifti1Image(TUMOR[4], np.eye(4)).to_filename(path)
    with pytest.raises(ValueError, match="which of the mask's axes"):
        align_mask(read_volume(path), Volume(BODY[:1]))


@pytest.mark.parametrize(
    ("shape", "steps", "cause"),
    [
        ((30, 50), (1, 1, 1), "50 x 30 pixels but the scan 64 x 48"),
        ((30, 50), (0.5, 0.5, 1), "50 x 30 pixels but the scan 64 x 48"),
        ((30, 50, 5), (0.5, 0.5, 2), "50 x 30 pixels but the scan 64 x 48"),
        ((48, 64, 5), (1, 1, 1), "5 slices and the scan 1, .* the scan's slices only"),
        ((64, 48), (-1, -1, 1), "Swap its rows and columns"),
        ((64, 48), (1, 1, 1), "which of the mask's axes"),
        ((1, 32, 24), (1, 1, 1), "which of the mask's axes"),
        ((48, 64), (0.5, 0.5, 1), "which of the mask's axes"),  # as shown, it is upside down
    ],
)
def test_nifti_mask_on_png_error_names_the_cause(tmp_path, shape, steps, cause):
    Image.new("L", (48, 64)).save(tmp_path / "a.png")
    mask = nibabel.Nifti1Image(np.ones(shape, np.uint8), np.diag([*steps, 1]))
    mask.to_filename(tmp_path / "a_mask.nii.gz")
    with pytest.raises(ScanError, match=cause):
        list_cases(tmp_path)[0].read_mask()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
@pytest.mark.parametrize("labeled_slices", [(1, 4), (0, 2, 5), (3,), (0, 1, 2, 3, 4, 5)])
@pytest.mark.parametrize("states_step", [True, False])
def test_sparse_seg_is_aligned_with_its_series(tmp_path, kind, labeled_slices, states_step):
    labels = np.zeros_like(TUMOR)
    labels[list(labeled_slices)] = TUMOR[4]
    labels[labeled_slices[-1], 8:, 8:] = 1
    files = write_series(tmp_path / "images/a", make_itk_image(BODY, degrees=(12, 0, 0)))
    seg = make_seg(files, labels, kind)
    if not states_step:
        seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].pop(
            "SpacingBetweenSlices", 0
        )
    save(tmp_path / "masks/a.dcm", seg)
    assert np.array_equal(list_cases(tmp_path)[0].read_volume("masks").values, labels)


@pytest.mark.parametrize("sine", [0.28, -0.28])
def test_itk_mask_aligns_with_a_tilted_series(tmp_path, sine):
    plane = [1, 0, 0, 0, 0.96, sine]
    directory = write_stack(
        tmp_path / "s", depths=range(7, 37, 5), plane=plane, PixelSpacing=[1, 1]
    )
    original = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(directory))
    mask, scan, path = (
        SimpleITK.GetImageFromArray(TUMOR),
        read_volume(directory),
        tmp_path / "m.nrrd",
    )
    mask.CopyInformation(original)
    for variant in (mask, mask[2:5, 1:6, 1:5], SimpleITK.DICOMOrient(mask, "RAS")):
        SimpleITK.WriteImage(variant, path)
        assert np.array_equal(align_mask(read_volume(path), scan).values, TUMOR)
    assert np.prod(scan.spacing_mm) == pytest.approx(5 * 0.96)
    mask.SetSpacing((1, 1, 3))
    SimpleITK.WriteImage(mask, path)
    with pytest.raises(ValueError, match="gantry tilt"):
        align_mask(read_volume(path), scan)
