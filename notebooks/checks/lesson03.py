"""Exercises and assignment of lesson 03: lungs by threshold-SVM."""

from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray

import lungkit as lk
from lungkit.teaching import Answer, Assignment, Exercise, Part

Array = NDArray[Any]


def gaussian_kernel(points: Array, vectors: Array, gamma: float) -> Array:
    return np.exp(-gamma * _compute_squared_distances(points, vectors))


def svm_decision(kernel: Array, alphas: Array, labels: Array, b: float) -> Array:
    return kernel @ (alphas * labels) + b


def dual_objective(alphas: Array, labels: Array, kernel: Array) -> float:
    return float(alphas.sum() - (alphas * labels) @ kernel @ (alphas * labels) / 2)


def fill_valleys(row: Array) -> Array:
    return np.minimum(_compute_running_maximum(row), _compute_running_maximum(row[::-1])[::-1])


def self_labels(values: Array, threshold: float, d: float) -> Array:
    # Floats, so that the check accepts both: the lesson does not ask for integers.
    return (values < threshold - d).astype(float) - (values > threshold + d)


def _compute_squared_distances(points: Array, vectors: Array) -> Array:
    return ((points[:, None] - vectors[None]) ** 2).sum(axis=2)


def _compute_running_maximum(row: Array) -> Array:
    return np.maximum.accumulate(row)


def _make_point_sets() -> list[tuple[Any, ...]]:
    rng = np.random.default_rng(0)
    small = np.array([[0.0, 0], [1, 2]]), np.array([[0.0, 0], [1, 0], [0, 2]]), 0.5
    return [small, (rng.normal(size=(7, 5)), rng.normal(size=(4, 5)), 0.2)]


def _make_svms() -> list[tuple[Any, ...]]:
    rng = np.random.default_rng(0)
    kernel = np.array([[1.0, 0.5, 0], [0, 0.25, 1]])
    return [
        (kernel, np.array([1.0, 2, 3]), np.array([1, 1, -1]), 0.5),
        (rng.random((6, 4)), rng.random(4), np.array([-1, 1, -1, 1]), -0.3),
    ]


def _make_dual_problems() -> list[tuple[Any, ...]]:
    rng = np.random.default_rng(0)
    points = rng.normal(size=(6, 2))
    return [
        (np.array([0.125, 0.125]), np.array([-1, 1]), np.array([[4.0, 12], [12, 36]])),
        (rng.random(6), np.array([1, -1, -1, 1, 1, -1]), gaussian_kernel(points, points, 0.5)),
    ]


def _make_rows() -> list[tuple[Any, ...]]:
    return [(np.array([0.0, 2, 6, 1, 3, 2, 9, 4, 7, 0]),), (np.random.default_rng(0).random(40),)]


def _make_intensities() -> list[tuple[Any, ...]]:
    rng = np.random.default_rng(0)
    row = np.array([1.0, 3, 4, 5, 6, 7, 9])
    return [(row, 5, 2), (rng.random((6, 7)), 0.6, 0.15), (rng.random((2, 3, 4)), 0.4, 0.1)]


