import math

import numpy as np
import pytest

import lungkit as lk
from lungkit.cohorts import load_cohort
from lungkit.data import Scan, resize
from lungkit.denoising import add_impulses
from lungkit.metrics import dice
from lungkit.metrics.tissues import tissue_dice
from lungkit.tissues import (
    REFINEMENTS,
    find_lesion,
    refine_tissues,
)
from tests.tissues.phantom import PHANTOM, RINGS


@pytest.fixture(scope="module")
def healthy():
    return lk.load_sample("healthy_brain")


@pytest.fixture(scope="module")
def unrefined(healthy):
    return lk.cluster_tissues(healthy, 3, None)


@pytest.mark.parametrize("refine", REFINEMENTS)
def test_each_refinement_is_accurate_and_reproducible(healthy, unrefined, refine):
    refined = refine_tissues(unrefined, refine)
    assert tissue_dice(healthy.mask, refined.labels) > 0.9
    assert np.array_equal(refined.labels, refine_tissues(unrefined, refine).labels)
    assert np.array_equal(refined.brain, unrefined.brain)
    assert (np.diff([healthy.pixels[refined.labels == k].mean() for k in (1, 2, 3)]) > 0).all()
    assert refined.centers.shape == (3, 2) and refined.damage_index == 0


@pytest.mark.slow
def test_a_healthy_slice_has_three_to_five_clusters(healthy):
    assert {lk.cluster_tissues(healthy, rng=seed).n_clusters for seed in range(3)} <= {3, 4, 5}


@pytest.mark.parametrize("image", [PHANTOM, (PHANTOM * 255).astype("u1"), np.dstack([PHANTOM] * 3)])
def test_phantom_gives_its_three_levels_from_dark_to_bright(image):
    before = image.copy()
    assert np.array_equal(lk.cluster_tissues(image).labels, RINGS)
    assert np.array_equal(image, before)


@pytest.mark.slow
def test_labels_are_robust_to_impulses_and_image_size(healthy):
    clean = lk.cluster_tissues(healthy, 3).labels
    noisy = lk.cluster_tissues(add_impulses(healthy, 0.1), 3).labels
    large = lk.cluster_tissues(resize(healthy.pixels, 2 * np.array(clean.shape)), 3).labels
    assert tissue_dice(clean, noisy) > 0.95
    assert tissue_dice(clean, large[::2, ::2]) > 0.9


@pytest.mark.parametrize("name", ["brain1", "brain2"])
def test_damage_index_matches_a_real_tumor(name):
    scan = lk.load_sample(name)
    tissues = lk.cluster_tissues(scan)
    assert dice(scan.mask, tissues.lesion) > 0.75
    assert tissues.damage_index == pytest.approx(scan.mask.sum() / tissues.brain.sum(), rel=0.35)
    assert tissues.finding == f"lesion in {tissues.damage_index:.1%} of the brain"
    assert not find_lesion(scan.pixels, tissues.brain, min_excess=2).any()


def test_finding_states_that_no_lesion_was_found(unrefined):
    assert (unrefined.finding, unrefined.damage_index) == ("no lesion found", 0)


@pytest.mark.slow
def test_shipped_table_matches_the_method():
    shipped = lk.data.load_results("tissues_brain_template").set_index("case")
    report = lk.evaluate(
        lambda image: lk.cluster_tissues(image, 3), "brain_template", task="tissues", jobs=1
    )
    table = report.table.set_index("case")
    assert list(table.index) == list(shipped.index)
    assert table.dice.to_numpy() == pytest.approx(shipped.dice_tlbo, abs=0.02)
    assert table.dice.mean() == pytest.approx(shipped.dice_tlbo.mean(), abs=0.004)
    assert table.fluid_dice.mean() == pytest.approx(shipped.fluid_dice.mean(), abs=0.02)


@pytest.mark.slow
def test_each_center_lies_in_its_tissue_and_not_in_a_corner():
    for case in load_cohort("brain_template")[::2]:
        tissues = lk.cluster_tissues(case.read_scan(), 3)
        truth = case.read_mask()[tissues.brain]
        for tissue, center in enumerate(tissues.centers, start=1):
            closest = np.linalg.norm(tissues.features - center, axis=1).argsort()[:100]
            assert np.bincount(truth[closest]).argmax() == tissue
        assert math.dist(tissues.centers[0], tissues.features.min(axis=0)) > 0.02


