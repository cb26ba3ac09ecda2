from functools import reduce

import numpy as np


def compute_means_by_loop(high):
    rows, cols = high.shape
    return [
        [high[r : r + 2, c : c + 2].mean() for c in range(0, cols, 2)] for r in range(0, rows, 2)
    ]


def compute_difference_by_loop(high, low):
    difference = np.empty(high.shape)
    for row, col in np.ndindex(high.shape):
        difference[row, col] = high[row, col] - low[row // 2, col // 2]
    return difference


def join_by_loop(pyramid):
    image = np.zeros(pyramid[0].shape)
    for row, col in np.ndindex(image.shape):
        for level, part in enumerate(pyramid):
            image[row, col] += part[row // 2**level, col // 2**level]
    return image


def join_in_place(pyramid):
    for level in reversed(range(len(pyramid) - 1)):
        pyramid[level] += upsample(pyramid[level + 1])
    return pyramid[0]


def run_network_by_loop(patch, filters, biases, weights):
    total = 0
    for pattern, bias, weight in zip(filters, biases, weights, strict=True):
        total += weight * max(0, np.vdot(pattern, patch) + bias)
    return total


def subtract_by_loop(film, bone, mask, weight):
    result = film.copy()
    for index in np.ndindex(film.shape):
        result[index] = min(1, max(0, film[index] - weight * bone[index] * mask[index]))
    return result


def upsample(low):
    return np.kron(low, np.ones((2, 2)))


RIGHT = {
    "block_means": [
        compute_means_by_loop,
        lambda high: high.reshape(len(high) // 2, 2, -1, 2).mean(axis=(1, 3)),
    ],
    "pyramid_difference": [compute_difference_by_loop, lambda high, low: high - upsample(low)],
    "join_levels": [
        join_by_loop,
        lambda pyramid: reduce(lambda low, part: upsample(low) + part, pyramid[::-1]),
    ],
    "patch_to_pixel": [
        run_network_by_loop,
        lambda a, w, b, c: (np.einsum("hij,ij", w, a) + b).clip(0) @ c,
    ],
    "soft_tissue_image": [
        subtract_by_loop,
        lambda film, bone, mask, w: np.minimum(np.maximum(film - mask * bone * w, 0), 1),
    ],
}

WRONG = {
    "block_means": [
        lambda high: (high[::2, ::2] + high[1::2, 1::2]) / 2,
        lambda high: high.reshape(len(high) // 2, 2, -1, 2).max(axis=(1, 3)),
    ],
    "pyramid_difference": [lambda high, low: (high - upsample(low)).clip(0)],
    "join_levels": [
        join_in_place,
        lambda pyramid: upsample(pyramid[1]) + pyramid[0],
        lambda pyramid: join_by_loop(pyramid[:3]),
        lambda pyramid: join_by_loop(pyramid).clip(0),
    ],
    "patch_to_pixel": [
        lambda a, w, b, c: abs(np.einsum("hij,ij", w, a) + b) @ c,
        lambda a, w, b, c: run_network_by_loop(a[::-1, ::-1], w, b, c),
    ],
    "soft_tissue_image": [
        lambda film, bone, mask, w: np.clip(film - w * bone * mask, 0, None),
        lambda film, bone, mask, w: np.clip(film - w * bone * mask, None, 1),
        lambda film, bone, mask, w: np.clip(film - w * abs(bone) * mask, 0, 1),
        lambda film, bone, mask, w: np.clip(film - np.clip(w * bone * mask, 0, 1), 0, 1),
    ],
}
