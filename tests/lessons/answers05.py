"""Other ways to answer lesson 05's exercises, right and wrong."""

import math

import numpy as np


def velocity_by_loops(x, v, own_best, swarm_best, w, a1, a2):
    new = np.zeros(x.shape)
    for i in range(x.shape[0]):
        for d in range(x.shape[1]):
            own, social = own_best[i, d] - x[i, d], swarm_best[d] - x[i, d]
            new[i, d] = w * v[i, d] + a1[i, d] * own + a2[i, d] * social
    return new


def teacher_by_loops(learners, values, r, factor):
    teacher = learners[list(values).index(min(values))]
    mean = sum(learners) / len(learners)
    return [row + r[i] * (teacher - factor * mean) for i, row in enumerate(learners)]


def learner_by_loops(learners, values, peers, r):
    moved = learners.copy()
    for i, j in enumerate(peers):
        if values[j] < values[i]:
            moved[i] += r[i] * (learners[j] - learners[i])
        else:
            moved[i] += r[i] * (learners[i] - learners[j])
    return moved


RIGHT = {
    "next_velocity": [
        velocity_by_loops,
        lambda x, v, own, best, w, a1, a2: w * v + a1 * own + a2 * best - (a1 + a2) * x,
    ],
    "teacher_phase": [
        teacher_by_loops,
        lambda x, values, r, factor: x - r * (factor * np.mean(x, 0) - x[np.argsort(values)[0]]),
    ],
    "learner_phase": [
        learner_by_loops,
        lambda x, f, peers, r: x + r * (x[peers] - x) * (2 * (f > f[peers]) - 1)[:, None],
    ],
    "implied_scores": [
        lambda mse: (20 * math.log10(255 / mse**0.5), mse**0.5),
        lambda mse: [10 * (2 * np.log10(255) - np.log10(mse)), math.sqrt(mse)],
    ],
}
WRONG = {
    "next_velocity": [
        lambda x, v, own, best, w, a1, a2: w * (v + a1 * (own - x) + a2 * (best - x)),
        lambda x, v, own, best, w, a1, a2: w * v + a1[0] * (own - x) + a2[0] * (best - x),
    ],
    "teacher_phase": [
        lambda x, values, r, factor: x + r * (x[values.argmin()] - factor * x),
        lambda x, values, r, factor: x + r * (x[1] - factor * x.mean(axis=0)),
    ],
    "learner_phase": [
        lambda x, f, peers, r: x + r * (x[peers] - x) * (f[peers] < f)[:, None],
        lambda x, f, peers, r: learner_by_loops(x, f, np.roll(np.arange(len(x)), 1), r),
        lambda x, f, peers, r: x + r * (x[peers] - x) * np.where(f[peers] > f, -1, 1)[:, None],
    ],
    "implied_scores": [lambda mse: (10 * np.log10(256**2 / mse), np.sqrt(mse))],
}
HARMLESS = {"learner_phase": ["return learners + r / direction * (learners[peers] - learners)"]}
