"""Arrays and file writers that several test modules use."""

import numpy as np
import SimpleITK
from scipy.spatial.transform import Rotation

from lungkit.data import load_sample, read_scan, read_volume, resize
from tests.dicom_files import make_dicom, save

# Each layout lists its cases, as an image and then its masks.
LAYOUTS = {
    "apart": ["images/a.png masks/a_mask.png", "images/a_2.png", "images/b.jpg masks/B-Mask.gif"],
    "prefix": ["img/image_1.png gt/mask_1.png", "img/image_11.png gt/mask_11.png"],
    "beside": ["a.tif a_mask.tif", "b.tif", "c.nii.gz c.seg.nrrd", "d.nrrd d-label.nrrd"],
    "beside, in images": ["images/a.png images/a_mask.png"],
    "flat with masks": ["a.png masks/a.png"],
    "names that say mask": ["images/seg_1.png masks/seg_1.png", "images/1.png masks/1.png"],
    "punctuation": ["images/a-1.png masks/a-1.png", "images/a_1.png masks/a_1.png"],
    "not ascii": ["images/Zoë.png masks/Zoë_mask.png", "images/肺1.png masks/肺1.png"],
    "shenzhen": ["CXR_png/CHNCXR_0001_0.png mask/CHNCXR_0001_0_mask.png"],
    "montgomery": ["CXR_png/M_1.png ManualMask/leftMask/M_1.png ManualMask/rightMask/M_1.png"],
    "sides in masks": ["images/a.png masks/left/a.png masks/right/a.png"],
    "sides at the top": ["images/a.png leftMask/a.png rightMask/a.png"],
    "sides in names": ["images/a.png masks/a_left.png masks/a_right.png"],
    "decathlon": ["imagesTr/lung_001.nii.gz labelsTr/lung_001.nii.gz", "imagesTs/lung_002.nii.gz"],
    "nnu-net": [
        f"imagesTr/a_{n}_000{c}.nii.gz labelsTr/a_{n}.nii.gz" for n in (1, 2) for c in "01"
    ],
    "brats": [
        f"HGG/B_0{n}/B_0{n}_{s}.nii HGG/B_0{n}/B_0{n}_seg.nii"
        for n in "12"
        for s in ("t1ce", "flair")
    ],
    "brats 2023": [
        f"G-00-000/G-00-000-{s}.nii.gz G-00-000/G-00-000-seg.nii.gz" for s in ("t1c", "t2f")
    ],
    "lgg": [f"k/T_4{p}/T_4{p}_{n}.tif k/T_4{p}/T_4{p}_{n}_mask.tif" for p in "12" for n in (1, 11)],
    "kits": [f"case_0{n}/imaging.nii.gz case_0{n}/segmentation.nii.gz" for n in "12"],
    "lits": [f"volume-{n}.nii segmentation-{n}.nii" for n in "12"],
    "splits": [f"{s}/images/1.png {s}/masks/1.png" for s in ("train", "val")],
    "splits within": [f"images/{s}/1.png masks/{s}/1.png" for s in ("train", "val")],
    "directory per case": [f"p{n}/ct.nii p{n}/mask.nii" for n in "12"],
    "one directory": ["image.nii label.nii"],
    "browser": ["images/a.nii(1).gz masks/a.nii.gz"],
    "unmatched mask in a split": ["train/images/1.png", "val/images/2.png", "val/masks/1.png"],
    "unmatched mask": ["images/a.png", "masks/b.png"],
}
BODY = np.random.default_rng(0).integers(0, 250, (6, 10, 12)).astype(np.int16)
AXIAL, CORONAL = [1, 0, 0, 0, 1, 0], [1, 0, 0, 0, 0, -1]
TUMOR = np.zeros(BODY.shape, np.uint8)
TUMOR[1, 2:4, 3:5], TUMOR[4, 1:6, 2:5] = 1, 2
CT, BRAIN = load_sample("lung1"), load_sample("brain1")
RADIOGRAPH = resize(load_sample("film").pixels, (256, 256))
RADIOGRAPH = (RADIOGRAPH - RADIOGRAPH.min()) / np.ptp(RADIOGRAPH)
ROW_INDEX, COL_INDEX = np.indices((96, 128))
DISC = np.hypot(ROW_INDEX - 40, COL_INDEX - 50) < 22
WHITE = DISC * np.uint8(255)
ROWS, COLS = np.indices((40, 56))
RAMP = (ROWS * 3 + COLS) / (39 * 3 + 55)  # asymmetric under flips and rotations
RAMP_8_BIT = np.rint(RAMP * 255).astype(np.uint8)
RAMP_12_BIT = np.rint(RAMP * 4095).astype(np.uint16)
# Axes: feet to head, front to back, patient's right to left.
SIGNED_BODY = np.random.default_rng(0).integers(-1000, 1000, (5, 6, 7)).astype(np.int16)


def create_files(directory, *names):
    for name in names:
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".dcm"):
            save(path, make_dicom(np.eye(8, dtype=np.uint8)))
        else:
            path.write_text("x" * 30)  # no pixels are read


def write_slice(path, values, z=0, plane=AXIAL, **tags):
    geometry = {"ImagePositionPatient": [0, 0, z], "ImageOrientationPatient": plane}
    return save(path, make_dicom(values, **{"Modality": "CT", **geometry, **tags}))


def write_stack(directory, body=BODY, depths=range(0, 12, 2), name="IM{}", **tags):
    for index, z in enumerate(depths):
        write_slice(
            directory / name.format(index), body[index], z, **{"InstanceNumber": index + 1} | tags
        )
    return directory


def assert_reads_body(path, **selection):
    assert np.array_equal(read_volume(path, **selection).values, BODY)


def make_itk_image(values, orientation="LPS", degrees=(0, 0, 0)):
    image = SimpleITK.GetImageFromArray(values)
    image.SetSpacing((0.5, 0.75, 2))
    image.SetOrigin((-30, 12, 100))
    image.SetDirection(Rotation.from_euler("xyz", degrees, degrees=True).as_matrix().ravel())
    return SimpleITK.DICOMOrient(image, orientation)


def assert_close(actual, expected, where=..., tolerance=0.02):
    assert 0 <= actual.min() <= actual.max() <= 1
    assert np.abs(actual - expected)[where].max() < tolerance


def save_and_read_dicom(tmp_path, values, **tags):
    return read_scan(save(tmp_path / "a.dcm", make_dicom(values, **tags)))


def assert_reads(path, expected=RAMP, tolerance=1 / 500):
    pixels = read_scan(path).pixels
    assert pixels.dtype == np.float32
    np.testing.assert_allclose(pixels, expected, atol=tolerance)


def assert_planes_match(path):
    volume = read_volume(path)
    expected = {
        ("axial", None): (SIGNED_BODY[2], (2, 1)),
        ("axial", 0): (SIGNED_BODY[0], (2, 1)),
        ("coronal", 1): (SIGNED_BODY[::-1, 1], (3, 1)),
        ("sagittal", 5): (SIGNED_BODY[::-1, :, 5], (3, 2)),
    }
    for (plane, index), (values, spacing) in expected.items():
        scan = volume.scan(index, plane)
        np.testing.assert_allclose(scan.values, values, atol=0.01)
        assert scan.spacing_mm == spacing
        assert np.array_equal(volume.mask(index, plane), values)


def orient_body(orientation):
    image = SimpleITK.GetImageFromArray(SIGNED_BODY)
    image.SetSpacing((1, 2, 3))
    return SimpleITK.DICOMOrient(image, orientation)
