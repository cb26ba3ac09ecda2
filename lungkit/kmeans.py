"""K-means on pixel intensities (gray levels).

Pixels of equal intensity always belong to one cluster, so it is enough to cluster the few
hundred levels of the histogram, each weighted by its pixel count.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lungkit.data import Floats, ImageLike, Mask, as_image


@dataclass(frozen=True)
class Clustering:
    """The clusters of an image's intensities, and the centers of every iteration."""

    labels: NDArray[np.uint8]
    """0 outside the mask, 1..K from dark to bright."""
    history: Floats
    """The centers at the start and after each iteration, one row each."""

    @property
    def centers(self) -> Floats:
        """The final center of each cluster, dark to bright."""
        return np.asarray(self.history[-1])


def gray_levels(values: ArrayLike, *, n_bins: int = 256) -> tuple[Floats, Floats]:
    """Return the intensities that occur in `values`, ascending, and their pixel counts.

    Values in the same one of `n_bins` equal bins are merged into their mean.
    """
    flat = np.ravel(values)
    if flat.size == 0 or not np.isfinite(span := float(flat.max()) - float(flat.min())):
        raise ValueError("values must contain at least one number, and no NaN or infinity.")
    if n_bins < 2:
        raise ValueError(f"n_bins must be at least 2, got {n_bins}.")
    bins = ((flat - flat.min()) / (span or 1.0) * (n_bins - 1) + 0.5).astype(np.intp)
    counts = np.bincount(bins).astype(np.float64)
    is_occupied = counts > 0
    return np.bincount(bins, flat)[is_occupied] / counts[is_occupied], counts[is_occupied]


def boundaries(centers: Floats) -> Floats:
    """Return the thresholds halfway between adjacent (ascending) centers."""
    return (centers[:-1] + centers[1:]) / 2


def assign(values: ArrayLike, centers: Floats) -> NDArray[np.uint8]:
    """Return the index of the nearest of the (ascending) centers for each value."""
    values = np.asarray(values)
    nearest = np.zeros(values.shape, np.uint8)
    for boundary in boundaries(centers).tolist():
        nearest += values > boundary
    return nearest


def spread_centers(levels: Floats, weights: Floats, n_clusters: int) -> Floats:
    """Return initial centers at evenly spaced quantiles of the cube root of the histogram.

    The cube root prevents a large background from containing every center.
    """
    mass = np.cbrt(weights)
    quantiles = (np.cumsum(mass) - mass / 2) / mass.sum()
    return np.interp((np.arange(n_clusters) + 0.5) / n_clusters, quantiles, levels)


def kmeans_levels(
    levels: Floats,
    weights: Floats,
    n_clusters: int,
    *,
    start: ArrayLike | None = None,
    max_iterations: int = 100,
) -> Floats:
    """Run K-means on ascending, weighted intensities and return the centers of every iteration.

    The last row is the result. The center of an empty cluster does not move.
    """
    if not (isinstance(n_clusters, int | np.integer) and 1 <= n_clusters <= 255):
        raise ValueError(f"n_clusters must be an integer between 1 and 255, got {n_clusters!r}.")
    if not (isinstance(max_iterations, int | np.integer) and max_iterations >= 0):
        raise ValueError(f"max_iterations must be an integer >= 0, got {max_iterations!r}.")
    if start is None:
        start = spread_centers(levels, weights, n_clusters)
    centers = np.sort(np.asarray(start, np.float64).ravel())
    if centers.size != n_clusters or not np.isfinite(centers).all():
        raise ValueError(f"start must have {n_clusters} finite intensities, got {start}.")

    history = [centers]
    moments = weights * levels
    for _ in range(max_iterations):
        nearest = boundaries(centers).searchsorted(levels)
        counts = np.bincount(nearest, weights, n_clusters)
        sums = np.bincount(nearest, moments, n_clusters)
        centers = np.divide(sums, counts, out=centers.copy(), where=counts > 0)
        if (centers == history[-1]).all():
            break
        history.append(centers)
    return np.array(history)


def kmeans(
    image: ImageLike,
    n_clusters: int = 4,
    *,
    mask: Mask | None = None,
    start: ArrayLike | None = None,
    max_iterations: int = 100,
) -> Clustering:
    """Split an image into clusters of similar intensity.

    Parameters
    ----------
    image : array or Scan
        The image.
    n_clusters : int
        K, the number of clusters.
    mask : bool array, optional
        Cluster only these pixels; the others get label 0.
    start : sequence of float, optional
        The initial centers. The default, `spread_centers`, is deterministic.
    max_iterations : int
        Stop after this many iterations, even if the centers still move.

    Returns
    -------
    Clustering
        `labels` (1..K from dark to bright), `centers` and their `history`.

    Examples
    --------
    >>> result = kmeans(np.array([[0.1, 0.2, 0.8], [0.0, 0.9, 1.0]]), 2)
    >>> result.labels.tolist()
    [[1, 1, 2], [1, 2, 2]]
    >>> result.centers.round(2).tolist()
    [0.1, 0.9]
    """
    pixels = as_image(image)
    if mask is not None:
        mask = np.asarray(mask, bool)
        if mask.shape != pixels.shape or not mask.any():
            raise ValueError(
                f"mask must have shape {pixels.shape} and at least one True pixel, "
                f"got shape {mask.shape} with {mask.sum()}."
            )
    levels, weights = gray_levels(pixels if mask is None else pixels[mask])
    history = kmeans_levels(levels, weights, n_clusters, start=start, max_iterations=max_iterations)
    labels = assign(pixels, history[-1]) + np.uint8(1)
    return Clustering(labels if mask is None else labels * mask, history)
