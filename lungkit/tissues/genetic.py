"""Clustering by a genetic algorithm whose chromosomes are lists of centers."""

from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from lungkit.data import Floats, Seed
from lungkit.tissues.symmetry import Labels, PointCloud, Symmetry

CROSSOVER_RATES = 0.9, 0.3  # in the first and the last generation
MIN_CLUSTER_FRACTION = 0.01  # smaller clusters are penalized: the Sym-index would reward outliers
KMEANS_STEPS = 2  # after the K-means++ initialization
MUTATION_SCALE = 0.3  # relative to the standard deviation of the points


@dataclass(frozen=True)
class Generation:
    """One generation: its chromosomes, their fitness, and the best one's labels."""

    population: tuple[Floats, ...]
    fitness: Floats
    labels: Labels

    @property
    def centers(self) -> Floats:
        """The fittest chromosome, shape (K, features)."""
        return self.population[self.fitness.argmax()]


@dataclass(frozen=True)
class Evolution:
    """Every generation of a run, and the number of distinct chromosomes evaluated."""

    generations: tuple[Generation, ...]
    evaluations: int

    @property
    def centers(self) -> Floats:
        """The final centers, sorted by their first feature."""
        return self.generations[-1].centers

    @property
    def labels(self) -> Labels:
        """The final cluster of each point, from 0 to K - 1."""
        return self.generations[-1].labels

    @property
    def history(self) -> Floats:
        """The best Sym-index of each generation."""
        return np.array([generation.fitness.max() for generation in self.generations])


def roulette(fitness: Floats, count: int, rng: np.random.Generator) -> Labels:
    """Draw `count` parents, each with a probability proportional to its fitness."""
    total = fitness.sum()
    return rng.choice(len(fitness), count, p=fitness / total if total else None)


def crossover(
    mother: Floats,
    father: Floats,
    rng: np.random.Generator,
    *,
    cuts: int = 1,
    aligned: bool = False,
) -> tuple[Floats, Floats]:
    """Swap the parents' tails (one cut) or middles (two), never splitting a center.

    Each parent has its own cut points, so the children differ in length from their parents,
    unless the cuts are `aligned`.
    """
    if cuts not in (1, 2):
        raise ValueError(f"cuts must be 1 or 2, got {cuts!r}.")

    def draw_segment(parent: Floats) -> tuple[int, int]:
        if cuts == 1:
            return int(rng.integers(1, len(parent))), len(parent)
        first, last = np.sort(rng.choice(len(parent) + 1, 2, replace=False))
        return first, last

    a, b = draw_segment(mother)
    c, d = (a, b) if aligned else draw_segment(father)
    return (
        np.concatenate([mother[:a], father[c:d], mother[b:]]),
        np.concatenate([father[:c], mother[a:b], father[d:]]),
    )


def mutate(
    centers: Floats, points: Floats, rng: np.random.Generator, *, rate: float, lengths: range
) -> Floats:
    """With probability `rate` per center: move it, delete it, or add one at a random point.

    If the new length would not be in `lengths`, the center is moved instead.
    """
    mutant = list(centers)
    for gene in np.flatnonzero(rng.random(len(centers)) < rate)[::-1]:
        change = rng.integers(-1, 2)
        if change == 1 and len(mutant) + 1 in lengths:
            mutant.append(rng.choice(points))
        elif change == -1 and len(mutant) - 1 in lengths:
            del mutant[gene]
        else:
            mutant[gene] = rng.laplace(mutant[gene], MUTATION_SCALE * points.std(axis=0))
    return np.array(mutant)


