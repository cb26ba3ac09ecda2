"""The "kmeans-watershed" method without a click: segment K-means blobs and rank the results."""

import math
from dataclasses import dataclass
from os import PathLike
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage as ndi
from skimage.morphology import convex_hull_image

from lungkit import anatomy
from lungkit.data import Floats, Image, Mask, Model, recall_model
from lungkit.kmeans import kmeans
from lungkit.tumors.proposals import Outline, compute_offset_log, outline_at, score
from lungkit.tumors.rays import Point
from lungkit.tumors.watershed import find_bounding_box, find_ring

Organ = Literal["auto", "brain", "lung"]
Blob = tuple[tuple[int, int], float]  # center and inscribed radius

FOLD_COUNT = 3
PROPOSAL_FEATURE_COUNT, CANDIDATE_FEATURE_COUNT = 12, 13
SPECIFICITY_FEATURE_COUNT = 5  # the last candidate features, which need healthy training slices
BLOBS_PER_CLUSTER = 4
NEAR_RING_WIDTH, FAR_RING_WIDTH = 4, 8  # pixels around a candidate
MIRROR_TOLERANCE = 1 / 35  # of the brain's width
MAX_BRAIN_FRACTION = 0.7  # of a head; a larger fraction means that the skull was stripped


@dataclass(frozen=True)
class Weights:
    """The learned parameters of the "kmeans-watershed" method."""

    outline: Floats
    """One weight per feature of `measure`, to rank the proposals around a click."""
    search: Floats
    """One weight per feature of `find_candidates`, to rank the candidates of a search."""
    floor: float
    """The detection threshold: a search whose best score is lower returns an empty mask."""


def load_weights(path: str | PathLike[str] | None = None, *, without: str = "") -> Weights:
    """Load the weights of the "kmeans-watershed" method.

    Parameters
    ----------
    path : path, optional
        A file from ``lungkit train tumor``. By default, the shipped model.
    without : str
        A patient's name. If the model was fitted on that patient, return the weights that were
        fitted without the patient's fold.

    Returns
    -------
    Weights
    """
    fits, folds = recall_model("tumor", _read_fits, path)
    outline, search, floor = fits[1 + folds[without] if without in folds else 0]
    return Weights(outline.copy(), search.copy(), float(floor))


def _read_fits(model: Model) -> tuple[list[tuple[Any, ...]], dict[str, int]]:
    """Return the fit on all patients followed by one without each fold, and the patients' folds."""
    patients, fit_count = model.card.patients, 1 + FOLD_COUNT
    search = model.get_array("search", (fit_count, None))
    if search.shape[1] == CANDIDATE_FEATURE_COUNT - SPECIFICITY_FEATURE_COUNT:
        # Saved by lungkit 0.1.0, without the specificity features.
        search = np.pad(search, [(0, 0), (0, SPECIFICITY_FEATURE_COUNT)])
        folds = np.arange(len(patients)) % FOLD_COUNT
    else:
        search = model.get_array("search", (fit_count, CANDIDATE_FEATURE_COUNT))
        folds = model.get_array("folds", (len(patients),))
    outline = model.get_array("outline", (fit_count, PROPOSAL_FEATURE_COUNT))
    fits = zip(outline, search, model.get_array("floor", (fit_count,)), strict=True)
    return list(fits), dict(zip(patients, folds.tolist(), strict=True))


def find_organ(image: Image, organ: Organ = "auto") -> Mask:
    """Return the mask of the brain or of the lungs. "auto" chooses by `anatomy.is_chest`."""
    if organ not in get_args(Organ):
        raise ValueError(f'organ must be "auto", "brain" or "lung", not {organ!r}.')
    if organ == "lung" or (organ == "auto" and anatomy.is_chest(image)):
        return anatomy.lung_mask(image)
    return anatomy.brain_mask(image)


def suggest_clicks(image: Image, organ: Mask, n_clusters: int = 8) -> dict[Point, float]:
    """Return the center and radius of the thickest bright and dark blobs in a brain mask."""
    if not organ.any():
        return {}
    if np.median(image[organ]) < 0.8 * image.mean():
        return {}  # darker than its slice: air, not brain
    bright = _find_bright_blobs(image, organ, n_clusters)
    # A tumor on the skull base is a concavity of the brain mask, and many gliomas are dark.
    in_hull = _find_bright_blobs(image, convex_hull_image(organ), n_clusters)
    in_concavities = [(point, radius) for point, radius in in_hull if not organ[point]]
    dark = _find_bright_blobs(1 - image, organ, n_clusters)
    return dict(bright + in_concavities[:4] + dark[:5])


