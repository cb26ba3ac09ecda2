"""K-means of a slice's intensities, against peers that cluster its pixels."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans

from benchmarks.harness import Row, list_held_out_cases
from lungkit.data import Image, resize
from lungkit.kmeans import kmeans

N_CLUSTERS = 4


def build_rows(size: int) -> Iterator[Row]:
    for name in ("brain_t1c", "jsrt"):
        (case,) = list_held_out_cases(name, 1)
        image = resize(case.read_scan().pixels, (size, size))
        yield Row(
            f"K-means, K = {N_CLUSTERS}, {name}",
            partial(_run_lungkit, image),
            {
                "OpenCV": partial(_run_opencv, image),
                "scikit-learn": partial(_run_scikit_learn, image),
            },
            partial(_compute_explained_variance, image),
            "variance explained",
        )


def _run_lungkit(image: Image) -> NDArray[Any]:
    return kmeans(image, N_CLUSTERS).labels


def _run_opencv(image: Image) -> NDArray[Any]:
    cv2.setRNGSeed(0)
    criteria = (cv2.TERM_CRITERIA_EPS + cv2.TERM_CRITERIA_MAX_ITER, 100, 1e-3)
    return cv2.kmeans(image.reshape(-1, 1), N_CLUSTERS, None, criteria, 1, cv2.KMEANS_PP_CENTERS)[1]


def _run_scikit_learn(image: Image) -> NDArray[Any]:
    return KMeans(N_CLUSTERS, n_init=1, random_state=0).fit(image.reshape(-1, 1)).labels_


def _compute_explained_variance(image: Image, labels: NDArray[Any]) -> float:
    intensities, labels = image.ravel(), labels.ravel()
    means = np.bincount(labels, intensities) / np.maximum(np.bincount(labels), 1)
    return float(1 - np.var(intensities - means[labels]) / intensities.var())
