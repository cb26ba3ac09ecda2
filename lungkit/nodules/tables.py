"""Candidates beside the ground truth: per radiograph, and read from a result table. All in mm.

By its `kind`, a table's row is a "candidate", a true "nodule", or a radiograph that was "refused".
A candidate has the SVM's `feature_score`, or the detector's `score` and its `network_score`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas

from lungkit.cohorts.marks import judge_marks
from lungkit.data import Floats, Mask
from lungkit.data.nodule_lists import TrueNodule
from lungkit.metrics.froc import FrocCurve, ImageOutcome, compute_distances, froc, match_detections
from lungkit.nodules.chest import MAX_SIDE_MM
from lungkit.nodules.classifier import merge_marks
from lungkit.nodules.features import FEATURES

PUBLISHED_MM = 25.0  # the hit radius of Chen and Suzuki (2013)
_POSITIVE_RADIUS_MM = 10.0  # the farthest that a positive example may lie from its nodule
TRUTH_COLUMNS = [
    *("row", "col", "diameter_mm", "subtlety", "in_lung_fields", "box_rows", "box_cols", "type")
]


@dataclass(frozen=True, eq=False)
class LabeledCandidates:
    """The candidates of one radiograph, with a row of features each, and its true nodules."""

    patient: str
    points: Floats
    diameters: Floats
    features: Any
    nodules: Sequence[TrueNodule]

    @property
    def centers(self) -> Floats:
        """The (row, col) of the true nodules."""
        return np.reshape([(nodule.row, nodule.col) for nodule in self.nodules], (-1, 2))

    def examples(self) -> tuple[Any, Mask]:
        """Return features and labels for training.

        The candidate nearest to a nodule is positive. Others within `PUBLISHED_MM` are left out.
        """
        distances = compute_distances(self.points, self.centers)
        radii = distances.min(axis=0, initial=_POSITIVE_RADIUS_MM)
        is_nodule = (distances <= radii).any(axis=1)
        is_used = is_nodule | (distances > PUBLISHED_MM).all(axis=1)
        return self.features[is_used], is_nodule[is_used]

    def outcome(self, scores: Floats, radius: float | None = None) -> ImageOutcome:
        """Apply non-maximum suppression, and match the detections as `lk.evaluate` does.

        With a `radius`, a hit is instead a detection that near to a nodule's center.
        """
        kept = merge_marks(self.points, self.diameters, scores)
        if radius is not None:
            return match_detections(self.centers, self.points[kept], scores[kept], radius)
        detections = np.column_stack([self.points, scores])[kept]
        return judge_marks(self.nodules, detections, (MAX_SIDE_MM, MAX_SIDE_MM), (1, 1))


def convert_to_mm(nodule: TrueNodule, shape: tuple[int, ...], pixel_mm: Floats) -> TrueNodule:
    """Convert a nodule of an image of `shape` to the grid of a `PreparedRadiograph`."""
    row, col = np.maximum(np.add(nodule.center(shape), 0.5) * pixel_mm - 0.5, 0).tolist()
    box = nodule.box and tuple((nodule.box * pixel_mm).tolist())
    return replace(nodule, row=row, col=col, box=box, grid=None)


def cohort_froc(films: Sequence[LabeledCandidates], scores: Sequence[Floats]) -> FrocCurve:
    """Return the FROC curve over all nodules, with the false positives of normal radiographs."""
    return froc([f.outcome(s) for f, s in zip(films, scores, strict=True)], normal_only=True)


def examples(films: Sequence[LabeledCandidates]) -> tuple[Any, Mask]:
    """Return the training features and labels of all the radiographs together."""
    features, labels = zip(*(each.examples() for each in films), strict=True)
    return np.vstack(features), np.concatenate(labels)


def read_films(
    table: pandas.DataFrame, column: str
) -> tuple[list[LabeledCandidates], list[Floats]]:
    """Return, for each radiograph, the candidates with a score in `column`, and those scores."""
    prefix = "" if column == "feature_score" else "mark_"
    columns = [f"{prefix}row", f"{prefix}col", f"{prefix}diameter", column]
    values = table.reindex(columns=columns).to_numpy(float)
    features, truth = (
        table.filter([*FEATURES]).to_numpy(float),
        table.reindex(columns=TRUTH_COLUMNS).to_numpy(),
    )
    patients, kinds = table["patient"].to_numpy(), table["kind"].to_numpy()
    radiographs, scores = [], []
    for rows in table.groupby("case", sort=False).indices.values():
        if pandas.isna(kinds[rows]).all():  # the case could not be read
            continue
        scored = rows[~np.isnan(values[rows, 3])]
        nodules = [_parse_nodule(*cells) for cells in truth[rows[kinds[rows] == "nodule"]]]
        geometry = values[scored, :2], values[scored, 2]
        radiographs.append(
            LabeledCandidates(str(patients[rows[0]]), *geometry, features[scored], nodules)
        )
        scores.append(values[scored, 3])
    return radiographs, scores


def table_curve(table: pandas.DataFrame, column: str = "score") -> FrocCurve:
    """Return a table's `cohort_froc`, by "score" or by "feature_score"."""
    return cohort_froc(*read_films(table, column))


def film_outcomes(
    table: pandas.DataFrame,
    column: str = "score",
    counts: Callable[[TrueNodule], object] = bool,
    radius: float | None = None,
) -> list[ImageOutcome]:
    """Return the outcomes of the normal radiographs, and of those with a nodule that `counts`."""
    outcomes = []
    for radiograph, scores in zip(*read_films(table, column), strict=True):
        outcome = radiograph.outcome(scores, radius)
        is_counted = np.array([counts(nodule) for nodule in radiograph.nodules], bool)
        if is_counted.any() or not radiograph.nodules:
            outcomes.append(ImageOutcome(outcome.nodule_scores[is_counted], outcome.false_scores))
    return outcomes


def table_outcomes(
    table: pandas.DataFrame,
    column: str = "score",
    radius: float = PUBLISHED_MM,
    *,
    all_nodules: bool = False,
) -> list[ImageOutcome]:
    """Return the outcomes for `froc` by the published protocol: lung fields only, within 25 mm."""
    return film_outcomes(table, column, lambda n: all_nodules or n.in_lung_fields, radius)


def _parse_nodule(*cells: Any) -> TrueNodule:
    row, col, diameter, subtlety, in_fields, box_rows, box_cols, kind = cells
    box = None if np.isnan(box_rows) else (box_rows, box_cols)
    kind = kind if isinstance(kind, str) else "nodule"
    return TrueNodule(row, col, diameter, subtlety, bool(in_fields), box=box, kind=kind)
