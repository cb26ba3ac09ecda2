"""Metrics for brain tissue segmentation."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lungkit.metrics.arrays import validate_arrays, validate_labels
from lungkit.metrics.segmentation import dice

FLUID, GRAY_MATTER, WHITE_MATTER = 1, 2, 3


def has_tissue_labels(mask: NDArray[Any], image: NDArray[Any]) -> bool:
    """Return whether `mask` has the tissue labels and, unlike a lesion, fills much of the head."""
    fills_head = 3 * np.count_nonzero(mask) > np.count_nonzero(image > image.mean())
    return bool(mask.max() == WHITE_MATTER and (mask == GRAY_MATTER).any() and fills_head)


def validate_tissue_labels(truth: NDArray[Any]) -> None:
    """Raise ValueError if `truth` is a binary mask, or has a label that is not a tissue's."""
    labels = set(np.unique(truth).tolist())
    if not labels <= {0, FLUID, GRAY_MATTER, WHITE_MATTER} or labels <= {0, FLUID}:
        raise ValueError(
            f"The true mask ranges from {truth.min()} to {truth.max()}. Tissues must have the "
            "labels 1 (fluid), 2 (gray matter) and 3 (white matter), with 0 elsewhere."
        )


def tissue_dice(truth: ArrayLike, result: ArrayLike) -> float:
    """Mean Dice of gray matter (label 2) and white matter (3), where the truth is not 0.

    Examples
    --------
    >>> round(tissue_dice([0, 2, 2, 3], [3, 1, 2, 3]), 2)
    0.83
    """
    truth, result = validate_arrays(truth=truth, result=result)
    validate_labels("result", result)
    validate_tissue_labels(truth)
    result, labels = np.where(truth > 0, result, 0), (GRAY_MATTER, WHITE_MATTER)
    return float(np.mean([dice(truth == label, result == label) for label in labels]))
