from dataclasses import replace

import pytest

import lungkit as lk
from lungkit.teaching.assignments import run_assignment
from lungkit.teaching.exercises import load_assignments_by_lesson
from tests.lessons.mutation import load_notebook_solution
from tests.lessons.parts import list_failed_parts

(ASSIGNMENT,) = load_assignments_by_lesson()["04"]

GA = """
def evolve_tissues(image):
    rng = np.random.default_rng(0)
    brain, points, weights, point_of_pixel = brain_points(image)

    def assign(centers):
        return np.linalg.norm(points[:, None] - centers, axis=2).argmin(axis=1)

    def score(centers):
        labels = assign(centers)
        if np.bincount(labels, minlength=3).min() < 2:
            return 0.0
        clusters = [points[labels == k] for k in range(3)]
        distances = [{distance} for z, k in zip(points, labels)]
        return sym_fitness(centers, weights * distances)

    def move_to_means(centers):
        labels = assign(centers)
        return np.array(
            [np.average(points, 0, weights * (labels == k) + 1e-9) for k in range(3)]
        )

    population = [rng.choice(points, 3, replace=False) for _ in range(20)]
    for _ in range({generation_count}):
        population = [centers[centers[:, 0].argsort()] for centers in population]
        scores = np.array([score(centers) for centers in population])
        best = population[scores.argmax()]
        parents = [{parent} for index in {selection}]
        population = {elite}
        for mother, father in zip(parents[::2], parents[1::2]):
            cut = rng.integers(1, 3)
            population += [child + {mutation} for child in {crossover}]
    return to_picture({labels}, brain)
"""
GA_STEPS = {
    "distance": "symmetry_distance(z, centers[k], clusters[k])",
    "generation_count": 6,
    "parent": "population[index]",
    "selection": "spin_roulette(scores, rng.random(20))",
    "elite": "[best]",
    "mutation": "(rng.random((3, 1)) < 0.3) * rng.normal(0, 0.05, (3, 2))",
    "crossover": "swap_tails(mother, father, cut, cut)",
    "labels": "assign(best)[point_of_pixel] + 1",
}
OTSU_LABELS = "1 + np.digitize(image[brain], threshold_multiotsu(image[brain]))"


def write_answer(**steps):
    return "from skimage.filters import threshold_multiotsu\n" + GA.format(**GA_STEPS | steps)


# Each student's cell, and the indices of the parts that it must fail.
ANSWERS = {
    "model solution": ("", []),
    "inherited means": (write_answer(parent="move_to_means(population[index])"), []),
    "a parent at a time, with cached fitness": (
        """
        import random

        def evolve_tissues(image):
            brain, points, weights, point_of_pixel = brain_points(image)
            generator = random.Random(1)

            def label_points(centers):
                return np.argmin([np.hypot(*(points - center).T) for center in centers], axis=0)

            def make_individual(centers):
                centers = np.array(sorted(centers, key=lambda center: center[0]))
                labels, distances = label_points(centers), np.zeros(len(points))
                for k in range(3):
                    members = np.flatnonzero(labels == k)
                    if len(members) < 2:
                        return 1e-9, centers
                    for i in members:
                        distances[i] = symmetry_distance(points[i], centers[k], points[members])
                return sym_fitness(centers=centers, distances=distances * weights), centers

            population = [make_individual(generator.sample(list(points), 3)) for _ in range(30)]
            for _ in range(10):
                fitness = np.array([value for value, _ in population])
                children = [population[fitness.argmax()]]
                while len(children) < 30:
                    i = j = 0
                    while i == j:
                        spins = np.array([generator.random(), generator.random()])
                        i, j = spin_roulette(fitness / fitness.sum(), spins)
                    cut = generator.choice([1, 2])
                    child, _ = swap_tails(population[i][1], population[j][1], cut, cut)
                    child[generator.randrange(3)] += generator.gauss(0, 0.03)
                    children.append(make_individual(child))
                population = children
            _, best = max(population, key=lambda individual: individual[0])
            return to_picture(label_points(best)[point_of_pixel] + 1, brain)
        """,
        [],
    ),
    "multi-Otsu": (
        f"""
        from skimage.filters import threshold_multiotsu

        def evolve_tissues(image):
            brain = brain_mask(image)
            return to_picture({OTSU_LABELS}, brain)
        """,
        [0, 1, 2, 3, 4, 5],
    ),
    "GA run and ignored": (write_answer(labels=OTSU_LABELS), [4, 5]),
    "one generation": (write_answer(generation_count=1), [0, 1, 2, 3, 4, 5]),
    "Euclidean distance": (write_answer(distance="np.hypot(*(z - centers[k]))"), [0]),
    "no selection": (write_answer(selection="spin_roulette(scores, rng.random(20)) * 0"), [1]),
    "no crossover": (write_answer(crossover="(mother, father)"), [2]),
    "no mutation": (write_answer(mutation=0), [3]),
    "no elitism": (write_answer(elite=[]), [4]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ANSWERS)
def test_only_a_genetic_algorithm_passes_all_parts(name):
    source, expected = ANSWERS[name]
    assert list_failed_parts(ASSIGNMENT, source) == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", ["inherited means", "a parent at a time, with cached fitness"])
def test_alternative_solution_reaches_the_pass_mark(name):
    function = load_notebook_solution(ASSIGNMENT.name, ANSWERS[name][0])
    result = run_assignment(replace(ASSIGNMENT, parts=()), function, ASSIGNMENT.cohort()[::4], 1)
    assert result.reached >= 2


@pytest.mark.slow
def test_score_thresholds_lie_near_the_baseline_the_paper_and_lungkit():
    cohort = ASSIGNMENT.cohort()
    table = lk.evaluate(lambda image: lk.cluster_tissues(image, 3), cohort, task="tissues").table
    paper = lk.data.load_results("tissues_brain_template")["dice_ga-paper"]
    baseline, pass_score, challenge = ASSIGNMENT.marks
    assert 0 <= baseline - table.baseline_dice.mean() < 0.02
    assert pass_score == pytest.approx(paper.mean(), abs=0.02)
    assert challenge == pytest.approx(table.dice.mean(), abs=0.01)


@pytest.mark.slow
def test_the_model_solution_passes_and_calling_lungkit_scores_nothing():
    model = run_assignment(ASSIGNMENT, load_notebook_solution(ASSIGNMENT.name), jobs=1)
    assert model.score > ASSIGNMENT.marks[1] + 0.1
    assert run_assignment(ASSIGNMENT, lambda image: lk.cluster_tissues(image, 3)).reached == 0


@pytest.mark.parametrize(
    ("cohort", "expected"), [("healthy", (59, 61)), ("tissue", (14, 27)), ("template", (8, 14))]
)
def test_stated_counts_of_three_clusters_match_the_shipped_results(cohort, expected):
    table = lk.data.load_results(f"tissues_brain_{cohort}")
    assert ((table.n_clusters == 3).sum(), len(table)) == expected
