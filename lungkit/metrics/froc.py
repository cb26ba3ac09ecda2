"""Free-response ROC (FROC): sensitivity against the false positives per image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from lungkit.data import Floats, Seed
from lungkit.metrics.arrays import to_array
from lungkit.metrics.bootstrap import bootstrap_interval

#: The false positives per image at which a FROC curve is usually reported.
SUMMARY_RATES = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)


@dataclass(frozen=True, eq=False)
class ImageOutcome:
    """The detections of one image, matched with its nodules.

    Attributes
    ----------
    nodule_scores : array
        For each nodule, the highest score of a detection that hits it; ``-inf`` if none does.
    false_scores : array
        The scores of the false positives.
    """

    nodule_scores: Floats
    false_scores: Floats


@dataclass(frozen=True, eq=False)
class FrocCurve:
    """The false positives per image and the sensitivity at each score threshold, highest first."""

    thresholds: Floats
    false_positives: Floats
    sensitivity: Floats

    def sensitivity_at(self, rate: float) -> float:
        """Return the highest sensitivity with at most `rate` false positives per image."""
        return float(self.sensitivity[self._find_index(rate)])

    def threshold_at(self, rate: float) -> float:
        """Return the lowest threshold with at most `rate` false positives per image."""
        return float(self.thresholds[self._find_index(rate)])

    def point_at(self, threshold: float) -> tuple[float, float]:
        """Return the sensitivity and the false positives per image at `threshold`."""
        index = np.count_nonzero(self.thresholds >= threshold) - 1
        return float(self.sensitivity[index]), float(self.false_positives[index])

    def _find_index(self, rate: float) -> int:
        if not rate >= 0:
            raise ValueError(f"rate must be at least 0, not {rate}.")
        return int(np.searchsorted(self.false_positives, rate, side="right")) - 1


def compute_distances(points: ArrayLike, other_points: ArrayLike) -> Floats:
    """Return the matrix of distances between two sets of (row, col) points; either may be empty."""
    first, second = (to_array(each).astype(float).reshape(-1, 2) for each in (points, other_points))
    return np.asarray(np.linalg.norm(first[:, None] - second, axis=2))


def match_detections(
    nodules: ArrayLike, detections: ArrayLike, scores: ArrayLike, radius: float = 25.0
) -> ImageOutcome:
    """Match (row, col) detections with the nodules whose centers lie within `radius`."""
    distances = compute_distances(detections, nodules)
    return match_by_distance(np.where(distances <= radius, distances, np.inf), scores)


def match_by_distance(distances: Floats, scores: ArrayLike) -> ImageOutcome:
    """Match detections (rows) with nodules (columns); an infinite distance means no hit.

    A detection counts for its nearest nodule only. A second detection of the same nodule is neither
    a true nor a false positive.
    """
    scores = to_array(scores).astype(float)
    if scores.shape != distances.shape[:1] or np.isnan(scores).any():
        raise ValueError("Each detection needs one score that is not NaN.")
    is_nearest = distances == distances.min(axis=1, keepdims=True, initial=np.inf)
    is_hit = is_nearest & (distances < np.inf)
    nodule_scores = np.where(is_hit, scores[:, None], -np.inf).max(axis=0, initial=-np.inf)
    return ImageOutcome(nodule_scores, scores[~is_hit.any(axis=1)])


def froc(films: Sequence[ImageOutcome], *, normal_only: bool = False) -> FrocCurve:
    """Return the FROC curve of a set of radiographs.

    Parameters
    ----------
    films : sequence of ImageOutcome
        The outcome of each radiograph.
    normal_only : bool
        Count false positives only on the radiographs without a nodule, if there are any.

    Returns
    -------
    FrocCurve
        Its sensitivity is NaN if there is no nodule.

    Examples
    --------
    >>> abnormal = match_detections([(50, 50)], [(55, 50), (120, 80)], scores=[0.6, 0.9])
    >>> normal = match_detections([], [(70, 70)], scores=[0.2])
    >>> curve = froc([abnormal, normal])
    >>> curve.sensitivity_at(0), curve.sensitivity_at(0.5)
    (0.0, 1.0)
    """
    if len(films) == 0:
        raise ValueError("films is empty: a FROC curve needs at least one radiograph.")
    normal = [outcome for outcome in films if len(outcome.nodule_scores) == 0]
    counted = normal if normal_only and normal else films
    nodule_scores = np.sort(np.concatenate([outcome.nodule_scores for outcome in films]))
    false_scores = np.sort(np.concatenate([outcome.false_scores for outcome in counted]))
    hit_scores = nodule_scores[nodule_scores > -np.inf]
    thresholds = np.unique(np.concatenate([hit_scores, false_scores, [np.inf]]))[::-1]
    tp = len(nodule_scores) - np.searchsorted(nodule_scores, thresholds)
    fp = len(false_scores) - np.searchsorted(false_scores, thresholds)
    return FrocCurve(thresholds, fp / len(counted), tp / (len(nodule_scores) or np.nan))


def sensitivity_interval(
    films: Sequence[ImageOutcome],
    rate: float,
    *,
    curve: Callable[[Sequence[ImageOutcome]], FrocCurve] = froc,
    repeats: int = 1000,
    rng: Seed = 0,
) -> tuple[float, float]:
    """Return a 95% bootstrap interval for the sensitivity at `rate` false positives per image."""
    low, high = bootstrap_interval(
        lambda indices: curve([films[index] for index in indices]).sensitivity_at(rate),
        range(len(films)),
        repeats=repeats,
        rng=rng,
    )
    return float(low), float(high)


def chance_sensitivity(target_shares: ArrayLike, rate: ArrayLike) -> Floats:
    """Return the sensitivity of `rate` uniformly random detections per image inside the lungs.

    `target_shares` holds, for each nodule, the fraction of the lungs' area that counts as a hit.
    """
    miss_probabilities = np.power.outer(1 - to_array(target_shares), to_array(rate).astype(float))
    return np.asarray(1 - miss_probabilities.mean(axis=0))
