from dataclasses import replace

import numpy as np
import pytest

import lungkit as lk
from lungkit.data import Volume, bundled_folder, load_sample, read_volume, sample_path
from lungkit.metrics import dice
from lungkit.tumors import load_weights, segment_by_kmeans, segment_tumor
from lungkit.tumors.validation import is_air

both_methods = pytest.mark.parametrize("method", ["kmeans-watershed", "unet"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"point": (9, 2)}, "outside the 9 x 9 image"),
        ({"point": (-1, 2)}, "outside"),
        ({"point": (np.nan, 2)}, "outside"),
        ({"point": (1, 2, 3)}, "two numbers"),
        ({"point": "here"}, "two numbers"),
        ({"positive_points": (4, 4)}, "positive_points must be a sequence"),
        ({"negative_points": [(1, 1), (1,)]}, "negative_points must be a sequence"),
        ({"negative_points": [(4, 40)]}, "outside"),
        ({"negative_points": [(4, 4)]}, "both a positive point and"),
        ({"organ": "liver"}, "organ must be"),
        ({"organ": "liver", "method": "unet"}, "organ must be"),
        ({"method": "snake"}, "method must be.*classic"),
        ({"method": "unet", "model": load_weights()}, "not for the U-Net"),
        ({"method": "classic", "model": load_weights()}, "has no model"),
        ({"method": "classic", "point": None}, "Click the tumor"),
        ({"model": 3}, "model must be"),
        ({"n_clusters": 1}, "at least 2"),
        ({"n_clusters": 2.5, "method": "unet"}, "n_clusters"),
        ({"watershed": "no"}, "watershed must be"),
        ({"spacing_mm": (1, 0)}, "spacing_mm"),
        ({"spacing_mm": (1, 1, 1)}, "spacing_mm"),
        ({"image": np.ones((1, 1))}, "at least 3 x 3"),
        ({"image": np.ones((3, 3000)), "point": None}, "too narrow"),
        ({"image": np.full((9, 9), np.nan)}, "NaN"),
        ({"image": Volume(np.ones((4, 9, 9)))}, "three numbers"),
        ({"image": np.ones((4, 9, 9)), "point": (4, 5, 5)}, "outside the 4 x 9 x 9"),
        ({"image": np.ones((4, 9, 9)), "point": (-1, 5, 5)}, "outside"),
    ],
)
def test_invalid_argument_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        segment_tumor(**{"image": np.eye(9), "point": (4, 4), **arguments})


@both_methods
@pytest.mark.parametrize("name", ["lung1", "lung2", "healthy_brain", "brain1"])
def test_search_of_a_volume_asks_for_a_click(name, method):
    with pytest.raises(ValueError, match="Click the tumor"):
        segment_tumor(read_volume(sample_path(name)), method=method)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lung1", "lung2"])
def test_search_of_any_ct_slice_asks_for_a_click(name):
    volume = read_volume(sample_path(name))
    for scan in map(volume.scan, range(volume.count())):
        for image in scan, scan.values, scan.pixels, scan.window(-600, 1500):
            with pytest.raises(ValueError, match=r"CT image\. Click the tumor"):
                segment_tumor(image)


@pytest.mark.parametrize("segment", [segment_tumor, segment_by_kmeans])
def test_search_of_a_radiograph_or_a_patch_asks_for_a_click(segment):
    radiograph = lk.load_cohort("nih")[0].read_scan().pixels
    patches = [
        load_sample("brain1").pixels[90:190, 90:190],
        lk.load_cohort("lung_ct")[0].read_scan(),
    ]
    for image in load_sample("film"), np.pad(radiograph.T, 60), 1 - radiograph, *patches:
        with pytest.raises(ValueError, match="Click the tumor"):
            segment(image)


def test_stated_modality_or_organ_overrides_the_pixels():
    scan = load_sample("brain1")
    with pytest.raises(ValueError, match="PET image"):
        segment_tumor(replace(scan, modality="PET"))
    with pytest.raises(ValueError, match="CT image"):
        segment_tumor(scan, organ="lung")
    assert segment_tumor(scan.pixels[100:160, 140:200], organ="brain").shape == (60, 60)


def test_volume_of_one_slice_is_searched():
    scan = load_sample("brain1")
    assert dice(scan.mask, segment_tumor(Volume(scan.pixels[None]))[0]) > 0.75


def test_lung_is_air_and_a_tumor_is_not():
    scan = load_sample("lung1")
    assert is_air(scan.pixels, (scan.values > -950) & (scan.values < -850))
    assert not is_air(scan.pixels, scan.mask)


def test_ct_without_hounsfield_units_is_refused_from_the_neck_to_the_abdomen():
    with np.load(bundled_folder("data_samples") / "scans" / "chest_ct.npz") as file:
        densities = file["soft_tissue"].astype(float) + file["bone"]
    for pixels in densities[::6]:
        with pytest.raises(ValueError, match="Click the tumor"):
            segment_tumor(pixels)
