"""The nodule detection task, and its rule for matching detections with nodules."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lungkit.cohorts.cohort import Cohort
from lungkit.cohorts.runner import Row
from lungkit.cohorts.tasks import LoadedCase, Task
from lungkit.data import Case, Floats
from lungkit.data.nodule_lists import TrueNodule, read_nodules
from lungkit.metrics.arrays import to_array
from lungkit.metrics.froc import FrocCurve, ImageOutcome, froc, match_by_distance

HIT_RADIUS_MM = 15.0
FALSE_POSITIVE_RATES = (2.0, 0.5)  # per image, at which the sensitivity is reported
DEFAULT_IMAGE_SIDE_MM = 360.0  # the longer side of a radiograph whose spacing is unknown
BASELINE_POSITIONS = ((0.42, 0.3), (0.42, 0.7))  # the lungs' centers, as fractions of the shape


def get_pixel_size_mm(shape: tuple[int, ...], spacing_mm: tuple[float, float] | None) -> Floats:
    """Return the height and width of a pixel: `spacing_mm`, or an estimate if that is None."""
    return np.broadcast_to(spacing_mm or DEFAULT_IMAGE_SIDE_MM / max(shape), 2).astype(float)


def convert_detections(output: Any) -> Floats:
    """Convert a sequence of Nodule, (row, col, score) or (row, col) to an array of 3 columns."""
    rows = []
    try:
        for item in output:
            values = (item.row, item.col, item.score) if hasattr(item, "row") else item
            row = [float(to_array(value)) for value in values]
            rows.append([*row, 0] if len(row) == 2 else row)
        detections = np.array(rows, float).reshape(len(rows), 3)
    except (TypeError, ValueError, AttributeError):
        raise ValueError("Return a list of detections, each (row, col, score).") from None
    if np.isnan(detections).any():
        raise ValueError("A detection contains NaN.")
    return detections


def judge_marks(
    nodules: Sequence[TrueNodule],
    marks: Floats,
    shape: tuple[int, ...],
    spacing_mm: tuple[float, float] | None,
) -> ImageOutcome:
    """Match the detections of one radiograph with its nodules.

    A detection hits a nodule if it lies inside its box or, without a box, within `HIT_RADIUS_MM`
    of its center.

    Parameters
    ----------
    nodules : sequence of TrueNodule
    marks : array
        The detections, as rows of (row, col, score).
    shape, spacing_mm : tuple
        The radiograph's shape and pixel spacing. The spacing may be None.
    """
    distances = np.empty((len(marks), len(nodules)))
    for index, nodule in enumerate(nodules):
        offsets = np.abs(marks[:, :2] - nodule.center(shape))
        distance_mm = np.linalg.norm(offsets * get_pixel_size_mm(shape, spacing_mm), axis=1)
        if nodule.box:
            is_hit = (2 * offsets <= nodule.box).all(axis=1)
        else:
            is_hit = distance_mm <= HIT_RADIUS_MM
        distances[:, index] = np.where(is_hit, distance_mm, np.inf)
    return match_by_distance(distances, marks[:, 2])


def marks_curve(films: Sequence[ImageOutcome]) -> FrocCurve:
    """Return the FROC curve, with false positives counted on the radiographs without a nodule.

    A radiograph with a labeled nodule often has unlabeled ones, so its other detections are not
    known to be false.
    """
    return froc(films, normal_only=True)


class DetectionTask(Task):
    """Detect the nodules of a radiograph."""

    title, baseline_name = "Nodule detection", "a detection at the center of each lung"
    score_column, score_label = "errors", "missed nodules and false positives"
    higher_is_better, overlays_truth = False, True

    def __init__(self, cohort: Cohort) -> None:
        self.nodules = read_nodules(cohort.folder, cohort)
        self.measures = {}

    def load_case(self, case: Case) -> LoadedCase:
        scan, nodules = case.read_scan(), self.nodules[case.name]
        for nodule in nodules:
            nodule.center(scan.pixels.shape)  # raises if it lies outside the image
        return LoadedCase(case, scan.pixels, nodules, scan.spacing_mm)

    def convert_prediction(self, loaded: LoadedCase, output: Any) -> Floats:
        return convert_detections(output)

    def predict_fallback(self, loaded: LoadedCase) -> Floats:
        return np.empty((0, 3))

    def predict_baseline(self, loaded: LoadedCase) -> Floats:
        return convert_detections(np.multiply(BASELINE_POSITIONS, loaded.image.shape))

    def score_prediction(self, loaded: LoadedCase, prediction: Floats) -> Row:
        outcome = judge_marks(loaded.truth, prediction, loaded.image.shape, loaded.spacing_mm)
        missed_count = int(np.isneginf(outcome.nodule_scores).sum())
        return {
            "nodules": len(loaded.truth),
            "found": len(loaded.truth) - missed_count,
            "marks": len(prediction),
            "errors": missed_count if loaded.truth else len(prediction),
            "_outcome": outcome,
        }

    def aggregate_scores(self, scores: NDArray[Any]) -> dict[str, float]:
        curve = marks_curve(scores["_outcome"].tolist())
        return {
            f"sensitivity at {rate:g} FP per image": curve.sensitivity_at(rate)
            for rate in FALSE_POSITIVE_RATES
        } | {"sensitivity": curve.sensitivity[-1], "FP per image": curve.false_positives[-1]}

    def get_picture_arguments(self, loaded: LoadedCase, prediction: NDArray[Any] | None) -> Row:
        shape = loaded.image.shape
        hit_radius = HIT_RADIUS_MM / get_pixel_size_mm(shape, loaded.spacing_mm).mean()
        circles = [
            (*nodule.center(shape), np.mean(nodule.box) / 2 if nodule.box else hit_radius)
            for nodule in loaded.truth
        ]
        marks = {"truth": circles} | ({} if prediction is None else {"result": prediction[:, :2]})
        return {"image": loaded.image, "marks": marks}
