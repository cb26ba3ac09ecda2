"""Morphology and the active contour."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage as ndi

from lungkit import lungs
from lungkit.lungs.postprocessing import _dilate_or_erode
from lungkit.metrics import dice


@pytest.mark.parametrize("steps", [1, 2, 4])
def test_dilation_and_erosion_match_scipy(steps):
    sparse = np.random.default_rng(0).random((40, 31)) < 0.02
    dilated, eroded = (
        _dilate_or_erode(sparse, steps, np.logical_or),
        _dilate_or_erode(~sparse, steps, np.logical_and),
    )
    np.testing.assert_array_equal(dilated, ndi.binary_dilation(sparse, iterations=steps))
    np.testing.assert_array_equal(eroded, ndi.binary_erosion(~sparse, iterations=steps))


def test_active_contour_recovers_an_eroded_mask():
    rows, columns = np.indices((128, 128))
    ellipses = np.hypot((rows - 55) / 38, (abs(columns - 64) - 27) / 16) < 1
    ripple = 0.02 * np.cos(rows / 9) + columns / 9000
    image = (0.8 - 0.5 * ellipses + ripple).astype(np.float32)
    chest = replace(lungs.flatten_chest(image), ranks=lungs.equalize(image), spine=64)  # untrimmed
    eroded = ndi.binary_erosion(ellipses, iterations=4)
    assert dice(ellipses, lungs.clean_up(eroded, chest, snap=False) > 0.5) < 0.85
    assert dice(ellipses, lungs.clean_up(eroded, chest) > 0.5) > 0.94
