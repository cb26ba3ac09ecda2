import math

import numpy as np
from scipy import ndimage as ndi
from skimage.measure import label
from skimage.segmentation import flood


def assign_by_loop(levels, centers):
    return [min(range(len(centers)), key=lambda k: abs(level - centers[k])) for level in levels]


def update_by_loop(levels, weights, nearest):
    clusters = [nearest == k for k in range(max(nearest) + 1)]
    return [np.average(levels[is_member], weights=weights[is_member]) for is_member in clusters]


def fill_from_point(mask, point):
    component, stack = np.zeros_like(mask), [point]
    while stack:
        row, col = stack.pop()
        is_in_image = 0 <= row < mask.shape[0] and 0 <= col < mask.shape[1]
        if is_in_image and mask[row, col] and not component[row, col]:
            component[row, col] = True
            stack += [(row - 1, col), (row + 1, col), (row, col - 1), (row, col + 1)]
    return component


def select_largest_component(mask, point):
    components, _ = ndi.label(mask)
    return components == 1 + np.bincount(components.ravel())[1:].argmax()


def compute_gradient_by_loop(image):
    down, right = np.gradient(image)
    magnitudes = np.zeros(image.shape)
    for index in np.ndindex(image.shape):
        magnitudes[index] = math.hypot(down[index], right[index])
    return magnitudes


def place_markers_by_loop(votes, sure, unlikely):
    markers = [2 if vote >= sure else 1 if vote < unlikely else 0 for vote in votes.flat]
    return np.reshape(markers, votes.shape)


RIGHT = {
    "nearest_center": [
        assign_by_loop,
        lambda levels, centers: np.argmin(np.subtract.outer(centers, levels) ** 2, axis=0),
    ],
    "weighted_centers": [
        update_by_loop,
        lambda g, w, nearest: (
            (g * w) @ (is_member := np.eye(max(nearest) + 1)[nearest]) / (w @ is_member)
        ),
    ],
    "piece_at": [fill_from_point, lambda mask, point: mask & flood(mask, point, connectivity=1)],
    "gradient_magnitude": [
        compute_gradient_by_loop,
        lambda image: np.linalg.norm(np.gradient(image), axis=0),
    ],
    "two_markers": [
        place_markers_by_loop,
        lambda votes, sure, unlikely: np.select([votes >= sure, votes < unlikely], [2, 1]),
    ],
}

WRONG = {
    "nearest_center": [
        lambda levels, centers: np.array(assign_by_loop(levels, centers)) + 1,
        lambda levels, centers: np.searchsorted(centers, levels).clip(0, len(centers) - 1),
        lambda levels, centers: np.searchsorted((centers[1:] + centers[:-1]) / 2, levels),
        lambda levels, centers: np.array(assign_by_loop(levels, centers), float),
    ],
    "weighted_centers": [
        lambda levels, weights, nearest: update_by_loop(levels, weights**0, nearest),
        lambda levels, weights, nearest: update_by_loop(levels, weights, nearest)[:2],
    ],
    "piece_at": [
        select_largest_component,
        lambda mask, point: flood(mask, point, connectivity=1),
        lambda mask, point: mask & (label(mask) == label(mask)[point]),
        lambda mask, point: fill_from_point(mask, point[::-1]),
        lambda mask, point: fill_from_point(mask, point).astype(float),
    ],
    "gradient_magnitude": [
        lambda image: np.abs(np.gradient(image)[0]),
        lambda image: np.abs(np.gradient(image)).max(axis=0),
    ],
    "two_markers": [
        lambda votes, sure, unlikely: place_markers_by_loop(votes, 0.7, 0.1),
        lambda votes, sure, unlikely: (votes >= sure).astype(int) + (votes >= unlikely),
        lambda votes, sure, unlikely: place_markers_by_loop(votes, sure, unlikely).astype(float),
    ],
}
