"""From a radiograph to its detections, by the network or by the paper's sixty features and SVM."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from lungkit.data import Floats, Image, ImageLike, Mask, Model, recall_model, resize, resize_mask
from lungkit.metrics.froc import compute_distances
from lungkit.networks import load_weights, weights_to_arrays
from lungkit.nodules import legacy
from lungkit.nodules.candidates import Candidates, Outlines, find_candidates, outline_candidates
from lungkit.nodules.chest import PreparedRadiograph, Spacing, prepare_chest
from lungkit.nodules.classifier import NoduleClassifier, merge_marks
from lungkit.nodules.features import FEATURES, measure_features
from lungkit.nodules.network import (
    TYPICAL_DIAMETER_MM,
    NoduleNet,
    find_score_peaks,
    limit_contrast,
    network_input,
    network_maps,
)


@dataclass(frozen=True)
class Nodule:
    """A detection.

    Attributes
    ----------
    row, col : float
        Its center, in the pixels of the input image.
    diameter_mm : float
    score : float
        Higher means more like a nodule. It is not a probability.
    estimated_spacing_mm : float or None
        The pixel size behind `diameter_mm` if it was estimated; None if the stated one was used.
    """

    row: float
    col: float
    diameter_mm: float
    score: float
    estimated_spacing_mm: float | None = None


@dataclass(frozen=True, eq=False)
class Examination:
    """The scored candidates of one radiograph, and the evidence for their scores.

    `centers`, `diameters` (both in mm), `scores` and `features` have a row per candidate.
    `network_scores` is the network's map on the grid of `chest`; `classifier` is the SVM. Each is
    None for the other method.
    """

    chest: PreparedRadiograph
    candidates: Candidates
    centers: Floats
    diameters: Floats
    scores: Floats
    network_scores: Image | None = None
    classifier: NoduleClassifier | None = None

    @classmethod
    def of(cls, chest: PreparedRadiograph, candidates: Candidates, **evidence: Any) -> Self:
        """Return an examination in which the candidates' strengths are the scores."""
        columns = candidates.points, candidates.diameters, candidates.strengths
        return cls(chest, candidates, *columns, **evidence)

    @cached_property
    def outlines(self) -> Outlines:
        """The candidates' segmentations."""
        return outline_candidates(self.chest, self.candidates)

    @cached_property
    def features(self) -> Image:
        """The sixty features, in the order of `FEATURES`."""
        return measure_features(self.chest, self.candidates, self.outlines)

    @cached_property
    def score_map(self) -> Image:
        """The networks' score for each pixel of the input; ``-inf`` where it did not search."""
        if self.network_scores is None:
            raise ValueError('score_map needs method="network".')
        shape = tuple(np.rint(self.network_scores.shape / self.chest.pixel_mm).astype(int))
        is_searched = np.isfinite(self.network_scores)
        finite = np.maximum(self.network_scores, self.network_scores[is_searched].min())
        return np.where(resize_mask(is_searched, shape), resize(finite, shape), -np.inf)

    def explain_score(self, index: int) -> dict[str, float]:
        """Return how much each selected feature changed a candidate's SVM score, largest first."""
        if self.classifier is None:
            raise ValueError('explain_score needs method="features".')
        contributions, names = (
            self.classifier.compute_contributions(self.features[index]),
            [*FEATURES],
        )
        ranked = sorted(contributions, key=lambda column: -abs(contributions[column]))
        return {names[column]: contributions[column] for column in ranked}

    def marks(self, threshold: float = 0.0) -> list[Nodule]:
        """Apply non-maximum suppression; return the detections from `threshold` up, best first."""
        if np.isnan(threshold):
            raise ValueError("threshold must be a number, got nan; -inf keeps every candidate.")
        spacing = float(self.chest.pixel_mm.mean()) if self.chest.is_spacing_estimated else None
        table = np.column_stack([self.chest.to_pixels(self.centers), self.diameters, self.scores])
        kept = table[merge_marks(self.centers, self.diameters, self.scores)].tolist()
        return [
            Nodule(row, col, size, score, spacing)
            for row, col, size, score in kept
            if score >= threshold
        ]


