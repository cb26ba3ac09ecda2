import pytest
from scipy.ndimage import rotate

import lungkit as lk
from lungkit.anatomy import brain_mask
from lungkit.cohorts import load_cohort
from lungkit.data import Scan
from lungkit.metrics import dice
from lungkit.tissues import (
    find_lesion,
)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["brain_healthy", "brain_template"])
def test_healthy_cohorts_have_no_lesion(name):
    for case in load_cohort(name):
        image = case.read_scan().pixels
        assert not find_lesion(image, brain_mask(image)).any(), case.name


@pytest.mark.parametrize("tilt", [-12, 0, 9])
def test_a_tilted_healthy_brain_has_no_lesion(tilt):
    image = rotate(lk.load_sample("healthy_brain").pixels, tilt, order=1)
    assert not find_lesion(image, brain_mask(image)).any()


def test_lesion_respects_non_square_pixels():
    scan = lk.load_sample("brain2")
    brain = brain_mask(scan)
    expected = find_lesion(scan, brain)[:, 1::3]
    actual = find_lesion(Scan(scan.pixels[:, 1::3], (1.0, 3.0)), brain[:, 1::3])
    assert dice(expected, actual) > 0.85