@pytest.mark.slow
def test_the_svm_scores_the_same_at_twice_the_size():
    differences = []
    for case in load_cohort("brain_template")[::3]:
        image, truth = case.read_scan().pixels, case.read_mask()
        small = lk.cluster_tissues(image, 3, "svm").labels
        large = lk.cluster_tissues(resize(image, 2 * np.array(image.shape)), 3, "svm").labels
        differences.append(
            tissue_dice(truth, small) - tissue_dice(truth.repeat(2, 0).repeat(2, 1), large)
        )
    assert np.abs(differences).mean() < 0.015


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.zeros((1, 1)), {}, "at least"),
        (np.eye(3, 5), {}, "at least"),
        (np.full((32, 32), np.nan), {}, "NaN"),
        (np.full((32, 32), 0.5), {}, "blank"),
        (PHANTOM, {"refine": "ants"}, "refine.*ants"),
        (PHANTOM, {"denoise": "median"}, "denoise"),
        (PHANTOM, {"n_clusters": 0}, "n_clusters"),
        (PHANTOM, {"brain": np.ones((3, 3))}, "shape"),
    ],
)
def test_invalid_input_is_rejected(image, options, message):
    with pytest.raises(ValueError, match=message):
        lk.cluster_tissues(image, **options)


@pytest.mark.parametrize("refine", ["tlbo", "svm"])
@pytest.mark.parametrize("axis", [0, 1])
def test_non_square_pixels_give_the_labels_of_the_resampled_slice(healthy, axis, refine):
    pixels = healthy.pixels.take(range(1, healthy.pixels.shape[axis], 3), axis)
    spacing_mm = (3.0, 1.0) if axis == 0 else (1.0, 3.0)
    resampled = resize(pixels, np.multiply(pixels.shape, spacing_mm))
    labels = lk.cluster_tissues(resampled, 3, refine, denoise=None).labels
    expected = labels.take(range(1, labels.shape[axis], 3), axis)

    tissues = lk.cluster_tissues(Scan(pixels, spacing_mm), 3, refine, denoise=None)
    np.testing.assert_array_equal(tissues.labels, expected)
    np.testing.assert_array_equal(tissues.image, pixels)
    assert len(tissues.features) == tissues.brain.sum()
    assert tissues.lesion.shape == tissues.mean_image.shape == pixels.shape
    refined = refine_tissues(tissues, "pso-seeds")
    np.testing.assert_array_equal(refined.brain, tissues.brain)
    assert tissue_dice(expected, refined.labels) > 0.9


def test_given_brain_mask_is_kept_with_non_square_pixels():
    tissues = lk.cluster_tissues(Scan(PHANTOM.astype("f4"), (1.7, 1.0)), 3, brain=RINGS > 0)
    np.testing.assert_array_equal(tissues.brain, RINGS > 0)


@pytest.mark.parametrize("name", ["film", "lung1", "lung2"])
def test_radiograph_or_chest_ct_is_refused(name):
    with pytest.raises(ValueError, match="radiograph or a chest CT"):
        lk.cluster_tissues(lk.load_sample(name).pixels)


def test_radiograph_modality_is_refused():
    with pytest.raises(ValueError, match="radiograph"):
        lk.cluster_tissues(Scan(PHANTOM.astype("f4"), modality="radiograph"))


def test_brain_mask_or_mr_modality_overrides_the_chest_guard():
    image = np.array([0, 0.1, 0.7, 0.8], np.float32)[RINGS]  # a dark center, as in a chest CT
    with pytest.raises(ValueError, match="brain="):
        lk.cluster_tissues(image, 3)
    assert lk.cluster_tissues(image, 3, brain=RINGS > 0).n_clusters == 3
    assert lk.cluster_tissues(Scan(image, modality="MR"), 3).n_clusters == 3


@pytest.mark.parametrize(
    ("refine", "options"),
    [("tlbo", {"confidence": 2}), ("svm", {"budget": 0}), ("svm", {"tolerance": -1})],
)
def test_invalid_option_is_rejected_even_if_unused(unrefined, refine, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        refine_tissues(unrefined, refine, **options)