def _find_bright_blobs(image: Image, region: Mask, n_clusters: int) -> list[Blob]:
    """Return the blobs of the clusters above the median in `region`, largest radius first."""
    box = find_bounding_box(region, margin=0)
    labels = kmeans(image[box], n_clusters, mask=region[box]).labels
    rows, cols = np.arange(len(labels))[:, None], np.arange(labels.shape[1])
    blobs: list[Blob] = []
    for lowest_label in range(n_clusters, int(np.median(labels[labels > 0])), -1):
        depth = anatomy.depth_inside(anatomy.fill_holes(labels >= lowest_label))
        for _ in range(BLOBS_PER_CLUSTER):
            row, col = divmod(int(depth.argmax()), labels.shape[1])
            point, radius = (row + int(box[0].start), col + int(box[1].start)), depth[row, col]
            if radius < 2:
                break
            if all(math.dist(point, other) > radius / 2 for other, _ in blobs):
                blobs.append((point, float(radius)))
            depth[(rows - row) ** 2 + (cols - col) ** 2 < (2 * radius + 4) ** 2] = 0
    return sorted(blobs, key=lambda blob: -blob[1])


def find_candidates(
    image: Image, organ: Mask, weights: ArrayLike, n_clusters: int = 8
) -> tuple[list[Outline], dict[str, list[float]]]:
    """Segment at each of `suggest_clicks`. Return the candidates and their 13 features."""
    candidates: list[Outline] = []
    features: dict[str, list[float]] = {}
    if not (clicks := suggest_clicks(image, organ, n_clusters)):
        return candidates, features
    brain = _BrainStatistics(image, organ)
    for point, radius in clicks.items():
        candidate = outline_at(image, point, weights, n_clusters, look_around=False)
        has_leaked = (candidate.mask & ~organ).sum() > brain.area / 10
        if not has_leaked and candidate.mask.sum() <= brain.area / 2:
            candidates.append(candidate)
            for name, value in brain.compute_features(candidate, radius).items():
                features.setdefault(name, []).append(float(value))
    return candidates, features


def best_candidate(
    image: Image, organ: Mask, weights: Weights, n_clusters: int = 8
) -> tuple[Outline | None, float]:
    """Return the best of `find_candidates`, or None, and its score minus `weights.floor`."""
    candidates, features = find_candidates(image, organ, weights.outline, n_clusters)
    if not candidates:
        return None, -math.inf
    scores = score(features, weights.search)
    return candidates[scores.argmax()], float(scores.max() - weights.floor)


class _BrainStatistics:
    """A brain's intensity distribution and mirror image, with which candidates are compared."""

    def __init__(self, image: Image, mask: Mask) -> None:
        self.image, self.mask, self.area = image, mask, mask.sum()
        lower, median, upper = np.percentile(image[mask], [25, 50, 75])
        self.median, self.interquartile_range = median + 1e-6, upper - lower + 1e-6
        # Low at the skull base, where eyes and muscles resemble tumors.
        head_area = max(anatomy.body_mask(image).sum(), 1)
        self.head_fraction = min(self.area / head_area, MAX_BRAIN_FRACTION)
        self.midline = anatomy.find_midline(mask)
        self.mirrored = anatomy.reflect_columns(image, self.midline)
        # No head is exactly symmetric, so a pixel is compared with a neighborhood of its mirror.
        width = 1 + 2 * round(MIRROR_TOLERANCE * np.sqrt(self.area))
        self.mirrored_min = ndi.minimum_filter(self.mirrored, width)
        self.mirrored_max = ndi.maximum_filter(self.mirrored, width)

    def compute_features(self, candidate: Outline, radius: float) -> dict[str, Any]:
        """Return the features of a candidate that was segmented from a blob of `radius`."""
        inside, median = np.nonzero(candidate.mask), self.median
        intensities = self.image[inside]
        excess = (np.percentile(intensities, 75) - median) / self.interquartile_range
        asymmetry = (intensities.mean() - np.median(self.mirrored[inside])) / median
        matched = np.clip(intensities, self.mirrored_min[inside], self.mirrored_max[inside])
        midline_distance = abs(inside[1].mean() - self.midline) / np.sqrt(self.area / np.pi)
        near_ring = self.image[find_ring(candidate.mask, NEAR_RING_WIDTH)]
        far_ring = self.image[find_ring(candidate.mask, FAR_RING_WIDTH)]
        is_normal = abs(near_ring - median) < max(median, intensities.mean() - median) / 4
        return {
            "proposal score": candidate.score,
            "thickness": np.log(radius / np.sqrt(self.area)),
            "size": np.log(intensities.size / self.area),
            "contrast to the brain": compute_offset_log(min(excess, 10), 0.3),
            "contrast to the mirror image": compute_offset_log(min(asymmetry, 2), 0.1),
            "distance from the midline": min(midline_distance, 0.3),
            "normal tissue fraction outside": is_normal.sum() / max(near_ring.size, 1),
            "fraction inside the brain": self.mask[inside].mean(),
            # The specificity features separate a tumor from a healthy head's best candidate.
            "mirror residual": compute_offset_log(
                np.abs(intensities - matched).mean() / median, 0.02
            ),
            "variation inside": compute_offset_log(intensities.std() / median, 0.02),
            "variation of the brain": compute_offset_log(self.interquartile_range / median, 0.02),
            "bone or air fraction outside": (far_ring < median / 2).sum() / max(far_ring.size, 1),
            "brain fraction of the head": self.head_fraction,
        }
