"""Exercises and assignment of lesson 02: K-means and watershed."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import lungkit as lk
from lungkit.teaching import Answer, Assignment, Exercise, Part

Array = NDArray[Any]

# Large tumors of several intensities, whose masks depend on every step of the method.
PART_CASES = ("t1c_2896", "t1c_814", "t1c_635", "t1c_3029")
MAX_UNCHANGED_DICE = 0.9  # between the masks with and without a faulty step


def nearest_center(levels: Array, centers: Array) -> Array:
    return np.abs(levels[:, None] - centers).argmin(axis=1)


def weighted_centers(levels: Array, weights: Array, nearest: Array) -> Array:
    return np.bincount(nearest, weights * levels) / np.bincount(nearest, weights)


def piece_at(mask: Array, point: tuple[int, int], is_diagonal_connected: bool = False) -> Array:
    from scipy import ndimage as ndi  # slow to import

    components, _ = ndi.label(mask, np.ones((3, 3)) if is_diagonal_connected else None)
    return mask & (components == components[point])


def gradient_magnitude(image: Array) -> Array:
    return np.hypot(*np.gradient(image))


def two_markers(votes: Array, sure: float, unlikely: float) -> Array:
    return np.where(votes >= sure, 2, votes < unlikely)


def _make_level_inputs() -> list[tuple[Any, ...]]:
    rng = np.random.default_rng(0)
    small = np.array([0.1, 0.3, 0.6, 0.9]), np.array([0.2, 0.8])
    return [
        small,
        (np.sort(rng.random(40)), np.array([0.1, 0.35, 0.5, 0.9])),
        (rng.random(12), np.array([0.7, 0.1, 0.4])),
    ]


def _make_cluster_inputs() -> list[tuple[Any, ...]]:
    rng = np.random.default_rng(0)
    small = np.array([0.1, 0.3, 0.6, 0.9]), np.array([3, 1, 1, 2]), np.array([0, 0, 1, 1])
    return [
        small,
        (np.sort(rng.random(40)), rng.integers(1, 99, 40), np.arange(40) // 10),
        (rng.random(9), rng.integers(1, 99, 9), np.array([2, 0, 1, 1, 2, 0, 0, 2, 2])),
    ]


def _make_mask_inputs() -> list[tuple[Any, ...]]:
    small = np.array([[1, 1, 0, 1], [0, 1, 0, 1], [1, 0, 0, 0]], bool)
    large = np.random.default_rng(0).random((9, 12)) < 0.55
    inside = [(int(row), int(col)) for row, col in np.argwhere(large)[::15]]
    return [
        (small, (0, 3)),
        (small, (0, 1)),
        (small, (1, 2)),
        *((large, point) for point in inside),
    ]


def _make_image_inputs() -> list[tuple[Any, ...]]:
    small = np.array([[0.0, 0, 0], [0, 0.6, 0.8], [0, 0.4, 0.2]])
    return [(small,), (np.random.default_rng(0).random((6, 7)),)]


def _make_vote_inputs() -> list[tuple[Any, ...]]:
    small = np.array([0.0, 0.1, 0.4, 0.7, 0.9])
    return [(small, 0.7, 0.1), (np.random.default_rng(0).random((6, 7)), 0.6, 0.3)]


def _load_probes() -> list[tuple[Array, tuple[int, int]]]:
    """Return the slices of `PART_CASES`, each with its central click."""
    from lungkit.tumors import central_click  # slow to import

    cohort = lk.load_cohort("brain_t1c")
    cases = [cohort[name] for name in PART_CASES]
    return [(case.read_scan().pixels, central_click(case.read_mask())) for case in cases]


def _has_effect(answer: Answer, name: str, faulty_function: Callable[..., Array]) -> bool:
    """Return whether the masks change clearly when the exercise `name` is `faulty_function`."""
    overlaps = []
    for probe in _load_probes():
        mask = answer(*probe)
        with answer.patch(name, faulty_function):
            overlaps.append(lk.metrics.dice(mask, answer(*probe)))
    return bool(np.mean(overlaps) < MAX_UNCHANGED_DICE)


def _runs_kmeans(answer: Answer) -> bool:
    """The last assignment must use updated centers, and the mask must depend on the assignment."""
    assign, update = map(answer.get_function, ["nearest_center", "weighted_centers"])
    assigned_centers, updated_centers = [], []

    def record_assignment(levels: Array, centers: Array) -> Any:
        assigned_centers.append(np.array(centers))
        return assign(levels, centers)

    def record_update(levels: Array, weights: Array, nearest: Array) -> Any:
        centers = update(levels, weights, nearest)
        updated_centers.append(np.array(centers))
        return centers

    def assign_in_turn(levels: Array, centers: Array) -> Array:
        return np.arange(np.size(levels)).reshape(np.shape(levels)) % len(centers)

    with (
        answer.patch("nearest_center", record_assignment),
        answer.patch("weighted_centers", record_update),
    ):
        answer(*_load_probes()[0])
    if len(updated_centers) < 2 or not assigned_centers:
        return False
    is_updated = np.isclose(assigned_centers[-1][:, None], np.concatenate(updated_centers)).any()
    return bool(is_updated) and _has_effect(answer, "nearest_center", assign_in_turn)


def _uses_component(answer: Answer) -> bool:
    def select_point(mask: Array, point: tuple[int, int]) -> Array:
        component = np.zeros(np.shape(mask), bool)
        component[tuple(point)] = True
        return component

    return _has_effect(answer, "piece_at", select_point)


def _uses_markers(answer: Answer) -> bool:
    def mark_without_strip(votes: Array, sure: float, unlikely: float) -> Array:
        return np.where(np.asarray(votes) >= sure, 2, 1)

    return _has_effect(answer, "two_markers", mark_without_strip)


def _floods_gradient(answer: Answer) -> bool:
    def draw_noise(image: Array) -> Array:
        return np.random.default_rng(0).random(np.shape(image))

    return _has_effect(answer, "gradient_magnitude", draw_noise)


EXERCISES = [
    Exercise(
        nearest_center,
        _make_level_inputs,
        "levels[:, None] - centers is a table with one row per level. Search each row.",
        {
            "A distance has no sign: take np.abs before argmin.": (
                lambda levels, centers: (levels[:, None] - centers).argmin(axis=1)
            ),
            "That is the nearest level to each center. Search along the other axis.": (
                lambda levels, centers: nearest_center(centers, levels)
            ),
            "Return the center's index, not its gray level.": (
                lambda levels, centers: centers[nearest_center(levels, centers)]
            ),
            "That is the smallest distance. Use argmin to get its index.": (
                lambda levels, centers: np.abs(levels[:, None] - centers).min(axis=1)
            ),
        },
    ),
    Exercise(
        weighted_centers,
        _make_cluster_inputs,
        "For each cluster, sum weights * levels and divide by the sum of its weights.",
        {
            "Each level counts once here. It should count once per pixel: use the weights.": (
                lambda levels, weights, nearest: weighted_centers(levels, weights**0, nearest)
            ),
            "Divide by the cluster's number of pixels, not by its number of levels.": (
                lambda levels, weights, nearest: (
                    np.bincount(nearest, weights * levels) / np.bincount(nearest)
                )
            ),
            "Divide by the weights of that cluster alone, not by all weights.": (
                lambda levels, weights, nearest: (
                    np.bincount(nearest, weights * levels) / weights.sum()
                )
            ),
        },
    ),
    Exercise(
        piece_at,
        _make_mask_inputs,
        "Number the components with ndi.label, and keep the pixels that have the point's number.",
        {
            "The point is not in the mask, and 0 is no component. Return all False there.": (
                lambda mask, point: piece_at(mask, point) if mask[point] else ~mask
            ),
            "Pixels that touch only at a corner are not neighbors. Use ndi.label's default.": (
                lambda mask, point: piece_at(mask, point, is_diagonal_connected=True)
            ),
        },
    ),
    Exercise(
        gradient_magnitude,
        _make_image_inputs,
        "np.gradient(image) returns the slopes down and across. Combine them by Pythagoras.",
        {
            "The square root is missing.": lambda image: gradient_magnitude(image) ** 2,
            "Slopes of opposite sign cancel in a sum. Square each first.": (
                lambda image: np.sum(np.gradient(image), axis=0)
            ),
            "Adding absolute slopes makes diagonal edges too high. Add their squares.": (
                lambda image: np.abs(np.gradient(image)).sum(axis=0)
            ),
        },
    ),
    Exercise(
        two_markers,
        _make_vote_inputs,
        "Start from zeros, then set 1 and 2 with two comparisons.",
        {
            "The labels are swapped: 1 is outside and 2 is inside.": (
                lambda votes, sure, unlikely: np.where(votes < unlikely, 2, votes >= sure)
            ),
            "You marked every pixel. Leave the uncertain ones 0, for the watershed to label.": (
                lambda votes, sure, unlikely: np.where(votes >= sure, 2, 1)
            ),
            "Without an outside marker the tumor's basin covers the whole image.": (
                lambda votes, sure, unlikely: 2 * (votes >= sure)
            ),
            "A vote of exactly `sure` is inside: use >=.": (
                lambda votes, sure, unlikely: np.where(votes > sure, 2, votes < unlikely)
            ),
            "A vote of exactly `unlikely` stays unmarked: use <.": (
                lambda votes, sure, unlikely: np.where(votes >= sure, 2, votes <= unlikely)
            ),
        },
    ),
]

ASSIGNMENTS = [
    Assignment(
        "my_tumor",
        lambda: lk.load_cohort("brain_t1c"),
        # A fixed disk scores 0.63, the K-means mask without a watershed 0.66, and with one 0.71.
        marks=(0.64, 0.68, 0.78),
        options={"task": "masks"},
        given=("gray_levels",),
        parts=[
            Part(
                "A K-means loop of nearest_center and weighted_centers gives the clusters.",
                _runs_kmeans,
                "Assign and update at least twice, then cluster the pixels by the last centers.",
                new_since="0.2.0",
            ),
            Part(
                "piece_at gives the rough mask.",
                _uses_component,
                "Call piece_at on the cleaned cluster, and make the markers from its result.",
                new_since="0.2.0",
            ),
            Part(
                "two_markers gives the watershed's markers.",
                _uses_markers,
                "Pass the result of two_markers to watershed, with a strip of 0 left to flood.",
                new_since="0.2.0",
            ),
            Part(
                "The watershed floods gradient_magnitude.",
                _floods_gradient,
                "Pass the result of gradient_magnitude to watershed, and return basin 2.",
                new_since="0.2.0",
            ),
        ],
    )
]
