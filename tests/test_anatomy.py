import numpy as np
import pytest
from scipy import ndimage as ndi

from lungkit.anatomy import (
    body_mask,
    brain_mask,
    fill_holes,
    find_midline,
    is_chest,
    is_radiograph,
    largest_regions,
    lung_mask,
    reflect_columns,
    resample_isotropic,
)
from lungkit.cohorts import load_cohort
from lungkit.data import Scan, list_cases, load_sample, resize, resize_mask
from lungkit.metrics import dice


def test_fill_holes_agrees_with_scipy():
    mask = np.random.default_rng(0).random((40, 50)) < 0.6
    np.testing.assert_array_equal(fill_holes(mask), ndi.binary_fill_holes(mask))


def test_largest_regions_keeps_components_by_relative_area():
    mask = np.array([[1, 1, 1, 1, 0, 1, 1, 0, 1]], bool)
    assert largest_regions(mask).sum() == 4
    assert largest_regions(mask, share=0.5).sum() == 6
    assert not largest_regions(mask & False).any()


def test_skull_stripped_brain_is_kept():
    scan = load_sample("healthy_brain")
    assert brain_mask(scan)[scan.mask > 0].mean() > 0.99


def test_synthetic_skull_is_removed():
    scan = load_sample("healthy_brain")
    brain = np.pad(fill_holes(scan.mask > 0), 20)
    distance = ndi.distance_transform_edt(~brain)
    head = 0.6 * np.pad(scan.pixels, 20) + 0.9 * ((distance > 7) & (distance < 14))
    assert dice(brain, brain_mask(head)) > 0.95


@pytest.mark.parametrize("name", ["brain1", "brain2", "lung1", "lung2"])
def test_organ_mask_includes_the_tumor_and_excludes_the_body_wall(name):
    scan = load_sample(name)
    assert is_chest(scan) == name.startswith("lung")
    organ = lung_mask(scan) if is_chest(scan) else brain_mask(scan)
    body = body_mask(scan)
    assert organ[scan.mask].mean() > 0.85
    assert not (organ & ~ndi.binary_erosion(body, iterations=5)).any()


@pytest.mark.parametrize("segment", [body_mask, brain_mask, lung_mask])
@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (1, 700), (40, 30, 3)])
def test_mask_has_the_shape_of_a_degenerate_image(segment, shape):
    for image in np.zeros(shape), np.ones(shape), np.random.default_rng(0).random(shape):
        mask = segment(image)
        assert (mask.shape, mask.dtype) == (shape[:2], bool)


def test_real_skull_stripped_slices_are_kept(data_dir):
    for case in list_cases(data_dir / "brain_tissue")[::5]:
        assert brain_mask(case.read_scan())[case.read_mask() > 0].mean() > 0.98


@pytest.mark.parametrize(("name", "segment"), [("brain1", brain_mask), ("lung2", lung_mask)])
def test_non_square_pixels_give_the_mask_of_the_resampled_slice(name, segment):
    image = load_sample(name).pixels
    scan = Scan(image[2::4], spacing_mm=(4.0, 1.0))
    resampled = resize(scan.pixels, image.shape)
    assert dice(resize_mask(segment(resampled), scan.pixels.shape), segment(scan)) > 0.99
    assert dice(segment(image)[2::4], segment(scan)) > 0.93
    assert is_chest(scan) == is_chest(image)


def test_extreme_aspect_ratio_is_rejected():
    with pytest.raises(ValueError, match="spacing_mm"):
        resample_isotropic(Scan(np.zeros((100, 100), np.float32), spacing_mm=(1e6, 1.0)))


def test_reflection_about_the_midline_preserves_a_symmetric_image():
    image = np.pad([[1, 2, 2, 1], [0, 3, 3, 0]], [(0, 0), (1, 4)])
    assert find_midline(image) == ndi.center_of_mass(image)[1] == 2.5
    np.testing.assert_array_equal(reflect_columns(image, 2.5), image)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("hannover", True), ("nih", True), ("brain_t1c", False), ("lung_ct", False)],
)
def test_is_radiograph_separates_radiographs_from_slices(name, expected):
    assert {is_radiograph(case.read_scan()) for case in load_cohort(name)[::15]} == {expected}
