import math

import numpy as np


def curvature_by_eigenvalues(d_rr, d_rc, d_cc):
    kappa = np.empty(d_rr.shape)
    for index in np.ndindex(kappa.shape):
        kappa[index] = -np.linalg.eigvalsh(
            [[d_rr[index], d_rc[index]], [d_rc[index], d_cc[index]]]
        ).max()
    return kappa


def convergence_by_angles(gradients, offsets):
    total = 0
    for gradient, offset in zip(gradients, offsets, strict=True):
        total += math.cos(math.atan2(*gradient) - math.atan2(*-offset))
    return total / len(offsets)


def compute_cosines(gradients, offsets):
    return (
        -np.einsum("ij,ij->i", gradients, offsets) / np.hypot(*gradients.T) / np.hypot(*offsets.T)
    )


def keep_by_elimination(points, scores, distance, metric=math.dist):
    remaining, kept = sorted(range(len(scores)), key=lambda i: -scores[i]), []
    while remaining:
        kept.append(remaining.pop(0))
        remaining = [i for i in remaining if metric(points[i], points[kept[-1]]) >= distance]
    return kept


def keep_by_matrix(points, scores, distance):
    order = scores.argsort()[::-1]
    is_near = np.linalg.norm(points[order, None] - points[order], axis=2) < distance
    keep = np.zeros(len(order), bool)
    for rank in range(len(order)):
        keep[rank] = not (is_near[rank] & keep).any()
    return order[keep]


def sensitivity_by_thresholds(nodule_scores, false_scores, n_films, rate):
    best = 0
    for threshold in nodule_scores[np.isfinite(nodule_scores)]:
        if np.sum(false_scores >= threshold) / n_films <= rate:
            best = max(best, np.mean(nodule_scores >= threshold))
    return best


RIGHT = {
    "flattest_curvature": [
        curvature_by_eigenvalues,
        lambda rr, rc, cc: -(rr + cc + np.hypot(rr - cc, 2 * rc)) / 2,
    ],
    "gradient_convergence": [convergence_by_angles, lambda g, x: compute_cosines(g, x).mean()],
    "keep_best_marks": [keep_by_elimination, keep_by_matrix],
    "sensitivity_at_rate": [
        sensitivity_by_thresholds,
        lambda nodules, false, n, rate: np.mean(nodules > np.sort(false)[-rate * n - 1]),
    ],
}

WRONG = {
    "flattest_curvature": [
        lambda rr, rc, cc: np.minimum(-rr, -cc),
        lambda rr, rc, cc: rr * cc - rc**2,
        lambda rr, rc, cc: curvature_by_eigenvalues(rr, rc, cc).clip(0),
    ],
    "gradient_convergence": [
        lambda g, x: abs(compute_cosines(g, x)).mean(),
        lambda g, x: np.median(compute_cosines(g, x)),
    ],
    "keep_best_marks": [
        lambda p, s, d: keep_by_elimination(p, s, d, lambda a, b: abs(a - b).sum()),
        lambda p, s, d: keep_by_elimination(p, s, d, lambda a, b: abs(a - b).max()),
        lambda p, s, d: keep_by_elimination(p, s, d, lambda a, b: ((a - b) ** 2).sum()),
        # Drops a detection at exactly `distance`.
        lambda p, s, d: keep_by_elimination(p, s, d + 1e-9),
        lambda p, s, d: [i for i in keep_by_elimination(p, s, d) if s[i] >= 0],
        lambda p, s, d: [float(i) for i in keep_by_elimination(p, s, d)],
    ],
    "sensitivity_at_rate": [
        lambda nodules, false, n, rate: sensitivity_by_thresholds(nodules, false, n, rate + 1 / n),
        lambda nodules, false, n, rate: sensitivity_by_thresholds(nodules, false, n, 2),
    ],
}
