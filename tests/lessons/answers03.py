import math

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import rbf_kernel


def compute_kernel_by_loop(points, vectors, gamma):
    return [[math.exp(-gamma * math.dist(p, v) ** 2) for v in vectors] for p in points]


def compute_decision_by_loop(kernel, alphas, labels, b):
    return [b + sum(map(math.prod, zip(row, alphas, labels, strict=True))) for row in kernel]


def compute_dual_by_loop(alphas, labels, kernel):
    total = sum(alphas)
    for i, j in np.ndindex(kernel.shape):
        total -= alphas[i] * alphas[j] * labels[i] * labels[j] * kernel[i, j] / 2
    return total


def compute_envelope_by_loop(row):
    return [min(max(row[: j + 1]), max(row[j:])) for j in range(len(row))]


def compute_labels_by_loop(values, threshold, d):
    labels = np.zeros(values.shape)
    for index, value in np.ndenumerate(values):
        if abs(value - threshold) > d:
            labels[index] = 1 if value < threshold else -1
    return labels


RIGHT = {
    "gaussian_kernel": [
        compute_kernel_by_loop,
        rbf_kernel,
        lambda p, v, gamma: np.exp(-gamma * cdist(p, v, "sqeuclidean")),
    ],
    "svm_decision": [
        compute_decision_by_loop,
        lambda k, a, y, b: np.einsum("nm,m,m->n", k, a, y) + b,
    ],
    "dual_objective": [
        compute_dual_by_loop,
        lambda a, y, k: np.sum(a) - np.sum(np.outer(a, a) * np.outer(y, y) * k) / 2,
    ],
    "fill_valleys": [
        compute_envelope_by_loop,
        lambda row: np.fmin(np.fmax.accumulate(row), np.flip(np.fmax.accumulate(np.flip(row)))),
    ],
    "self_labels": [
        compute_labels_by_loop,
        lambda values, t, d: np.sign(t - values) * (abs(values - t) > d),
    ],
}
WRONG = {
    "gaussian_kernel": [
        lambda p, v, gamma: np.exp(-gamma * cdist(p, v, "sqeuclidean") / 2),
        lambda p, v, gamma: np.exp(-gamma * cdist(p, v, "cityblock") ** 2),
        lambda p, v, gamma: rbf_kernel(p[:, :2], v[:, :2], gamma),
    ],
    "svm_decision": [
        lambda k, a, y, b: k @ (a * y) - b,
        lambda k, a, y, b: k @ (a * y) + abs(b),
        lambda k, a, y, b: k @ (a * y) + b > 0,
    ],
    "dual_objective": [
        lambda a, y, k: a.sum() - (a**2) @ np.diag(k) / 2,
        lambda a, y, k: a.sum() - (a * y) @ np.triu(k) @ (a * y) / 2,
    ],
    "fill_valleys": [
        lambda row: np.maximum(row, min(row[0], row[-1])),
        lambda row: np.r_[row[0], np.maximum(row[1:-1], np.minimum(row[:-2], row[2:])), row[-1]],
    ],
    "self_labels": [
        lambda values, t, d: (values < t - d) * 1 - (values >= t + d),
        lambda values, t, d: (values <= t - d) * 1 - (values > t + d),
        lambda values, t, d: (np.sign(t - values) * (abs(values - t) > d)).ravel(),
    ],
}
HARMLESS = {  # Labels are 1 or -1, so dividing by them is multiplying.
    "svm_decision": ["return kernel @ (alphas / labels) + b"],
    "dual_objective": ["signed = alphas / labels"],
}
