"""The whole method: denoising, skull stripping, genetic clustering and refinement."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage as ndi
from scipy.spatial.distance import cdist

from lungkit.anatomy import brain_mask, is_chest, is_radiograph, resample_isotropic
from lungkit.data import Floats, Image, ImageLike, Mask, Scan, Seed, as_image
from lungkit.denoising import remove_impulses
from lungkit.optimizers import Search, pso, random_search, tlbo
from lungkit.tissues.features import Features, distinct_points, pixel_features, to_picture
from lungkit.tissues.genetic import Evolution, genetic_clustering
from lungkit.tissues.lesion import find_lesion
from lungkit.tissues.refinement import (
    PAPER_TOLERANCE,
    SeedRegions,
    memberships,
    refine_centers,
    search_seeds,
    svm_features,
    svm_reassign,
    vote_by_region,
)
from lungkit.tissues.symmetry import Labels

Refinement = Literal["tlbo", "pso", "random", "pso-seeds", "svm", "ls-svm"]
REFINEMENTS: tuple[Refinement, ...] = get_args(Refinement)
_OPTIMIZERS: dict[str, Callable[..., Search]] = {"tlbo": tlbo, "pso": pso, "random": random_search}

# Grid steps in feature space. The symmetry distance costs more per point than the Euclidean one.
GENETIC_STEP, REFINEMENT_STEP = 0.04, 0.02
GRAIN = 0.05  # slightly above GENETIC_STEP, so that splitting a compact cluster gains nothing
CONFIDENCE = 0.8
MIN_SIZE = 16


@dataclass(frozen=True, eq=False)
class Tissues:
    """A brain slice segmented into clusters.

    Attributes
    ----------
    labels
        0 outside the brain, 1..K from dark to bright.
    centers
        The cluster centers in feature space, shape (K, 2), in the order of the labels.
    image
        The slice after denoising.
    features
        The two features of each brain pixel, in the order of ``image[brain]``.
    evolution, search
        The run of the genetic algorithm, and that of the optimizer if one refined the clusters.
    spacing_mm
        The pixel spacing of `image`; None if unknown.
    """

    labels: NDArray[np.uint8] = field(repr=False)
    centers: Floats
    image: Image = field(repr=False)
    features: Features = field(repr=False)
    evolution: Evolution = field(repr=False)
    search: Search | None = field(default=None, repr=False)
    spacing_mm: tuple[float, float] | None = field(default=None, repr=False)

    @property
    def n_clusters(self) -> int:
        """K, the number of clusters."""
        return len(self.centers)

    @property
    def brain(self) -> Mask:
        """The pixels that were clustered."""
        return self.labels > 0

    @property
    def history(self) -> Floats:
        """The best Sym-index of each generation; ``search.history`` is the refinement's."""
        return self.evolution.history

    @cached_property
    def mean_image(self) -> Image:
        """The mean intensity of each pixel's cluster, and 0 outside the brain."""
        means = _compute_label_means(self.image, self.labels)
        means[0] = 0
        return means.astype(np.float32)[self.labels]

    @cached_property
    def lesion(self) -> Mask:
        """The result of `find_lesion`. It ignores the clusters, since a faint lesion has none."""
        return find_lesion(Scan(self.image, self.spacing_mm), self.brain)

    @property
    def damage_index(self) -> float:
        """The lesion's fraction of the brain area. 0 means that none was found, not healthy."""
        return float(self.lesion.sum() / self.brain.sum())

    @property
    def finding(self) -> str:
        """The damage index in words, for a report."""
        fraction = self.damage_index
        return f"lesion in {fraction:.1%} of the brain" if fraction else "no lesion found"

    def relabeled(self, labels: Labels, centers: Floats, search: Search | None = None) -> "Tissues":
        """Return a copy in which brain pixel i belongs to ``centers[labels[i]]``.

        Empty clusters are dropped, and the others are numbered from dark to bright.
        """
        used = np.flatnonzero(np.bincount(labels))
        order = used[np.argsort(_compute_label_means(self.image[self.brain], labels)[used])]
        lookup_table = np.zeros(len(centers), np.uint8)
        lookup_table[order] = np.arange(1, len(order) + 1)
        label_image = to_picture(lookup_table[labels], self.brain)
        return replace(self, labels=label_image, centers=centers[order], search=search)


