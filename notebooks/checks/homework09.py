"""Homework 09: a fault in a training set.

The learner is a nearest-neighbor model. A network's score would differ between machines.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

import lungkit as lk
from lungkit import metrics
from lungkit.teaching.homework import Cases, Fields, Homework

Array = NDArray[Any]

PATIENT_COUNT, TEST_PATIENT_COUNT = 30, 10
CROP_SIZE = 64
NEIGHBOR_COUNT = 3
MIN_CONTRAST = 0.5  # between a mask and its mirror image, in standard deviations
SPELLINGS = ("p{}", "P{}", "P-{}")
COHORT = lk.load_cohort("brain_t1c")


def compute_score(cases: Cases) -> float:
    training = [case for case in cases.values() if case["split"] == "training"]
    images, masks = (np.array([case[key] for case in training]) for key in ("image", "mask"))
    scores = []
    for case in cases.values():
        if case["split"] == "test":
            nearest = ((images - case["image"]) ** 2).sum(axis=(1, 2)).argsort()[:NEIGHBOR_COUNT]
            scores.append(metrics.dice(case["mask"] > 0, masks[nearest].mean(axis=0) > 0.5))
    return float(np.mean(scores))


@cache
def load_slice(name: str) -> tuple[Array, Array]:
    image, mask = COHORT[name].read_scan().pixels, COHORT[name].read_mask() > 0
    return np.pad(image, CROP_SIZE), np.pad(mask, CROP_SIZE)


def crop_tumor(name: str, offset: Array) -> Fields:
    image, mask = load_slice(name)
    top, left = np.argwhere(mask).mean(axis=0).astype(int) + offset - CROP_SIZE // 2
    box = np.s_[top : top + CROP_SIZE, left : left + CROP_SIZE]
    crop = image[box].astype(float)
    return {"image": (crop - crop.mean()) / crop.std(), "mask": mask[box].astype(np.uint8)}


def create_cases(rng: RandomState) -> list[Fields]:
    slices = defaultdict(list)
    for patient in rng.permutation(sorted(COHORT.patients)):
        offset = np.array([rng.randint(-4, 5), rng.choice([-1, 1]) * rng.randint(6, 12)])
        for name in sorted(case.name for case in COHORT if case.patient == patient):
            case = crop_tumor(name, offset)
            image, is_tumor = case["image"], case["mask"] > 0
            if image[is_tumor].mean() - np.fliplr(image)[is_tumor].mean() >= MIN_CONTRAST:
                slices[str(patient)].append(case)
        if len(slices) == PATIENT_COUNT:
            break
    cases = []
    for patient_index, (patient, crops) in enumerate(slices.items()):
        split = "test" if patient_index < TEST_PATIENT_COUNT else "training"
        for slice_index, case in enumerate(crops):
            spelling = SPELLINGS[(patient_index + slice_index) % len(SPELLINGS)]
            name = spelling.format(patient.removeprefix("p"))
            cases.append(case | {"patient": name, "slice": slice_index, "split": split})
    return [cases[index] for index in rng.permutation(len(cases))]


def move_to_training(case: Fields) -> Fields | None:
    """The patient's first slice stays in the test set, where the leak can be seen."""
    return {"split": "training"} if case["split"] == "test" and case["slice"] > 0 else None


def change_training_case(
    key: str, transform: Callable[[Array], Array]
) -> Callable[[Fields], Fields | None]:
    return lambda case: {key: transform(case[key])} if case["split"] == "training" else None


HOMEWORK = Homework(
    "report_homework09",
    create_cases,
    {
        "patient in both splits": move_to_training,
        "image mirrored alone": change_training_case("image", np.fliplr),
        "image not standardized": change_training_case(
            "image", lambda image: (image - image.min()) / np.ptp(image)
        ),
        "wrong mask values": change_training_case("mask", lambda mask: 255 * mask),
    },
    compute_score,
)
