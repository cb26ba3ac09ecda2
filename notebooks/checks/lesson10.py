"""Exercises of lesson 10: classifying tumors."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import lungkit as lk
from lungkit.teaching import Answer, Assignment, Exercise, Part

if TYPE_CHECKING:
    from lungkit.cohorts import Cohort

Array = NDArray[Any]

CLASSES = ("glioma", "meningioma", "pituitary")
PATIENTS_PER_CLASS = 3  # in the small cohort that the parts train on


def pool_by_mean(maps: Array) -> Array:
    return np.asarray(maps.mean(axis=(2, 3)))


def apply_softmax(logits: Array) -> Array:
    return _normalize(np.exp(logits - logits.max()))


def count_confusions(truth: Array, predicted: Array, class_count: int) -> Array:
    counts = np.bincount(truth * class_count + predicted, minlength=class_count**2)
    return counts.reshape(class_count, class_count)


def compute_auc(positive_scores: Array, negative_scores: Array) -> float:
    return float(np.sign(positive_scores[:, None] - negative_scores).mean() + 1) / 2


def compute_grad_cam(maps: Array, gradients: Array) -> Array:
    return np.asarray(_sum_weighted_maps(maps, gradients).clip(min=0))


def _normalize(values: Array) -> Array:
    return np.asarray(values / values.sum())


def _sum_weighted_maps(maps: Array, gradients: Array) -> Array:
    return np.tensordot(gradients.mean(axis=(1, 2)), maps, 1)


def _make_pooling_cases() -> list[tuple[Any, ...]]:
    rng = np.random.default_rng(0)
    small = np.array([[[[1.0, 2], [3, 6]], [[0, 0], [0, 4]]]])
    return [(small,), (rng.normal(size=(3, 5, 4, 6)),), (rng.random((2, 1, 3, 3)),)]


def _make_softmax_cases() -> list[tuple[Any, ...]]:
    rows = [2, 0, 0], [1, -1, 0.5, 3], [1000, 999, -1000, -1000], [-1000, -1001]
    return [(np.array(row, float),) for row in rows]


def _make_confusion_cases() -> list[tuple[Any, ...]]:
    rng = np.random.default_rng(0)
    return [
        (np.array([0, 0, 0, 1]), np.array([0, 1, 1, 1]), 2),
        (rng.integers(3, size=40), rng.integers(3, size=40), 3),
        (np.array([0, 2, 2]), np.array([2, 2, 2]), 4),
    ]


def _make_auc_cases() -> list[tuple[Any, ...]]:
    rng = np.random.default_rng(0)
    return [
        (np.array([0.9, 0.4]), np.array([0.1, 0.4, 0.6])),
        (rng.normal(1, 1, 30).round(), rng.normal(0, 1, 20).round()),
        (rng.random(9), rng.random(9) + 0.3),
    ]


def _make_grad_cam_cases() -> list[tuple[Any, ...]]:
    rng = np.random.default_rng(0)
    maps = np.array([[[1.0, 0], [2, 0]], [[0, 3], [1, 0]]])
    gradients = np.array([[[4.0, 0], [2, 2]], [[-1, -1], [0, -2]]])
    return [(maps, gradients), (rng.random((6, 4, 5)), rng.normal(size=(6, 4, 5)))]


EXERCISES = [
    Exercise(
        pool_by_mean,
        _make_pooling_cases,
        "The rows and columns are axes 2 and 3. `mean` takes a tuple of axes.",
        {
            "You summed each map. Take its mean.": lambda maps: maps.sum(axis=(2, 3)),
            "That is max pooling. Take the mean.": lambda maps: maps.max(axis=(2, 3)),
            "Keep the channels apart: average over rows and columns only.": (
                lambda maps: maps.mean(axis=(1, 2, 3))
            ),
        },
    ),
    Exercise(
        apply_softmax,
        _make_softmax_cases,
        "Subtract the largest logit, take np.exp, and divide by the sum.",
        {
            "np.exp overflows or gives 0. Subtract the largest logit from all logits first.": (
                lambda logits: _normalize(np.exp(logits))
            ),
            "Divide by the sum, so that the probabilities sum to 1.": (
                lambda logits: np.exp(logits - logits.max())
            ),
            "Take np.exp of the logits before you divide by the sum.": _normalize,
        },
    ),
    Exercise(
        count_confusions,
        _make_confusion_cases,
        "Start with np.zeros(..., int), and add 1 to one entry for each slice.",
        {
            "The row is the true class, and the column the predicted one.": (
                lambda truth, predicted, count: count_confusions(predicted, truth, count)
            ),
            "`matrix[truth, predicted] += 1` counts a repeated pair only once. Use a loop.": (
                lambda truth, predicted, count: count_confusions(truth, predicted, count).clip(0, 1)
            ),
        },
        same=lambda expected, actual: (
            np.array_equal(expected, actual) and np.asarray(actual).dtype.kind in "iu"
        ),
    ),
    Exercise(
        compute_auc,
        _make_auc_cases,
        "positive_scores[:, None] - negative_scores holds the difference of every pair.",
        {
            "A tie counts as one half, not as 0.": lambda p, n: np.mean(p[:, None] > n),
            "A tie counts as one half, not as 1.": lambda p, n: np.mean(p[:, None] >= n),
            "Count the pairs in which the positive score is the higher one.": (
                lambda p, n: compute_auc(n, p)
            ),
        },
    ),
    Exercise(
        compute_grad_cam,
        _make_grad_cam_cases,
        "Average each channel's gradients to one weight. Then sum weight times map over axis 0.",
        {
            "Apply the ReLU: set negative values to 0.": _sum_weighted_maps,
            "Average each channel's gradients first, so that a map has a single weight.": (
                lambda maps, gradients: (maps * gradients).sum(axis=0).clip(min=0)
            ),
            "Sum the weighted maps; do not average them.": (
                lambda maps, gradients: compute_grad_cam(maps, gradients) / len(maps)
            ),
        },
    ),
]


@cache
def _load_small_cohort() -> "Cohort":
    training = lk.load_cohort("brain_t1c_types").where(held_out=False)
    patients = {
        patient
        for name in CLASSES
        for patient in training.where(type=name).patients[:PATIENTS_PER_CLASS]
    }
    return training.where(lambda case: case.patient in patients)


def _predict(method: Callable[..., Any], image: Array, point: tuple[int, ...]) -> list[float]:
    """Return the probabilities in the order of `CLASSES`."""
    output = method(image, point)
    values = [output[name] for name in CLASSES] if hasattr(output, "keys") else output
    return [float(value) for value in values]


def _predict_probabilities(method: Callable[..., Any], cohort: "Cohort") -> Array:
    from lungkit.tumors import central_click

    return np.array(
        [_predict(method, c.read_scan().pixels, central_click(c.read_mask())) for c in cohort]
    )


def _measure_true_class_probability(method: Callable[..., Any], cohort: "Cohort") -> float:
    labels = [CLASSES.index(case.info["type"]) for case in cohort]
    return float(_predict_probabilities(method, cohort)[np.arange(len(cohort)), labels].mean())


def _returns_probabilities(answer: Answer) -> bool:
    test_cases = lk.load_cohort("brain_t1c_types").where(held_out=True)[::10]
    probabilities = _predict_probabilities(answer.method, test_cases)
    is_normalized = np.allclose(probabilities.sum(axis=1), 1, atol=0.02)
    confidences = probabilities.max(axis=1)
    return bool(is_normalized and confidences.min() < 0.99 and np.ptp(confidences) > 0.01)


def _follows_renamed_classes(answer: Answer) -> bool:
    new_names = dict(zip(CLASSES, np.roll(CLASSES, 1).tolist(), strict=True))
    cohort = _load_small_cohort()
    cases = [replace(c, info=c.info | {"type": new_names[c.info["type"]]}) for c in cohort]
    renamed = replace(cohort, cases=tuple(cases))
    return _measure_true_class_probability(answer(renamed), renamed[::2]) > 0.4


def _depends_on_network(answer: Answer) -> bool:
    import torch

    if "NETWORK" not in answer.namespace:  # the grader defines only what an answer uses
        return False
    cohort, generator = _load_small_cohort(), torch.Generator().manual_seed(0)

    def replace_input(_module: Any, inputs: tuple[torch.Tensor]) -> torch.Tensor:
        return torch.randn(inputs[0].shape, generator=generator)

    with_images = _measure_true_class_probability(answer(cohort), cohort[::2])
    with answer.namespace["NETWORK"].conv1.register_forward_pre_hook(replace_input):
        with_noise = _measure_true_class_probability(answer(cohort), cohort[::2])
    return with_images - 1 / 3 > max(1.5 * (with_noise - 1 / 3), 0.07)


def _follows_clicked_tumor(answer: Answer) -> bool:
    """Paste each tumor into a slice of the next class, and click it there."""
    from lungkit.tumors import central_click

    cohort, is_followed = _load_small_cohort(), []
    for name, host_name in zip(CLASSES, np.roll(CLASSES, 1), strict=True):
        hosts = cohort.where(type=host_name)[::2]
        for donor, host in zip(cohort.where(type=name)[::2], hosts, strict=False):
            point = central_click(host.read_mask())
            shift = np.subtract(point, central_click(donor.read_mask()))
            shifted = np.roll(donor.read_scan().pixels, shift, axis=(0, 1))
            window = tuple(slice(max(center - 32, 0), center + 32) for center in point)
            image = host.read_scan().pixels.copy()
            image[window] = shifted[window]
            probabilities = dict(zip(CLASSES, _predict(answer.method, image, point), strict=True))
            is_followed.append(probabilities[name] > probabilities[host_name])
    return bool(np.mean(is_followed) > 0.5)


ASSIGNMENTS = [
    Assignment(
        "my_classifier",
        lambda: lk.load_cohort("brain_t1c_types").where(held_out=True),
        marks=(0.39, 0.85, 0.92),
        options={"task": "classification", "label": "type"},
        given=("central_click",),
        training=lambda: lk.load_cohort("brain_t1c_types").where(held_out=False),
        parts=[
            Part(
                "It returns probabilities, which are not all 0 or 1.",
                _returns_probabilities,
                "Return a dict of the three classes, from predict_proba or from a softmax.",
            ),
            Part(
                "It learns from its cohort: with renamed classes, its answers follow.",
                _follows_renamed_classes,
                "Fit a new classifier inside my_classifier, to the labels of `cohort` alone.",
            ),
            Part(
                "It depends on the pretrained network.",
                _depends_on_network,
                "Compute the features with extract_maps or NETWORK, for training and prediction.",
            ),
            Part(
                "It looks at the tumor.",
                _follows_clicked_tumor,
                "Compute features from a crop around `point`.",
            ),
        ],
    )
]
