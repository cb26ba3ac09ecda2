"""Loading cohorts, selecting cases, and splitting by patient."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lungkit as lk
from lungkit.cohorts import bundled_cohorts, patient_folds
from lungkit.data import bundled_folder
from tests.cohorts.helpers import write_cohort

SIZES = {"brain_t1c": 200, "lung_ct": 101, "brain_healthy": 61, "hannover": 60, "nih": 142}
SIZES |= {"brain_template": 14, "chest_pairs": 27, "chest_warps": 33, "brain_t1c_types": 598}


@pytest.fixture(scope="module")
def brains():
    return lk.load_cohort("brain_t1c")


@pytest.mark.slow
@pytest.mark.parametrize("name", bundled_cohorts())
def test_every_bundled_case_opens_and_is_credited(name):
    cohort = lk.load_cohort(name)
    assert len(cohort) == SIZES.get(name, 5)
    for case in cohort:
        shape = case.read_scan().pixels.shape
        assert name in ("nih", "chest_warps") or case.read_mask().shape == shape
    assert f"`{name}`" in (bundled_folder("data_samples") / "README.md").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["brain_t1c", "lung_ct", "brain_healthy", "nih"])
def test_the_bundled_pixels_are_the_originals(data_dir, name):
    originals = lk.load_cohort(data_dir / name)
    for case in lk.load_cohort(name)[::10]:
        assert np.array_equal(case.read_scan().pixels, originals[case.name].read_scan().pixels)


def test_where_slices_and_sample_select_the_expected_cases(brains):
    assert len(brains.where(type="glioma")) == 100
    assert len(brains.where(type="glioma", group=6)) == 20
    assert list(brains.where(held_out=True)) == [case for case in brains if case.held_out]
    assert list(brains[10:20]) == list(brains)[10:20]
    assert brains["t1c_4"] is brains[0]
    subset = brains.sample(7, rng=1)
    assert len(subset.patients) == 7
    assert subset == brains.where(lambda case: case.patient in subset.patients)
    with pytest.raises(ValueError, match=r"no 'kind'.*type"):
        brains.where(kind="glioma")


def test_splits_and_folds_share_no_patient_and_lose_no_case(brains):
    folds = brains.folds(4)
    for training, test in [*folds, brains.split(), brains.split(0.001), brains.split(0.5, rng=3)]:
        assert training and test and len(training) + len(test) == len(brains)
        assert set(training.patients).isdisjoint(test.patients)
    assert sorted(case.name for _, test in folds for case in test) == sorted(c.name for c in brains)


def test_unknown_patients_cannot_be_split():
    with pytest.raises(ValueError, match="both sides"):
        lk.load_cohort("lung_ct").split()


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.sampled_from("abcdefgh"), max_size=30), st.integers(2, 4), st.integers(0, 9))
def test_a_patient_has_one_fold_and_no_fold_is_empty(patients, count, rng):
    patients = [*patients, *"wxyz"]
    folds = patient_folds(patients, count, rng=rng)
    assert len(set(zip(patients, folds, strict=True))) == len(set(patients))
    assert set(folds) == set(range(count))


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match="brain_t1c, brain_t1c_types, brain_template"):
        lk.load_cohort("brains")


def test_a_generator_seeds_the_folds(brains):
    first, second = (brains.folds(3, rng=np.random.default_rng(1)) for _ in range(2))
    assert first == second != brains.folds(3, rng=np.random.default_rng(2))


def test_spellings_of_a_patient_stay_on_one_side_of_every_split(tmp_path):
    write_cohort(tmp_path, images=dict.fromkeys("abcd", np.eye(4)))
    (tmp_path / "cases.csv").write_text("case,patient\na,Ann\nb,007\nc,ANN\nd,7\n")
    cohort = lk.load_cohort(tmp_path)
    for pair in [cohort.split(), *cohort.folds(2)]:
        assert {"".join(case.name for case in part) for part in pair} == {"ac", "bd"}
    assert [case.name for case in cohort.where(patient="ann")] == ["a", "c"]
    assert patient_folds(["Ann", "007", "ANN", "7"], 2).tolist() in ([0, 1, 0, 1], [1, 0, 1, 0])
    with pytest.raises(ValueError, match="2 patients"):
        patient_folds(["Ann", "007", "ANN", "7"], 3)
