"""The "kmeans-watershed" method from a click: propose contours, score them, and let them vote."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage as ndi

from lungkit.anatomy import find_midline, to_working_size
from lungkit.data import Image, ImageLike, Mask, as_image
from lungkit.kmeans import gray_levels, kmeans_levels
from lungkit.tumors.rays import (
    RAY_COUNT,
    Point,
    Rays,
    Steps,
    Values,
    cast_rays,
    compute_moving_means,
    take_steps,
)
from lungkit.tumors.watershed import refine_with_watershed

# Lengths along a ray are in steps, which grow with the distance from the click.
SMALLEST_SIZE, SIZE_STRIDE, END_MARGIN = 6, 3, 3
SHIFTS = np.arange(-9, 10)  # of one ray's crossing from the proposal's size
SHIFT_PENALTY = 0.006  # per squared step
STEPS_AT_CLICK, STEPS_NEAR_CLICK = 4, 8
STEPS_OUTSIDE_BODY = 8  # the last steps of a ray
EDGE_WIDTH, CROSSING_WIDTH, SURROUNDINGS_WIDTH = 2, 4, 5
PREVIOUS_RAY, NEXT_RAY = np.roll(np.arange(RAY_COUNT), 1), np.roll(np.arange(RAY_COUNT), -1)

MAX_DARK_BRIGHTNESS = 0.7  # near the click, from 0 at one cluster center to 1 at the next
MIN_CLICK_INTENSITY_FRACTION = 0.75
MIN_CROSSING = 0.15
AIR_FRACTION = 0.4  # of the median intensity; anything darker is air
TYPICAL_AREA = 450  # pixels at the working size
MIN_VOTE = 0.001  # relative to the best proposal
CLICK_ORIGIN_WEIGHT = 7  # of the votes of rays from the click, relative to other origins


@dataclass(frozen=True)
class Proposals:
    """Candidate contours around one click, one row each."""

    rays: Rays
    steps: Steps
    """The step at which the contour crosses each ray."""
    crossing: Values
    """How clearly each ray passes from one K-means cluster to the next there, at most 1."""
    sign: Values
    """+1 for a region brighter than its surroundings, -1 for a darker one."""


@dataclass(frozen=True)
class Outline:
    """A segmentation from a click, at the working size."""

    mask: Mask
    votes: Image
    """Each pixel's fraction of the proposals' votes, before the watershed."""
    score: float
    """The score of the best proposal."""


def prepare(image: ImageLike) -> Image:
    """Return `image` at most 256 pixels wide, slightly blurred, with its minimum subtracted."""
    pixels = to_working_size(as_image(image, min_size=3))
    return np.asarray(ndi.gaussian_filter(pixels - pixels.min(), 0.8))


def outline_at(
    image: Image, point: Point, weights: ArrayLike, n_clusters: int = 8, *, look_around: bool = True
) -> Outline:
    """Segment the region at `point`: cast rays, propose, score, vote, and refine by watershed.

    Parameters
    ----------
    image : array
        The result of `prepare`.
    point : (row, col)
        A click inside the tumor.
    weights : array
        One weight per feature of `measure`, such as ``load_weights().outline``.
    n_clusters : int
        K, the number of intensity clusters.
    look_around : bool
        Whether to cast rays from six points near `point` too, since few clicks hit the center.

    Returns
    -------
    Outline
    """
    pixel = round(point[0]), round(point[1])

    def collect_votes(origin: Point) -> tuple[Image, float]:
        proposals = propose(cast_rays(image, origin), n_clusters)
        scores = score(measure(proposals), weights)
        return vote(proposals, scores, image.shape), float(scores.max())

    origins = [point, *_find_nearby_origins(image, pixel)] if look_around else [point]
    results = [collect_votes(origin) for origin in origins]
    votes, best_score = _average_votes(results, pixel)
    centroid = find_midline(votes.T), find_midline(votes)
    if math.dist(point, centroid) > 0.3 * math.sqrt(votes.sum() / math.pi):
        votes, best_score = _average_votes([*results, collect_votes(centroid)], pixel)
    return Outline(refine_with_watershed(image, votes), votes, best_score)


def _find_nearby_origins(image: Image, pixel: tuple[int, int]) -> list[Point]:
    """Return six points on a circle around `pixel`, without those that lie in air."""
    radius = 0.02 * max(image.shape)
    if radius < 1.5:
        return []
    angles = np.arange(6) * np.pi / 3
    circle = np.rint(pixel + radius * np.c_[np.sin(angles), np.cos(angles)]).astype(int)
    circle = np.clip(circle, 0, np.subtract(image.shape, 1))
    return [(row, col) for row, col in circle.tolist() if image[row, col] > 0.6 * image[pixel]]


def _average_votes(
    results: list[tuple[Image, float]], pixel: tuple[int, int]
) -> tuple[Image, float]:
    """Average the vote maps that cover `pixel`, each weighted by exp(its best score)."""
    covering = [results[0], *(result for result in results[1:] if result[0][pixel] > 0.3)]
    vote_maps, scores = zip(*covering, strict=True)
    weights = np.exp(np.subtract(scores, max(scores)))
    weights[0] *= CLICK_ORIGIN_WEIGHT
    return np.tensordot((weights / weights.sum()).astype(np.float32), vote_maps, 1), max(scores)


def propose(rays: Rays, n_clusters: int = 8) -> Proposals:
    """Propose a contour for each threshold between K-means clusters and for each size.

    The contour meets each ray where its intensity crosses that threshold near that size. On a ray
    without a crossing, as where a tumor touches the chest wall, it stays at the size itself.
    """
    if n_clusters < 2:
        raise ValueError(f"n_clusters must be at least 2, not {n_clusters}.")
    crossings, signs = _compute_crossings(rays, n_clusters)
    sizes = np.arange(SMALLEST_SIZE, len(rays.radii) - 1 - END_MARGIN, SIZE_STRIDE)
    steps = _find_best_steps(crossings, sizes)
    threshold_index = np.repeat(np.arange(len(crossings)), len(sizes))
    crossing = crossings[threshold_index[:, None], np.arange(RAY_COUNT), steps]
    sign = signs[threshold_index]

    # A region far darker than the click is another structure, such as the lung around a nodule.
    mean_inside = rays.area(steps, rays.intensities) / rays.area(steps)
    click_intensity = rays.intensities[:, :STEPS_AT_CLICK].mean()
    is_too_dark = (sign < 0) & (mean_inside < MIN_CLICK_INTENSITY_FRACTION * click_intensity)
    quality = np.where(is_too_dark, -1, crossing.mean(axis=1))
    is_kept = quality >= min(MIN_CROSSING, quality.max())
    return Proposals(rays, steps[is_kept], crossing[is_kept], sign[is_kept])


def _compute_crossings(rays: Rays, n_clusters: int) -> tuple[Values, Values]:
    """Return the crossing strength as (threshold, ray, step), and each threshold's sign."""
    history = kmeans_levels(*gray_levels(rays.intensities), n_clusters, max_iterations=10)
    centers = history[-1].astype(np.float32)[:, None, None]
    brightness = np.clip(
        (rays.intensities - centers[:-1]) / (np.diff(centers, axis=0) + 1e-6), 0, 1
    )
    inner, outer = compute_moving_means(brightness, CROSSING_WIDTH)
    # A bright tumor may have a dark necrotic center, but a dark one must be dark at the click.
    is_dark = brightness[:, :, :STEPS_NEAR_CLICK].mean(axis=(1, 2)) < MAX_DARK_BRIGHTNESS
    falling, rising = inner - outer, (outer - inner)[is_dark]
    signs = np.repeat(np.array([1, -1], np.float32), [len(falling), len(rising)])
    return np.concatenate([falling, rising]), signs


