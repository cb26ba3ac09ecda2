import numpy as np
import pytest
from scipy import ndimage

import lungkit as lk
from lungkit.teaching.assignments import run_assignment
from lungkit.teaching.exercises import load_assignments_by_lesson
from tests.lessons.mutation import load_notebook_solution
from tests.lessons.parts import list_failed_parts

(ASSIGNMENT,) = load_assignments_by_lesson()["05"]

SEARCH = """
from skimage.filters import threshold_multiotsu

def search_tissues(image):
    brain, rng = brain_mask(image), np.random.default_rng(1)
    features = pixel_features(image, brain)
    cost = center_cost(*distinct_points(features, step=0.02)[:2])
    low, high = np.tile(features.min(axis=0), 3), np.tile(features.max(axis=0), 3)
    solutions = [run_pso(cost, low, high, rng), run_tlbo(cost, low, high, rng=rng)]
    centers = sorted({solution}.reshape(3, 2).tolist())
    nearest = np.argmin([np.hypot(*(features - center).T) for center in centers], axis=0)
    return {result}
"""
LOOPED_OPTIMIZERS = """
def run_pso(cost, low, high, rng):
    x = low + (high - low) * rng.random((20, len(low)))
    v, own_best, own_costs = np.zeros(x.shape), x.copy(), np.full(20, np.inf)
    for w in np.linspace(0.9, 0.4, 100):
        for i, value in enumerate(cost(x)):
            if value < own_costs[i]:
                own_best[i], own_costs[i] = x[i], value
        best = own_best[np.argmin(own_costs)].copy()
        a1, a2 = 1.5 * rng.random((2, *x.shape))
        v = next_velocity(x, v, own_best, best, w=w, a1=a1, a2=a2)
        x = np.minimum(np.maximum(x + v, low), high)
    return best

def run_tlbo(cost, low, high, rng):
    def keep_better(old, new):
        new = new.clip(low, high)
        return np.where((cost(new) < cost(old))[:, None], new, old)

    x = rng.uniform(low, high, (20, len(low)))
    for _ in range(50):
        x = keep_better(x, teacher_phase(x, cost(x), rng.random(x.shape), rng.choice([1, 2])))
        peers = np.roll(np.arange(20), rng.integers(1, 20))
        x = keep_better(x, learner_phase(x, cost(x), peers=peers, r=rng.random(x.shape)))
    return x[cost(x).argmin()]
"""
SCIPY_OPTIMIZERS = """
from scipy.optimize import minimize

def run_pso(cost, low, high, rng):
    return minimize(lambda x: cost(x[None])[0], (low + high) / 2, bounds=list(zip(low, high))).x

run_tlbo = run_pso
"""
RANDOM_SEARCH = """
def run_pso(cost, low, high, rng):
    x = rng.uniform(low, high, (2000, len(low)))
    return x[cost(x).argmin()]

run_tlbo = run_pso
"""


def write_answer(
    optimizers="",
    solution="min(solutions, key=lambda row: cost(row[None])[0])",
    result="to_picture(nearest + 1, brain)",
):
    return optimizers + SEARCH.format(solution=solution, result=result)


# Each student's cell, and the indices of the parts that it must fail.
ANSWERS = {
    "model solution": ("", []),
    "loops and recomputed costs": (write_answer(LOOPED_OPTIMIZERS), []),
    "median filter": (
        write_answer(
            "from scipy import ndimage",
            result="ndimage.median_filter(to_picture(nearest + 1, brain), 3)",
        ),
        [],
    ),
    "SciPy's optimizer": (write_answer(SCIPY_OPTIMIZERS), [1, 3]),
    "random search": (write_answer(RANDOM_SEARCH), [0, 1, 2, 3]),
    "PSO twice": (write_answer("run_tlbo = run_pso"), [3]),
    "optimizers run and ignored": (
        write_answer(
            result="to_picture(1 + np.digitize(image[brain], threshold_multiotsu(image[brain])), "
            "brain)"
        ),
        [4],
    ),
    "TLBO's solution ignored": (write_answer(solution="solutions[0]"), [4]),
    "no personal best": (
        write_answer(LOOPED_OPTIMIZERS.replace("x, v, own_best, best", "x, v, x, best")),
        [1],
    ),
    "worse moves kept": (
        write_answer(LOOPED_OPTIMIZERS.replace("cost(new) < cost(old)", "cost(new) < np.inf")),
        [2, 3],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ANSWERS)
def test_only_pso_and_tlbo_pass_all_parts(name):
    source, expected = ANSWERS[name]
    assert list_failed_parts(ASSIGNMENT, source) == expected


@pytest.mark.slow
def test_alternative_solution_passes():
    function = load_notebook_solution(ASSIGNMENT.name, write_answer(LOOPED_OPTIMIZERS))
    assert run_assignment(ASSIGNMENT, function, jobs=1).status == "right"


@pytest.mark.slow
def test_score_thresholds_lie_near_the_baseline_the_paper_and_lungkit():
    shipped = lk.data.load_results("tissues_brain_template")
    table = lk.evaluate(lambda image: image > 0, ASSIGNMENT.cohort(), **ASSIGNMENT.options).table
    baseline, pass_score, challenge = ASSIGNMENT.marks
    assert 0 <= baseline - table.baseline_dice.mean() < 0.02
    assert pass_score == pytest.approx(shipped["dice_pso-seeds"].mean(), abs=0.005)
    assert 0 < challenge - shipped.dice_tlbo.mean() < 0.01


@pytest.mark.slow
def test_the_model_solution_passes_and_a_median_filter_meets_the_challenge():
    model = load_notebook_solution(ASSIGNMENT.name)

    def segment_with_median(image):
        return ndimage.median_filter(model(image), 3)

    assert run_assignment(ASSIGNMENT, model, jobs=1).score > ASSIGNMENT.marks[1] + 0.025
    assert run_assignment(ASSIGNMENT, segment_with_median, jobs=1).reached == 3
    assert run_assignment(ASSIGNMENT, lambda image: lk.cluster_tissues(image, 3)).reached == 0


@pytest.mark.parametrize("name", ["run_pso", "run_tlbo"])
def test_each_model_optimizer_finds_a_minimum_alone(name):
    def sphere(p):
        return ((p - [2, 1, -3]) ** 2).sum(axis=1) - 7

    best = load_notebook_solution(name)(
        sphere, np.full(3, -5), np.full(3, 5), np.random.default_rng(0)
    )
    assert best == pytest.approx([2, 1, -3], abs=0.01)
