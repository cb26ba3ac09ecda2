"""Exercises and assignment of lesson 05: PSO, TLBO and SVM."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import lungkit as lk
from lungkit.teaching import Answer, Assignment, Exercise, Part

Array = NDArray[Any]


def next_velocity(
    x: Array, v: Array, own: Array, best: Array, w: float, a1: Array, a2: Array
) -> Array:
    return np.asarray(w * v + a1 * (own - x) + a2 * (best - x))


def teacher_phase(learners: Array, values: Array, r: Array, factor: int) -> Array:
    return np.asarray(learners + r * (learners[values.argmin()] - factor * learners.mean(axis=0)))


def learner_phase(learners: Array, values: Array, peers: Array, r: Array) -> Array:
    direction = np.where(values[peers] < values, 1, -1)[:, None]
    return np.asarray(learners + r * direction * (learners[peers] - learners))


def implied_scores(mse: float) -> tuple[float, float]:
    return 10 * np.log10(255**2 / mse), np.sqrt(mse)


def _make_swarm_cases() -> list[tuple[Any, ...]]:
    x, v, own = np.array([[[1.0, 0], [2, 5]], [[2, 1], [0, -1]], [[4, 2], [-3, 1]]])
    small = x, v, own, own[1], 0.6, np.full((2, 2), 0.5), np.full((2, 2), 0.25)
    x, v, own, a1, a2 = np.random.default_rng(0).random((5, 6, 3))
    return [small, (x, v, own, own[2], 0.9, a1, a2)]


def _make_learner_cases() -> list[tuple[Array, Array, Array]]:
    rng = np.random.default_rng(0)
    small = np.array([[0.0, 3], [2, 0], [4, 9]]), np.array([5.0, 1, 8]), np.full((3, 2), 0.5)
    return [small, (rng.normal(size=(7, 4)), rng.random(7), rng.random((7, 4)))]


def _make_peer_cases() -> list[tuple[Any, ...]]:
    (small, small_values, small_r), (large, values, r) = _make_learner_cases()
    return [
        (small, small_values, np.array([2, 0, 1]), small_r),
        (small, np.array([5.0, 5, 8]), np.array([1, 2, 0]), small_r),  # a peer with an equal cost
        (large, values, np.array([3, 6, 0, 1, 1, 2, 4]), r),
        (large, values, np.array([5, 0, 4, 6, 2, 3, 3]), r),
    ]


EXERCISES = [
    Exercise(
        next_velocity,
        _make_swarm_cases,
        "Add three terms: the old velocity times w, and one pull toward each best.",
        {
            "The pulls point the wrong way. Each is a best position minus x.": (
                lambda x, v, own, best, w, a1, a2: next_velocity(x, v, own, best, w, -a1, -a2)
            ),
            "The old velocity must be scaled by the inertia w.": (
                lambda x, v, own, best, w, a1, a2: next_velocity(x, v, own, best, 1, a1, a2)
            ),
            "a1 goes with the personal best, and a2 with the global best.": (
                lambda x, v, own, best, w, a1, a2: next_velocity(x, v, own, best, w, a2, a1)
            ),
            "That is the new position. Return only the velocity.": (
                lambda x, v, own, best, w, a1, a2: x + next_velocity(x, v, own, best, w, a1, a2)
            ),
        },
    ),
    Exercise(
        teacher_phase,
        lambda: [(*case, factor) for case in _make_learner_cases() for factor in (2, 1)],
        "The teacher is learners[values.argmin()]; the mean is over axis 0. No loop is needed.",
        {
            "We minimize: the teacher has the lowest value, not the highest.": (
                lambda learners, values, r, factor: teacher_phase(learners, -values, r, factor)
            ),
            "The teaching factor multiplies the mean.": (
                lambda learners, values, r, factor: teacher_phase(learners, values, r, 1)
            ),
            "Take one mean per column: mean(axis=0).": (
                lambda x, values, r, factor: x + r * (x[values.argmin()] - factor * x.mean())
            ),
            "The factor multiplies only the mean, not the teacher too.": (
                lambda x, values, r, factor: teacher_phase(x, values, r * factor, 1)
            ),
        },
    ),
    Exercise(
        learner_phase,
        _make_peer_cases,
        "The step is r * (peer - learner), with its sign flipped where the peer is worse.",
        {
            "That is equation 14 as printed, for maximizing. Here a lower value is better.": (
                lambda x, values, peers, r: learner_phase(x, -values, peers, r)
            ),
            "Every learner moved toward its peer. From a worse peer it must move away.": (
                lambda x, values, peers, r: x + r * (x[peers] - x)
            ),
            "Every learner moved away from its peer. Toward a better peer it must move closer.": (
                lambda x, values, peers, r: x - r * (x[peers] - x)
            ),
        },
    ),
    Exercise(
        implied_scores,
        lambda: [(2.87,), (24.86,)],
        "PSNR is 10 * log10(255 ** 2 / mse), and RMSE the root of the MSE.",
        {
            "These intensities run to 255, so the peak is 255, not 1.": (
                lambda mse: (10 * np.log10(1 / mse), np.sqrt(mse))
            ),
            "Square the peak: 255 ** 2.": lambda mse: (10 * np.log10(255 / mse), np.sqrt(mse)),
            "Decibels use np.log10; np.log is the natural logarithm.": (
                lambda mse: (10 * np.log(255**2 / mse), np.sqrt(mse))
            ),
            "Return the PSNR first, then the RMSE.": lambda mse: implied_scores(mse)[::-1],
        },
    ),
]

LOW, HIGH = np.array([-5.0, 0, 2, -4]), np.array([5.0, 10, 12, 6])
MINIMUM = np.array([3.0, 1.5, 9, -2])
MAX_EVALUATIONS = 3000  # the lesson asks for about 2,000


def _compute_cost(solutions: Array) -> Array:
    """Return costs that are negative near `MINIMUM`, where they are lowest."""
    return np.asarray(((solutions - MINIMUM) ** 2).sum(axis=-1) - 7)


def _run_optimizer(answer: Answer, name: str, seed: int = 0) -> tuple[Array, Array]:
    """Return the optimizer's result, and the distinct solutions that it evaluated."""
    evaluated = [np.empty((0, len(LOW)))]

    def cost(solutions: Array) -> Array:
        evaluated.append(np.array(solutions))
        return _compute_cost(evaluated[-1])

    best = answer.get_function(name)(cost, LOW.copy(), HIGH.copy(), np.random.default_rng(seed))
    return np.asarray(best, float), np.unique(np.vstack(evaluated), axis=0)