def _find_best_steps(crossings: Values, sizes: Steps) -> Steps:
    """Return the step of the best crossing on each ray, with a row per threshold and size."""
    last_step = crossings.shape[-1] - 1
    nearby_steps = np.clip(sizes[:, None] + SHIFTS, 0, last_step)
    penalty = (SHIFT_PENALTY * SHIFTS**2).astype(np.float32)
    best_shift = SHIFTS[(crossings[:, :, nearby_steps] - penalty).argmax(axis=-1)]
    steps = np.clip(sizes + best_shift, 0, last_step).transpose(0, 2, 1).reshape(-1, RAY_COUNT)
    # A circular three-point median removes the outlier of a ray that follows a vessel.
    left, right = steps[:, PREVIOUS_RAY], steps[:, NEXT_RAY]
    return np.clip(steps, np.minimum(left, right), np.maximum(left, right))


def measure(proposals: Proposals) -> dict[str, Values]:
    """Return the 12 features by which proposals are ranked, each with one value per proposal.

    Intensities are in standard deviations, so that no feature depends on the scanner's scale.
    """
    rays, steps, sign = proposals.rays, proposals.steps, proposals.sign
    intensities = rays.intensities / (rays.intensities.std() + 1e-6)
    area = rays.area(steps)
    inner, outer = compute_moving_means(intensities, EDGE_WIDTH)
    edge = take_steps(inner - outer, steps) * sign[:, None]
    outside = take_steps(compute_moving_means(intensities, SURROUNDINGS_WIDTH)[1], steps)
    contrast = (rays.area(steps, intensities) / area - outside.mean(axis=1)) * sign
    background = _compute_median(intensities[:, len(rays.radii) // 2 : -SURROUNDINGS_WIDTH].ravel())
    air = AIR_FRACTION * _compute_median(intensities[:, :-STEPS_OUTSIDE_BODY].ravel())
    is_solid = intensities > max(air, AIR_FRACTION * intensities[:, :STEPS_AT_CLICK].mean())
    tissue_area = rays.area(np.full(RAY_COUNT, len(rays.radii) - 1), intensities > air)
    return {
        "crossing strength": proposals.crossing.mean(axis=1),
        "signed edge strength": compute_offset_log(edge, 0.05).mean(axis=1),
        "absolute edge strength": compute_offset_log(np.abs(edge), 0.05).mean(axis=1),
        "contrast": compute_offset_log(contrast, 0.1),
        "edge variation": compute_offset_log(edge.std(axis=1), 0.02),
        "contour roughness": np.abs(steps - steps[:, PREVIOUS_RAY]).mean(axis=1, dtype=np.float32),
        "variation outside": compute_offset_log(outside.std(axis=1), 0.05),
        "outside minus background": compute_offset_log(
            np.abs(_compute_median(outside) - background), 0.1
        ),
        "air fraction outside": (outside <= air).mean(axis=1, dtype=np.float32),
        "air fraction inside": 1 - rays.area(steps, is_solid) / area,
        "fraction of all tissue": area / max(tissue_area, area.max()),
        "size deviation": np.log(area / TYPICAL_AREA) ** 2,
    }


def compute_offset_log(values: ArrayLike, offset: float) -> Values:
    """Return ``log(max(values, 0) + offset)``, which suppresses noise smaller than `offset`."""
    return np.asarray(np.log(np.maximum(values, 0) + offset))


def _compute_median(values: Values) -> Values:
    """Return the upper median of the last axis, with a fifth of `np.median`'s overhead."""
    return np.sort(values)[..., values.shape[-1] // 2]


def score(measures: Mapping[str, ArrayLike], weights: ArrayLike) -> Values:
    """Return the weighted sum of the features in `measures`."""
    return np.asarray(np.asarray(weights) @ np.array(list(measures.values())), np.float32)


def vote(proposals: Proposals, scores: Values, shape: tuple[int, ...]) -> Image:
    """Return the mean of the proposals' masks, weighted by the softmax of `scores`."""
    weights = np.exp(scores - scores.max())
    is_used = weights > MIN_VOTE
    is_inside = proposals.steps[is_used, :, None] >= np.arange(len(proposals.rays.radii))
    votes = np.einsum("p,prs->rs", weights[is_used] / weights[is_used].sum(), is_inside)
    return proposals.rays.to_image(votes, shape)
