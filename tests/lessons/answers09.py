"""Other answers to lesson 09's exercises, right and wrong."""

import numpy as np
from scipy import ndimage, signal


def slide_with_loops(image, kernel):
    height, width = kernel.shape
    rows, cols = range(len(image) - height + 1), range(image.shape[1] - width + 1)
    return [[(image[r : r + height, c : c + width] * kernel).sum() for c in cols] for r in rows]


def pool_with_loops(features, lowest=-np.inf):
    pooled = np.full(np.array(features.shape) // 2, lowest)
    for (row, col), value in np.ndenumerate(features):
        pooled[row // 2, col // 2] = max(value, pooled[row // 2, col // 2])
    return pooled


RIGHT = {
    "leaked_slices": [
        lambda training, test: np.isin(test, training).sum(),
        lambda training, test: len([patient for patient in test if patient in training]),
    ],
    "slide_kernel": [slide_with_loops, lambda i, kernel: signal.correlate2d(i, kernel, "valid")],
    "pool_by_max": [pool_with_loops, lambda f: ndimage.maximum_filter(f, 2)[1::2, 1::2]],
    "soft_dice_loss": [
        lambda p, t: 1 - 2 * np.vdot(p, t) / np.sum(p + t),
        lambda p, t: (
            1 - 2 * sum(a * b for a, b in zip(p.flat, t.flat, strict=True)) / (p + t).sum()
        ),
    ],
}
WRONG = {
    "leaked_slices": [lambda training, test: sum(name in " ".join(training) for name in test)],
    "slide_kernel": [lambda image, kernel: signal.correlate2d(image, kernel, "same")],
    "pool_by_max": [lambda features: pool_with_loops(features, lowest=0.0)],
    "soft_dice_loss": [lambda p, t: 1 - 2 * (p * t).sum() / (p**2 + t**2).sum()],
}
