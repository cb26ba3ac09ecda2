import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from lungkit.tissues import (
    crossover,
    genetic_clustering,
    mutate,
    roulette,
    toy_points,
)


def test_repeated_points_act_as_weights():
    points, _ = toy_points("four blobs")
    counts = np.random.default_rng(0).integers(1, 4, len(points))
    weighted = genetic_clustering(points, counts, generations=2)
    repeated = genetic_clustering(np.repeat(points, counts, axis=0), generations=2)
    assert np.array_equal(np.repeat(weighted.labels, counts), repeated.labels)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["four blobs", "six blobs"])
def test_finds_k_of_separate_blobs_in_nine_of_ten_seeds(name):
    points, truth = toy_points(name)
    cluster_counts = [len(genetic_clustering(points, rng=seed).centers) for seed in range(10)]
    assert cluster_counts.count(truth.max() + 1) >= 9


@pytest.mark.slow
def test_inherited_means_and_seeding_raise_the_fitness():
    points, _ = toy_points("four blobs")
    plain, with_means = (
        genetic_clustering(points, seeding=False, inherit_means=inherit)
        for inherit in (False, True)
    )
    genes = {tuple(center) for member in plain.generations[0].population for center in member}
    assert genes <= set(map(tuple, points))
    assert 2 * plain.history[0] < plain.history[-1] < with_means.history[-1]
    assert genetic_clustering(points).history[0] > plain.history[-1]


def test_without_mutation_or_means_no_new_center_appears():
    points, _ = toy_points("four blobs")
    run = genetic_clustering(points, seeding=False, inherit_means=False, mutation_rate=0)
    first, last = ({tuple(c) for c in np.vstack(run.generations[i].population)} for i in (0, -1))
    assert last < first


@pytest.mark.slow
def test_wedges_need_line_symmetry():
    points, _ = toy_points("three wedges")
    assert len(genetic_clustering(points, symmetry="line").centers) == 3
    assert len(genetic_clustering(points, symmetry="point").centers) > 3


@pytest.mark.parametrize("name", ["large and small", "ring, bar and blob"])
def test_symmetry_clusters_unequal_shapes_better_than_kmeans(name):
    points, truth = toy_points(name)
    k = truth.max() + 1
    assert adjusted_rand_score(truth, genetic_clustering(points, n_clusters=k).labels) > 0.9
    assert adjusted_rand_score(truth, KMeans(k, random_state=0).fit_predict(points)) < 0.7


@pytest.mark.parametrize("cuts", [1, 2])
@pytest.mark.parametrize("n_clusters", [None, 3])
def test_best_fitness_never_falls_and_lengths_stay_in_range(cuts, n_clusters):
    points, _ = toy_points("three wedges")
    options = {"size": 7, "generations": 6, "mutation_rate": 0.5, "max_clusters": 5}
    run = genetic_clustering(points, n_clusters=n_clusters, cuts=cuts, **options)
    assert len(run.history) == 7 and (np.diff(run.history) >= 0).all()
    assert {len(generation.population) for generation in run.generations} == {7}
    lengths = {len(member) for generation in run.generations for member in generation.population}
    assert lengths == ({3} if n_clusters else {2, 3, 4, 5})


def test_roulette_is_in_proportion_to_fitness():
    parents = roulette(np.array([1.0, 0, 3]), 4000, np.random.default_rng(0))
    assert np.bincount(parents) / 4000 == pytest.approx([0.25, 0, 0.75], abs=0.02)


@pytest.mark.parametrize("cuts", [1, 2])
def test_crossover_keeps_every_center_whole(cuts):
    rng, genes = np.random.default_rng(0), np.arange(16.0).reshape(8, 2)
    pairs = [crossover(genes[:3], genes[3:], rng, cuts=cuts) for _ in range(30)]
    assert all(sorted(np.vstack(pair).tolist()) == genes.tolist() for pair in pairs)
    assert len({len(first) for first, _ in pairs}) > 2


def test_mutation_moves_adds_and_drops():
    rng = np.random.default_rng(0)
    points, centers = rng.random((20, 2)), rng.random((3, 2))
    mutants = [mutate(centers, points, rng, rate=0.3, lengths=range(2, 5)) for _ in range(60)]
    assert {len(mutant) for mutant in mutants} == {2, 3, 4}
    assert any(len(mutant) == 3 and (mutant != centers).any() for mutant in mutants)
    assert np.array_equal(mutate(centers, points, rng, rate=0, lengths=range(2, 5)), centers)


@pytest.mark.parametrize(
    "options",
    [
        {"points": [1.0, 2.0]},
        {"points": [[np.nan, 0], [1, 1]]},
        {"points": np.ones((5, 2))},
        {"weights": [1, -1, 1]},
        {"n_clusters": 1},
        {"n_clusters": 4},
        {"n_clusters": 2.5},
        {"symmetry": "plane"},
        {"cuts": 3},
        {"size": 2.5},
        {"generations": -1},
        {"n_clusters": 2, "max_clusters": 1},
    ],
)
def test_rejects_bad_arguments(options):
    with pytest.raises(ValueError):
        genetic_clustering(**{"points": [[0, 0], [1, 0], [0, 2]], **options})
