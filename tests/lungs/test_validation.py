"""Rejecting rotated radiographs and lateral views."""

import numpy as np
import pytest
from scipy import ndimage as ndi

from lungkit.cohorts import load_cohort
from lungkit.cohorts.failures import call_or_default
from lungkit.data import project_chest
from lungkit.lungs import NoLungsFound, segment_lungs
from lungkit.lungs.validation import compute_orientation_scores, compute_symmetry

for_each_method = pytest.mark.parametrize("method", ["unet", "threshold-svm"])
# Each transform, and the k for which np.rot90 makes its result upright.
ROTATIONS = [
    (np.flipud, 2),
    (np.flip, 2),
    (np.rot90, 3),
    (lambda image: np.rot90(image, 3), 1),
    (np.transpose, 3),
]


@pytest.fixture(scope="module")
def radiographs():
    cases = [
        *load_cohort("hannover").where(held_out=True),
        *load_cohort("nih").where(held_out=True),
    ]
    return [case.read_scan().pixels for case in cases]


def is_accepted(image, method):
    return call_or_default(None, segment_lungs, image, method) is not None


def test_stripes_sloping_down_from_the_midline_score_one():
    rows, columns = np.indices((128, 128))
    stripes = np.sin((rows - abs(columns - 63.5)) / 2)
    np.testing.assert_allclose(compute_orientation_scores(stripes), [1, 0, -1, 0], atol=0.05)


def test_symmetry_is_a_correlation_about_the_best_axis():
    noise = np.random.default_rng(0).random((128, 128))
    assert compute_symmetry(np.roll(noise + noise[:, ::-1], 9, axis=1)) == pytest.approx(1)
    assert compute_symmetry(noise) < 0.3


@for_each_method
@pytest.mark.parametrize(("rotate", "k"), ROTATIONS)
def test_error_for_a_rotated_image_names_the_correcting_rotation(method, rotate, k, radiograph):
    with pytest.raises(NoLungsFound, match=rf"np.rot90\(image, {k}\)"):
        segment_lungs(rotate(radiograph), method)
    assert is_accepted(np.rot90(rotate(radiograph), k), method)


@pytest.mark.slow
@for_each_method
def test_real_radiographs_are_accepted_upright_or_mirrored_and_rejected_rotated(
    method, radiographs
):
    upright = [is_accepted(image[:, :: (-1) ** i], method) for i, image in enumerate(radiographs)]
    rotated = [
        is_accepted(ROTATIONS[i % len(ROTATIONS)][0](image), method)
        for i, image in enumerate(radiographs)
    ]
    assert np.mean(upright) >= 0.97
    assert np.mean(rotated) <= 0.05


@for_each_method
@pytest.mark.parametrize("degrees", [-15, 15])
def test_tilted_patient_is_accepted(method, degrees, radiograph):
    assert is_accepted(ndi.rotate(radiograph, degrees, reshape=False, order=1), method)


@pytest.mark.slow
@for_each_method
@pytest.mark.parametrize("angle", [85, 90, 95, 270])
def test_lateral_view_is_rejected(method, angle):
    view = project_chest(angle).film
    for padded in (view, view[:320, 110:430]):
        with pytest.raises(NoLungsFound, match="frontal"):
            segment_lungs(padded, method)
