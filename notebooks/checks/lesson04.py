"""Exercises and assignment of lesson 04: genetic clustering."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import lungkit as lk
from lungkit.teaching import Answer, Assignment, Exercise, Part

Array = NDArray[Any]


def symmetry_distance(z: Array, center: Array, points: Array) -> float:
    return _compute_d_sym(2 * center - z, points) * _compute_norm(z - center)


def sym_fitness(centers: Array, distances: Array) -> float:
    return float(_compute_pairwise_distances(centers).max() / (len(centers) * distances.sum()))


def spin_roulette(fitness: Array, spins: Array) -> Array:
    return np.searchsorted(np.cumsum(fitness) / fitness.sum(), spins)


def swap_tails(mother: Array, father: Array, i: int, j: int) -> tuple[Array, Array]:
    return np.vstack([mother[:i], father[j:]]), np.vstack([father[:j], mother[i:]])


def _compute_norm(vector: Array) -> float:
    return float(np.linalg.norm(vector))


def _compute_d_sym(reflection: Array, points: Array, neighbor_count: int = 2) -> float:
    return float(np.sort(np.linalg.norm(points - reflection, axis=1))[:neighbor_count].mean())


def _compute_pairwise_distances(centers: Array) -> Array:
    return np.asarray(np.linalg.norm(centers[:, None] - centers, axis=-1))


def _make_point_cases() -> list[tuple[Any, ...]]:
    few = np.array([[4.0, 1], [0, 2], [0, -2], [5, 5]])
    many = np.random.default_rng(0).normal(size=(30, 2))
    return [(few[0], np.array([2.0, 1]), few), (many[7], np.array([0.3, -0.2]), many)]


def _make_chromosome_cases() -> list[tuple[Any, ...]]:
    rng = np.random.default_rng(0)
    small = np.array([[1.0, 0], [4, 4], [1, 4]]), np.array([0.5, 1, 0.5, 2])
    # The farthest centers are not adjacent, and neither is the first or the last.
    five_centers = np.array([[0.5, 0.4], [0.1, 0.2], [0.4, 0.9], [1.0, 0.7], [0.6, 0.1]])
    return [small, (five_centers, rng.random(40))]


def _make_roulette_cases() -> list[tuple[Any, ...]]:
    rng = np.random.default_rng(0)
    small = np.array([1.0, 6, 3]), np.array([0.05, 0.2, 0.65, 0.9])
    with_zeros = np.array([0, 2.0, 0, 1, 0]), np.array([0.9, 0.1, 0.7])
    return [small, with_zeros, (rng.random(8), rng.random(50))]


def _make_parent_cases() -> list[tuple[Any, ...]]:
    mother, father = 0.5 + np.arange(6).reshape(3, 2), 10.5 + np.arange(8).reshape(4, 2)
    return [(mother, father, 1, 3), (father, mother, 2, 1), (mother, father, 2, 2)]


EXERCISES = [
    Exercise(
        symmetry_distance,
        _make_point_cases,
        "Mirror z, sort the distances from the mirror image to all points, and average two.",
        {
            "That is d_sym alone. Multiply it by the distance from z to the center.": (
                lambda z, c, points: _compute_d_sym(2 * c - z, points)
            ),
            "Average the two nearest neighbors of the mirror image, not just the nearest.": (
                lambda z, c, points: _compute_d_sym(2 * c - z, points, 1) * _compute_norm(z - c)
            ),
            "You summed the two distances. Take their mean.": (
                lambda z, c, points: 2 * symmetry_distance(z, c, points)
            ),
            "The mirror image is 2 * center - z: from z to the center, and as far again.": (
                lambda z, c, points: _compute_d_sym(c - z, points) * _compute_norm(z - c)
            ),
            "You mirrored the center through z. Mirror z through the center.": (
                lambda z, c, points: _compute_d_sym(2 * z - c, points) * _compute_norm(z - c)
            ),
            "Look for neighbors around the mirror image, not around z.": (
                lambda z, c, points: _compute_d_sym(z, points) * _compute_norm(z - c)
            ),
        },
    ),
    Exercise(
        sym_fitness,
        _make_chromosome_cases,
        "centers[:, None] - centers holds the differences between all pairs of centers.",
        {
            "Divide by K too, or more clusters would always win.": (
                lambda centers, d: sym_fitness(centers, d) * len(centers)
            ),
            "Sum the symmetry distances; do not average them.": (
                lambda centers, d: sym_fitness(centers, d) * len(d)
            ),
            "Take the root: the index uses the largest distance, not its square.": (
                lambda centers, d: (
                    sym_fitness(centers, d) * _compute_pairwise_distances(centers).max()
                )
            ),
            "That is the reciprocal: a fit chromosome has far centers and small distances.": (
                lambda centers, d: 1 / sym_fitness(centers, d)
            ),
            "Put brackets around K * E_K: both belong in the denominator.": (
                lambda centers, d: sym_fitness(centers, d) * d.sum() ** 2
            ),
        },
    ),
    Exercise(
        spin_roulette,
        _make_roulette_cases,
        "The slots end at np.cumsum(fitness) / fitness.sum(); np.searchsorted finds each spin's.",
        {
            "The wheel must end at 1: divide by the total fitness.": (
                lambda fitness, spins: np.searchsorted(np.cumsum(fitness), spins)
            ),
            "Each slot starts where the last one ends: use np.cumsum.": (
                lambda fitness, spins: np.searchsorted(fitness / fitness.sum(), spins)
            ),
            "You are off by one: a spin in the first slot picks chromosome 0.": (
                lambda fitness, spins: spin_roulette(fitness, spins) - 1
            ),
            "You count from 1, but the first slot belongs to chromosome 0.": (
                lambda fitness, spins: spin_roulette(fitness, spins) + 1
            ),
        },
    ),
    Exercise(
        swap_tails,
        _make_parent_cases,
        "Stack mother[:i] on father[j:] with np.vstack, then the two parts that are left.",
        {
            "Each parent has its own cut, i and j. That is what changes the children's K.": (
                lambda mother, father, i, j: swap_tails(mother, father, i, i)
            ),
            "Return the child that starts with the mother's centers first.": (
                lambda mother, father, i, j: swap_tails(father, mother, j, i)
            ),
            "np.append flattens the centers. Use np.vstack, so that each stays a row.": (
                lambda mother, father, i, j: tuple(map(np.ravel, swap_tails(mother, father, i, j)))
            ),
        },
    ),
]

POPULATION_SIZE = 20
MIN_PARENT_COUNT = 100  # 15 generations need about 290


class Run(NamedTuple):
    """What an answer did on one slice: its result, and the chromosomes that it scored."""

    labels: Array
    first_generation: Array
    descendants: Array
    parent_count: int


@cache
def _load_example() -> tuple[Array, Array, Array, Array]:
    """Return a slice, its brain mask, its points, and the index of each brain pixel's point."""
    image = lk.load_cohort("brain_template")["slice_21"].read_scan().pixels
    brain = lk.anatomy.brain_mask(image)
    points, _, indices = lk.tissues.distinct_points(lk.tissues.pixel_features(image, brain), 0.04)
    return image, brain, points, indices


