"""Homework 02: a fault in the images or the clicks that a K-means pipeline is given."""

from collections.abc import Callable
from functools import cache
from itertools import islice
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
RADIUS = 30
MIN_DICE = 0.6
MIN_MIRRORING_LOSS = 0.2  # of Dice, so that no correct case looks like a mirrored one
COHORT = lk.load_cohort("brain_t1c")


# It has no watershed, whose ties are broken differently by different versions of scikit-image.
def segment(image: Array, point: tuple[int, int]) -> Array:
    smooth = ndimage.gaussian_filter(image, 1.5)
    rows, cols = np.indices(image.shape)
    region = (rows - point[0]) ** 2 + (cols - point[1]) ** 2 <= RADIUS**2
    values, centers = smooth[region], np.array([0.2, 0.4, 0.6])
    for _ in range(10):
        nearest = np.abs(values[:, None] - centers).argmin(axis=1)
        for cluster in np.unique(nearest):
            centers[cluster] = values[nearest == cluster].mean()
    clusters = np.full(image.shape, -1)
    clusters[region] = nearest
    components, _ = ndimage.label(clusters >= clusters[point])
    return np.asarray(ndimage.binary_fill_holes(components == components[point]))


def compute_dice(case: Fields) -> float:
    return metrics.dice(case["truth"], segment(case["image"], case["point"]))


def compute_score(cases: Cases) -> float:
    return float(np.mean([compute_dice(case) for case in cases.values()]))


def mirror_image(case: Fields) -> Fields:
    return {"image": np.fliplr(case["image"])}


@cache
def load_case(index: int) -> Fields | None:
    """Return a case, or None if the pipeline fails on it even without a fault."""
    image, truth = COHORT[index].read_scan().pixels.astype(float), COHORT[index].read_mask() > 0
    depth = ndimage.distance_transform_cdt(truth)[::2, ::2]  # even coordinates can be halved
    row, col = np.unravel_index(depth.argmax(), depth.shape)
    case = {"image": image, "point": (2 * int(row), 2 * int(col)), "truth": truth}
    dice = compute_dice(case)
    if dice >= MIN_DICE and dice - compute_dice(case | mirror_image(case)) >= MIN_MIRRORING_LOSS:
        return case
    return None


def create_cases(rng: RandomState) -> list[Fields]:
    cases = map(load_case, rng.permutation(len(COHORT)).tolist())
    return list(islice(filter(None, cases), CASE_COUNT))


def move_point(transform: Callable[[int, int], Any]) -> Callable[[Fields], Fields | None]:
    def inject(case: Fields) -> Fields | None:
        point = transform(*case["point"])
        return None if case["truth"][point] else {"point": point}

    return inject


HOMEWORK = Homework(
    "report_homework02",
    create_cases,
    {
        "swapped click": move_point(lambda row, col: (col, row)),
        "click on a preview": move_point(lambda row, col: (row // 2, col // 2)),
        "mirrored image": mirror_image,
        "inverted image": lambda case: {"image": 1 - case["image"]},
        "wrong intensity range": lambda case: {"image": 255 * case["image"]},
    },
    compute_score,
)