def _finds_minimum(answer: Answer, name: str) -> bool:
    """Return whether the optimizer works within the bounds and the budget.

    Random search ends at a distance of about 1 from `MINIMUM`.
    """
    distances = []
    for seed in range(3):
        best, evaluated = _run_optimizer(answer, name, seed)
        is_in_bounds = ((evaluated >= LOW) & (evaluated <= HIGH)).all()
        if best.shape != LOW.shape or len(evaluated) > MAX_EVALUATIONS or not is_in_bounds:
            return False
        distances.append(np.linalg.norm(best - MINIMUM))
    return bool(np.median(distances) < 0.3)


def _moves_by_velocity(answer: Answer) -> bool:
    def run_swarm(is_moving: bool) -> Array:
        def compute_velocity(x: Array, *_arguments: Any, **_keywords: Any) -> Array:
            return is_moving * (MINIMUM - x) / 2

        with answer.patch("next_velocity", compute_velocity):
            return _run_optimizer(answer, "run_pso")[0]

    frozen_error, error = (np.linalg.norm(run_swarm(each) - MINIMUM) for each in (False, True))
    return bool(error < 1e-3 and frozen_error > 0.1 and _passes_best_positions(answer))


def _passes_best_positions(answer: Answer) -> bool:
    """Return whether `next_velocity` gets personal bests and a global best."""
    costs = []

    def compute_velocity(
        x: Array, v: Array, own_best: Array, swarm_best: Array, w: float, a1: Array, a2: Array
    ) -> Array:
        costs.append(np.broadcast_arrays(*map(_compute_cost, (x, own_best, swarm_best))))
        return np.asarray(w * v + a1 * (own_best - x) + a2 * (swarm_best - x))

    with answer.patch("next_velocity", compute_velocity):
        _run_optimizer(answer, "run_pso")
    current, personal, swarm = np.concatenate([np.reshape(each, (3, -1)) for each in costs], axis=1)
    is_ordered = (swarm <= personal) & (personal <= current)
    return bool(is_ordered.mean() > 0.9 and (swarm < personal).any() and (personal < current).any())


