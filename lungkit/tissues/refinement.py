"""Three refinements of a clustering: optimized centers, seeded region growing, and an SVM.

Equation numbers are those of "A comparative review of optimisation techniques in segmentation of
brain MR images".
"""

from collections.abc import Callable
from itertools import cycle, islice

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage as ndi
from scipy.spatial.distance import cdist

from lungkit.data import Floats, Image, Mask, Seed
from lungkit.filters import blur_masked
from lungkit.optimizers import Objective, Search, pso, tlbo
from lungkit.svm import GaussianMachine
from lungkit.tissues.features import Features, get_unit_length, to_picture
from lungkit.tissues.symmetry import Labels

PAPER_TOLERANCE = 0.011  # the paper's stopping threshold

# Optimized centers
MIXTURE_STEPS = 4  # two tissues mix in quarters
MIXTURE_PENALTY = 0.07  # a pixel within this distance of a center counts as pure tissue
SEPARATION = 0.2  # a much larger exponent moves the darkest center to a corner of the bounds

# Seeded region growing
MAX_GROWING_PIXELS = 12_000  # a larger brain is subsampled
SEED_LEVELS = 32  # the quantization of a seed's intensity
SPREAD = 0.06
REGION_SIZES = 0.002, 0.4  # P_min and P_max of equation 8, as fractions of the brain
TERM_WEIGHTS = 1.0, 0.2  # W1 and W2 of equations 7 and 8
NO_REGION = 0  # the region index of a seed outside the brain

# SVM
TRAINING_PIXELS = 600
TEXTURE_SIGMA = 1.0  # in hundredths of the brain's width
FEATURE_WEIGHTS = 1.0, 0.5, 0.25, 0.25
SVM_GAMMA, SVM_C = 0.5, 1.0


def center_cost(
    points: Floats,
    weights: Floats,
    *,
    penalty: float = MIXTURE_PENALTY,
    separation: float = SEPARATION,
) -> Objective:
    """Return the objective for the cluster centers. A candidate is K centers in one flat row.

    The cost is 10,000 times the mean squared distance from each point to the nearest center or
    mixture of two centers that are adjacent in intensity. The mixtures model partial volume, so
    that pixels with two tissues do not bias the centers.

    Parameters
    ----------
    points, weights : (n, features) array, (n,) array
        The result of `distinct_points`.
    penalty : float
        Its square is added to the squared distance to a mixture. Infinity disables mixtures.
    separation : float
        The cost is divided by the distance from the darkest to the brightest center, raised to
        this power.

    Returns
    -------
    callable
        An objective for `lungkit.optimizers`.

    Examples
    --------
    >>> cost = center_cost(np.array([[0.0], [0.5], [1.0]]), np.ones(3), penalty=0.03)
    >>> cost(np.array([[0.0, 1.0]]))  # only the mixed point contributes
    array([3.])
    """
    if not (penalty >= 0 and separation >= 0):
        raise ValueError(f"penalty and separation must be >= 0, got {penalty=}, {separation=}.")
    n_features, fractions = points.shape[1], weights / weights.sum()

    def compute_cost(candidates: Floats) -> Floats:
        centers = candidates.reshape(len(candidates), -1, n_features)
        centers = np.take_along_axis(centers, centers[..., :1].argsort(axis=1), axis=1)
        mixing = _make_mixing_matrix(centers.shape[1])
        squared = cdist((mixing @ centers).reshape(-1, n_features), points, "sqeuclidean")
        squared = squared.reshape(len(candidates), len(mixing), -1)
        squared += np.where(mixing.max(axis=1, keepdims=True) < 1, penalty**2, 0)
        span = np.maximum(np.linalg.norm(centers[:, -1] - centers[:, 0], axis=1), 1e-12)
        return np.asarray(100**2 * squared.min(axis=1) @ fractions / span**separation)

    return compute_cost


def _make_mixing_matrix(n_clusters: int) -> Floats:
    """Return a row for each pure tissue and each mixture, with its weight for every center."""
    positions = np.arange((n_clusters - 1) * MIXTURE_STEPS + 1) / MIXTURE_STEPS
    return np.asarray(np.maximum(1 - np.abs(positions[:, None] - np.arange(n_clusters)), 0))


def refine_centers(
    points: Floats,
    weights: Floats,
    centers: Floats,
    optimizer: Callable[..., Search] = tlbo,
    *,
    budget: int = 2000,
    tolerance: float = PAPER_TOLERANCE,
    rng: Seed = 0,
) -> Search:
    """Minimize `center_cost`, starting from `centers`; ``.best`` is the new centers, flattened."""
    low, high = points.min(axis=0), points.max(axis=0)
    bounds = np.tile(np.column_stack([low, high]), (len(centers), 1))
    cost, start = center_cost(points, weights), np.clip(centers, low, high).ravel()
    return optimizer(cost, bounds, start=start, budget=budget, tolerance=tolerance, rng=rng)


