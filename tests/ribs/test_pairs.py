"""Reading and aligning pairs."""

import numpy as np
import pytest
from scipy import ndimage as ndi

from lungkit.cohorts import load_cohort
from lungkit.data import project_chest
from lungkit.ribs.pairs import (
    is_retouched,
    list_paired_cases,
    match_tones,
    read_pair,
    register_affine,
)
from tests.ribs.images import write_pairs


@pytest.fixture(scope="module")
def view():
    return project_chest()


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_pairs(tmp_path_factory.mktemp("pairs"))


def test_registration_undoes_a_shift_and_a_stretch(view):
    shifted = ndi.affine_transform(view.soft_tissue, [1.01, 0.995], (-4, 3.5), mode="nearest")
    before, after = (
        np.abs(image - view.soft_tissue)[view.lungs].mean()
        for image in (shifted, register_affine(view.film, shifted, view.lungs))
    )
    assert after < before / 5


def test_tone_matching_undoes_a_curve(view):
    matched = match_tones(view.soft_tissue, 0.2 + 0.7 * view.soft_tissue**2, view.lungs)
    assert np.abs(matched - view.soft_tissue)[view.lungs].mean() < 0.005


def test_distinguishes_a_retouched_copy_from_a_second_exposure(view):
    assert is_retouched(view.film, view.film - view.bone * view.lungs)
    assert not is_retouched(view.film, view.soft_tissue)


def test_cohort_without_pairs_is_rejected(directory):
    with pytest.raises(ValueError, match="soft_tissue/"):
        list_paired_cases(load_cohort(directory / "images"))


@pytest.mark.slow
def test_real_pairs_align(data_dir):
    case = next(
        case
        for case in list_paired_cases(load_cohort(data_dir / "dual_energy"))
        if "191" in case.name
    )
    pair = read_pair(case)
    assert pair.kind == "dual energy"
    assert np.corrcoef(pair.radiograph[pair.lungs], pair.soft_tissue[pair.lungs])[0, 1] > 0.85