@dataclass(frozen=True, eq=False)
class NoduleDetector:
    """The contents of a model file.

    Attributes
    ----------
    networks : sequence of torch.nn.Module
        One for each fold of the training patients; none if only the SVM was trained.
    feature_classifier : NoduleClassifier
        The SVM of ``method="features"``.
    rib_weight : float
        The argument of `prepare_chest` with which both were trained.
    folds, fold_classifiers
        Each training patient's fold. Network k and ``fold_classifiers[k]`` left out fold k.
    classifier : NoduleClassifier or None
        In a model of lungkit 0.1.0, the SVM on the features and the networks' score.
    limits_contrast : bool
        Whether the networks' input passes `limit_contrast`. Not in a model of 0.2.0 or earlier.
    """

    networks: Sequence[nn.Module]
    feature_classifier: NoduleClassifier
    rib_weight: float
    folds: Mapping[str, int] = field(default_factory=dict, repr=False)
    fold_classifiers: Sequence[NoduleClassifier] = ()
    classifier: NoduleClassifier | None = None
    limits_contrast: bool = True

    def examine(self, chest: PreparedRadiograph, method: str = "network") -> Examination:
        """Find and score the candidates of a radiograph from `prepare_chest`."""
        if method not in ("network", "features"):
            raise ValueError(f'method must be "network" or "features", got {method!r}.')
        if method == "features":
            measured = Examination.of(chest, find_candidates(chest))
            scores = self.feature_classifier.decision_function(measured.features)
            diameters, classifier = measured.outlines.diameters, self.feature_classifier
            scored = replace(measured, diameters=diameters, scores=scores, classifier=classifier)
            vars(scored).update(outlines=measured.outlines, features=measured.features)  # cached
            return scored
        if not self.networks:
            raise ValueError('This model has no network. Pass method="features".')
        svm, (images, positions) = self.examine(chest, "features"), network_input(chest)
        if self.classifier is not None:
            maps = network_maps(self.networks, np.stack([chest.soft] * 2), positions, chest.lungs)
            moved = legacy.move_to_maxima_v1(svm.centers, *maps)
            inputs = np.column_stack([svm.features, moved.strengths])
            candidates = replace(moved, strengths=self.classifier.decision_function(inputs))
        else:
            images = limit_contrast(images, chest.searched) if self.limits_contrast else images
            maps = network_maps(self.networks, images, positions, chest.searched)
            svm_candidates = Candidates(svm.centers, svm.diameters, svm.scores)
            candidates = combine_scores(find_score_peaks(*maps), svm_candidates)
        return Examination.of(chest, candidates, network_scores=maps[0])

    def blind_to(self, patient: str) -> Self:
        """Return the part of the detector that was not trained on `patient`."""
        if (fold := self.folds.get(patient)) is None:
            return self
        networks, svm = self.networks[fold : fold + 1], self.fold_classifiers[fold]
        return replace(self, networks=networks, feature_classifier=svm)

    @classmethod
    def from_model(cls, model: Model) -> Self:
        """Rebuild a detector from the contents of a model file."""
        settings = model.card.settings
        is_legacy = "classifier" in settings
        network_class = legacy.NetworkV1 if is_legacy else NoduleNet
        with torch.random.fork_rng(devices=[]):  # leaves the caller's generator unchanged
            networks = [
                load_weights(network_class(), model.arrays, prefix=f"network{index}/")
                for index in range(settings["networks"])
            ]
        classifier = _load_classifier(model, "classifier", "classifier") if is_legacy else None
        svm, folds = _load_classifier(model, "feature_classifier"), settings.get("folds", {})
        fold_svms = [_load_classifier(model, f"svm{k}") for k in sorted(set(folds.values()))]
        rib_weight, is_limited = (
            float(settings["rib_weight"]),
            settings.get("limits_contrast", False),
        )
        return cls(networks, svm, rib_weight, folds, fold_svms, classifier, is_limited)

    def to_model(self) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
        """Return the arrays and the settings that `from_model` reads."""
        arrays: dict[str, NDArray[Any]] = {}
        settings: dict[str, Any] = {
            "networks": len(self.networks),
            "limits_contrast": self.limits_contrast,
        }
        for index, network in enumerate(self.networks):
            arrays |= weights_to_arrays(network, prefix=f"network{index}/", dtype=torch.float16)
        for name in ("feature_classifier", "classifier"):
            if svm := getattr(self, name):
                arrays |= {f"{name}/{key}": array for key, array in svm.to_arrays().items()}
                settings[name] = svm.settings()
        for fold, svm in enumerate(self.fold_classifiers):
            arrays |= {f"svm{fold}/{key}": array for key, array in svm.to_arrays().items()}
        return arrays, settings | {"rib_weight": self.rib_weight, "folds": dict(self.folds)}


