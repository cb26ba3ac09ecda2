"""Threshold-SVM on scikit-image, SciPy and scikit-learn: a peer that imports nothing of lungkit.

It has lungkit's steps, constants and working size, and a library's call wherever there is one.
It trims no borders and refuses no image, which only saves it time.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage as ndi
from skimage import draw, exposure, measure, morphology, transform
from sklearn.mixture import GaussianMixture
from sklearn.svm import SVC

Floats = NDArray[np.floating]
Mask = NDArray[np.bool_]

SIZE, MARGIN, POINT_COUNT = 128, 0.08, 96
ROWS, COLUMNS = np.indices((SIZE, SIZE))
SHIFTS = np.arange(-10, 10.1, 0.5)


def segment_with_libraries(image: Floats) -> Mask:
    """Return the lung mask of an upright radiograph, at the image's size."""
    rng = np.random.default_rng(0)
    step = max(1, min(image.shape) // (2 * SIZE))  # smoothing every pixel would take the longest
    ranks = exposure.equalize_hist(transform.resize(image[::step, ::step], (SIZE, SIZE)))
    smooth = ndi.gaussian_filter(ranks, 1)
    spine = 40 + int(ndi.gaussian_filter1d(smooth[15:80].mean(axis=0), 3)[40:-40].argmax())
    flat = _flatten(smooth, spine)
    threshold = _find_trough(rng.choice(flat.ravel(), 2000))

    lung = sum(_select_lungs(flat < threshold - MARGIN, spine), np.zeros_like(flat, bool))
    band = abs(flat - threshold) <= MARGIN
    background, near = ~lung & ~band, ndi.maximum_filter(lung, 25)
    pools = (lung, 300), (background & near, 300), (background & ~near, 100)
    drawn = np.concatenate([rng.permutation(np.flatnonzero(pool))[:n] for pool, n in pools])
    features = np.dstack([flat, ndi.gaussian_filter(flat, 3), smooth, ROWS, COLUMNS])
    features /= [0.2, 0.2, 0.4, 35, 35]
    svc = SVC(C=3, gamma=0.3).fit(features.reshape(-1, 5)[drawn], lung.flat[drawn])
    lung[band] = svc.predict(features[band])

    log_ranks = np.log1p(ndi.gaussian_filter(ranks, 0.5))
    mask = np.zeros((2 * SIZE, 2 * SIZE), bool)  # a polygon at the image's size would be slow
    for region in _select_lungs(ndi.gaussian_filter(lung.astype(float), 1.5) > 0.5, spine):
        closed = ndi.binary_fill_holes(ndi.binary_closing(np.pad(region, 5), iterations=4))
        contour = _snap_contour(
            max(measure.find_contours(closed, 0.5), key=len) - 5, log_ranks, spine
        )
        mask |= draw.polygon2mask(mask.shape, 2 * contour + 0.5)
    rows, columns = (np.arange(side) * len(mask) // side for side in image.shape)
    return mask.take(columns, axis=1)[rows]


def _flatten(smooth: Floats, spine: int) -> Floats:
    def compute_envelope(intensities: Floats) -> Floats:
        left, right = (
            np.maximum.accumulate(h, axis=1) for h in (intensities, intensities[:, ::-1])
        )
        return np.minimum(left, right[:, ::-1])

    opened = ndi.grey_opening(smooth, (1, 3), mode="constant")
    body = (abs(COLUMNS - spine) < 8) | (ROWS > 36)
    anatomy = ndi.gaussian_filter1d(morphology.reconstruction(opened * body, opened), 1, axis=0)
    chest = anatomy * (abs(COLUMNS - 63.5) < 32 + ROWS)
    across = np.hstack([compute_envelope(chest[:, :spine]), compute_envelope(chest[:, spine:])])
    chest[:3] = chest[-5:] = 0
    envelope = ndi.gaussian_filter1d(
        np.max([across, 0.8 * compute_envelope(chest.T).T, anatomy], 0), 3, axis=0
    )
    return np.minimum((smooth + 0.1) / (envelope + 0.1), 1.18)


def _find_trough(values: Floats) -> float:
    mixture = GaussianMixture(2, reg_covar=2e-4, random_state=0).fit(values[:, None])
    means = mixture.means_.ravel()
    between = np.linspace(means[0], means[1], 200)
    lowest = mixture.score_samples(between[:, None]).argmin()
    if 0 < lowest < len(between) - 1:
        return float(between[lowest])
    return float(np.average(means, weights=mixture.covariances_.ravel() ** -0.5))


def _select_lungs(dark: Mask, spine: int) -> list[Mask]:
    opened = ndi.binary_opening(dark, iterations=2)
    prior = np.exp(-(((ROWS - 55) / 40) ** 2) - ((abs(COLUMNS - spine) - 25) / 18) ** 2)
    sides = (ndi.label(opened & side) for side in (spine > COLUMNS, spine < COLUMNS))
    return [
        labels == 1 + ndi.sum_labels(prior, labels, range(1, count + 1)).argmax()
        for labels, count in sides
        if count
    ]


def _snap_contour(contour: Floats, log_ranks: Floats, spine: int) -> Floats:
    """Shift the points along their normals, by the minimum-cost path through the edge strengths."""
    for _ in range(2):
        distance = np.r_[0, np.hypot(*np.diff(contour, axis=0).T).cumsum()]
        samples = np.linspace(0, distance[-1], POINT_COUNT, endpoint=False)
        contour = np.column_stack([np.interp(samples, distance, axis) for axis in contour.T])
        contour = ndi.gaussian_filter1d(contour, 1.5, axis=0, mode="wrap")
        down, right = (np.roll(contour, -1, axis=0) - np.roll(contour, 1, axis=0)).T
        normals = np.column_stack([-right, down]) / (np.hypot(down, right)[:, None] + 1e-9)
        positions = contour.T[..., None] + normals.T[..., None] * SHIFTS
        profiles = ndi.map_coordinates(log_ranks, positions, order=1, mode="nearest")
        laterality = normals[:, 1:] * np.sign(contour[:, 1].mean() - spine)
        shift_costs = 0.0035 * (SHIFTS - 1 - 3 * laterality.clip(max=0)) ** 2
        costs = shift_costs - np.tanh(np.gradient(profiles, 0.5, axis=1) / 0.08)
        contour = contour + SHIFTS[_run_viterbi(costs), None] * normals
    contour += (0.2 + 0.8 * laterality.clip(min=0)) * normals
    return np.asarray(ndi.gaussian_filter1d(contour, 1, axis=0, mode="wrap"))


def _run_viterbi(costs: Floats) -> list[int]:
    bending = 0.02 * (SHIFTS[:, None] - SHIFTS) ** 2
    for point in range(1, len(costs)):
        costs[point] += (costs[point - 1, :, None] + bending).min(axis=0)
    path = [costs[-1].argmin()]
    for total in costs[-2::-1]:
        path.append((total + bending[path[-1]]).argmin())
    return path[::-1]