def cluster_tissues(
    image: ImageLike,
    n_clusters: int | None = None,
    refine: Refinement | None = "tlbo",
    rng: Seed = 0,
    *,
    denoise: Callable[[Image], Image] | None = remove_impulses,
    brain: ArrayLike | None = None,
    **genetic_options: Any,
) -> Tissues:
    """Segment a brain MR slice into tissues, and measure its lesion.

    Parameters
    ----------
    image : array or Scan
        An axial or coronal slice, with or without its skull. A Scan with non-square pixels is
        clustered after resampling to square ones.
    n_clusters : int, optional
        K. By default the genetic algorithm chooses it. On T1, K = 3 gives fluid, gray matter and
        white matter.
    refine : {"tlbo", "pso", "svm", "ls-svm", "pso-seeds", "random"} or None
        See `refine_tissues`. None keeps the clusters of the genetic algorithm.
    rng : int, Generator or None
        The random seed.
    denoise : callable or None
        The filter to apply first.
    brain : bool array, optional
        The pixels to cluster. The default is the result of `brain_mask`.
    **genetic_options
        Passed to `genetic_clustering`, such as ``symmetry="line"`` or ``generations=30``.

    Returns
    -------
    Tissues
        The result, in the shape of `image`.

    Raises
    ------
    ValueError
        If `image` is blank, a radiograph or a chest CT.

    References
    ----------
    "A comparative review of optimisation techniques in segmentation of brain MR images".

    Examples
    --------
    >>> from lungkit.data import load_sample
    >>> tissues = cluster_tissues(load_sample("healthy_brain"), n_clusters=3)
    >>> np.unique(tissues.labels).tolist(), tissues.finding
    ([0, 1, 2, 3], 'no lesion found')
    """
    if refine is not None and refine not in REFINEMENTS:
        raise ValueError(f"refine must be None or one of {REFINEMENTS}, got {refine!r}.")
    if denoise is not None and not callable(denoise):
        raise ValueError(f"denoise must be a function or None, got {denoise!r}.")
    rng = np.random.default_rng(rng)
    pixels = as_image(image, min_size=MIN_SIZE)
    if brain is not None and np.shape(brain) != pixels.shape:
        raise ValueError(f"brain must have the shape {pixels.shape}, got {np.shape(brain)}.")
    # Denoise first: resampling would blur the impulses.
    scan = Scan(denoise(pixels) if denoise else pixels.copy(), getattr(image, "spacing_mm", None))
    pixels = resample_isotropic(scan)
    modality = getattr(image, "modality", None)
    is_unverified = brain is None and modality != "MR"
    if modality == "radiograph" or (is_unverified and (is_radiograph(pixels) or is_chest(pixels))):
        raise ValueError(
            "image looks like a radiograph or a chest CT, but cluster_tissues needs a brain MR "
            "slice. If it is one, pass its brain mask as brain=."
        )
    mask = brain_mask(pixels) if brain is None else _resize_nearest(brain, pixels.shape) != 0
    if not mask.any() or np.ptp(pixels[mask]) == 0:
        raise ValueError("The brain mask is empty or has only one intensity. Is the image blank?")

    features = pixel_features(pixels, mask)
    points, weights, point_of_pixel = distinct_points(features, GENETIC_STEP)
    evolution = genetic_clustering(
        points, weights, n_clusters=n_clusters, grain=GRAIN, rng=rng, **genetic_options
    )
    one_cluster = Tissues(mask.astype(np.uint8), evolution.centers[:1], pixels, features, evolution)
    tissues = one_cluster.relabeled(evolution.labels[point_of_pixel], evolution.centers)
    if refine is not None:
        tissues = refine_tissues(tissues, refine, rng=rng)
    return _resample_tissues(tissues, scan)


