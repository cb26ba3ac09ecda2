"""The geometry of the network's maps."""

import numpy as np
import pytest
import torch

from lungkit.nodules.network import find_score_peaks, limit_contrast, network_maps
from tests.nodules.phantoms import SHAPE, make_sphere


def test_the_maps_are_aligned_with_the_input_and_limited_to_the_region():
    def average_cells(images, positions):
        return torch.nn.functional.avg_pool2d(torch.cat([images, 0 * images + np.log(2)], 1), 4)

    images = np.stack([make_sphere(71, 93, 20, falloff=2)] * 2)
    region = np.zeros(SHAPE, bool)
    region[43:120, 50:131] = True
    maps = network_maps([average_cells], images, np.zeros((3, *SHAPE), np.float32), region)
    peaks = find_score_peaks(*maps)
    assert peaks.points[0] == pytest.approx((71, 93), abs=1)
    assert peaks.diameters[0] == pytest.approx(30)
    np.testing.assert_array_equal(np.isfinite(maps[0]), region)


def test_only_a_very_bright_opacity_is_dimmed_and_always_to_the_same_contrast():
    faint, region = make_sphere(35, 35, 14, 0.6), np.ones(SHAPE, bool)
    dim, bright = (
        limit_contrast((faint + make_sphere(115, 115, 14, contrast))[None], region)[0]
        for contrast in (3, 9)
    )
    np.testing.assert_allclose(bright[:70, :70], faint[:70, :70], atol=1e-5)
    assert bright[115, 115] == pytest.approx(dim[115, 115], rel=0.02)
    assert 0.5 < bright[115, 115] < 1
