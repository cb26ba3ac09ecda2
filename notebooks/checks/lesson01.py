"""Exercises of lesson 01: denoising."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from lungkit.teaching import Answer, Assignment, Exercise, Part

if TYPE_CHECKING:
    from lungkit.cohorts import Cohort

Array = NDArray[Any]


def convolve_3x3(image: Array, kernel: Array) -> Array:
    return np.tensordot(sliding_window_view(image, (3, 3)), np.flip(kernel))


def median_3x3(image: Array) -> Array:
    return _reduce_windows(np.median, image)


def harmonic_mean(values: Array) -> float:
    return _compute_harmonic_mean(values[(values > 0) & (values < 1)])


def find_suspects(image: Array, estimate: Array, tolerance: float) -> Array:
    return ((image == 0) | (image == 1)) & (np.abs(image - estimate) > tolerance)


def laplacian(image: Array) -> Array:
    return _sum_neighbors(image) - 4 * image[1:-1, 1:-1]


def _reduce_windows(reduce: Callable[..., Array], image: Array) -> Array:
    return reduce(sliding_window_view(image, (3, 3)), axis=(2, 3))


def _compute_harmonic_mean(values: Array) -> float:
    return float(len(values) / np.sum(1 / values))


def _sum_neighbors(image: Array) -> Array:
    return image[:-2, 1:-1] + image[2:, 1:-1] + image[1:-1, :-2] + image[1:-1, 2:]


def _make_image_cases() -> list[tuple[Any, ...]]:
    small = np.array([[0.1, 0.9, 0.3, 0.2], [0.4, 1.0, 0.2, 0.7], [0.0, 0.6, 0.8, 0.5]])
    return [(small,), (np.random.default_rng(0).random((7, 9)),)]


def _make_kernel_cases() -> list[tuple[Any, ...]]:
    kernels = (
        np.array([[1.0, 2, 0], [0, 3, 0], [0, 0, -1]]),
        np.random.default_rng(1).random((3, 3)),
    )
    return [(image, kernel) for (image,), kernel in zip(_make_image_cases(), kernels, strict=True)]


def _load_cohort() -> "Cohort":
    from lungkit.cohorts import load_cohort

    return load_cohort("brain_t1c")[::10]


def _make_window_cases() -> list[tuple[Any, ...]]:
    lists = (
        [0.2, 0.4, 0.8],
        [0.2, 0.0, 0.6, 0.3],
        [1.0, 0.5, 0.1, 0.0, 1.0, 0.7],
        [0.004, 0.996, 0.5, 0.5],
    )
    return [(np.array(values),) for values in lists]


def _make_estimate_cases() -> list[tuple[Any, ...]]:
    image, estimate = np.array([[[0, 0, 1, 1, 0.9]], [[0.02, 0.6, 0.97, 0.4, 0.3]]])
    rng = np.random.default_rng(0)
    noisy = rng.choice([0, 0.004, 0.5, 0.996, 1], (8, 9))
    at_tolerance = np.array([[0.0, 1]]), np.array([[0.25, 0.75]]), 0.25
    return [(image, estimate, 0.05), (noisy, rng.random((8, 9)), 0.25), at_tolerance]


def _make_texture() -> Array:
    """Return an image without 0 or 1, so rough that different estimates of a pixel disagree."""
    return np.random.default_rng(0).uniform(0.1, 0.9, (24, 32)).astype(np.float32)


def _replaces_only_impulses(answer: Answer) -> bool:
    image = _make_texture()
    image[2::4, 2::4] = 1
    image[0, :2] = 0.004, 0.996
    is_changed = ~np.isclose(answer(image), image, atol=1e-4)
    return np.array_equal(is_changed, image == 1)


def _estimates_by_harmonic_mean(answer: Answer) -> bool:
    image = _make_texture()
    image[2::4, 2::4], image[2::4, 3:-1:8] = 1, 0  # single impulses, and pairs
    result = answer(image)
    return all(
        abs(result[row, col] - harmonic_mean(image[row - 1 : row + 2, col - 1 : col + 2])) < 1e-3
        for row, col in np.argwhere((image == 0) | (image == 1))
    )


def _applies_tolerance(answer: Answer) -> bool:
    for value, background, expected in (0, 0.04, 0), (0, 0.06, 0.06), (1, 0.96, 1), (1, 0.94, 0.94):
        image = np.full((9, 9), background, np.float32)
        image[4, 4] = value
        if not abs(answer(image)[4, 4] - expected) < 1e-3:
            return False
    return True


def _falls_back_to_median(answer: Answer) -> bool:
    image = np.zeros((9, 18), np.float32)
    image[:, 9:], image[4, 4], image[4, 13] = 1, 1, 0
    return np.allclose(answer(image)[4, [4, 13]], [0, 1], atol=1e-3)


ASSIGNMENTS = [
    Assignment(
        "repair_impulses",
        _load_cohort,
        marks=(29, 32, 43),
        options={"task": "denoise", "noise": 0.2},
        parts=[
            Part(
                "It replaces impulses, and leaves clean pixels unchanged.",
                _replaces_only_impulses,
                "Only a pixel that is exactly 0 or 1 may change: use np.where with find_suspects.",
                new_since="0.2.0",
            ),
            Part(
                "It estimates an impulse by the harmonic mean of its clean neighbors.",
                _estimates_by_harmonic_mean,
                "Pass the 3 x 3 neighborhood in the noisy image to harmonic_mean.",
                new_since="0.2.0",
            ),
            Part(
                "It uses the median where no neighbor is clean.",
                _falls_back_to_median,
                "Start from median_3x3, and overwrite it only where a neighbor is clean.",
                new_since="0.2.0",
            ),
            Part(
                "It keeps a 0 or 1 that is within 0.05 of its estimate.",
                _applies_tolerance,
                "Such a pixel is probably truly black or white: call find_suspects with 0.05.",
                new_since="0.2.0",
            ),
        ],
    )
]

EXERCISES = [
    Exercise(
        convolve_3x3,
        _make_kernel_cases,
        "Multiply image[r : r + 3, c : c + 3] by the turned kernel, and add up the nine products.",
        {
            "That is correlation. For convolution, first turn the kernel: kernel[::-1, ::-1].": (
                lambda image, kernel: convolve_3x3(image, np.flip(kernel))
            ),
            "Add up the nine products; do not average them.": (
                lambda image, kernel: convolve_3x3(image, kernel) / 9
            ),
            "Turning by 180° reverses both the rows and the columns.": (
                lambda image, kernel: convolve_3x3(image, kernel[:, ::-1])
            ),
        },
    ),
    Exercise(
        median_3x3,
        _make_image_cases,
        "Loop over rows and columns, and take np.median(image[r : r + 3, c : c + 3]).",
        {
            "That is the mean. The median is the middle of the nine sorted values.": (
                lambda image: _reduce_windows(np.mean, image)
            ),
            "Your neighborhoods are 2 x 2: a slice stops before its end, so use r : r + 3.": (
                lambda image: np.median(sliding_window_view(image[:-1, :-1], (2, 2)), axis=(2, 3))
            ),
        },
    ),
    Exercise(
        harmonic_mean,
        _make_window_cases,
        "Keep the values above 0 and below 1; divide their number by the sum of 1 / value.",
        {
            "One black pixel makes the result 0. Leave out the values 0 and 1 first.": (
                _compute_harmonic_mean
            ),
            "White pixels can be impulses too: leave out 1 as well as 0.": (
                lambda values: _compute_harmonic_mean(values[values > 0])
            ),
            "Count only the values that you keep.": (
                lambda values: len(values) / np.sum(1 / values[(values > 0) & (values < 1)])
            ),
            "That is the ordinary mean. Average the reciprocals, then invert.": (
                lambda values: values[(values > 0) & (values < 1)].mean()
            ),
            "That is the mean of the reciprocals. Now invert it.": (
                lambda values: 1 / harmonic_mean(values)
            ),
        },
    ),
    Exercise(
        find_suspects,
        _make_estimate_cases,
        "Two conditions must hold: the pixel is 0 or 1, and it is far from its estimate.",
        {
            "That flags true black and white too. Also require a large difference.": (
                lambda image, estimate, tolerance: (image == 0) | (image == 1)
            ),
            "That flags real detail too. Only a pixel that is exactly 0 or 1 can be an impulse.": (
                lambda image, estimate, tolerance: np.abs(image - estimate) > tolerance
            ),
            "That finds salt alone. Pepper lies below its estimate: use np.abs.": (
                lambda image, estimate, tolerance: (image == 1) & (image - estimate > tolerance)
            ),
            "A difference of exactly `tolerance` is not over it: use >.": (
                lambda image, estimate, tolerance: find_suspects(image, estimate, tolerance - 1e-9)
            ),
            "& binds tighter than |. Put the two tests for 0 and 1 in brackets together.": (
                lambda image, estimate, tolerance: (
                    (image == 0) | find_suspects(image, estimate, tolerance)
                )
            ),
        },
    ),
    Exercise(
        laplacian,
        _make_image_cases,
        "image[1:-1, 1:-1] is the inner pixels, and image[:-2, 1:-1] the pixel above each.",
        {
            "The sign is reversed: it is the neighbors minus four times the pixel.": (
                lambda image: -laplacian(image)
            ),
            "Sum the four neighbors; do not average them.": lambda image: laplacian(image) / 4,
            "Subtract the pixel four times, once for each neighbor.": (
                lambda image: _sum_neighbors(image) - image[1:-1, 1:-1]
            ),
        },
    ),
]
