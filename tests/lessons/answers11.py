"""Other ways to answer lesson 11's exercises, right and wrong."""

import numpy as np
from scipy import ndimage


def interpolate_by_rows(image, row, col):
    values = [np.interp(col, np.arange(len(line)), line) for line in image]
    return np.interp(row, np.arange(len(values)), values)


def fit_by_normal_equations(p, q):
    centered_p, centered_q = p - p.mean(axis=0), q - q.mean(axis=0)
    matrix = centered_q.T @ centered_p @ np.linalg.inv(centered_p.T @ centered_p)
    return matrix, q.mean(axis=0) - matrix @ p.mean(axis=0)


def fit_with_scikit_learn(p, q):
    from sklearn.linear_model import LinearRegression

    model = LinearRegression().fit(p, q)
    return [model.coef_, model.intercept_]


def compute_tre_by_loop(field, p, q):
    total = 0
    for (row, col), target in zip(p, q, strict=True):
        total += np.hypot(*(field[:, row, col] + (row, col) - target))
    return total / len(p)


def compute_tre_by_interpolation(field, p, q):
    shifts = [ndimage.map_coordinates(component, p.T, order=1) for component in field]
    return np.sqrt(((p.T + shifts - q.T) ** 2).sum(axis=0)).mean()


def compute_information_by_loop(counts):
    total, information = counts.sum(), 0
    for (i, j), count in np.ndenumerate(counts):
        if count:
            information += count * np.log2(count * total / counts[i].sum() / counts[:, j].sum())
    return information / total


def compute_information_with_scikit_learn(counts):
    from sklearn.metrics import mutual_info_score

    return mutual_info_score(None, None, contingency=counts) / np.log(2)


def compute_determinant_of_positions(field):
    (a, b), (c, d) = map(np.gradient, np.indices(field.shape[1:]) + field)
    return a * d - b * c


def compute_determinant_with_linalg(field):
    slopes = np.stack([np.dstack(np.gradient(component)) for component in field], axis=2)
    return np.linalg.det(slopes + np.eye(2))


RIGHT = {
    "interpolate_bilinear": [
        interpolate_by_rows,
        lambda image, row, col: ndimage.map_coordinates(image, [[row], [col]], order=1)[0],
    ],
    "fit_affine": [fit_by_normal_equations, fit_with_scikit_learn],
    "compute_tre": [compute_tre_by_loop, compute_tre_by_interpolation],
    "compute_mutual_information": [
        compute_information_by_loop,
        compute_information_with_scikit_learn,
    ],
    "compute_jacobian_determinant": [
        compute_determinant_of_positions,
        compute_determinant_with_linalg,
    ],
}
WRONG = {
    "interpolate_bilinear": [
        lambda image, row, col: image[int(row) : int(row) + 2, int(col) : int(col) + 2].mean(),
        lambda image, row, col: interpolate_by_rows(image, row % 1, col % 1),
    ],
    "fit_affine": [lambda p, q: (np.linalg.lstsq(p, q)[0].T, (q - p).mean(axis=0))],
    "compute_tre": [lambda field, p, q: abs(p + field[:, p[:, 0], p[:, 1]].T - q).mean()],
    "compute_mutual_information": [lambda counts: compute_information_by_loop(counts > 0)],
    "compute_jacobian_determinant": [
        lambda field: (1 + np.gradient(field[0])[0]) * (1 + np.gradient(field[1])[1])
    ],
}
