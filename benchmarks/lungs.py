"""Lung segmentation, and the kernel evaluation under it."""

from collections.abc import Iterator
from functools import partial
from unittest.mock import patch

import numpy as np
from sklearn.svm import SVC

from benchmarks.harness import Row, list_held_out_cases
from benchmarks.library_lungs import segment_with_libraries
from lungkit import lungs
from lungkit.data import Image, Mask, resize, resize_mask
from lungkit.metrics import dice
from lungkit.svm import GaussianMachine


def _segment_with_plain_svc(radiograph: Image) -> Mask:
    """The same steps, with the fitted SVC deciding the band itself."""
    with patch.object(GaussianMachine, "from_svc", lambda svc: svc):
        return lungs.segment_lungs(radiograph, "threshold-svm")


def build_rows(size: int) -> Iterator[Row]:
    """Time both methods on held-out radiographs, and one SVM on size x size / 16 points."""
    cases = list_held_out_cases("jsrt", 6)
    radiographs = [resize(case.read_scan().pixels, (size, size)) for case in cases]
    truths = [resize_mask(case.read_mask() > 0, (size, size)) for case in cases]
    # On one radiograph, two versions of the method can differ by 0.04 in Dice, either way.
    yield Row(
        "segment_lungs, threshold-svm, 6 radiographs",
        lambda: [lungs.segment_lungs(radiograph, "threshold-svm") for radiograph in radiographs],
        {
            "the method on scikit-image and scikit-learn": lambda: list(
                map(segment_with_libraries, radiographs)
            )
        },
        lambda masks: float(np.mean(list(map(dice, truths, masks)))),
        "Dice",
    )

    radiograph, score = radiographs[0], partial(dice, truths[0])
    on_svc = {
        "lungkit itself, with SVC deciding the band": partial(_segment_with_plain_svc, radiograph)
    }
    for method, peers in {"threshold-svm": on_svc, "unet": {}}.items():
        ours = partial(lungs.segment_lungs, radiograph, method)
        yield Row(f"segment_lungs, {method}", ours, peers, score, "Dice")

    result = lungs.threshold_svm(radiograph)
    features, examples = lungs.pixel_features(result.chest), lungs.draw_examples(result.sets)
    svc = SVC(C=3, gamma=0.3).fit(features[~examples.band], examples.lung[~examples.band])
    points = np.resize(features, (size**2 // 16, len(lungs.FEATURES)))
    exact = svc.decision_function(points)
    yield Row(
        "Gaussian-kernel decision function",
        lambda: GaussianMachine.from_svc(svc).decision_function(points),
        {"scikit-learn SVC": partial(svc.decision_function, points)},
        lambda decisions: float(np.mean((decisions > 0) == (exact > 0))),
        "same sign as SVC",
    )
