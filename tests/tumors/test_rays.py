import numpy as np
import pytest

from lungkit.tumors import cast_rays
from tests.tumors.phantoms import make_disk


def test_rays_measure_the_area_and_radius_of_a_disk():
    rays = cast_rays(make_disk((99, 99), (49, 49), 20).astype(np.float32), (49, 49))
    steps = (rays.intensities > 0.5).sum(axis=1) - 1
    assert rays.area(steps) == pytest.approx(np.pi * 20**2, rel=0.05)
    np.testing.assert_allclose(np.hypot(*(rays.outline(steps) - 49).T), 20, atol=1.5)
