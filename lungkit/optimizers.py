"""Population-based optimizers with one interface: PSO, TLBO and random search.

All three minimize. The objective takes the whole population, one candidate per row, and returns
one value per row, so that a generation is a single NumPy call. Equation numbers are those of
"A comparative review of optimisation techniques in segmentation of brain MR images".
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lungkit.data import Floats, Seed

Objective = Callable[[Floats], ArrayLike]


@dataclass(frozen=True)
class Search:
    """The result and the history of an optimizer's run.

    Attributes
    ----------
    best, value
        The best candidate and its objective value.
    history
        The best value so far, after the initial population and after each generation.
    spent
        The cumulative number of evaluations at each entry of `history`.
    populations
        The population at each entry, shape (entries, size, dimensions).
    """

    best: Floats
    value: float
    history: Floats
    spent: NDArray[np.intp]
    populations: Floats

    @property
    def evaluations(self) -> int:
        """The total number of candidates evaluated."""
        return int(self.spent[-1])


def pso(
    objective: Objective,
    bounds: ArrayLike,
    *,
    start: ArrayLike | None = None,
    size: int = 20,
    budget: int = 2000,
    tolerance: float = 0.0,
    patience: int = 10,
    inertia: float = 0.6,
    cognitive: float = 2.1,
    social: float = 1.3,
    rng: Seed = 0,
) -> Search:
    """Minimize by particle swarm optimization.

    Parameters
    ----------
    objective, bounds, start, size, budget, tolerance, patience, rng
        As in `tlbo`. A generation costs `size` evaluations.
    inertia : float
        The fraction of its velocity that a particle keeps.
    cognitive, social : float
        The acceleration toward the particle's personal best, and toward the global best.

    Returns
    -------
    Search

    Examples
    --------
    >>> search = pso(lambda x: ((x - 1) ** 2).sum(axis=1), [(-5, 5), (-5, 5)])
    >>> search.best.round(3), search.evaluations
    (array([1., 1.]), 2000)
    """
    if not np.isfinite([inertia, cognitive, social]).all():
        raise ValueError(f"The coefficients must be finite: {inertia=}, {cognitive=}, {social=}.")
    rng = np.random.default_rng(rng)
    state = _SearchState(objective, bounds, size, budget, tolerance, patience)
    position, personal_best_value = state.evaluate(state.draw_population(start, rng))
    personal_best, velocity = position.copy(), np.zeros_like(position)
    while state.record_and_continue(position, next_evaluations=size):
        r1, r2 = rng.random(position.shape), rng.random(position.shape)
        velocity = (
            inertia * velocity
            + cognitive * r1 * (personal_best - position)
            + social * r2 * (state.best - position)
        )
        clipped_position, values = state.evaluate(position + velocity)
        # The velocity is the step actually taken, so it does not accumulate at a bound.
        position, velocity = clipped_position, clipped_position - position
        _keep_better(personal_best, personal_best_value, position, values)
    return state.get_result()


def tlbo(
    objective: Objective,
    bounds: ArrayLike,
    *,
    start: ArrayLike | None = None,
    size: int = 20,
    budget: int = 2000,
    tolerance: float = 0.0,
    patience: int = 10,
    rng: Seed = 0,
) -> Search:
    """Minimize by teaching-learning-based optimization.

    Parameters
    ----------
    objective : callable
        Maps candidates of shape (size, dimensions) to `size` values. NaN counts as the worst.
    bounds : (dimensions, 2) array
        One (low, high) pair per dimension.
    start : array, optional
        One or more candidates of the initial population. The result is never worse than they are.
    size, budget : int
        The population size, and the maximum number of evaluations. A generation costs ``2 * size``.
    tolerance, patience : float, int
        Stop early once `patience` generations together have improved the best value by less than
        `tolerance`, in the objective's units. The default of 0 uses the whole budget.
    rng : int, Generator or None
        The random seed.

    Returns
    -------
    Search

    Examples
    --------
    >>> search = tlbo(lambda x: ((x - 1) ** 2).sum(axis=1), [(-5, 5), (-5, 5)], tolerance=0.01)
    >>> search.best.round(1), search.evaluations < 1000
    (array([1., 1.]), True)
    """
    rng = np.random.default_rng(rng)
    state = _SearchState(objective, bounds, size, budget, tolerance, patience)
    learners, values = state.evaluate(state.draw_population(start, rng))
    while state.record_and_continue(learners, next_evaluations=2 * size):
        r1, r2 = rng.random((2, *learners.shape))
        teaching_factor = np.round(1 + rng.random((size, 1)))  # equation 13
        teacher, mean = learners[values.argmin()], learners.mean(axis=0)  # equation 11
        candidates = learners + r1 * (teacher - teaching_factor * mean)  # equation 12
        _keep_better(learners, values, *state.evaluate(candidates))

        # Equation 14 is printed for maximization. Here a learner moves toward a peer with a
        # lower value, and away from one with a higher value.
        peers = (np.arange(size) + rng.integers(1, size, size)) % size
        direction = np.where(values[peers] < values, 1.0, -1.0)[:, None]
        candidates = learners + r2 * direction * (learners[peers] - learners)
        _keep_better(learners, values, *state.evaluate(candidates))
    return state.get_result()


def random_search(
    objective: Objective,
    bounds: ArrayLike,
    *,
    start: ArrayLike | None = None,
    size: int = 20,
    budget: int = 2000,
    tolerance: float = 0.0,
    patience: int = 10,
    rng: Seed = 0,
) -> Search:
    """Minimize by uniform random sampling, as a baseline. The parameters are as in `tlbo`."""
    rng = np.random.default_rng(rng)
    state = _SearchState(objective, bounds, size, budget, tolerance, patience)
    population, _ = state.evaluate(state.draw_population(start, rng))
    while state.record_and_continue(population, next_evaluations=size):
        population, _ = state.evaluate(state.draw_population(None, rng))
    return state.get_result()


def _keep_better(
    population: Floats, values: Floats, candidates: Floats, candidate_values: Floats
) -> None:
    """Update the rows of `population` and `values` in place where the candidate is better."""
    np.copyto(population, candidates, where=(candidate_values < values)[:, None])
    np.minimum(values, candidate_values, out=values)


class _SearchState:
    """The state that all optimizers share: bounds, stopping rule, best candidate and history."""

    def __init__(
        self,
        objective: Objective,
        bounds: ArrayLike,
        size: int,
        budget: int,
        tolerance: float,
        patience: int,
    ) -> None:
        limits = np.asarray(bounds, dtype=float)
        if limits.shape[1:] != (2,) or not len(limits):
            raise ValueError(f"bounds must have one (low, high) pair per dimension, got {limits}.")
        self.low, self.high = limits.T.copy()
        if not np.isfinite(limits).all() or (self.low > self.high).any():
            raise ValueError(f"bounds must be finite with low <= high, got {limits.tolist()}.")
        if not (isinstance(size, int | np.integer) and 2 <= size <= budget < np.inf):
            raise ValueError(f"Expected integers 2 <= size <= budget, got {size=}, {budget=}.")
        if not (isinstance(patience, int | np.integer) and patience >= 1 and tolerance >= 0):
            raise ValueError(
                f"Expected an integer patience >= 1 and tolerance >= 0: {patience=}, {tolerance=}."
            )
        self.objective, self.size, self.budget = objective, size, budget
        self.tolerance, self.patience = tolerance, patience
        self.best, self.value, self.evaluations = self.low, np.inf, 0
        self.history: list[float] = []
        self.spent: list[int] = []
        self.populations: list[Floats] = []

    def draw_population(self, start: ArrayLike | None, rng: np.random.Generator) -> Floats:
        """Draw a population inside the bounds (equation 9); `start` replaces its first rows."""
        population = rng.uniform(self.low, self.high, (self.size, len(self.low)))
        if start is not None:
            rows = np.atleast_2d(np.asarray(start, dtype=float))
            if rows.shape[1:] != self.low.shape or len(rows) > self.size:
                raise ValueError(
                    f"start must have at most {self.size} candidates of "
                    f"{len(self.low)} numbers each, got shape {rows.shape}."
                )
            if not ((self.low <= rows) & (rows <= self.high)).all():
                raise ValueError(f"start must lie inside the bounds, got {rows.tolist()}.")
            population[: len(rows)] = rows
        return population

    def evaluate(self, candidates: Floats) -> tuple[Floats, Floats]:
        """Return the candidates, clipped to the bounds, and their objective values."""
        candidates = np.minimum(np.maximum(candidates, self.low), self.high)
        # Pass a copy, since the objective may modify its argument.
        values = np.asarray(self.objective(candidates.copy()), dtype=float)
        if values.shape != (self.size,):
            raise ValueError(
                f"objective must return one value per row, shape ({self.size},), "
                f"got {values.shape}. Did you leave out axis=1?"
            )
        values = np.fmin(values, np.inf)  # replaces NaN with infinity
        best_index = values.argmin()
        if values[best_index] < self.value or not self.evaluations:
            self.best, self.value = candidates[best_index].copy(), float(values[best_index])
        self.evaluations += self.size
        return candidates, values

    def record_and_continue(self, population: Floats, next_evaluations: int) -> bool:
        """Record a generation, and return whether to run one more of `next_evaluations`."""
        self.history.append(self.value)
        self.spent.append(self.evaluations)
        self.populations.append(population.copy())
        has_converged = (
            len(self.history) > self.patience
            and self.history[-1 - self.patience] - self.value < self.tolerance
        )
        return not has_converged and self.evaluations + next_evaluations <= self.budget

    def get_result(self) -> Search:
        history, spent, populations = map(np.array, (self.history, self.spent, self.populations))
        return Search(self.best, self.value, history, spent, populations)
