"""Exercises and assignment of lesson 06: rib suppression."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple
from unittest import mock
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

import lungkit as lk
from lungkit.data import Case, Scan, resize, resize_mask
from lungkit.ribs.pyramid import compose, decompose, downsample, enlarge
from lungkit.teaching import Answer, Assignment, Exercise, Part

Array = NDArray[Any]


def block_means(high: Array) -> Array:
    return downsample(high)


def pyramid_difference(high: Array, low: Array) -> Array:
    return high - enlarge(low, high.shape)


def join_levels(pyramid: list[Array]) -> Array:
    return compose(pyramid)


def patch_to_pixel(patch: Array, filters: Array, biases: Array, weights: Array) -> float:
    return float(weights @ np.maximum(_apply_filters(patch, filters) + biases, 0))


def soft_tissue_image(film: Array, bone: Array, mask: Array, weight: float) -> Array:
    return np.clip(film - weight * bone * mask, 0, 1)


def _apply_filters(patch: Array, filters: Array) -> Array:
    return (filters * patch).sum(axis=(1, 2))


def _omit_relu(patch: Array, filters: Array, biases: Array, weights: Array) -> float:
    return float(weights @ (_apply_filters(patch, filters) + biases))


def _omit_biases(patch: Array, filters: Array, biases: Array, weights: Array) -> float:
    return patch_to_pixel(patch, filters, 0 * biases, weights)


def _add_biases_after_relu(patch: Array, filters: Array, biases: Array, weights: Array) -> float:
    return _omit_biases(patch, filters, biases, weights) + float(weights @ biases)


def _use_matrix_product(patch: Array, filters: Array, biases: Array, weights: Array) -> float:
    return float(weights @ np.maximum((filters @ patch).sum(axis=(1, 2)) + biases, 0))


def _omit_sum(patch: Array, filters: Array, biases: Array, weights: Array) -> Array:
    return np.asarray(weights * np.maximum(_apply_filters(patch, filters) + biases, 0))


def _make_images() -> list[tuple[Any, ...]]:
    small = np.array([[1.0, 3, 0, 0], [5, 7, 0, 8], [2, 2, 9, 1], [2, 2, 1, 1]])
    return [(small,), (np.random.default_rng(0).random((6, 10)),)]


def _make_level_pairs() -> list[tuple[Any, ...]]:
    pairs = [(high, downsample(high)) for (high,) in _make_images()]
    high, low = pairs[-1]
    return [*pairs, (high, low.round(1))]  # this `low` cannot be recomputed by block_means


def _make_pyramids() -> list[tuple[Any, ...]]:
    (small,), _ = _make_images()
    rng = np.random.default_rng(2)
    # A network's outputs are no image's exact pyramid: their blocks need not add up to 0.
    outputs = [rng.normal(size=(16 >> level, 24 >> level)) for level in range(4)]
    return [(decompose(small, 2),), (decompose(small, 3),), (outputs,), (outputs[2:],), ([small],)]


def _make_networks() -> list[tuple[Any, ...]]:
    rng = np.random.default_rng(1)
    return [
        tuple(rng.normal(size=shape) for shape in ((side, side), (units, side, side), units, units))
        for side, units in ((3, 4), (9, 20), (9, 20), (5, 8), (9, 20))
    ]


def _make_subtractions() -> list[tuple[Any, ...]]:
    # The last two pixels of the small case fall below 0 and rise above 1.
    film, bone = np.array([[0.6, 0.6, 0.6, 0.1, 0.9]]), np.array([[0.2, 0.2, 0.2, 0.4, -0.4]])
    cases: list[tuple[Any, ...]] = [(film, bone, np.array([[1, 0.5, 0, 1, 1]]), 0.5)]
    for weight in (1.5, 0.8):
        film, bone, mask = np.random.default_rng(0).random((3, 6, 7))
        cases.append((film, 2 * bone - 1, mask, weight))
    return cases


EXERCISES = [
    Exercise(
        block_means,
        _make_images,
        "high[::2, ::2] holds the top left pixel of every block. Add the other three corners.",
        {
            "That keeps one pixel of each block. Average all four.": lambda high: high[::2, ::2],
            "That is the sum of each block. Divide by 4.": lambda high: 4 * downsample(high),
            "That averages the image's four quarters. Reshape to (rows // 2, 2, cols // 2, 2).": (
                lambda high: high.reshape(2, len(high) // 2, 2, -1).mean(axis=(0, 2))
            ),
            "That averages four pixels of one row. A block has two rows and two columns.": (
                lambda high: high.reshape(len(high) // 2, -1, 4).mean(axis=2)
            ),
        },
    ),
    Exercise(
        pyramid_difference,
        _make_level_pairs,
        "Repeat low twice along each axis with np.repeat, then subtract it from high.",
        {
            "The sign is reversed: subtract the enlarged image from high.": (
                lambda high, low: -pyramid_difference(high, low)
            ),
            "np.tile repeats the whole image. np.repeat repeats each pixel.": (
                lambda high, low: high - np.tile(low, (2, 2))
            ),
            "That is the enlarged image (equation 4). Now subtract it from high.": (
                lambda high, low: enlarge(low, high.shape)
            ),
            "Upsample the low that you are given. Do not compute it again from high.": (
                lambda high, low: pyramid_difference(high, downsample(high))
            ),
            "Keep the sign: without it the image cannot be put back together.": (
                lambda high, low: np.abs(pyramid_difference(high, low))
            ),
        },
    ),
    Exercise(
        join_levels,
        _make_pyramids,
        "Go through the list backward. Enlarge what you have so far, and add the next level.",
        {
            "Equation 6 adds the difference image. Do not subtract it.": (
                lambda pyramid: compose([*(-level for level in pyramid[:-1]), pyramid[-1]])
            ),
            "That only enlarges the small image. Add each difference image on the way.": (
                lambda pyramid: compose([*(0 * level for level in pyramid[:-1]), pyramid[-1]])
            ),
            "np.tile repeats the whole image. np.repeat repeats each pixel.": (
                lambda pyramid: compose(pyramid, enlarge=lambda low, _: np.tile(low, (2, 2)))
            ),
        },
    ),
    Exercise(
        patch_to_pixel,
        _make_networks,
        "(filters * patch).sum(axis=(1, 2)) gives one sum for each hidden unit.",
        {
            "Without the ReLU, max(0, ...), the network is one linear filter.": _omit_relu,
            "Each hidden unit's bias is missing.": _omit_biases,
            "Add the biases before max(0, ...), not after.": _add_biases_after_relu,
            "@ is a matrix product. Multiply filter and patch pixel by pixel.": _use_matrix_product,
            "That is one number per hidden unit. Sum them.": _omit_sum,
            "The output is linear: a level of the pyramid can be negative.": (
                lambda *network: max(patch_to_pixel(*network), 0)
            ),
        },
    ),
    Exercise(
        soft_tissue_image,
        _make_subtractions,
        "Multiply weight, bone and mask, subtract that from the radiograph, and clip to [0, 1].",
        {
            "Clip the result to [0, 1].": lambda film, bone, mask, w: film - w * bone * mask,
            "Clip at 1 as well: where the bone image is negative, the result can rise above 1.": (
                lambda film, bone, mask, w: np.maximum(film - w * bone * mask, 0)
            ),
            "The mask limits what is subtracted. Pixels outside the lungs stay as they are.": (
                lambda film, bone, mask, w: np.clip((film - w * bone) * mask, 0, 1)
            ),
            "The mask is missing: outside the lungs, nothing is subtracted.": (
                lambda film, bone, mask, w: np.clip(film - w * bone, 0, 1)
            ),
            "The weight is missing.": (
                lambda film, bone, mask, w: soft_tissue_image(film, bone, mask, 1)
            ),
            "The mask has values between 0 and 1. Multiply by it instead of selecting with it.": (
                lambda film, bone, mask, w: soft_tissue_image(film, bone, mask > 0, w)
            ),
        },
    ),
]

SHAPE = (512, 512)
LEVEL_COUNT = 4


class NegatedBoneCase(Case):
    """A case whose bone image, the radiograph minus the soft tissue, has the opposite sign."""

    def read_scan(self, subfolder: str = "images") -> Scan:
        scan = super().read_scan(subfolder)
        if subfolder != "soft_tissue":
            return scan
        return replace(scan, pixels=(2 * super().read_scan().pixels - scan.pixels).clip(0, 1))


class Estimate(NamedTuple):
    """What a trained method subtracts from the test view, and what it passes to `join_levels`."""

    bone: Array
    levels: list[Array]


# Several parts need the second training, which takes seconds. The key is `Answer.method`.
_RETRAININGS: WeakKeyDictionary[Any, tuple[Estimate, bool]] = WeakKeyDictionary()


def _load_training_views() -> Any:
    return lk.load_cohort("ct_projections")[0::2]  # turned by -9, 0 and 9 degrees


def _load_test_view() -> tuple[Array, Array, Array]:
    """Return a radiograph, its bone image and its lung mask."""
    case = lk.load_cohort("ct_projections")["turned_+03"]
    radiograph = resize(case.read_scan().pixels, SHAPE)
    bone = radiograph - resize(case.read_scan("soft_tissue").pixels, SHAPE)
    return radiograph, bone, resize_mask(case.read_mask() > 0, SHAPE)


def _estimate_bone(answer: Answer, method: Callable[..., Any], gain: float = 1.0) -> Estimate:
    """Run `method` on the test view, with the result of `join_levels` multiplied by `gain`."""
    radiograph, _, _ = _load_test_view()
    original_join = answer.namespace.get("join_levels")
    levels: list[Any] = []

    def record_levels(pyramid: list[Array]) -> Array:
        levels[:] = [np.asarray(level).copy() for level in pyramid]
        return np.asarray(gain * original_join(pyramid))  # type: ignore[misc]

    with answer.patch("join_levels", record_levels):
        return Estimate(radiograph - np.asarray(method(radiograph.copy())), levels)


def _retrain_on_negated_bone(answer: Answer) -> tuple[Estimate, bool]:
    """Return the retrained method's estimate, and whether it called the lesson's training loop."""
    if answer.method not in _RETRAININGS:
        cohort = _load_training_views()
        cases = [NegatedBoneCase(c.folder, c.name, c.patient, c.info, c.files) for c in cohort]
        loop = mock.Mock(wraps=answer.namespace.get("train_network"))
        with answer.patch("train_network", loop):
            method = answer(replace(cohort, cases=tuple(cases)))
        _RETRAININGS[answer.method] = _estimate_bone(answer, method), loop.called
    return _RETRAININGS[answer.method]


def _is_negated(image: Array, other: Array) -> bool:
    """Return whether two images of any one size are anticorrelated inside the lungs."""
    lungs = resize_mask(_load_test_view()[2], image.shape)
    return bool(np.corrcoef(image[lungs], other[lungs])[0, 1] < -0.3)


def _learns_from_cohort(answer: Answer) -> bool:
    return _is_negated(
        _estimate_bone(answer, answer.method).bone, _retrain_on_negated_bone(answer)[0].bone
    )


def _trains_by_own_loop(answer: Answer) -> bool:
    _, has_called_lesson_loop = _retrain_on_negated_bone(answer)
    return _learns_from_cohort(answer) and not has_called_lesson_loop


def _joins_trained_levels(answer: Answer) -> bool:
    estimate, (negated, _) = _estimate_bone(answer, answer.method), _retrain_on_negated_bone(answer)
    return (
        min(len(estimate.levels), len(negated.levels)) >= LEVEL_COUNT
        and all(map(_is_negated, estimate.levels[:LEVEL_COUNT], negated.levels))
        and _is_negated(estimate.bone, _estimate_bone(answer, answer.method, gain=-1).bone)
    )


def _is_nonlinear(answer: Answer) -> bool:
    from scipy import ndimage

    radiograph, bone, lungs = _load_test_view()
    ribs = bone - ndimage.gaussian_filter(bone, 20)
    images = [(radiograph - weight * ribs).clip(0, 1) for weight in (0, 1, 2)]
    results = [np.asarray(answer.method(image.copy())) for image in images]
    # Only here are the lung mask and the clipping sure to have no effect.
    region = ndimage.binary_erosion(lungs, iterations=10) & (np.min([*images, *results], 0) > 0)
    with_ribs, without_ribs, inverted = (np.subtract(images, results))[:, region]
    second_difference = with_ribs - 2 * without_ribs + inverted  # 0 for a linear filter
    return bool(second_difference.std() > max(0.05 * with_ribs.std(), 1e-4))


def _subtracts_only_in_lungs(answer: Answer) -> bool:
    from scipy import ndimage

    lungs, change = _load_test_view()[2], abs(_estimate_bone(answer, answer.method).bone)
    is_far_outside = ndimage.distance_transform_edt(~lungs) > 90
    return bool(change[lungs].mean() > 1e-3 and change[is_far_outside].max() < 1e-3)


ASSIGNMENTS = [
    Assignment(
        "my_rib_remover",
        lambda: lk.load_cohort("ct_projections")[1::2],  # turned by -3 and 3 degrees
        # Doing nothing scores 0, and the MTSCM 0.45 once the shading is removed.
        marks=(0.01, 0.30, 0.52),
        options={"task": "ribs"},
        given=("feather", "segment_lungs"),
        training=_load_training_views,
        parts=[
            Part(
                "It learns the bone image from the cohort that it is given.",
                _learns_from_cohort,
                "Create new networks inside my_rib_remover, and train them on the cases of cohort.",
                new_since="0.2.0",
            ),
            Part(
                "It trains with a loop of your own.",
                _trains_by_own_loop,
                "Write the four steps yourself. Do not call or redefine train_network.",
                new_since="0.2.0",
            ),
            Part(
                "It joins the outputs of four trained levels with your join_levels.",
                _joins_trained_levels,
                "Train one network for each level, pass their four outputs to join_levels, and "
                "subtract the result.",
                new_since="0.2.0",
            ),
            Part(
                "Its estimate is not a linear filter of the radiograph.",
                _is_nonlinear,
                "Slide networks with a ReLU, such as those of new_network, over the levels.",
                new_since="0.2.0",
            ),
            Part(
                "It subtracts the bone only in and near the lungs.",
                _subtracts_only_in_lungs,
                "Pass ribs.feather(lk.segment_lungs(radiograph)) to soft_tissue_image as its mask.",
                new_since="0.2.0",
            ),
        ],
    )
]
