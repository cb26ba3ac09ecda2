import numpy as np
import pytest
from sklearn.decomposition import PCA

from lungkit.tissues import (
    PointCloud,
    principal_axis,
    reflect,
)


def compute_reference_distance(z, center, points):
    distances = np.sort(np.linalg.norm(points - (2 * center - z), axis=1))
    return distances[:2].mean() * np.linalg.norm(z - center)


def test_distances_and_sym_index_match_brute_force():
    rng = np.random.default_rng(0)
    cloud, centers = PointCloud(rng.random((60, 3)), rng.random(60)), rng.random((3, 3))
    points, labels = cloud.points, cloud.assign(centers)
    expected = [[compute_reference_distance(z, c, points) for c in centers] for z in points]
    assert cloud.distances(centers) == pytest.approx(np.array(expected))

    own_distances = [
        compute_reference_distance(points[i], centers[k], points[labels == k])
        for i, k in enumerate(labels)
    ]
    max_separation = max(np.linalg.norm(a - b) for a in centers for b in centers)
    assert cloud.sym_index(centers, labels) == pytest.approx(
        max_separation / (3 * cloud.weights @ own_distances)
    )


def test_line_reflection_uses_the_first_principal_axis():
    points = np.random.default_rng(0).normal(size=(50, 2)) @ [[3, 1], [0, 0.5]]
    axis, center = principal_axis(points, np.ones(50)), points.mean(axis=0)
    pca = PCA().fit(points)
    mirrored = pca.transform(reflect(points, center, axis))
    assert mirrored == pytest.approx(pca.transform(points) * [1, -1])
