"""Lung nodule detection on chest radiographs: a network, and the paper's features and SVM."""

from lungkit.nodules.candidates import (
    Candidates,
    Outlines,
    enhance_nodules,
    find_candidates,
    outline_candidates,
)
from lungkit.nodules.chest import (
    PreparedRadiograph,
    estimate_spacing,
    is_spacing_plausible,
    prepare_chest,
)
from lungkit.nodules.classifier import NoduleClassifier, merge_marks, select_features
from lungkit.nodules.detector import (
    Examination,
    Nodule,
    NoduleDetector,
    detect_nodules,
    load_detector,
)
from lungkit.nodules.features import FEATURE_FAMILIES, FEATURES, measure_features

__all__ = [
    "FEATURES",
    "FEATURE_FAMILIES",
    "Candidates",
    "Examination",
    "Nodule",
    "NoduleClassifier",
    "NoduleDetector",
    "Outlines",
    "PreparedRadiograph",
    "detect_nodules",
    "enhance_nodules",
    "estimate_spacing",
    "find_candidates",
    "is_spacing_plausible",
    "load_detector",
    "measure_features",
    "merge_marks",
    "outline_candidates",
    "prepare_chest",
    "select_features",
]
