import math

import numpy as np


def stretch_by_loop(values):
    black, white = np.quantile(values, 0.01), np.quantile(values, 0.99)
    flat = [min(max((value - black) / (white - black), 0), 1) for value in values.flat]
    return np.reshape(flat, values.shape)


def diameter_by_loop(mask, spacing_mm):
    area = sum(math.prod(spacing_mm) for inside in mask.flat if inside)
    return math.sqrt(4 * area / math.pi)


def mean_by_loop(patients, scores):
    scores_by_patient = {}
    for patient, score in zip(patients, scores, strict=True):
        scores_by_patient.setdefault(patient, []).append(score)
    return sum(sum(each) / len(each) for each in scores_by_patient.values()) / len(
        scores_by_patient
    )


RIGHT = {
    "stretch_contrast": [
        stretch_by_loop,
        lambda v: np.interp(v, np.percentile(v, [1, 99]), [0, 1]),
    ],
    "diameter_mm": [
        diameter_by_loop,
        lambda mask, spacing: (np.count_nonzero(mask) * np.prod(spacing) * 4 / np.pi) ** 0.5,
    ],
    "mean_by_patient": [
        mean_by_loop,
        lambda p, scores: np.average(scores, weights=1 / (p[:, None] == p).sum(axis=1)),
    ],
}