class SeedRegions:
    """The region that grows from each possible seed point, precomputed for the whole swarm.

    Parameters
    ----------
    gray, brain : array, bool array
        The intensities, and the pixels that a region may contain.
    spread : float
        A region is the connected pixels within `spread` of its seed's quantized intensity.
    sizes : (float, float) or None
        The limits of equation 8 on a region's fraction of the brain. None selects equation 7.
    weights : (float, float)
        W1 and W2 of equations 7 and 8.

    Examples
    --------
    >>> gray = np.array([[0.1, 0.1, 0.9, 0.9]], np.float32)
    >>> regions = SeedRegions(gray, gray > 0, sizes=None, weights=(1, 1))
    >>> regions.cost(np.array([[0, 0, 0, 3], [0, 0, 0, 1]]))  # two regions, then one
    array([2., 4.])
    """

    def __init__(
        self,
        gray: Image,
        brain: Mask,
        *,
        spread: float = SPREAD,
        sizes: tuple[float, float] | None = REGION_SIZES,
        weights: tuple[float, float] = TERM_WEIGHTS,
    ) -> None:
        if not (brain.any() and spread >= 0):
            raise ValueError(f"Expected a nonempty brain and spread >= 0, got {spread=}.")
        self.weights, self._shape = weights, brain.shape
        self._stride = stride = int(np.ceil(np.sqrt(brain.sum() / MAX_GROWING_PIXELS)))
        gray, self._brain = gray[::stride, ::stride], brain[::stride, ::stride]
        self._area = int(self._brain.sum())
        # A region is a bitset with one bit per brain pixel. The first is NO_REGION.
        bitsets = [np.packbits(np.zeros((1, self._area), bool), axis=1)]
        self._region_indexes = np.full(gray.shape, NO_REGION, np.intp)
        quantized = np.round(gray * SEED_LEVELS) / SEED_LEVELS
        for level in np.unique(quantized[self._brain]):
            seeds = self._brain & (quantized == level)
            components, _ = ndi.label(seeds | (self._brain & (np.abs(gray - level) <= spread)))
            seeded_components, indexes = np.unique(components[seeds], return_inverse=True)
            self._region_indexes[seeds] = sum(map(len, bitsets)) + indexes
            members = components[self._brain] == seeded_components[:, None]
            bitsets.append(np.packbits(members, axis=1))
        self._bitsets = np.concatenate(bitsets)
        fractions = _count_bits(self._bitsets) / self._area
        smallest, largest = sizes or (0, np.inf)
        self._is_counted = (smallest < fractions) & (fractions < largest)  # C in equation 8

    def cost(self, particles: Floats) -> Floats:
        """Return ``W1 * pixels / assigned pixels + W2 * seeds / regions`` for each particle."""
        regions = np.sort(self._get_region_indexes(particles), axis=1)
        union = np.bitwise_or.reduce(self._bitsets[regions], axis=1)
        is_distinct = np.diff(regions, prepend=NO_REGION) > 0
        n_seeds, n_regions = regions.shape[1], (is_distinct & self._is_counted[regions]).sum(axis=1)
        w1, w2 = self.weights
        with np.errstate(divide="ignore"):
            return np.asarray(w1 * (self._area / _count_bits(union)) + w2 * (n_seeds / n_regions))

    def grow(self, particle: Floats) -> Labels:
        """Return a label image of one particle's regions, numbered from 1; 0 is unassigned.

        A pixel in several regions is assigned to the smallest.
        """
        bitsets = self._bitsets[np.unique(self._get_region_indexes(particle[None]))]
        smallest_first = bitsets[np.argsort(_count_bits(bitsets), kind="stable")]
        members = np.unpackbits(smallest_first, axis=1, count=self._area)
        labels = np.where(members.any(axis=0), members.argmax(axis=0) + 1, 0)
        rows, cols = (self._to_grid(np.arange(size), axis) for axis, size in enumerate(self._shape))
        return to_picture(labels, self._brain)[np.ix_(rows, cols)]

    def _to_grid(self, coordinates: NDArray[np.number], axis: int) -> Labels:
        """Convert image coordinates along `axis` to indexes of the subsampled grid."""
        indexes = np.round(coordinates / self._stride).astype(np.intp)
        return np.clip(indexes, 0, self._brain.shape[axis] - 1)

    def _get_region_indexes(self, particles: Floats) -> Labels:
        rows, cols = self._to_grid(particles[:, 0::2], 0), self._to_grid(particles[:, 1::2], 1)
        return np.asarray(self._region_indexes[rows, cols])


def _count_bits(bitsets: NDArray[np.uint8]) -> NDArray[np.intp]:
    return np.asarray(np.bitwise_count(bitsets).sum(axis=1), np.intp)


