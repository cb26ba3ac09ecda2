import numpy as np
import pytest
from scipy.optimize import rosen

from lungkit.optimizers import pso, random_search, tlbo

BOUNDS = [(-5, 5), (-5, 5)]
for_each_optimizer = pytest.mark.parametrize("optimizer", [pso, tlbo, random_search])


def sphere(x):
    return ((x - [1, -2]) ** 2).sum(axis=1)


@pytest.mark.parametrize("optimizer", [pso, tlbo])
@pytest.mark.parametrize("seed", range(3))
def test_finds_rosenbrocks_minimum_better_than_random_search(optimizer, seed):
    options = {"budget": 6000, "tolerance": 0, "rng": seed}
    search = optimizer(lambda x: rosen(x.T), BOUNDS, **options)
    assert search.best == pytest.approx([1, 1], abs=0.02)
    assert search.value < random_search(lambda x: rosen(x.T), BOUNDS, **options).value


@for_each_optimizer
def test_counts_evaluations_and_respects_budget_and_bounds(optimizer):
    batches = []
    search = optimizer(
        lambda x: batches.append(x) or x.sum(axis=1), [(0, 1), (3, 3), (-2, 2)], size=7, budget=100
    )
    candidates = np.concatenate(batches)
    assert {len(batch) for batch in batches} == {7}
    assert 86 < search.evaluations == len(candidates) <= 100
    assert (candidates >= [0, 3, -2]).all() and (candidates <= [1, 3, 2]).all()
    assert search.value == search.best.sum() == candidates.sum(axis=1).min() == search.history[-1]
    assert (np.diff(search.history) <= 0).all()
    assert search.populations.shape == (len(search.history), 7, 3)


@for_each_optimizer
def test_same_seed_gives_the_same_search(optimizer):
    first, repeated, other = (optimizer(sphere, BOUNDS, budget=200, rng=seed) for seed in (1, 1, 2))
    assert np.array_equal(first.populations, repeated.populations)
    assert not np.array_equal(first.populations, other.populations)


@for_each_optimizer
def test_result_is_no_worse_than_start(optimizer):
    assert optimizer(sphere, BOUNDS, start=[1, -2], budget=200).value == 0


@for_each_optimizer
def test_objective_may_return_nan_and_modify_its_argument(optimizer):
    def overwriting_objective(x):
        values = np.where(x[:, 0] < 0, np.nan, sphere(x))
        x[:] = 0
        return values

    assert optimizer(overwriting_objective, BOUNDS).best == pytest.approx([1, -2], abs=0.3)


@for_each_optimizer
def test_default_uses_the_whole_budget(optimizer):
    assert optimizer(lambda x: np.zeros(len(x)), BOUNDS, budget=1020).evaluations == 1020


@for_each_optimizer
def test_tolerance_stops_after_patience_generations(optimizer):
    search = optimizer(lambda x: np.zeros(len(x)), BOUNDS, tolerance=0.011, patience=10)
    assert len(search.history) == 11
    history = optimizer(lambda x: 100 * sphere(x), BOUNDS, tolerance=0.011).history
    gains = history[:-10] - history[10:]
    assert gains[-1] < 0.011 <= gains[:-1].min()


def test_tlbo_learners_move_toward_the_better_peer():
    batches = []

    def rejecting_objective(x):
        """Score the first population, and reject every later move."""
        batches.append(x[:, 0])
        return x[:, 0] if len(batches) == 1 else np.full(2, np.inf)

    tlbo(rejecting_objective, [(-100, 100)], start=[[1], [3]], size=2, budget=6)
    better, worse = batches[2]
    assert better < 1 < worse < 3


def test_pso_without_acceleration_does_not_move():
    search = pso(sphere, BOUNDS, cognitive=0, social=0, budget=100)
    assert np.array_equal(search.populations[0], search.populations[-1])


@for_each_optimizer
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": [-5, 5]}, "pair"),
        ({"bounds": [(1, 0), (0, 1)]}, "low"),
        ({"bounds": [(0, np.inf), (0, 1)]}, "finite"),
        ({"start": [9, 9]}, "inside"),
        ({"start": [0, 0, 0]}, "2 numbers"),
        ({"budget": 5}, "budget"),
        ({"size": 2.5}, "size"),
        ({"tolerance": -1}, "tolerance"),
        ({"tolerance": np.nan}, "tolerance"),
        ({"patience": 0}, "patience"),
        ({"objective": np.sum}, "axis=1"),
    ],
)
def test_invalid_arguments_are_rejected(optimizer, options, message):
    with pytest.raises(ValueError, match=message):
        optimizer(**{"objective": sphere, "bounds": BOUNDS, **options})
