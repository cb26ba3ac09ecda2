import numpy as np
import pytest
from scipy import ndimage

from lungkit.data import as_image, read_scan, resize
from tests.data.helpers import BRAIN, CT, RADIOGRAPH, assert_close, save_and_read_dicom

CORNERS = np.hypot(*np.ogrid[-256:256, -256:256]) > 256


@pytest.mark.parametrize("fill", [-1500, -2000, -2048, -3024])
@pytest.mark.parametrize("intercept", [0, 1024])
@pytest.mark.parametrize("order", [None, 1, 3])
def test_ct_padding_becomes_air(tmp_path, fill, intercept, order):
    clean = np.rint(CT.values) + intercept
    padded = np.where(CORNERS, fill, clean)
    if order:
        clean, padded = (ndimage.zoom(array, 0.6, order=order) for array in (clean, padded))
    inside = np.hypot(*np.indices(clean.shape) - len(clean) / 2) < 0.45 * len(clean)
    assert_close(as_image(padded), as_image(np.maximum(clean, intercept - 1024)), inside)
    np.save(tmp_path / "a.npy", padded)
    assert np.array_equal(read_scan(tmp_path / "a.npy").pixels, as_image(padded))


@pytest.mark.parametrize("scan", [CT, BRAIN], ids=["CT", "MR"])
@pytest.mark.parametrize(("value", "side"), [(8000, 1), (8000, 12), (30000, 30)])
def test_metal_is_clipped_in_pixels_and_kept_in_values(tmp_path, scan, value, side):
    values = np.rint(scan.values).astype(np.int16)
    values[100 : 100 + side, 90 : 90 + side] = value
    actual = save_and_read_dicom(tmp_path, values)
    assert_close(actual.pixels, scan.pixels, values != value)
    assert np.array_equal(actual.values, values)
    assert np.array_equal(as_image(values), actual.pixels)


@pytest.mark.parametrize("intercept", [0, 1024])
def test_saturated_12_bit_values_are_clipped(intercept):
    values = CT.values + intercept
    values[200:206, 250:256] = 3071 + intercept
    assert_close(as_image(values), CT.pixels, values < 3000)


@pytest.mark.parametrize("fill", [0, 65535])
def test_burned_in_text_does_not_set_the_range(fill):
    values = (20000 + 4000 * RADIOGRAPH).astype(np.uint16)
    values[10:30, 10:40] = fill
    assert_close(as_image(values), RADIOGRAPH, values != fill)


@pytest.mark.parametrize("background", [0, 15])
@pytest.mark.parametrize("side", [8, 20, 28, 50, 70, 90, 110, 140])
def test_small_body_is_not_an_outlier(background, side):
    values = np.abs(np.random.default_rng(0).normal(0, background, (256, 256)))
    values[90 : 90 + side, 90 : 90 + side] += resize(BRAIN.values, (side, side))
    assert_close(as_image(values), values / values.max())
