"""Exercises of lesson 00: scans and scores."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lungkit import metrics
from lungkit.teaching.exercises import Exercise

Array = NDArray[Any]


def apply_window(values: Array, level: float, width: float) -> Array:
    return np.clip((values - level) / width + 0.5, 0, 1)


def count_outcomes(truth: Array, result: Array) -> tuple[int, ...]:
    return tuple(metrics.confusion(truth, result))


def dice_score(truth: Array, result: Array) -> float:
    return metrics.dice(truth, result)


def hausdorff_distance(a: Array, b: Array) -> float:
    return float(
        max(_compute_nearest_distances(a, b).max(), _compute_nearest_distances(b, a).max())
    )


def psnr_db(truth: Array, result: Array) -> float:
    return metrics.psnr(truth, result)


def _compute_nearest_distances(points: Array, others: Array) -> Array:
    return np.array([np.hypot(*(others - point).T).min() for point in points])


def _make_point_sets() -> list[tuple[Any, ...]]:
    two, three = np.array([[0.0, 0], [0, 1]]), np.array([[0.0, 0], [1, 1], [3, 5]])
    a, b = np.random.default_rng(0).integers(0, 30, (2, 12, 2)).astype(float)
    return [(two, three), (three, two), (a, b[:7]), (a[:5], b)]


def _make_windows() -> list[tuple[Any, ...]]:
    values = np.random.default_rng(0).uniform(-1000, 1000, (6, 7))
    return [(np.array([-1000.0, -60, 40, 140, 900]), 40, 400), (values, -600, 1500)]


def _make_masks() -> list[tuple[Any, ...]]:
    rng = np.random.default_rng(0)
    truth = np.array([[1, 1, 1, 1, 0], [0, 0, 0, 0, 0]], bool)
    result = np.array([[1, 0, 0, 0, 1], [1, 0, 0, 0, 0]], bool)
    empty, disjoint = np.zeros_like(truth), result & ~truth
    larger = rng.random((9, 8)) < 0.3, rng.random((9, 8)) < 0.6
    edge_cases = [
        (empty, empty),
        (truth, empty),
        (empty, result),
        (truth, disjoint),
        (truth, truth),
    ]
    return [(truth, result), *edge_cases, larger]


def _make_images() -> list[tuple[Any, ...]]:
    rng = np.random.default_rng(0)
    return [
        (np.array([[0.2, 0.5]]), np.array([[0.3, 0.4]])),
        (rng.random((6, 7)), rng.random((6, 7))),
    ]


def _split_outcomes(truth: Array, result: Array) -> tuple[Array, ...]:
    return truth & result, ~truth & result, truth & ~result, ~truth & ~result


def _reorder_counts(*order: int) -> Any:
    return lambda truth, result: tuple(count_outcomes(truth, result)[i] for i in order)


def _compute_plain_dice(truth: Array, result: Array) -> float:
    return float(2 * (truth & result).sum() / (truth.sum() + result.sum()))


EXERCISES = [
    Exercise(
        apply_window,
        _make_windows,
        "Black is at level - width / 2. Subtract that, divide by the width, then clip.",
        {
            "Values outside the window must stop at 0 and 1: use np.clip.": (
                lambda values, level, width: (values - level) / width + 0.5
            ),
            "The level is the window's middle, not its lower end: it should give 0.5.": (
                lambda values, level, width: apply_window(values, level + width / 2, width)
            ),
            "The window reaches half the width to each side of the level, not the whole.": (
                lambda values, level, width: apply_window(values, level, 2 * width)
            ),
            "White is 1 in this course, not 255.": (
                lambda values, level, width: 255 * apply_window(values, level, width)
            ),
            "You clipped to the window. Now scale it so that it runs from 0 to 1.": (
                lambda values, level, width: np.clip(values, level - width / 2, level + width / 2)
            ),
        },
    ),
    Exercise(
        count_outcomes,
        _make_masks,
        "Combine the masks with & and ~, then count with .sum().",
        {
            "FP and FN are swapped: a false positive is in the result but not in the truth.": (
                _reorder_counts(0, 2, 1, 3)
            ),
            "Those are the four masks. Count the pixels of each with .sum().": _split_outcomes,
            "Python's sum() adds up only the rows of a 2-D mask. Use .sum().": (
                lambda truth, result: tuple(map(sum, _split_outcomes(truth, result)))
            ),
            "The counts are right; return them in the order TP, FP, FN, TN.": (
                _reorder_counts(0, 3, 1, 2)
            ),
        },
    ),
    Exercise(
        dice_score,
        _make_masks,
        "Twice the overlap, over the sum of the two areas; 1 if both masks are empty.",
        {
            "Right, except for two empty masks: that is 0 / 0, and should score 1.": (
                _compute_plain_dice
            ),
            "Only two empty masks score 1. If just one is empty, nothing overlaps: that is 0.": (
                lambda truth, result: (
                    _compute_plain_dice(truth, result) if truth.any() and result.any() else 1.0
                )
            ),
            "Masks that do not overlap score 0, unless both are empty.": (
                lambda truth, result: dice_score(truth, result) or 1.0
            ),
            "That is overlap over union (Jaccard). Dice divides by the mean of the two areas.": (
                metrics.jaccard
            ),
            "The factor 2 is missing: equal masks should score 1.": (
                lambda truth, result: (
                    _compute_plain_dice(truth, result) / 2 if (truth | result).any() else 1.0
                )
            ),
            "For bool arrays, + means 'or'. Sum each mask first, then add the two areas.": (
                lambda truth, result: (
                    2 * metrics.jaccard(truth, result) if (truth | result).any() else 1.0
                )
            ),
        },
    ),
    Exercise(
        hausdorff_distance,
        _make_point_sets,
        "Find each point's distance to the nearest point of the other set. Return the largest.",
        {
            "That measures from a to b only. Measure from b to a as well.": (
                lambda a, b: _compute_nearest_distances(a, b).max()
            ),
            "That measures from b to a only. Measure from a to b as well.": (
                lambda a, b: _compute_nearest_distances(b, a).max()
            ),
            "That is the farthest pair. For each point, only the nearest of the others counts.": (
                lambda a, b: np.linalg.norm(a[:, None] - b, axis=2).max()
            ),
            "That is the squared distance. Take its root.": (
                lambda a, b: hausdorff_distance(a, b) ** 2
            ),
        },
    ),
    Exercise(
        psnr_db,
        _make_images,
        "Take the mean of the squared differences, then 10 * log10(1 / that).",
        {
            "Decibels use the logarithm to base 10: np.log10, not np.log.": (
                lambda truth, result: psnr_db(truth, result) * np.log(10)
            ),
            "The factor is 10 with the MSE, and 20 only with its root.": (
                lambda truth, result: 2 * psnr_db(truth, result)
            ),
            "White is 1 in these images, not 255.": (
                lambda truth, result: metrics.psnr(truth, result, peak=255)
            ),
            "The peak is white, which is 1, not the brightest pixel.": (
                lambda truth, result: metrics.psnr(truth, result, peak=truth.max())
            ),
            "Average the squared differences; do not sum them.": (
                lambda truth, result: psnr_db(truth, result) - 10 * np.log10(truth.size)
            ),
        },
    ),
]