def combine_scores(peaks: Candidates, svm: Candidates) -> Candidates:
    """Add to each peak half of the best SVM score nearby, and the logarithm of its relative size.

    SVM candidates that score above 1.5 and have no peak nearby are appended.
    """
    radii = np.maximum(peaks.diameters / 2, 10)
    is_near = compute_distances(peaks.points, svm.points) < radii[:, None]
    nearby_scores = np.where(is_near, svm.strengths, -np.inf).max(axis=1, initial=-1)
    scores = peaks.strengths + nearby_scores / 2 + np.log(peaks.diameters / TYPICAL_DIAMETER_MM)
    is_appended = (svm.strengths > 1.5) & ~is_near.any(axis=0)
    return Candidates(
        np.vstack([peaks.points, svm.points[is_appended]]),
        np.append(peaks.diameters, svm.diameters[is_appended]),
        np.append(scores, svm.strengths[is_appended] - 1),
    )


def _load_classifier(model: Model, name: str, kind: str = "feature_classifier") -> NoduleClassifier:
    prefix = f"{name}/"
    arrays = {k.removeprefix(prefix): v for k, v in model.arrays.items() if k.startswith(prefix)}
    classifier = NoduleClassifier.from_arrays(arrays, **model.card.settings[kind])
    # An array of the wrong shape fails here, as a damaged model, and not later on an image.
    input_count = len(FEATURES) + 1 if kind == "classifier" else len(FEATURES)
    classifier.decision_function(np.zeros((1, input_count)))
    return classifier


def load_detector(model: str | PathLike[str] | None = None) -> NoduleDetector:
    """Return the shipped detector, or the one that `lungkit train nodules` wrote to `model`."""
    return recall_model("nodules", NoduleDetector.from_model, model)


def detect_nodules(
    image: ImageLike,
    spacing_mm: Spacing | None = None,
    threshold: float = 0.0,
    *,
    method: str = "network",
    lungs: Mask | None = None,
    model: str | PathLike[str] | None = None,
) -> list[Nodule]:
    """Detect possible lung nodules on a frontal chest radiograph. For teaching, not diagnosis.

    Parameters
    ----------
    image : array or Scan
        An upright radiograph of any size, with bone bright.
    spacing_mm : float or (row, col), optional
        The size of a pixel; by default the Scan's. If it is unknown, exactly 1, or gives the lungs
        an implausible size, the scale is estimated from an average adult's lungs.
    threshold : float
        The lowest score to report. The default gives about two false positives per image;
        ``-inf`` keeps every candidate that survives non-maximum suppression.
    method : {"network", "features"}
        "network" searches the whole lung, and adds the SVM's score to the networks'.
        "features" searches the lung fields: sixty features, selection and a Gaussian-kernel SVM.
    lungs : bool array, optional
        The only region to search. If it is not the whole of both lungs, give `spacing_mm`.
    model : path, optional
        A model from ``lungkit train nodules``, instead of the shipped one.

    Returns
    -------
    list of Nodule
        Best first. `NoduleDetector.examine` also gives the evidence for each score.

    Raises
    ------
    ValueError
        If the image shows no upright lungs: an empty list would pass for a healthy chest.

    Examples
    --------
    >>> from lungkit.data import load_sample
    >>> detections = detect_nodules(load_sample("film"))
    >>> len(detections) > 3, detections[0].score > detections[1].score
    (True, True)
    """
    detector = load_detector(model)
    chest = prepare_chest(image, spacing_mm, rib_weight=detector.rib_weight, lungs=lungs)
    return detector.examine(chest, method).marks(threshold)
