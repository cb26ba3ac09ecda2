"""Exercises of lesson 11: registration."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import lungkit as lk
from lungkit.teaching import Answer, Assignment, Exercise, Part

Array = NDArray[Any]

_SIZE = 256
_MAX_TRE_PIXELS = 1.0
_TARGETS = np.s_[:, 56:200:8, 56:200:8]  # these stay inside both images under every test field


def interpolate_bilinear(image: Array, row: float, col: float) -> float:
    top, left = int(row), int(col)
    weights = np.outer([top + 1 - row, row - top], [left + 1 - col, col - left])
    return float((weights * image[top : top + 2, left : left + 2]).sum())


def fit_affine(fixed_points: Array, moving_points: Array) -> tuple[Array, Array]:
    solution = np.linalg.pinv(np.insert(fixed_points, 2, 1, axis=1)) @ moving_points
    return solution[:2].T, solution[2]


def compute_tre(field: Array, fixed_points: Array, moving_points: Array) -> float:
    return float(_compute_distances(field, fixed_points, moving_points).mean())


def compute_mutual_information(counts: Array) -> float:
    separate_entropy = _compute_entropy(counts.sum(axis=0)) + _compute_entropy(counts.sum(axis=1))
    return separate_entropy - _compute_entropy(counts)


def compute_jacobian_determinant(field: Array) -> Array:
    return np.asarray(np.linalg.det(np.eye(2) + _compute_slopes(field)))


def _compute_distances(field: Array, fixed_points: Array, moving_points: Array) -> Array:
    rows, cols = fixed_points.T
    return np.asarray(np.hypot(*(fixed_points + field[:, rows, cols].T - moving_points).T))


def _compute_entropy(counts: Array) -> float:
    probabilities = counts[counts > 0] / counts.sum()
    return float(-(probabilities * np.log2(probabilities)).sum())


def _compute_slopes(field: Array) -> Array:
    """Return the derivatives of `field`, indexed by [row, col, component, direction]."""
    return np.array(np.gradient(field, axis=(1, 2))).transpose(2, 3, 1, 0)


def _make_interpolation_cases() -> list[tuple[Array, float, float]]:
    image = np.random.default_rng(0).random((5, 7))
    positions = [(2.7, 4.2), (0.1, 5.9), (3.0, 1.6), (1.0, 2.0)]
    return [(np.array([[0.0, 4], [8, 20]]), 0.5, 0.25), *((image, *each) for each in positions)]


def _make_landmark_cases() -> list[tuple[Array, Array]]:
    rng = np.random.default_rng(0)
    cases = [(np.array([[0, 0], [1, 0], [0, 1]]), np.array([[5, 7], [7, 7], [6, 10]]))]
    for count in (4, 9):
        points = rng.uniform(0, 50, (count, 2))
        cases.append((points, points @ rng.normal(size=(2, 2)) + rng.normal(3, 2, (count, 2))))
    return cases


def _make_target_cases() -> list[tuple[Array, Array, Array]]:
    rng = np.random.default_rng(0)
    field = np.array([[[0.0, 1], [2, 0]], [[0, 2], [0, 0]]])
    small = field, np.array([[0, 1], [1, 0]]), np.array([[4.0, 7], [3, 1]])
    return [small, (rng.normal(size=(2, 8, 8)), rng.integers(0, 8, (5, 2)), rng.random((5, 2)) * 8)]


def _make_histogram_cases() -> list[tuple[Array]]:
    small = [[[2, 0], [0, 2]], [[1, 1], [1, 1]], [[3, 1, 0], [0, 0, 0], [0, 2, 2]]]
    return [(np.array(each),) for each in [*small, np.random.default_rng(0).integers(0, 6, (4, 6))]]


def _make_field_cases() -> list[tuple[Array]]:
    rows, cols = np.indices((2, 3))
    linear = np.array([0.5 * rows + cols, 0.25 * rows + cols])
    return [(linear,), (np.random.default_rng(0).normal(size=(2, 6, 7)),)]


def _make_true_field(matrix: Any, shift: tuple[float, float], bump_height: float = 0) -> Array:
    """Return an affine field around the center, plus a Gaussian bump."""
    offsets = np.indices((_SIZE, _SIZE)) - (_SIZE - 1) / 2
    bump = np.exp(-((offsets[0] - 10) ** 2 + (offsets[1] + 25) ** 2) / (2 * 36**2))
    affine = np.tensordot(matrix, offsets, 1) + np.reshape(shift, (2, 1, 1)) - offsets
    return np.asarray(affine + bump_height * np.array([bump, -0.5 * bump]))


def _make_pair(field: Array, pattern_contrast: float = 0) -> tuple[Array, Array]:
    """Return a fixed and a moving radiograph that `field` aligns, with a pattern added to both."""
    from scipy.ndimage import map_coordinates

    radiograph = lk.load_cohort("chest_warps")["f8335316"].read_scan("moving").pixels
    pixels = np.indices(radiograph.shape)
    pattern = np.sin(2 * np.pi * pixels / 15).mean(axis=0)
    moving = np.float32(0.2 + 0.6 * radiograph + pattern_contrast * pattern)
    return map_coordinates(moving, pixels + field, order=1, mode="mirror"), np.asarray(moving)


def _is_accurate(field: Any, true_field: Array) -> bool:
    if np.shape(field) != true_field.shape:
        raise ValueError(f"The field has shape {np.shape(field)}, not {true_field.shape}.")
    return bool(np.hypot(*(np.asarray(field) - true_field)[_TARGETS]).mean() < _MAX_TRE_PIXELS)


def _recovers_affine_transform(answer: Answer) -> bool:
    true_field = _make_true_field([[1.08, -0.14], [0.06, 0.92]], (7, -9))
    fixed, moving = _make_pair(true_field)
    field = answer.get_function("register_affine")(fixed, 0.5 * moving + 0.45)
    if not _is_accurate(field, true_field):
        return False
    return bool(np.ptp(_compute_slopes(np.asarray(field)), axis=(0, 1)).max() < 1e-3)


def _recovers_large_shift(answer: Answer) -> bool:
    true_field = _make_true_field(np.eye(2), (24, -18))
    pair = _make_pair(true_field, pattern_contrast=0.2)
    return _is_accurate(answer.get_function("register_affine")(*pair), true_field)


def _follows_local_deformation(answer: Answer) -> bool:
    true_field = _make_true_field(np.eye(2), (-5, 4), bump_height=9)
    field = answer(*_make_pair(true_field))
    is_accurate = _is_accurate(field, true_field)
    return is_accurate and bool(compute_jacobian_determinant(np.asarray(field)).min() > 0)


def _starts_from_affine_field(answer: Answer) -> bool:
    """No local search finds a half turn, so the result must come from the replacement."""
    true_field = _make_true_field(-np.eye(2), (3, -2))
    with answer.patch("register_affine", lambda *arguments, **keywords: true_field.copy()):
        return _is_accurate(answer(*_make_pair(true_field)), true_field)


EXERCISES = [
    Exercise(
        interpolate_bilinear,
        _make_interpolation_cases,
        "int(row) and int(col) index the top left pixel. What remains of row and col is a and b.",
        {
            "That is the nearest neighbor. Weight all four pixels.": (
                lambda image, row, col: image[round(row), round(col)]
            ),
            "The weights are reversed: the top left pixel gets (1 - a) * (1 - b).": (
                lambda image, row, col: interpolate_bilinear(
                    image[int(row) :, int(col) :][1::-1, 1::-1], row % 1, col % 1
                )
            ),
            "a and b are swapped: a is the fraction of a row, and b that of a column.": (
                lambda image, row, col: interpolate_bilinear(
                    image, int(row) + col % 1, int(col) + row % 1
                )
            ),
        },
    ),
    Exercise(
        fit_affine,
        _make_landmark_cases,
        "Append a column of ones to the fixed points. The solution has the shape (3, 2).",
        {
            "The first two rows of the solution are the transpose of A.": (
                lambda p, q: (fit_affine(p, q)[0].T, fit_affine(p, q)[1])
            ),
            "That is the inverse. The transform leads from the fixed points to the moving ones.": (
                lambda p, q: fit_affine(q, p)
            ),
            "Fit all the points, not only the first three.": lambda p, q: fit_affine(p[:3], q[:3]),
        },
    ),
    Exercise(
        compute_tre,
        _make_target_cases,
        "field[:, rows, cols] has the shape (2, n). Transpose it, and add it to the fixed points.",
        {
            "Add the displacement to the fixed point; do not subtract it.": (
                lambda field, p, q: compute_tre(-field, p, q)
            ),
            "That is the error without registration. Displace the fixed points first.": (
                lambda field, p, q: compute_tre(0 * field, p, q)
            ),
            "That is the root mean square. Take each distance first, and then their mean.": (
                lambda field, p, q: np.sqrt((_compute_distances(field, p, q) ** 2).mean())
            ),
            "Index the field by row first, and then by column.": (
                lambda field, p, q: compute_tre(field.transpose(0, 2, 1), p, q)
            ),
        },
    ),
    Exercise(
        compute_mutual_information,
        _make_histogram_cases,
        "Divide by the sum. np.outer of the row and column sums is p(i) p(j). Skip empty cells.",
        {
            "Bits need np.log2; np.log is the natural logarithm.": (
                lambda counts: np.log(2) * compute_mutual_information(counts)
            ),
            "That is the joint entropy. Divide p(i, j) by p(i) p(j) inside the logarithm.": (
                _compute_entropy
            ),
            "0 * log(0) is NaN. Select the cells above 0 before you take the logarithm.": (
                lambda counts: compute_mutual_information(counts) if counts.all() else np.nan
            ),
        },
    ),
    Exercise(
        compute_jacobian_determinant,
        _make_field_cases,
        "Call np.gradient on field[0] and on field[1]. That gives the equation's four slopes.",
        {
            "That is the determinant for u alone. T is x + u, so add 1 on the diagonal.": (
                lambda field: np.linalg.det(_compute_slopes(field))
            ),
            "Keep the sign: a negative determinant is what shows a fold.": (
                lambda field: abs(compute_jacobian_determinant(field))
            ),
            "np.gradient returns the slope from row to row first, and field[0] holds the rows.": (
                lambda field: np.linalg.det(np.eye(2) + _compute_slopes(field)[..., ::-1])
            ),
        },
    ),
]

ASSIGNMENTS = [
    Assignment(
        "register_pair",
        # Reversed, because the first pair is aligned already and says little in a one-case trial.
        lambda: lk.load_cohort("chest_pairs").where(held_out=True)[::-1],
        marks=(0.67, 0.85, 0.89),
        options={"task": "registration"},
        parts=[
            Part(
                "register_affine recovers an affine transform, although the exposure differs.",
                _recovers_affine_transform,
                "Normalize both images, fit six parameters, and return their field alone. "
                "Are the matrix's parameters in suitable units (hint 2)?",
            ),
            Part(
                "register_affine recovers a large shift of a repeating pattern.",
                _recovers_large_shift,
                "Begin at a stride of 16, and start each finer level from the last one's result.",
            ),
            Part(
                "register_pair follows a local deformation without folding.",
                _follows_local_deformation,
                "Refine the affine field with register_deformable, and keep its regularization.",
            ),
            Part(
                "register_pair starts from the field of register_affine.",
                _starts_from_affine_field,
                "Pass the result of register_affine to register_deformable, as start_field.",
            ),
        ],
        helpers=("register_affine",),
    )
]
