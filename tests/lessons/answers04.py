"""Other ways to answer lesson 04's exercises, right and wrong."""

import math

import numpy as np


def distance_in_the_plane(z, center, points):
    x, y = 2 * center[0] - z[0], 2 * center[1] - z[1]
    first, second = sorted(math.hypot(px - x, py - y) for px, py in points)[:2]
    return (first + second) / 2 * math.hypot(z[0] - center[0], z[1] - center[1])


def distance_by_partition(z, center, points):
    distances = np.hypot(*(points + z - 2 * center).T)
    return np.partition(distances, 1)[:2].sum() * np.hypot(*(z - center)) / 2


def fitness_by_loops(centers, distances):
    return max(math.dist(a, b) for a in centers for b in centers) / len(centers) / sum(distances)


def fitness_by_squares(centers, distances):
    squared = ((centers[None] - centers[:, None]) ** 2).sum(axis=-1)
    return np.sqrt(squared.max()) / (centers.shape[0] * np.sum(distances))


def roulette_by_loops(fitness, spins):
    indexes = []
    for spin in spins:
        index = 0
        while sum(fitness[: index + 1]) < spin * sum(fitness):
            index += 1
        indexes.append(index)
    return indexes


def tails_by_loops(mother, father, i, j):
    first = [mother[k] for k in range(i)] + [father[k] for k in range(j, len(father))]
    second = [father[k] for k in range(j)] + [mother[k] for k in range(i, len(mother))]
    return [np.array(first), np.array(second)]


RIGHT = {
    "symmetry_distance": [distance_in_the_plane, distance_by_partition],
    "sym_fitness": [fitness_by_loops, fitness_by_squares],
    "spin_roulette": [
        roulette_by_loops,
        lambda fitness, spins: (spins[:, None] * fitness.sum() >= fitness.cumsum()).sum(axis=1),
    ],
    "swap_tails": [tails_by_loops, lambda m, f, i, j: (np.r_[m[:i], f[j:]], np.r_[f[:j], m[i:]])],
}
WRONG = {
    "symmetry_distance": [
        lambda z, c, points: distance_in_the_plane(points[0], c, points),
        lambda z, c, p: np.linalg.norm(p - (2 * c - z), axis=1)[:2].mean() * math.dist(z, c),
        lambda z, c, points: np.sort(abs(points - (2 * c - z)).sum(1))[:2].mean() * math.dist(z, c),
    ],
    "sym_fitness": [
        lambda centers, d: max(map(math.dist, centers, centers[1:])) / (len(centers) * d.sum()),
        lambda centers, d: math.dist(centers[0], centers[-1]) / (len(centers) * d.sum()),
        lambda centers, d: math.dist(centers.min(0), centers.max(0)) / (len(centers) * d.sum()),
    ],
    "spin_roulette": [
        lambda fitness, spins: (spins * len(fitness)).astype(int),
        lambda fitness, spins: np.array(roulette_by_loops(fitness, spins), float),
        lambda fitness, spins: sorted(roulette_by_loops(fitness, spins)),
    ],
    "swap_tails": [lambda m, f, i, j: (np.r_[m[:i], f[j:]], np.r_[m[i:], f[:j]])],
}
HARMLESS = {}
