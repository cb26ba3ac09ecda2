"""Other answers to the exercises of lesson 01."""

import numpy as np
from scipy import ndimage, signal, stats


def reduce_windows_by_loop(image, reduce):
    rows, cols = image.shape
    result = np.zeros((rows - 2, cols - 2))
    for row in range(rows - 2):
        for col in range(cols - 2):
            result[row, col] = reduce(image[row : row + 3, col : col + 3])
    return result


def harmonic_by_loop(values):
    count, total = 0, 0
    for value in values:
        if value not in (0, 1):
            count, total = count + 1, total + 1 / value
    return count / total


def find_suspects_by_loop(image, estimate, tolerance):
    rows, cols = image.shape
    return [
        [
            image[r, c] in (0, 1) and abs(image[r, c] - estimate[r, c]) > tolerance
            for c in range(cols)
        ]
        for r in range(rows)
    ]


RIGHT = {
    "convolve_3x3": [
        lambda image, kernel: reduce_windows_by_loop(
            image, lambda x: (x * np.rot90(kernel, 2)).sum()
        ),
        lambda image, kernel: signal.convolve2d(image, kernel, "valid"),
    ],
    "median_3x3": [
        lambda image: reduce_windows_by_loop(image, lambda x: sorted(x.ravel())[4]),
        lambda image: ndimage.median_filter(image, 3)[1:-1, 1:-1],
    ],
    "harmonic_mean": [harmonic_by_loop, lambda values: stats.hmean(values[values % 1 != 0])],
    "find_suspects": [
        find_suspects_by_loop,
        lambda image, estimate, tolerance: (
            np.isin(image, [0, 1]) * (abs(estimate - image) > tolerance)
        ),
    ],
    "laplacian": [
        lambda image: reduce_windows_by_loop(
            image, lambda x: x[0, 1] + x[2, 1] + x[1, 0] + x[1, 2] - 4 * x[1, 1]
        ),
        lambda image: ndimage.laplace(image)[1:-1, 1:-1],
    ],
}
WRONG = {
    "convolve_3x3": [
        lambda image, kernel: signal.convolve2d(image, kernel, "same"),
        lambda image, kernel: signal.convolve2d(image, kernel.T, "valid"),
        lambda image, kernel: reduce_windows_by_loop(image, lambda x: (x @ np.flip(kernel)).sum()),
    ],
    "median_3x3": [
        lambda image: reduce_windows_by_loop(image, lambda x: sorted(x.ravel())[5]),
        lambda image: reduce_windows_by_loop(image, lambda x: np.median(np.median(x, axis=0))),
    ],
    "harmonic_mean": [
        lambda values: stats.hmean(values[(values > 0.01) & (values < 0.99)]),
        lambda values: stats.hmean(np.setdiff1d(values, [0, 1])),
    ],
    "find_suspects": [
        lambda image, estimate, tolerance: find_suspects_by_loop(image, estimate, 0.05),
        lambda image, estimate, tolerance: find_suspects_by_loop(
            image.round(2), estimate, tolerance
        ),
    ],
    "laplacian": [lambda image: reduce_windows_by_loop(image, lambda x: x.sum() - 9 * x[1, 1])],
}
HARMLESS = {}