EXERCISES = [
    Exercise(
        gaussian_kernel,
        _make_point_sets,
        "points[:, None] - vectors[None] holds every difference. Square, sum the last axis, exp.",
        {
            "The kernel takes the squared distance: leave out the root.": (
                lambda p, v, gamma: np.exp(-gamma * np.sqrt(_compute_squared_distances(p, v)))
            ),
            "The minus sign is missing: the kernel must fade with distance.": (
                lambda p, v, gamma: gaussian_kernel(p, v, -gamma)
            ),
            "Multiply the squared distance by gamma; do not divide.": (
                lambda p, v, gamma: gaussian_kernel(p, v, 1 / gamma)
            ),
            "Your array is transposed: it needs a row per point and a column per vector.": (
                lambda p, v, gamma: gaussian_kernel(v, p, gamma)
            ),
            "Square each feature's difference first, and sum afterward.": (
                lambda p, v, gamma: np.exp(-gamma * (p[:, None] - v[None]).sum(axis=2) ** 2)
            ),
        },
    ),
    Exercise(
        svm_decision,
        _make_svms,
        "Each column of the kernel is weighted by its alpha times its label: kernel @ (...) + b.",
        {
            "The labels are missing, so every support vector votes for the same class.": (
                lambda k, a, y, b: k @ a + b
            ),
            "The alphas are missing: they set how strongly each support vector votes.": (
                lambda k, a, y, b: k @ y + b
            ),
            "Add the offset b.": (lambda k, a, y, b: svm_decision(k, a, y, 0)),
            "Add b once, after the sum, not once per support vector.": (
                lambda k, a, y, b: svm_decision(k, a, y, b * len(a))
            ),
            "Return f itself, not its sign.": lambda k, a, y, b: np.sign(svm_decision(k, a, y, b)),
        },
    ),
    Exercise(
        dual_objective,
        _make_dual_problems,
        "With signed = alphas * labels, the double sum is signed @ kernel @ signed.",
        {
            "The double sum is halved.": lambda a, y, k: a.sum() - (a * y) @ k @ (a * y),
            "The labels are missing from the double sum.": (
                lambda a, y, k: a.sum() - a @ k @ a / 2
            ),
            "The first sum holds the alphas alone, without their labels.": (
                lambda a, y, k: a @ y - (a * y) @ k @ (a * y) / 2
            ),
            "That is -Q. Subtract the double sum from the sum of the alphas.": (
                lambda a, y, k: -dual_objective(a, y, k)
            ),
        },
    ),
    Exercise(
        fill_valleys,
        _make_rows,
        "np.maximum.accumulate gives the running maximum from the left; [::-1] reverses a row.",
        {
            "Also take the running maximum from the right.": _compute_running_maximum,
            "The envelope is the lower of the two running maxima: use np.minimum.": (
                lambda row: np.full_like(row, row.max())
            ),
            "Reverse the maximum from the right again after accumulating it.": (
                lambda row: np.minimum(
                    _compute_running_maximum(row), _compute_running_maximum(row[::-1])
                )
            ),
            "That is the envelope minus the row. Return the envelope.": lambda row: (
                fill_valleys(row) - row
            ),
        },
    ),
    Exercise(
        self_labels,
        _make_intensities,
        "Start from zeros, then set +1 below threshold - d and -1 above threshold + d.",
        {
            "The signs are swapped: lung is dark, and lung is +1.": (
                lambda values, threshold, d: -self_labels(values, threshold, d)
            ),
            "The band reaches d to each side of the threshold, not d / 2.": (
                lambda values, threshold, d: self_labels(values, threshold, d / 2)
            ),
            "A value exactly on the band's edge stays in the band: use < and >.": (
                lambda values, threshold, d: self_labels(values, threshold, d - 1e-9)
            ),
            "Pixels within d of the threshold are not sure, and get 0.": (
                lambda values, threshold, d: np.where(values < threshold, 1, -1)
            ),
        },
    ),
]


def _segment_example(answer: Answer) -> Array:
    """Return the answer's mask of a clear radiograph that has air around the body."""
    return np.asarray(answer(lk.load_cohort("hannover")["90986ce4"].read_scan().pixels), bool)


def _make_labeler(sign: int) -> Callable[..., Array]:
    """Return a `self_labels` with a band too wide to be negligible. `sign` -1 swaps the classes."""

    def label_pixels(values: Array, threshold: float, d: float) -> Array:
        is_sure = abs(values - threshold) > max(d, 0.08)
        return np.where(values < threshold, sign, -sign) * is_sure

    return label_pixels


def _run_with_svm_hook(
    answer: Answer, label_sign: int = 1, forced_class: int | None = None
) -> tuple[Array, list[tuple[Any, Array, Array]]]:
    """Return the mask, and (svm, points, labels) for each call of `SVC.fit`.

    With a `forced_class` of 0 or 1, every SVC learns to predict only its first or second class.
    """
    from sklearn.svm import SVC

    original_fit, fits = SVC.fit, []

    def fit(svm: Any, X: Array, y: Array, **keywords: Any) -> Any:
        fits.append((svm, X, y))
        if forced_class is not None:
            keywords["sample_weight"] = np.where(y == np.unique(y)[forced_class], 1, 1e-6)
        return original_fit(svm, X, y, **keywords)

    with answer.patch("self_labels", _make_labeler(label_sign)), mock.patch.object(SVC, "fit", fit):
        return _segment_example(answer), fits