def search_seeds(
    regions: SeedRegions,
    labels: NDArray[np.integer],
    *,
    n_seeds: int = 30,
    size: int = 20,
    budget: int = 2000,
    tolerance: float = PAPER_TOLERANCE,
    rng: Seed = 0,
) -> Search:
    """Minimize ``regions.cost`` by PSO, where a particle is `n_seeds` seed points.

    A particle is ``row, col, row, col, ...``. Each starts with seed points in every cluster of the
    label image `labels`, whose 0 is outside the brain. The other parameters are as in `pso`.
    """
    if n_seeds < 1:
        raise ValueError(f"n_seeds must be at least 1, got {n_seeds}.")
    rng = np.random.default_rng(rng)
    clusters = [np.argwhere(labels == cluster) for cluster in np.unique(labels[labels > 0])]
    start = np.hstack([rng.choice(pixels, size) for pixels in islice(cycle(clusters), n_seeds)])
    brain = np.concatenate(clusters)
    bounds = np.tile(np.column_stack([brain.min(axis=0), brain.max(axis=0)]), (n_seeds, 1))
    return pso(
        regions.cost, bounds, start=start, size=size, budget=budget, tolerance=tolerance, rng=rng
    )


def vote_by_region(labels: Labels, region: Labels) -> Labels:
    """Give all pixels of a region its most frequent label. Region 0 keeps its labels."""
    votes = np.zeros((region.max() + 1, labels.max() + 1), np.intp)
    np.add.at(votes, (region, labels), 1)
    return np.where(region > 0, votes.argmax(axis=1)[region], labels)


def memberships(features: ArrayLike, centers: Floats, *, fuzziness: float = 2.0) -> Floats:
    """Return the fuzzy c-means membership of each row in each center, shape (n, K).

    Memberships are proportional to ``distance ** (-2 / (fuzziness - 1))``, and each row sums to 1.

    Examples
    --------
    >>> memberships([[1.0], [2.0]], np.array([[0.0], [4.0]])).round(2).tolist()
    [[0.9, 0.1], [0.5, 0.5]]
    """
    if not fuzziness > 1:
        raise ValueError(f"fuzziness must be above 1, got {fuzziness}.")
    distances = cdist(centers, features) + 1e-12
    weights = (distances.min(axis=0) / distances) ** (2 / (fuzziness - 1))
    return np.asarray((weights / weights.sum(axis=0)).T)


def svm_features(gray: Image, brain: Mask) -> Features:
    """Return each brain pixel's intensity, local mean, local standard deviation and gradient.

    The gradient is the Sobel magnitude of the local mean. Each column is standardized, then scaled
    by `FEATURE_WEIGHTS`.
    """
    sigma = TEXTURE_SIGMA * get_unit_length(brain)
    mean = blur_masked(gray, brain, sigma)
    deviation = np.sqrt(np.maximum(blur_masked(gray**2, brain, sigma) - mean**2, 0))
    gradient = ndi.generic_gradient_magnitude(mean, ndi.sobel)
    columns = [feature[brain] for feature in (gray, mean, deviation, gradient)]
    return np.column_stack(
        [
            weight * (column - column.mean()) / (column.std() or 1)
            for weight, column in zip(FEATURE_WEIGHTS, columns, strict=True)
        ]
    )


def svm_reassign(
    features: Features,
    labels: Labels,
    confident: NDArray[np.bool_],
    *,
    least_squares: bool = False,
    rng: Seed = 0,
) -> Labels:
    """Train one-versus-rest SVMs on the `confident` rows, and reclassify the others.

    Parameters
    ----------
    features, labels, confident : (n, features) array, (n,) int array, (n,) bool array
        Each pixel's features, its cluster, and whether to train on it.
    least_squares : bool
        Replace the SVM of equation 6 by kernel ridge regression on targets of +1 and -1, which is
        the least-squares SVM without a bias term.
    rng : int, Generator or None
        The random seed for sampling the training pixels.

    Returns
    -------
    (n,) int array
        The new labels.

    Examples
    --------
    >>> features = np.array([[0.0], [0.2], [0.4], [2.0], [2.2]], np.float32)
    >>> confident = np.array([True, True, False, True, True])
    >>> svm_reassign(features, np.array([0, 0, 1, 1, 1]), confident)
    array([0, 0, 0, 1, 1])
    """
    # scikit-learn takes a second to import, and no other refinement needs it.
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.svm import SVC

    rng = np.random.default_rng(rng)
    clusters, new_labels = np.unique(labels[confident]), labels.copy()
    # A cluster without a confident pixel cannot be learned, so it keeps its pixels.
    uncertain = ~confident & np.isin(labels, clusters)
    if len(clusters) < 2 or not uncertain.any():
        return new_labels
    strata = [np.flatnonzero(confident & (labels == cluster)) for cluster in clusters]
    rate = TRAINING_PIXELS / confident.sum()
    training = np.concatenate(
        [rng.permutation(rows)[: 1 + int(rate * len(rows))] for rows in strata]
    )

    def fit_one_versus_rest(cluster: int) -> GaussianMachine:
        x, y = features[training].astype(float), np.where(labels[training] == cluster, 1.0, -1.0)
        if least_squares:
            ridge = KernelRidge(alpha=1 / SVM_C, kernel="rbf", gamma=SVM_GAMMA)
            return GaussianMachine.from_kernel_ridge(ridge.fit(x, y))
        return GaussianMachine.from_svc(SVC(C=SVM_C, gamma=SVM_GAMMA).fit(x, y))

    decisions = [fit_one_versus_rest(k).decision_function(features[uncertain]) for k in clusters]
    new_labels[uncertain] = clusters[np.argmax(decisions, axis=0)]
    return new_labels
