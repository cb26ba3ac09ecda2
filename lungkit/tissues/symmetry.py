"""The symmetry distance, cluster assignment by it, and the Sym-index of Bandyopadhyay and Saha."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from lungkit.data import Floats

Symmetry = Literal["point", "line", "none"]
Labels = NDArray[np.intp]

NEIGHBOR_COUNT = 2  # "knear" in equation 3


def reflect(points: Floats, center: Floats, axis: Floats | None = None) -> Floats:
    """Reflect points through `center`, or about the line through it along the unit `axis`.

    Examples
    --------
    >>> z, c = np.array([[3.0, 1.0]]), np.array([1.0, 0.0])
    >>> reflect(z, c), reflect(z, c, axis=np.array([1.0, 0.0]))
    (array([[-1., -1.]]), array([[ 3., -1.]]))
    """
    if axis is None:
        return 2 * center - points
    projection = center + ((points - center) * axis).sum(axis=-1, keepdims=True) * axis
    return 2 * projection - points


def principal_axis(points: Floats, weights: Floats) -> Floats:
    """Return the first principal component of the weighted points, as a unit vector."""
    centered = points - weights @ points / weights.sum()
    axis: Floats = np.linalg.eigh((weights * centered.T) @ centered)[1][:, -1]
    return axis


class PointCloud:
    """Distinct weighted points in a k-d tree, for clustering by symmetry.

    Parameters
    ----------
    points : (n, features) array
        Duplicates are merged, or each would be its own second neighbor. ``self.points`` is sorted,
        and ``self.points[self.inverse]`` restores the given rows.
    weights : (n,) array, optional
        The weight of each point.
    symmetry : {"point", "line", "none"}
        Reflect through the center, or about the cluster's first principal axis. "none" gives the
        Euclidean distance.
    grain : float
        The radius of a point that represents a grid cell. It bounds the distance to a center from
        below in the Sym-index, which would otherwise be infinite with one cluster per point.

    Examples
    --------
    >>> square = PointCloud([[0, 0], [0, 2], [2, 0], [2, 2]])
    >>> square.distances(np.array([[1.0, 1.0]])).round(2).ravel()
    array([1.41, 1.41, 1.41, 1.41])
    """

    def __init__(
        self,
        points: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        symmetry: Symmetry = "point",
        grain: float = 0.0,
    ) -> None:
        points = np.asarray(points, dtype=float)
        if points.ndim != 2 or not points.size or not np.isfinite(points).all():
            raise ValueError(f"points must be finite and of shape (n, features): {points.shape}.")
        weights = np.ones(len(points)) if weights is None else np.asarray(weights, float)
        if weights.shape != (len(points),) or not ((weights > 0) & np.isfinite(weights)).all():
            raise ValueError(f"weights must be {len(points)} finite, positive numbers.")
        if symmetry not in get_args(Symmetry):
            raise ValueError(f"symmetry must be one of {get_args(Symmetry)}, got {symmetry!r}.")
        self.points, self.inverse = np.unique(points, axis=0, return_inverse=True)
        if len(self.points) < NEIGHBOR_COUNT:
            raise ValueError("points must contain at least two distinct rows.")
        self.weights = np.bincount(self.inverse, weights) / weights.sum()
        self.symmetry, self.grain = symmetry, grain
        self._tree = KDTree(self.points)
        # A point with a symmetric partner has a d_sym up to the largest nearest-neighbor distance.
        self._max_d_sym = float(self._tree.query(self.points, 2)[0].max())

    def distances(self, centers: Floats) -> Floats:
        """Return d_sym times the Euclidean distance (equations 3 and 4), shape (n, K)."""
        euclidean: Floats = cdist(self.points, centers)
        if self.symmetry == "none":
            return euclidean
        d_sym, _ = self._find_partners(centers, euclidean.argmin(axis=1))
        return d_sym * euclidean

    def assign(self, centers: Floats) -> Labels:
        """Return each point's cluster: the center with the smallest symmetry distance.

        A point whose reflection is far from all points, or lies in another cluster, is assigned to
        the nearest center instead.
        """
        euclidean = cdist(self.points, centers)
        nearest: Labels = euclidean.argmin(axis=1)
        if self.symmetry == "none":
            return nearest
        d_sym, partner = self._find_partners(centers, nearest)
        rows, labels = np.arange(len(d_sym)), (d_sym * euclidean).argmin(axis=1)
        has_partner = d_sym[rows, labels] <= self._max_d_sym
        return np.where(has_partner & (labels[partner[rows, labels]] == labels), labels, nearest)

    def sym_index(self, centers: Floats, labels: Labels) -> float:
        """Return the largest distance between centers / (K * summed symmetry distance).

        Here the neighbors of a reflection are restricted to the points of its own cluster.
        """
        distance = np.hypot(np.linalg.norm(self.points - centers[labels], axis=1), self.grain)
        if self.symmetry != "none":
            is_line = self.symmetry == "line"
            axes = self._compute_axes(labels, len(centers))[labels] if is_line else None
            reflected = reflect(self.points, centers[labels], axes)
            # One tree serves all clusters: an extra coordinate moves them far apart.
            offset = 4 * np.ptp(self.points, axis=0).sum() * labels[:, None]
            tree = KDTree(np.hstack([self.points, offset]), balanced_tree=False)
            distance *= _compute_d_sym(tree, np.hstack([reflected, offset]))[0]
        total = max(float(self.weights @ distance), 1e-300)
        return float(cdist(centers, centers).max()) / (len(centers) * total)

    def _find_partners(self, centers: Floats, labels: Labels) -> tuple[Floats, Labels]:
        axes = self._compute_axes(labels, len(centers)) if self.symmetry == "line" else None
        return _compute_d_sym(self._tree, reflect(self.points[:, None], centers, axes))

    def _compute_axes(self, labels: Labels, n_clusters: int) -> Floats:
        # The small constant defines an axis for an empty cluster too.
        membership = (labels == np.arange(n_clusters)[:, None]) * self.weights + 1e-12
        return np.array([principal_axis(self.points, weights) for weights in membership])


def _compute_d_sym(tree: KDTree, reflected: Floats) -> tuple[Floats, Labels]:
    """Return d_sym of each reflected point, and the index of its nearest neighbor."""
    distances, neighbors = tree.query(reflected, NEIGHBOR_COUNT)
    return distances.sum(axis=-1) / NEIGHBOR_COUNT, neighbors[..., 0]
