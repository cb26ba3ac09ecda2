"""Homework 07: a fault in the evaluation of a nodule detector.

The radiographs and nodules are real. The detections are simulated, so that they differ between
students and stay the same when lungkit's detector is retrained.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import RandomState
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

import lungkit as lk
from lungkit.teaching.homework import Cases, Fields, Homework

Array = NDArray[Any]

CASE_COUNT = 60
HIT_RADIUS = 15
MIN_DISTANCE = 30  # between two correct detections
FALSE_POSITIVE_DRAW_COUNT = 8
COHORT = lk.load_cohort("nih")
NODULES = pd.read_csv(COHORT.folder / "nodules.csv")


def split_scores(case: Fields) -> tuple[list[float], list[float]]:
    """Return the score of each nodule's best detection, and the scores of all others."""
    points, scores = case["detections"][:, :2], case["detections"][:, 2]
    is_false, nodule_scores = np.ones(len(scores), bool), []
    for nodule in case["nodules"]:
        hit_scores = np.where(
            np.linalg.norm(points - nodule, axis=1) <= HIT_RADIUS, scores, -np.inf
        )
        nodule_scores.append(hit_scores.max())
        if hit_scores.max() > -np.inf:
            is_false[hit_scores.argmax()] = False
    return nodule_scores, list(scores[is_false])


def compute_score(cases: Cases) -> float:
    calibration = [split_scores(case)[1] for case in cases.values() if case["sets_threshold"]]
    threshold = np.sort(np.concatenate(calibration))[::-1][len(calibration)]
    test = [split_scores(case) for case in cases.values() if case["is_test"]]
    nodule_scores, false_scores = (np.concatenate(scores) for scores in zip(*test, strict=True))
    found, false = np.sum(nodule_scores > threshold), np.sum(false_scores > threshold)
    return float(2 * found / (found + false + len(nodule_scores)))


@cache
def load_case(name: str) -> Fields:
    nodules = NODULES.loc[NODULES["case"] == name, ["row", "col"]].to_numpy()
    return {"image": COHORT[name].read_scan().pixels, "nodules": nodules}


def simulate_detections(case: Fields, rng: RandomState) -> Array:
    """Return a detection at each nodule, and false positives where the lungs usually are."""
    detections = [
        (*(nodule + rng.uniform(-4, 4, 2)), rng.normal(1, 1.5)) for nodule in case["nodules"]
    ]
    height, width = case["image"].shape
    for draw_index in range(FALSE_POSITIVE_DRAW_COUNT):
        col = 0.5 + rng.choice([-1, 1]) * rng.uniform(0.12, 0.3)
        point = height * rng.uniform(0.2, 0.6), width * col
        if all(np.hypot(point[0] - r, point[1] - c) >= MIN_DISTANCE for r, c, _ in detections):
            detections.append((*point, rng.normal(-1, 1.2) if draw_index else rng.uniform(-3, -1)))
    return np.array(detections)


def create_cases(rng: RandomState) -> list[Fields]:
    names = sorted({case.patient: case.name for case in COHORT}.values())  # one for each patient
    cases = []
    for name in rng.permutation(names)[:CASE_COUNT]:
        case, is_test = load_case(str(name)), bool(rng.uniform() < 2 / 3)
        while (detections := simulate_detections(case, rng))[:, 2].min() >= 0:
            pass  # without a negative logit, the scores could be taken for probabilities
        cases.append(
            case | {"detections": detections, "is_test": is_test, "sets_threshold": not is_test}
        )
    return cases


def move_detections(transform: Callable[[Array], Array]) -> Callable[[Fields], Fields | None]:
    def inject(case: Fields) -> Fields | None:
        detections = transform(case["detections"])
        distances = cdist(detections[:, :2], case["nodules"])
        is_identifiable = distances.size and distances.min() > 2 * HIT_RADIUS
        return {"detections": detections} if is_identifiable else None

    return inject


def add_duplicates(case: Fields) -> Fields:
    offsets = np.array([(0, 0, 0), (3, -2, -0.1), (-2, 4, -0.25)])
    return {"detections": (case["detections"][:, None] + offsets).reshape(-1, 3)}


def apply_sigmoid(case: Fields) -> Fields:
    points, logits = case["detections"][:, :2], case["detections"][:, 2]
    return {"detections": np.column_stack([points, 1 / (1 + np.exp(-logits))])}


HOMEWORK = Homework(
    "report_homework07",
    create_cases,
    {
        "threshold chosen on test images": lambda case: (
            {"sets_threshold": True} if case["is_test"] else None
        ),
        "swapped coordinates": move_detections(lambda rows: rows[:, [1, 0, 2]]),
        "half-size coordinates": move_detections(lambda rows: rows * [0.5, 0.5, 1]),
        "no suppression": add_duplicates,
        "probabilities": apply_sigmoid,
    },
    compute_score,
)