def _moves_by_both_phases(answer: Answer) -> bool:
    def run_class(teacher_step: float, learner_step: float) -> float:
        """Each phase moves the learners that fraction of the way to `MINIMUM`."""
        costs = []

        def move_learners(step: float, learners: Array, *_arguments: Any, **_keywords: Any) -> Any:
            costs.append(_compute_cost(learners).mean())
            return learners + step * (MINIMUM - learners)

        with (
            answer.patch("teacher_phase", partial(move_learners, teacher_step)),
            answer.patch("learner_phase", partial(move_learners, learner_step)),
        ):
            best, _ = _run_optimizer(answer, "run_tlbo")
        has_kept_worse_move = (np.diff(costs) > 1e-9).any()
        return np.nan if has_kept_worse_move else float(np.linalg.norm(best - MINIMUM))

    # A negative step is a worse move, which must be rejected.
    return run_class(0.5, -0.5) < 1e-3 and run_class(-0.5, 0.5) < 1e-3 and run_class(0, 0) > 0.1


def _labels_by_better_solution(answer: Answer) -> bool:
    image = lk.load_cohort("brain_template")["slice_21"].read_scan().pixels
    brain = lk.anatomy.brain_mask(image)
    features = lk.tissues.pixel_features(image, brain)
    # Neither is near the optimum, so that no other clustering gives the same labels.
    better, worse = np.quantile(features, [[0.01, 0.05, 0.3], [0.9, 0.95, 0.99]], axis=0)
    expected = 1 + np.linalg.norm(features[:, None] - better, axis=2).argmin(axis=1)

    def compute_agreement(pso_centers: Array, tlbo_centers: Array) -> float:
        with (
            answer.patch("run_pso", lambda *_, **_keywords: pso_centers.flatten()),
            answer.patch("run_tlbo", lambda *_, **_keywords: tlbo_centers.flatten()),
        ):
            return float(np.mean(answer(image)[brain] == expected))

    return min(compute_agreement(better, worse), compute_agreement(worse, better)) > 0.85


_OPTIMIZER_HINT = (
    "Return the best solution, of shape (dimensions,), after at most 3,000 evaluations. "
    "Clip each move to low and high. Costs may be negative. "
)

ASSIGNMENTS = [
    Assignment(
        "search_tissues",
        lambda: lk.load_cohort("brain_template"),
        marks=(0.34, 0.885, 0.925),
        options={"task": "tissues"},
        given=("brain_mask", "pixel_features", "distinct_points", "center_cost", "to_picture"),
        helpers=("run_pso", "run_tlbo"),
        parts=[
            Part(
                "run_pso minimizes another objective, within the bounds and the budget.",
                partial(_finds_minimum, name="run_pso"),
                _OPTIMIZER_HINT + "Try w = 0.6, c1 = 2.1 and c2 = 1.3.",
                new_since="0.2.0",
            ),
            Part(
                "run_pso moves its particles by your next_velocity, toward their best positions.",
                _moves_by_velocity,
                "Add the result of next_velocity to x. Keep the personal bests in a copy of x, "
                "and update them and the global best after each step.",
                new_since="0.2.0",
            ),
            Part(
                "run_tlbo minimizes another objective, within the bounds and the budget.",
                partial(_finds_minimum, name="run_tlbo"),
                _OPTIMIZER_HINT + "One generation takes 40 evaluations.",
                new_since="0.2.0",
            ),
            Part(
                "run_tlbo keeps the better moves of your teacher_phase and learner_phase.",
                _moves_by_both_phases,
                "After each of the two phases, replace only the learners whose cost has fallen.",
                new_since="0.2.0",
            ),
            Part(
                "search_tissues labels the pixels by the better of the two optimizers' solutions.",
                _labels_by_better_solution,
                "Call run_pso and run_tlbo, compare the costs of their results, and assign each "
                "point to the nearest center of the cheaper one.",
                new_since="0.2.0",
            ),
        ],
    )
]
