"""Candidate detection and segmentation, against SciPy, scikit-image and known shapes."""

import numpy as np
import pytest
from scipy import ndimage as ndi
from skimage.feature import hessian_matrix, hessian_matrix_eigvals

from lungkit.filters import blur
from lungkit.metrics import dice
from lungkit.metrics.froc import compute_distances
from lungkit.nodules import enhance_nodules, find_candidates, outline_candidates
from lungkit.nodules.candidates import compute_curvatures, extract_patches
from tests.nodules.phantoms import SHAPE, make_candidate, make_chest, make_sphere


def test_blur_and_curvatures_match_scipy_and_scikit_image():
    image = np.random.default_rng(0).random((70, 80), np.float32)
    inner = np.s_[20:-20, 20:-20]
    np.testing.assert_allclose(blur(image, 3)[inner], ndi.gaussian_filter(image, 3)[inner], 1e-3)
    expected = -9 * hessian_matrix_eigvals(hessian_matrix(image, 3, use_gaussian_derivatives=False))
    for ours, theirs in zip(compute_curvatures(image, 3), expected, strict=True):
        np.testing.assert_allclose(ours[inner], theirs[inner], atol=1e-4)


def test_enhancement_is_higher_on_a_faint_sphere_than_on_a_bright_rib():
    image = make_sphere(40, 80, 14, 0.5)
    image[110:122] += 1
    enhanced = enhance_nodules(image, np.ones(SHAPE, bool), 14)
    assert enhanced[40, 80] > 10 * abs(enhanced[116, 80])


@pytest.mark.parametrize("diameter", [6, 12, 24, 40, 55])
def test_a_sphere_of_any_size_is_found_and_measured(diameter):
    chest = make_chest(make_sphere(80, 70, diameter, 1.5))
    candidates = find_candidates(chest)
    distances = compute_distances(candidates.points, [(80, 70)])[:, 0]
    assert distances.min() <= max(2, diameter / 10)
    measured = outline_candidates(chest, candidates).diameters[distances.argmin()]
    assert measured == pytest.approx(diameter, rel=0.25)


def test_watershed_merges_two_maxima_of_a_nodule_and_excludes_its_neighbor():
    nodule = make_sphere(80, 80, 22, 0.7) + make_sphere(75, 80, 8) + make_sphere(85, 80, 8)
    chest, candidates = make_chest(nodule + make_sphere(80, 97, 14)), make_candidate(80, 80, 22)
    outlines = outline_candidates(chest, candidates)
    truth = extract_patches(nodule, candidates.points, outlines.pixel_mm)[0] > 0.3
    region, basins = outlines.regions[0], outlines.basins[0]
    assert len(np.unique(basins[region])) >= 2
    assert dice(truth, region) > 0.9 > dice(truth, basins > 0) + 0.05