def _run_ga(
    answer: Answer,
    compute_fitness: Callable[[Array], float],
    select_candidates: Callable[[Array], Array] | None = None,
) -> Run:
    """Run the answer with `compute_fitness(centers)` in place of the Sym-index.

    `select_candidates(fitness)` returns the only indices that the roulette wheel may pick.
    """
    chromosomes: list[Array] = []
    spin_counts: list[int] = []
    population_sizes: list[int] = []

    def score_chromosome(centers: Array, distances: Array) -> float:
        centers = np.array(centers)
        chromosomes.append(centers[centers[:, 0].argsort()])
        return compute_fitness(chromosomes[-1])

    def select_parents(fitness: Array, spins: Array) -> Array:
        spin_counts.append(np.size(spins))
        population_sizes.append(len(chromosomes))
        fitness = np.asarray(fitness)
        indices = select_candidates(fitness) if select_candidates else np.arange(len(fitness))
        return indices[np.searchsorted(np.cumsum(fitness[indices]) / fitness[indices].sum(), spins)]

    with (
        answer.patch("sym_fitness", score_chromosome),
        answer.patch("spin_roulette", select_parents),
        answer.patch("symmetry_distance", lambda z, center, points: math.dist(z, center)),  # faster
    ):
        labels = answer(_load_example()[0])
    size = population_sizes[0] if population_sizes else POPULATION_SIZE
    scored = np.reshape(chromosomes, (-1, 3, 2))
    return Run(labels, scored[:size], scored[size:], sum(spin_counts))


def _is_labeled_by(labels: Array, centers: Array) -> bool:
    """Return whether most pixels have their nearest center's label. Smoothing may change some."""
    _, brain, points, point_of_pixel = _load_example()
    expected = 1 + np.linalg.norm(points[:, None] - centers, axis=2).argmin(axis=1)
    return bool(np.mean(labels[brain] == expected[point_of_pixel]) > 0.85)


def _compute_brightness(centers: Array) -> float:
    return float(centers[..., 0].mean())


def _compute_sharp_fitness(centers: Array, sign: int) -> float:
    return math.exp(20 * sign * _compute_brightness(centers))


def _has_brighter_children(bright_run: Run, dark_run: Run) -> bool:
    """Compare the second generations, in units of the first generation's standard deviation."""
    size = len(bright_run.first_generation)
    if not (len(bright_run.descendants) and len(dark_run.descendants)):
        return False
    bright, dark = (_compute_brightness(run.descendants[:size]) for run in (bright_run, dark_run))
    return bool(bright - dark > 0.5 * bright_run.first_generation[..., 0].mean(axis=1).std())


