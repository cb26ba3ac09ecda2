"""Other answers to the exercises of lesson 00."""

from math import dist, log10

import numpy as np
from scipy.spatial.distance import cdist, directed_hausdorff
from skimage.metrics import peak_signal_noise_ratio


def apply_window_by_loop(values, level, width):
    intensities = np.zeros(values.shape)
    for index, value in np.ndenumerate(values):
        intensities[index] = min(max((value - (level - width / 2)) / width, 0), 1)
    return intensities


def count_outcomes_by_loop(truth, result):
    counts = {(True, True): 0, (False, True): 0, (True, False): 0, (False, False): 0}
    rows, cols = truth.shape
    for row in range(rows):
        for col in range(cols):
            counts[truth[row, col], result[row, col]] += 1
    return list(counts.values())


def compute_dice_by_loop(truth, result):
    tp, fp, fn, _ = count_outcomes_by_loop(truth, result)
    return 1 if tp + fp + fn == 0 else 2 * tp / (2 * tp + fp + fn)


def compute_plain_dice(truth, result):
    return 2 * (truth & result).sum() / (truth.sum() + result.sum())


def compute_hausdorff_by_loop(a, b):
    largest = 0
    for points, others in ((a, b), (b, a)):
        for point in points:
            largest = max(largest, min(dist(point, other) for other in others))
    return largest


def compute_psnr_by_loop(truth, result):
    rows, cols = truth.shape
    total = sum((truth[r, c] - result[r, c]) ** 2 for r in range(rows) for c in range(cols))
    return -10 * log10(total / (rows * cols))


RIGHT = {
    "apply_window": [
        apply_window_by_loop,
        lambda values, level, width: np.interp(
            values, [level - width / 2, level + width / 2], [0, 1]
        ),
    ],
    "count_outcomes": [
        count_outcomes_by_loop,
        lambda truth, result: np.bincount((2 * ~result + ~truth).ravel(), minlength=4),
    ],
    "dice_score": [
        compute_dice_by_loop,
        lambda truth, result: 1 if (truth == result).all() else compute_plain_dice(truth, result),
    ],
    "hausdorff_distance": [
        compute_hausdorff_by_loop,
        lambda a, b: max(directed_hausdorff(a, b)[0], directed_hausdorff(b, a)[0]),
    ],
    "psnr_db": [
        compute_psnr_by_loop,
        lambda truth, result: peak_signal_noise_ratio(truth, result, data_range=1),
    ],
}
WRONG = {
    "apply_window": [
        lambda values, level, width: np.maximum((values - level) / width + 0.5, 0),
        lambda values, level, width: np.minimum((values - level) / width + 0.5, 1),
    ],
    "count_outcomes": [lambda truth, result: count_outcomes_by_loop(result, truth)],
    "dice_score": [
        lambda truth, result: (
            compute_plain_dice(truth, result) if truth.any() and result.any() else 1
        ),
        lambda truth, result: compute_plain_dice(truth, result) if truth.any() else 1,
        lambda truth, result: compute_plain_dice(truth, result) if result.any() else 1,
        lambda truth, result: compute_plain_dice(truth, result) if (truth & result).any() else 1,
        lambda truth, result: compute_plain_dice(truth, result) if (truth & result).any() else 0,
        lambda truth, result: (2 * (truth & result).sum() + 1) / (truth.sum() + result.sum() + 1),
    ],
    "hausdorff_distance": [
        lambda a, b: max(cdist(a, b, "cityblock").min(axis).max() for axis in (0, 1)),
        lambda a, b: max(np.percentile(cdist(a, b).min(axis), 95) for axis in (0, 1)),
    ],
    "psnr_db": [lambda truth, result: -20 * np.log10(np.abs(truth - result).mean())],
}
HARMLESS = {}