def _differ_in_area(mask: Array, other_mask: Array) -> bool:
    """Return whether the areas differ by more than a random choice of examples explains."""
    smaller_area, larger_area = sorted([mask.sum(), other_mask.sum()])
    return bool(larger_area > 1.05 * smaller_area)


def _flattens_by_envelope(answer: Answer) -> bool:
    def fill_right_half(row: Array) -> Array:
        """Leave the left half unfilled, so that the lung there vanishes in the flattening."""
        from_left, from_right = _compute_running_maximum(row), _compute_running_maximum(row[::-1])
        envelope = np.minimum(from_left, from_right[::-1])
        return np.where(np.arange(len(row)) < len(row) / 2, row, envelope)

    mask = _segment_example(answer)
    with answer.patch("fill_valleys", fill_right_half):
        return bool(mask.any()) and lk.metrics.dice(mask, _segment_example(answer)) < 0.85


def _trains_on_self_labels(answer: Answer) -> bool:
    (_, fits), (_, swapped_fits) = (_run_with_svm_hook(answer, sign) for sign in (1, -1))
    if not (fits and swapped_fits):
        return False
    (_, points, labels), (swapped_svm, _, _) = fits[-1], swapped_fits[-1]
    return bool(swapped_svm.score(points, labels) < 0.2)


def _decides_band_by_svm(answer: Answer) -> bool:
    (mask, fits), (other_mask, _) = (_run_with_svm_hook(answer, forced_class=k) for k in (0, 1))
    return bool(fits) and _differ_in_area(mask, other_mask)


def _computes_own_vote(answer: Answer) -> bool:
    def segment_with_vote(vote: float) -> Array:
        # `vote` reaches the mask only through the kernel and then the decision function.
        def compute_kernel(points: Array, vectors: Array, gamma: float) -> Array:
            return np.full((len(points), len(vectors)), vote)

        with (
            answer.patch("gaussian_kernel", compute_kernel),
            answer.patch("svm_decision", lambda kernel, alphas, labels, b: kernel.mean(axis=-1)),
            answer.patch("self_labels", _make_labeler(1)),
        ):
            return _segment_example(answer)

    return _differ_in_area(segment_with_vote(-1.0), segment_with_vote(1.0))


def _keeps_two_components(answer: Answer) -> bool:
    from scipy import ndimage

    mask = _segment_example(answer)
    components, _ = ndimage.label(mask, np.ones((3, 3)))
    areas = np.sort(np.bincount(components.ravel())[1:])
    # Resizing may split a few pixels off a component.
    return bool(0 < mask.mean() < 0.5 and areas[-2:].sum() > 0.99 * areas.sum())


ASSIGNMENTS = [
    Assignment(
        "my_lungs",
        lambda: lk.load_cohort("hannover"),
        # Chen and Li's method is below the baseline without flattening, and scores 0.80 with it.
        marks=(0.75, 0.78, 0.84),
        options={"task": "masks"},
        given=("equalize", "fit_two_gaussians", "TwoGaussians"),
        parts=[
            Part(
                "It flattens the radiograph with your fill_valleys.",
                _flattens_by_envelope,
                "Call fill_valleys for each row of the ranks, and divide the ranks by the result.",
                new_since="0.2.0",
            ),
            Part(
                "It trains an SVC on the sure pixels of your self_labels.",
                _trains_on_self_labels,
                "Pass the features and labels of pixels with labels != 0 to SVC(...).fit.",
                new_since="0.2.0",
            ),
            Part(
                "The trained SVC decides the band.",
                _decides_band_by_svm,
                "Before the clean-up, set each pixel with labels == 0 to lung where f > 0.",
                new_since="0.2.0",
            ),
            Part(
                "It computes the SVC's vote with your gaussian_kernel and svm_decision.",
                _computes_own_vote,
                "Pass the result of gaussian_kernel to svm_decision, in place of svm.predict.",
                new_since="0.2.0",
            ),
            Part(
                "It keeps only the two largest connected components.",
                _keeps_two_components,
                "Number the components with ndi.label, and select two by area with np.isin.",
                new_since="0.2.0",
            ),
        ],
    )
]