def _scores_by_symmetry(answer: Answer) -> bool:
    scale, totals = 1e12, []

    def record_distances(centers: Array, distances: Array) -> float:
        totals.append(np.sum(distances))
        return 1.0

    with (
        answer.patch("symmetry_distance", lambda z, center, points: scale * math.dist(z, center)),
        answer.patch("sym_fitness", record_distances),
    ):
        answer(_load_example()[0])
    return len(totals) > POPULATION_SIZE and min(totals) > math.sqrt(scale)


def _labels_by_fittest(answer: Answer) -> bool:
    for sign in (1, -1):  # no clustering of intensities matches both bright and dark centers
        compute_fitness = partial(_compute_sharp_fitness, sign=sign)
        run = _run_ga(answer, compute_fitness)
        if not len(run.descendants):
            return False
        fittest = max([*run.first_generation, *run.descendants], key=compute_fitness)
        if not _is_labeled_by(run.labels, fittest):
            return False
    return True


def _selects_by_roulette(answer: Answer) -> bool:
    def rank_chromosomes(fitness: Array) -> Array:
        return np.argsort(fitness)[np.sort(fitness) > 0]

    # Three candidates, so that an answer that insists on two different parents terminates.
    bright_run = _run_ga(answer, _compute_brightness, lambda each: rank_chromosomes(each)[-3:])
    dark_run = _run_ga(answer, _compute_brightness, lambda each: rank_chromosomes(each)[:3])
    has_enough_parents = bright_run.parent_count >= MIN_PARENT_COUNT
    return has_enough_parents and _has_brighter_children(bright_run, dark_run)


def _crosses_by_swapping_tails(answer: Answer) -> bool:
    points = _load_example()[2]

    def run_with_fixed_child(quantiles: list[float]) -> Run:
        child = np.quantile(points, quantiles, axis=0)
        with answer.patch("swap_tails", lambda mother, father, i, j: (child.copy(), child.copy())):
            return _run_ga(answer, lambda centers: 1.0)

    bright_run, dark_run = map(run_with_fixed_child, ([0.7, 0.85, 0.95], [0.05, 0.15, 0.3]))
    return _has_brighter_children(bright_run, dark_run)


def _mutates_centers(answer: Answer) -> bool:
    run = _run_ga(answer, _compute_brightness)
    initial_values = run.first_generation.astype(np.float32)
    return not np.isin(run.descendants.astype(np.float32), initial_values).all()


def _keeps_fittest(answer: Answer) -> bool:
    def has_kept_favorite(index: int) -> bool:
        chromosomes: list[Array] = []

        def compute_fitness(centers: Array) -> float:
            # The advantage is too small for selection to preserve the chromosome.
            chromosomes.append(centers)
            is_favorite = len(chromosomes) > index and np.allclose(centers, chromosomes[index])
            return 1.001 if is_favorite else 1.0

        run = _run_ga(answer, compute_fitness)
        return len(run.descendants) > 0 and _is_labeled_by(run.labels, chromosomes[index])

    return all(map(has_kept_favorite, (1, 2)))


ASSIGNMENTS = [
    Assignment(
        "evolve_tissues",
        lambda: lk.load_cohort("brain_template")[::2],
        marks=(0.34, 0.69, 0.92),
        options={"task": "tissues"},
        given=("brain_mask", "pixel_features", "distinct_points", "to_picture"),
        parts=[
            Part(
                "It scores each chromosome with your symmetry_distance and sym_fitness.",
                _scores_by_symmetry,
                "Call symmetry_distance for each point, and pass all the results to sym_fitness.",
                new_since="0.2.0",
            ),
            Part(
                "It selects the parents of each generation with your spin_roulette.",
                _selects_by_roulette,
                "In each of the 15 generations, pass the fitness values to spin_roulette. "
                "The indices that it returns are the parents.",
                new_since="0.2.0",
            ),
            Part(
                "It crosses parents with your swap_tails.",
                _crosses_by_swapping_tails,
                "Put the two children that swap_tails returns into the next generation, and score "
                "each new generation with sym_fitness.",
                new_since="0.2.0",
            ),
            Part(
                "Mutation creates centers that no parent has.",
                _mutates_centers,
                "With a probability such as 0.3, add rng.normal(0, 0.05, 2) to a child's center. "
                "Do so before that generation is scored.",
                new_since="0.2.0",
            ),
            Part(
                "It never loses the fittest chromosome (elitism).",
                _keeps_fittest,
                "Copy the fittest chromosome into the next generation, and do not mutate it. "
                "Mutate copies: += also changes the parent that a child shares its array with.",
                new_since="0.2.0",
            ),
            Part(
                "It labels the pixels by the fittest chromosome, for any fitness function.",
                _labels_by_fittest,
                "Take the scored chromosome with the highest sym_fitness, sort its centers by "
                "intensity, and give each point the number of its nearest center.",
                new_since="0.2.0",
            ),
        ],
    )
]
