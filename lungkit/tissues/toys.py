"""Two-dimensional point sets with known clusters, for testing a clustering."""

import numpy as np
from numpy.typing import NDArray

from lungkit.data import Floats, Seed
from lungkit.tissues.symmetry import Labels

# Each cluster: shape, center, half-length, half-width, angle in degrees, points.
_CLUSTERS: dict[str, list[tuple[str, tuple[float, float], float, float, float, int]]] = {
    "four blobs": [
        ("ellipse", (2.0, 2.5), 1.2, 1.2, 0, 60),
        ("ellipse", (7.5, 2.0), 1.2, 1.2, 0, 60),
        ("ellipse", (3.0, 7.5), 1.2, 1.2, 0, 60),
        ("ellipse", (8.0, 7.0), 1.2, 1.2, 0, 60),
    ],
    "six blobs": [("ellipse", (x, y), 0.9, 0.9, 0, 40) for x in (1.5, 5, 8.5) for y in (3, 7)],
    "large and small": [
        ("ellipse", (3.6, 5.0), 3.2, 3.2, 0, 220),
        ("ellipse", (8.4, 5.0), 0.8, 0.8, 0, 50),
    ],
    "ring, bar and blob": [
        ("ring", (3.0, 6.5), 2.4, 2.4, 0, 130),
        ("ellipse", (6.4, 2.8), 3.8, 0.3, 35, 100),
        ("ellipse", (8.4, 7.3), 0.8, 0.8, 0, 50),
    ],
    "three wedges": [
        ("wedge", (2.0, 5.5), 2.6, 1.0, 80, 90),
        ("wedge", (6.0, 1.8), 2.6, 1.0, 170, 90),
        ("wedge", (7.0, 7.0), 2.6, 1.0, -50, 90),
    ],
}
TOY_SETS = tuple(_CLUSTERS)


def toy_points(name: str, *, rng: Seed = 0) -> tuple[Floats, Labels]:
    """Return the points of one of `TOY_SETS`, inside a 10 x 10 square, and their clusters.

    Examples
    --------
    >>> points, truth = toy_points("four blobs")
    >>> points.shape, np.bincount(truth)
    ((240, 2), array([60, 60, 60, 60]))
    """
    if name not in _CLUSTERS:
        raise ValueError(f"name must be one of {TOY_SETS}, got {name!r}.")
    rng = np.random.default_rng(rng)
    clusters = []
    for shape, center, length, width, angle, count in _CLUSTERS[name]:
        unit = _sample_shape(shape, count, rng)
        rotated = (length * unit.real + 1j * width * unit.imag) * np.exp(1j * np.radians(angle))
        clusters.append(np.column_stack([rotated.real, rotated.imag]) + center)
    truth = np.repeat(np.arange(len(clusters)), [len(cluster) for cluster in clusters])
    return np.concatenate(clusters), truth


def _sample_shape(shape: str, count: int, rng: np.random.Generator) -> NDArray[np.complex128]:
    """Sample points uniformly from a unit shape, as complex numbers."""
    u, v = rng.random((2, count))
    if shape == "wedge":
        unit = 2 * np.sqrt(u) - 1 + 1j * np.sqrt(u) * (2 * v - 1)
    else:
        hole_area = 0.8 if shape == "ring" else 0.0
        unit = np.sqrt(hole_area + (1 - hole_area) * u) * np.exp(2j * np.pi * v)
    return np.asarray(unit)