def genetic_clustering(
    points: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    n_clusters: int | None = None,
    max_clusters: int = 8,
    symmetry: Symmetry = "point",
    grain: float = 0.0,
    size: int = 20,
    generations: int = 15,
    cuts: int = 1,
    mutation_rate: float = 0.01,
    seeding: bool = True,
    inherit_means: bool = True,
    rng: Seed = 0,
) -> Evolution:
    """Cluster points, and choose their number of clusters, by maximizing the Sym-index.

    Parameters
    ----------
    points : (n, features) array
        Symmetry needs two or more features: on a line, every reflection has a neighbor.
    weights : (n,) array, optional
        The weight of each point.
    n_clusters, max_clusters
        A fixed K, or else the largest K to consider. The smallest is 2.
    symmetry, grain
        See `PointCloud`. Symmetry is "point", "line", or "none" for the Euclidean distance.
    size, generations
        The population size and the number of generations.
    cuts, mutation_rate
        One- or two-point crossover, whose rate falls from 0.9 to 0.3; the probability per center.
    seeding, inherit_means
        Two additions; turn both off for the paper's algorithm. The initial population comes
        from K-means++, not random points; children inherit cluster means, not the parents' centers.
    rng : int, Generator or None
        The random seed.

    Returns
    -------
    Evolution
        Every generation, with the final `centers` and `labels`.

    References
    ----------
    "A comparative review of optimisation techniques in segmentation of brain MR images",
    sections 3 and 4.

    Examples
    --------
    >>> from lungkit.tissues import toy_points
    >>> points, _ = toy_points("four blobs")
    >>> len(genetic_clustering(points).centers)
    4
    """
    cloud = PointCloud(points, weights, symmetry=symmetry, grain=grain)
    lengths = _get_allowed_lengths(n_clusters, max_clusters, len(cloud.points))
    are_integers = all(isinstance(count, int | np.integer) for count in (size, generations))
    if not (are_integers and size >= 2 and generations >= 0):
        raise ValueError(f"Expected integers size >= 2, generations >= 0: {size=}, {generations=}.")
    if cuts not in (1, 2) or not 0 <= mutation_rate <= 1:
        raise ValueError(
            f"Expected cuts of 1 or 2 and mutation_rate in [0, 1], got {cuts=}, {mutation_rate=}."
        )
    rng = np.random.default_rng(rng)
    cache: dict[bytes, _Individual] = {}

    def evaluate(centers: Floats) -> _Individual:
        centers = centers[np.lexsort(centers.T[::-1])]
        if (key := centers.tobytes()) not in cache:
            cache[key] = _evaluate_chromosome(cloud, centers)
        return cache[key]

    initial_lengths = islice(cycle(lengths), size)
    population = [evaluate(_draw_centers(cloud, k, seeding, rng)) for k in initial_lengths]
    history = [_summarize_generation(population, cloud)]
    for crossover_rate in np.linspace(*CROSSOVER_RATES, generations):
        fitness = history[-1].fitness
        parents = [member.means if inherit_means else member.centers for member in population]
        children: list[Floats] = []
        for i, j in roulette(fitness, size - size % 2, rng).reshape(-1, 2):
            pair = parents[i], parents[j]
            if rng.random() < crossover_rate:
                crossed = crossover(*pair, rng, cuts=cuts, aligned=len(lengths) == 1)
                pair = crossed if all(len(child) in lengths for child in crossed) else pair
            children += [
                mutate(child, cloud.points, rng, rate=mutation_rate, lengths=lengths)
                for child in pair
            ]
        elite = population[fitness.argmax()]
        population = [elite, *map(evaluate, children[: size - 1])]
        history.append(_summarize_generation(population, cloud))
    return Evolution(tuple(history), len(cache))


@dataclass(frozen=True)
class _Individual:
    """A chromosome with its cluster labels, its fitness and its cluster means."""

    centers: Floats
    labels: Labels
    fitness: float
    means: Floats


def _evaluate_chromosome(cloud: PointCloud, centers: Floats) -> _Individual:
    labels = cloud.assign(centers)
    smallest_fraction = np.bincount(labels, cloud.weights, len(centers)).min()
    fitness = min(1.0, smallest_fraction / MIN_CLUSTER_FRACTION) * cloud.sym_index(centers, labels)
    return _Individual(centers, labels, fitness, _compute_means(cloud, labels, centers))


def _draw_centers(cloud: PointCloud, count: int, seeding: bool, rng: np.random.Generator) -> Floats:
    """Draw `count` random points; with `seeding`, use K-means++ and a few K-means steps."""
    if not seeding:
        return rng.choice(cloud.points, count, replace=False)
    centers = rng.choice(cloud.points, 1, p=cloud.weights)
    while len(centers) < count:
        weights = cloud.weights * cdist(cloud.points, centers).min(axis=1) ** 2
        centers = np.vstack([centers, cloud.points[roulette(weights, 1, rng)]])
    for _ in range(KMEANS_STEPS):
        centers = _compute_means(cloud, cdist(cloud.points, centers).argmin(axis=1), centers)
    return centers


def _compute_means(cloud: PointCloud, labels: Labels, centers: Floats) -> Floats:
    """Return the weighted mean of each cluster; an empty cluster keeps its center."""
    weights = (labels == np.arange(len(centers))[:, None]) * cloud.weights
    totals = weights.sum(axis=1, keepdims=True)
    means = np.divide(weights @ cloud.points, totals, out=centers.copy(), where=totals > 0)
    return np.asarray(means)


def _summarize_generation(population: list[_Individual], cloud: PointCloud) -> Generation:
    fitness = np.array([member.fitness for member in population])
    labels = population[fitness.argmax()].labels[cloud.inverse]
    return Generation(tuple(member.centers for member in population), fitness, labels)


def _get_allowed_lengths(n_clusters: int | None, max_clusters: int, n_points: int) -> range:
    if not isinstance(max_clusters, int | np.integer) or max_clusters < 2:
        raise ValueError(f"max_clusters must be an integer of at least 2, got {max_clusters!r}.")
    if n_clusters is None:
        return range(2, min(max_clusters, n_points) + 1)
    if not isinstance(n_clusters, int | np.integer) or not 2 <= n_clusters <= n_points:
        raise ValueError(
            f"n_clusters must be an integer from 2 to {n_points}, the number of "
            f"distinct points, got {n_clusters!r}."
        )
    return range(n_clusters, n_clusters + 1)
