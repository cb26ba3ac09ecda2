"""Exercises of lesson 08: your own scans."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lungkit.teaching.exercises import Exercise

Array = NDArray[Any]


def stretch_contrast(values: Array) -> Array:
    return np.clip(_scale_to_percentiles(values, 1, 99), 0, 1)


def diameter_mm(mask: Array, spacing_mm: tuple[float, float]) -> float:
    return float(2 * np.sqrt(mask.sum() * spacing_mm[0] * spacing_mm[1] / np.pi))


def mean_by_patient(patients: Array, scores: Array) -> float:
    return float(np.mean([scores[patients == patient].mean() for patient in np.unique(patients)]))


def _scale_to_percentiles(values: Array, low: float, high: float) -> Array:
    black, white = np.percentile(values, [low, high])
    return (values - black) / (white - black)


def _make_value_cases() -> list[tuple[Any, ...]]:
    values = np.random.default_rng(0).normal(900, 200, (30, 40))
    values[3, 4] = 30_000
    return [(np.array([100.0, 200, 300, 400, 500]),), (values,)]


def _make_mask_cases() -> list[tuple[Any, ...]]:
    blob = np.random.default_rng(0).random((9, 8)) < 0.4
    return [(np.array([[1, 1, 1], [0, 1, 0]], bool), (0.5, 2.5)), (blob, (0.7, 1.1))]


def _make_score_cases() -> list[tuple[Any, ...]]:
    rng = np.random.default_rng(0)
    small = np.array([1, 1, 1, 2]), np.array([0.9, 0.8, 1.0, 0.3])
    return [small, (rng.choice([3, 7, 8, 20], 40, p=[0.5, 0.2, 0.2, 0.1]), rng.random(40))]


EXERCISES = [
    Exercise(
        stretch_contrast,
        _make_value_cases,
        "np.percentile(values, [1, 99]) gives black and white. Scale between them, then clip.",
        {
            "Values beyond the two percentiles must stop at 0 and 1: use np.clip.": (
                lambda values: _scale_to_percentiles(values, 1, 99)
            ),
            "That runs from the lowest value to the highest, so one bright pixel sets the scale.": (
                lambda values: _scale_to_percentiles(values, 0, 100)
            ),
            "np.percentile counts from 0 to 100: pass 1 and 99, not 0.01 and 0.99.": (
                lambda values: np.clip(_scale_to_percentiles(values, 0.01, 0.99), 0, 1)
            ),
        },
    ),
    Exercise(
        diameter_mm,
        _make_mask_cases,
        "The area is the pixel count times both spacings, and a circle's area is π (d / 2)².",
        {
            "That is the radius. Double it.": lambda mask, spacing: diameter_mm(mask, spacing) / 2,
            "That is in pixels. Multiply the area by both spacings first.": (
                lambda mask, spacing: diameter_mm(mask, (1, 1))
            ),
            "Count only the pixels that are True: mask.sum(), not mask.size.": (
                lambda mask, spacing: diameter_mm(np.ones_like(mask), spacing)
            ),
            "Pixels need not be square: use both spacings, once each.": (
                lambda mask, spacing: diameter_mm(mask, (spacing[0], spacing[0]))
            ),
        },
    ),
    Exercise(
        mean_by_patient,
        _make_score_cases,
        "For each value in np.unique(patients), average that patient's scores; then average those.",
        {
            "That weighs each slice equally, so a patient with many slices counts for more.": (
                lambda patients, scores: scores.mean()
            ),
        },
    ),
]
