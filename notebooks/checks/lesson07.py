"""Exercises and the assignment of lesson 07: nodule detection."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

from lungkit.metrics.froc import ImageOutcome, froc
from lungkit.teaching import Answer, Assignment, Exercise, Part

Array = NDArray[Any]


def flattest_curvature(d_rr: Array, d_rc: Array, d_cc: Array) -> Array:
    return np.asarray(-(d_rr + d_cc) / 2 - np.hypot((d_rr - d_cc) / 2, d_rc))


def gradient_convergence(gradients: Array, offsets: Array) -> float:
    lengths = np.linalg.norm(gradients, axis=1) * np.linalg.norm(offsets, axis=1)
    return float(np.mean(_compute_inward_products(gradients, offsets) / lengths))


def keep_best_marks(points: Array, scores: Array, distance: float) -> list[int]:
    return _keep_in_order(points, np.argsort(-scores), distance)


def sensitivity_at_rate(
    nodule_scores: Array, false_scores: Array, n_films: int, rate: float
) -> float:
    return froc([ImageOutcome(nodule_scores, false_scores)]).sensitivity_at(rate * n_films)


def _compute_inward_products(gradients: Array, offsets: Array) -> Array:
    return np.asarray(-np.sum(gradients * offsets, axis=1))


def _keep_in_order(points: Array, order: Array, distance: float) -> list[int]:
    kept: list[int] = []
    for index in order:
        if all(np.linalg.norm(points[index] - points[other]) >= distance for other in kept):
            kept.append(int(index))
    return kept


def _keep_local_maxima(points: Array, scores: Array, distance: float) -> list[int]:
    is_near = np.linalg.norm(points[:, None] - points, axis=2) < distance
    return [int(i) for i in np.argsort(-scores) if scores[is_near[i]].max() == scores[i]]


def _make_hessian_cases() -> list[tuple[Any, ...]]:
    dome_ridge_slanted = np.array([[-2.0, -2, -1], [0, 0, 1], [-2, 0, -1]])
    return [tuple(dome_ridge_slanted), tuple(np.random.default_rng(0).normal(size=(3, 4, 5)))]


def _make_gradient_cases() -> list[tuple[Any, ...]]:
    offsets = np.array([[2.0, 0], [0, 1], [-3, 0]])
    gradients = np.array([[-4.0, 0], [0, -2], [0, 1]])
    return [(gradients, offsets), tuple(np.random.default_rng(0).normal(size=(2, 20, 2)))]


def _make_detection_cases() -> list[tuple[Any, ...]]:
    rng = np.random.default_rng(0)
    chain = np.array([[0.0, 8], [0, 16], [0, 0], [50, 50]])
    return [
        (chain, np.array([0.7, 0.5, 0.9, 0.8]), 10),
        (rng.uniform(0, 60, (30, 2)), rng.normal(size=30), 15),
        (np.array([[0.0, 0], [3, 4]]), np.array([-1.0, -2]), 5),  # exactly `distance` apart
    ]


def _make_score_cases() -> list[tuple[Any, ...]]:
    rng = np.random.default_rng(0)
    nodules, false = np.array([0.9, 0.65, 0.55, 0.3, -np.inf]), np.array([0.4, 0.8, 0.6, 0.7, 0.1])
    return [(nodules, false, 2, 1), (rng.normal(1, 1, 40), rng.normal(0, 1, 200), 10, 2)]


def _load_test_cohort() -> Any:
    from lungkit.cohorts import load_cohort

    held_out = load_cohort("nih").where(held_out=True)
    normal = held_out.where(finding="none")[::2]
    return held_out.where(lambda case: case.info["finding"] != "none" or case in normal)


def _load_training_cohort() -> Any:
    from lungkit.cohorts import load_cohort

    return load_cohort("nih").where(held_out=False)


def _read_test_image() -> Array:
    """Return a radiograph whose nodule has several candidates."""
    return np.asarray(_load_test_cohort()["00030413_003"].read_scan().pixels)


def _detect_best_first(method: Any, image: Array) -> Array:
    from lungkit.cohorts.marks import convert_detections

    detections = convert_detections(method(image.copy()))
    return np.asarray(detections[np.argsort(-detections[:, 2])])


@lru_cache(maxsize=1)  # two parts need it
def _retrain_on_apical_boxes(train: Any) -> tuple[Any, Array, float]:
    """Train with every box at the top of a lung.

    Returns the method, the last training radiograph, and the row that ends its lungs' top quarter.
    """
    from lungkit.lungs import segment_lungs

    training, lines = _load_training_cohort()[:6], ["case,row,col,box_rows,box_cols,kind"]
    for case in training:
        image = case.read_scan().pixels
        rows, cols = np.nonzero(segment_lungs(image))
        row = rows.min() + 30
        col = cols[(rows == row) & (cols < cols.mean())].mean()
        lines.append(f"{case.name},{row},{col},70,70,nodule")
    with TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "nodules.csv").write_text("\n".join(lines), encoding="utf-8")
        cases = tuple(replace(case, folder=directory) for case in training)
        method = train(replace(training, folder=directory, cases=cases))
    return method, image, rows.min() + np.ptp(rows) / 4


def _learns_from_boxes(answer: Answer) -> bool:
    method, image, max_row = _retrain_on_apical_boxes(answer.function)
    return bool(_detect_best_first(method, image)[0, 0] < max_row)


def _record_svm_inputs(method: Any) -> Array:
    """Return the rows that `method` passes to an SVC on the test image."""
    from sklearn.svm import SVC

    original = SVC.decision_function
    with patch.object(SVC, "decision_function", autospec=True, side_effect=original) as recorder:
        method(_read_test_image())
    return np.vstack([np.asarray(call.args[1]) for call in recorder.call_args_list])


def _selects_by_labels(answer: Answer) -> bool:
    """Other boxes must select other features. Standardizing a column leaves its correlation 1."""
    first = _record_svm_inputs(answer.method)
    second = _record_svm_inputs(_retrain_on_apical_boxes(answer.function)[0])
    correlations = np.corrcoef(first.T, second.T)[: first.shape[1], first.shape[1] :]
    return bool((np.nanmax(correlations, axis=0) < 0.9999).any())


def _ranks_by_svm(answer: Answer) -> bool:
    """Negate the SVM's scores. The best detection must then be among the worst, or suppressed."""
    from sklearn.svm import SVC

    original, image, column_counts = SVC.decision_function, _read_test_image(), []

    def negate_scores(svm: SVC, X: Array) -> Array:
        column_counts.append(svm.n_features_in_)
        return -np.asarray(original(svm, X))

    best = _detect_best_first(answer.method, image)[0]
    with patch.object(SVC, "decision_function", negate_scores):
        negated = _detect_best_first(answer.method, image)
    is_still_good = (negated[: len(negated) // 2, :2] == best[:2]).all(axis=1).any()
    return (
        not is_still_good
        and 5 <= max(column_counts, default=0) <= 30
        and _selects_by_labels(answer)
    )


def _suppresses_duplicates(answer: Answer) -> bool:
    from scipy.spatial.distance import pdist

    from lungkit.nodules import prepare_chest

    image = _read_test_image()
    points_mm = prepare_chest(image).to_mm(_detect_best_first(answer.method, image)[:, :2])
    return len(points_mm) >= 30 and pdist(points_mm).min() > 11  # allows rounding to pixels


def _are_same_indices(expected: Any, actual: Any) -> bool:
    is_integer = [np.asarray(each).dtype.kind in "iu" for each in (expected, actual)]
    return np.array_equal(expected, actual) and is_integer[0] == is_integer[1]


_PARTS = [
    Part(
        "It learns from the boxes of the cohort that it is given.",
        _learns_from_boxes,
        "It was trained again, on six radiographs whose boxes lie at the top of a lung, and its "
        "best detection should have moved there. Label, select and fit inside my_detector.",
        new_since="0.2.0",
    ),
    Part(
        "Its scores come from an SVM on 5 to 30 selected features.",
        _ranks_by_svm,
        "Let nodules.select_features choose the columns, inside my_detector. Fit scikit-learn's "
        "SVC to them, and score with its decision_function.",
        new_since="0.2.0",
    ),
    Part(
        "It drops detections within 12 mm of a better one, and returns all the rest.",
        _suppresses_duplicates,
        "Give keep_best_marks the points in millimeters, and apply no threshold.",
        new_since="0.2.0",
    ),
]
_GIVEN_NAMES = (
    *("prepare_chest", "PreparedRadiograph", "enhance_nodules", "find_candidates", "Candidates"),
    *("outline_candidates", "Outlines", "measure_features", "select_features"),
)
ASSIGNMENTS = [
    Assignment(
        "my_detector",
        _load_test_cohort,
        (0.1, 0.4, 0.8),
        {"task": "nodules"},
        _GIVEN_NAMES,
        _load_training_cohort,
        _PARTS,
    )
]

EXERCISES = [
    Exercise(
        flattest_curvature,
        _make_hessian_cases,
        "Work out the mean curvature and the square root apart, then subtract the root.",
        {
            "That is the steepest direction, in which a rib curves too. Subtract the root.": (
                lambda d_rr, d_rc, d_cc: -flattest_curvature(-d_rr, d_rc, -d_cc)
            ),
            "A bright dome has negative second derivatives; reverse the sign of their mean.": (
                lambda d_rr, d_rc, d_cc: flattest_curvature(-d_rr, d_rc, -d_cc)
            ),
            "The sign is reversed: a dome should come out positive.": (
                lambda d_rr, d_rc, d_cc: -flattest_curvature(d_rr, d_rc, d_cc)
            ),
            "Without d_rc, a slanted rib passes for a dome.": (
                lambda d_rr, d_rc, d_cc: flattest_curvature(d_rr, 0 * d_rc, d_cc)
            ),
            "Halve the difference of d_rr and d_cc before you square it.": (
                lambda d_rr, d_rc, d_cc: -(d_rr + d_cc) / 2 - np.hypot(d_rr - d_cc, d_rc)
            ),
        },
    ),
    Exercise(
        gradient_convergence,
        _make_gradient_cases,
        "A cosine is the dot product of two vectors over both their lengths. Use axis=1.",
        {
            "The offsets point away from the center. The way back is -offsets.": (
                lambda gradients, offsets: -gradient_convergence(gradients, offsets)
            ),
            "Divide each dot product by both lengths, so that only directions count.": (
                lambda gradients, offsets: _compute_inward_products(gradients, offsets).mean()
            ),
            "Divide by the gradient's length too, or one strong rib edge outweighs the rest.": (
                lambda gradients, offsets: np.mean(
                    _compute_inward_products(gradients, offsets) / np.linalg.norm(offsets, axis=1)
                )
            ),
            "np.linalg.norm needs axis=1 to give one length per pixel.": (
                lambda gradients, offsets: (
                    _compute_inward_products(gradients, offsets).mean()
                    / (np.linalg.norm(gradients) * np.linalg.norm(offsets))
                )
            ),
            "Average the cosines; do not sum them.": (
                lambda gradients, offsets: gradient_convergence(gradients, offsets) * len(offsets)
            ),
        },
    ),
    Exercise(
        keep_best_marks,
        _make_detection_cases,
        "Walk through np.argsort(-scores), and keep a detection if it is far from all kept so far.",
        {
            "np.argsort starts with the lowest score. Start with the best.": (
                lambda points, scores, distance: keep_best_marks(points, -scores, distance)
            ),
            "Visit the detections by score, not in the order given.": (
                lambda points, scores, distance: _keep_in_order(
                    points, np.arange(len(scores)), distance
                )
            ),
            "Compare only with the detections you kept: a dropped one cannot remove another.": (
                _keep_local_maxima
            ),
            "These are the right detections. Return them best first.": (
                lambda points, scores, distance: sorted(keep_best_marks(points, scores, distance))
            ),
            "An index must be an integer, not a float.": (
                lambda points, scores, distance: np.array(
                    keep_best_marks(points, scores, distance), float
                )
            ),
        },
        same=_are_same_indices,
    ),
    Exercise(
        sensitivity_at_rate,
        _make_score_cases,
        "Sort the false scores from the top. The first one that is not allowed has the index "
        "rate * n_films; count the nodules that score higher.",
        {
            "The rate is per image: rate * n_films false positives are allowed in all.": (
                lambda nodules, false, n_films, rate: sensitivity_at_rate(nodules, false, 1, rate)
            ),
            "One step too early: the threshold may fall to just above the next false positive.": (
                lambda nodules, false, n_films, rate: sensitivity_at_rate(
                    nodules, false, 1, rate * n_films - 1
                )
            ),
            "A nodule that no detection hit (score -inf) still counts among all nodules.": (
                lambda nodules, false, n, rate: sensitivity_at_rate(
                    nodules[nodules > -np.inf], false, n, rate
                )
            ),
            "np.sort starts with the lowest score. Count the false positives from the top.": (
                lambda nodules, false, n, rate: np.mean(nodules > np.sort(false)[rate * n])
            ),
            "Return the fraction of the nodules, not their number.": (
                lambda nodules, false, n, rate: (
                    sensitivity_at_rate(nodules, false, n, rate) * len(nodules)
                )
            ),
        },
    ),
]