def refine_tissues(
    tissues: Tissues,
    refine: Refinement = "tlbo",
    *,
    budget: int = 2000,
    tolerance: float = PAPER_TOLERANCE,
    confidence: float = CONFIDENCE,
    rng: Seed = 0,
) -> Tissues:
    """Refine the result of ``cluster_tissues(image, refine=None)``.

    Parameters
    ----------
    tissues : Tissues
        The clusters to start from.
    refine : {"tlbo", "pso", "random", "pso-seeds", "svm", "ls-svm"}
        The first three optimize the centers. "pso-seeds", the paper's PSO, optimizes seed points
        for region growing. "svm" and "ls-svm" (least squares) reclassify the uncertain pixels.
    budget, tolerance
        The stopping rule of the optimizers; see `lungkit.optimizers.tlbo`.
    confidence : float
        The SVMs train on the pixels whose membership of their cluster is at least this.
    rng : int, Generator or None
        The random seed.

    Returns
    -------
    Tissues
        The refined clusters.
    """
    if refine not in REFINEMENTS:
        raise ValueError(f"refine must be one of {REFINEMENTS}, got {refine!r}.")
    if not (budget >= 1 and tolerance >= 0 and 0 <= confidence <= 1):
        raise ValueError(
            "Expected budget >= 1, tolerance >= 0 and confidence in [0, 1], "
            f"got {budget=}, {tolerance=}, {confidence=}."
        )
    scan = Scan(tissues.image, tissues.spacing_mm)
    tissues = _resample_tissues(tissues, Scan(resample_isotropic(scan)))
    brain, features, centers, search = tissues.brain, tissues.features, tissues.centers, None
    intensity, labels = to_picture(features[:, 0], brain), tissues.labels[brain].astype(np.intp) - 1
    options: dict[str, Any] = {"budget": budget, "tolerance": tolerance, "rng": rng}

    if refine in _OPTIMIZERS:
        points, weights, _ = distinct_points(features, REFINEMENT_STEP)
        search = refine_centers(points, weights, centers, _OPTIMIZERS[refine], **options)
        centers = search.best.reshape(centers.shape)
        labels = cdist(features, centers).argmin(axis=1)
    elif refine == "pso-seeds":
        regions = SeedRegions(intensity, brain)
        search = search_seeds(regions, tissues.labels, **options)
        labels = vote_by_region(labels, regions.grow(search.best)[brain])
    else:
        confident = memberships(features, centers)[np.arange(len(labels)), labels] >= confidence
        features = svm_features(intensity, brain)
        labels = svm_reassign(
            features, labels, confident, least_squares=refine == "ls-svm", rng=rng
        )
    return _resample_tissues(tissues.relabeled(labels, centers, search), scan)


def _resample_tissues(tissues: Tissues, scan: Scan) -> Tissues:
    """Return `tissues` on the pixel grid of `scan`, by nearest-neighbor resampling."""
    if tissues.labels.shape != scan.pixels.shape:
        feature_rows = to_picture(np.arange(len(tissues.features)), tissues.brain)
        labels = _resize_nearest(tissues.labels, scan.pixels.shape)
        features = tissues.features[_resize_nearest(feature_rows, labels.shape)[labels > 0]]
        tissues = replace(tissues, labels=labels, features=features)
    return replace(tissues, image=scan.pixels, spacing_mm=scan.spacing_mm)


def _resize_nearest(array: ArrayLike, shape: tuple[int, ...]) -> NDArray[Any]:
    zoom = np.divide(shape, np.shape(array))
    return np.asarray(ndi.zoom(array, zoom, order=0, mode="nearest", grid_mode=True))


def _compute_label_means(intensities: Image, labels: NDArray[np.integer]) -> Floats:
    flat_labels = labels.ravel()
    return np.bincount(flat_labels, intensities.ravel()) / np.maximum(np.bincount(flat_labels), 1)
