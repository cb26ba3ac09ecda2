"""Homework 00: a fault in the masks or the spacing of an evaluation."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray
from scipy import ndimage

import lungkit as lk
from lungkit import metrics
from lungkit.teaching.homework import Cases, Fields, Homework

Array = NDArray[Any]

CASE_COUNT = 24
FIELD_OF_VIEW_MM = 250
FULL_SIZE = 256
MIN_DICE = 0.5  # so that a result shows where the tumor is
COHORT = lk.load_cohort("brain_t1c")


def compute_score(cases: Cases) -> float:
    distances = [
        metrics.hd95(case["truth"], case["result"], spacing_mm=case["spacing_mm"])
        for case in cases.values()
    ]
    return float(np.mean(distances))


@cache
def segment_case(index: int) -> tuple[Array, Array, Array]:
    """Return a slice, its mask, and the region grown from the tumor's innermost pixel."""
    image, truth = COHORT[index].read_scan().pixels, COHORT[index].read_mask() > 0
    point = np.unravel_index(ndimage.distance_transform_cdt(truth).argmax(), truth.shape)
    rows, cols = np.indices(image.shape)
    smooth = ndimage.gaussian_filter(image.astype(float), 1.5)
    is_near = (rows - point[0]) ** 2 + (cols - point[1]) ** 2 <= 30**2
    components, _ = ndimage.label(is_near & (abs(smooth - smooth[point]) < 0.1))
    return image, truth, ndimage.binary_fill_holes(components == components[point])


def create_cases(rng: RandomState) -> list[Fields]:
    cases: list[Fields] = []
    for index in rng.permutation(len(COHORT)):
        step = rng.randint(1, 3)
        image, truth, result = (array[::step, ::step] for array in segment_case(int(index)))
        if metrics.dice(truth, result) >= MIN_DICE:
            spacing_mm = FIELD_OF_VIEW_MM / len(image)
            cases.append(
                {"image": image, "truth": truth, "result": result, "spacing_mm": spacing_mm}
            )
        if len(cases) == CASE_COUNT:
            break
    return cases


def reorient_truth(transform: Callable[[Array], Array]) -> Callable[[Fields], Fields | None]:
    def inject(case: Fields) -> Fields | None:
        truth = case["truth"]
        orientations = [np.rot90(mask, turns) for mask in (truth, truth.T) for turns in range(4)]
        is_identifiable = not np.any(np.array(orientations[1:]) & (truth | case["result"]))
        return {"truth": transform(truth)} if is_identifiable else None

    return inject


def keep_original_spacing(case: Fields) -> Fields | None:
    return {"spacing_mm": case["spacing_mm"] / 2} if len(case["image"]) < FULL_SIZE else None


HOMEWORK = Homework(
    "report_homework00",
    create_cases,
    {
        "mirrored mask": reorient_truth(np.fliplr),
        "upside-down mask": reorient_truth(np.flipud),
        "transposed mask": reorient_truth(np.transpose),
        "wrong spacing": keep_original_spacing,
    },
    compute_score,
    tolerance=0.01,
)
