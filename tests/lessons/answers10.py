"""Other answers to lesson 10's exercises, right and wrong."""

import numpy as np
from scipy import special, stats
from sklearn.metrics import confusion_matrix, roc_auc_score


def compute_auc_with_sklearn(positive, negative):
    return roc_auc_score([1] * len(positive) + [0] * len(negative), [*positive, *negative])


def compute_grad_cam_with_loop(maps, gradients):
    heat = sum(gradient.mean() * each for each, gradient in zip(maps, gradients, strict=True))
    return np.where(heat > 0, heat, 0)


RIGHT = {
    "pool_by_mean": [
        lambda maps: maps.reshape(*maps.shape[:2], -1).mean(axis=-1),
        lambda maps: [[each.mean() for each in image] for image in maps],
    ],
    "apply_softmax": [special.softmax, lambda logits: np.exp(logits - special.logsumexp(logits))],
    "count_confusions": [
        lambda truth, predicted, count: confusion_matrix(truth, predicted, labels=range(count)),
        lambda truth, predicted, count: (
            np.eye(count, dtype=int)[truth].T @ np.eye(count, dtype=int)[predicted]
        ),
    ],
    "compute_auc": [
        compute_auc_with_sklearn,
        lambda p, n: stats.mannwhitneyu(p, n).statistic / (len(p) * len(n)),
    ],
    "compute_grad_cam": [
        compute_grad_cam_with_loop,
        lambda maps, gradients: np.einsum("cij,ckl->ij", maps, gradients).clip(0) / maps[0].size,
    ],
}
WRONG = {
    "apply_softmax": [
        lambda logits: np.exp(logits - logits.mean()) / np.exp(logits - logits.mean()).sum()
    ],
    "count_confusions": [
        lambda truth, predicted, _: confusion_matrix(truth, predicted),
        lambda truth, predicted, n: confusion_matrix(truth, predicted, labels=range(n)) * 1.0,
    ],
    "compute_grad_cam": [
        lambda maps, gradients: np.tensordot(gradients.mean(axis=(1, 2)).clip(0), maps, 1)
    ],
}
HARMLESS = {"count_confusions": ["for row, col in zip(truth, predicted, strict=False):"]}
