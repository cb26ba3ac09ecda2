import math
from itertools import pairwise

import numpy as np
import pytest
from skimage.segmentation import flood

from lungkit.tissues import (
    SeedRegions,
    center_cost,
    memberships,
    svm_reassign,
)


def test_center_cost_matches_a_loop_over_mixtures():
    rng = np.random.default_rng(0)
    points, weights, centers = rng.random((30, 2)), rng.random(30), rng.random((4, 2))
    ordered = centers[centers[:, 0].argsort()]
    prototypes = [(center, 0) for center in centers]
    prototypes += [
        (a + t * (b - a), 0.1**2) for a, b in pairwise(ordered) for t in (0.25, 0.5, 0.75)
    ]
    costs = [
        min(np.sum((z - prototype) ** 2) + penalty for prototype, penalty in prototypes)
        for z in points
    ]
    expected = 1e4 * np.average(costs, weights=weights) / math.dist(ordered[0], ordered[-1]) ** 0.5
    cost = center_cost(points, weights, penalty=0.1, separation=0.5)
    assert cost(centers.reshape(1, -1)) == pytest.approx([expected])


def test_memberships_sum_to_one_and_equal_one_at_a_center():
    centers = np.random.default_rng(0).random((4, 2))
    assert memberships(centers, centers, fuzziness=1.01) == pytest.approx(np.eye(4))
    assert memberships(centers + 0.1, centers).sum(axis=1) == pytest.approx(1)


def test_region_growing_and_its_fitness_match_flood_fill():
    gray = (np.random.default_rng(0).integers(8, 12, (20, 30)) / 32).astype("f4")
    seeds = [(3, 4), (15, 22), (3, 4), (10, 10)]
    floods = [flood(gray, seed, tolerance=0.04, connectivity=1) for seed in seeds]
    covered, particle = np.any(floods, axis=0), np.ravel(seeds).astype(float)
    for sizes in (None, (0, 0.5)):
        regions = SeedRegions(gray, gray > 0, spread=0.04, sizes=sizes, weights=(2, 3))
        counted = {f.tobytes() for f in floods if sizes is None or f.mean() < 0.5}
        assert np.array_equal(regions.grow(particle) > 0, covered)
        assert regions.cost(particle[None]) == pytest.approx(2 / covered.mean() + 12 / len(counted))


@pytest.mark.parametrize("least_squares", [False, True])
def test_svm_changes_only_the_uncertain_labels(least_squares):
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 3, 300)
    features = (3 * truth[:, None] + rng.normal(0, 0.3, (300, 2))).astype("f4")
    confident = np.arange(300) < 200
    truth[0] = (truth[0] + 1) % 3  # confident, so it stays although it is wrong
    labels = np.where(confident, truth, 0)
    result = svm_reassign(features, labels, confident, least_squares=least_squares)
    assert np.array_equal(result, truth)
