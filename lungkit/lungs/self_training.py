"""Threshold-SVM: a threshold labels the clearly dark and bright pixels, and an SVM the rest.

Training a classifier on labels that the method itself produced is called self-training.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage as ndi
from skimage.filters import threshold_otsu
from skimage.segmentation import clear_border

from lungkit.data import Floats, ImageLike, Mask, Seed, as_image
from lungkit.lungs.postprocessing import clean_up, select_lung_components
from lungkit.lungs.preprocessing import FlatChest, flatten_chest
from lungkit.lungs.validation import validate_lung_mask
from lungkit.svm import GaussianMachine

BIN_COUNT, EM_ITERATIONS = 64, 30
FEATURES = ("flattened", "neighborhood", "rank", "row", "column")
# The change in each feature that the kernel counts as a distance of 1.
FEATURE_UNITS = np.array([0.2, 0.2, 0.4, 35, 35], np.float32)
MARGIN = 0.08


@dataclass(frozen=True, eq=False)
class TwoGaussians:
    """A mixture of a dark and a bright Gaussian. `spreads` holds their standard deviations."""

    weights: Floats
    means: Floats
    spreads: Floats

    def densities(self, values: ArrayLike) -> Floats:
        """Return the two weighted densities at 1-D `values`, as two rows."""
        z = (np.asarray(values) - self.means[:, None]) / self.spreads[:, None]
        peaks = self.weights / (self.spreads * np.sqrt(2 * np.pi))
        return np.asarray(peaks[:, None] * np.exp(-(z**2) / 2))

    @property
    def trough(self) -> float | None:
        """The lowest local minimum of the mixture between the two means; None if it has none."""
        values = np.linspace(self.means[0], self.means[1], 200)
        total = self.densities(values).sum(axis=0)
        minima = 1 + np.flatnonzero((total[1:-1] <= total[:-2]) & (total[1:-1] < total[2:]))
        return float(values[minima[total[minima].argmin()]]) if minima.size else None

    @property
    def threshold(self) -> float:
        """The trough or, without one, the value at the same z-score from both means."""
        trough = self.trough
        return float(np.average(self.means, weights=1 / self.spreads)) if trough is None else trough


@dataclass(frozen=True, eq=False)
class PixelSets:
    """The pixels that the threshold labels, and the band between them."""

    lung: Mask
    background: Mask

    @property
    def band(self) -> Mask:
        """The pixels left for the SVM."""
        return ~self.lung & ~self.background


@dataclass(frozen=True, eq=False)
class ThresholdSVMResult:
    """The intermediate results of `threshold_svm`. Only `mask` has the input's shape."""

    chest: FlatChest
    gaussians: TwoGaussians
    threshold: float
    sets: PixelSets
    decided: Mask
    mask: Mask


def plain_threshold(image: ImageLike) -> Mask:
    """The baseline: the pixels below Otsu's threshold, without regions that touch the border."""
    pixels = as_image(image)
    return np.asarray(clear_border(pixels < threshold_otsu(pixels)))


def fit_two_gaussians(values: ArrayLike) -> TwoGaussians:
    """Fit two Gaussians to the histogram of `values` by expectation-maximization.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> fit = fit_two_gaussians(rng.normal([0.3, 0.7], 0.05, (5000, 2)))
    >>> fit.means.round(2), round(fit.threshold, 1)
    (array([0.3, 0.7]), 0.5)
    """
    samples = np.ravel(values).astype(np.float64)
    if samples.size == 0 or not np.isfinite(samples).all() or np.ptp(samples) == 0:
        raise ValueError("values must be finite and not all the same.")
    counts, edges = np.histogram(samples, BIN_COUNT)
    centers, width = (edges[:-1] + edges[1:]) / 2, edges[1] - edges[0]
    dark = centers < np.clip(samples.mean(), edges[1], edges[-2])
    responsibilities = np.array([dark, ~dark], np.float64)
    for _ in range(EM_ITERATIONS):
        weighted_counts = responsibilities * counts
        totals = weighted_counts.sum(axis=1)
        means = weighted_counts @ centers / totals
        variances = (weighted_counts * (centers - means[:, None]) ** 2).sum(axis=1) / totals
        # A histogram cannot resolve a Gaussian narrower than its bins.
        spreads = np.sqrt(variances + width**2)
        order = np.argsort(means)
        fit = TwoGaussians(totals[order] / samples.size, means[order], spreads[order])
        densities = fit.densities(centers) + 1e-300
        responsibilities = densities / densities.sum(axis=0)
    return fit


def split_pixels(chest: FlatChest, threshold: float, margin: float) -> PixelSets:
    """Label pixels below ``threshold - margin`` lung and above ``threshold + margin`` background.

    Dark pixels apart from the two lungs, such as bowel gas, become examples of background.
    """
    if not (np.isfinite(threshold) and margin >= 0):
        raise ValueError(f"threshold must be finite and margin >= 0, got {threshold}, {margin}.")
    dark, bright = chest.flattened < threshold - margin, chest.flattened > threshold + margin
    lung = sum(select_lung_components(dark, chest.spine), np.zeros_like(dark))
    return PixelSets(lung, bright | (dark & ~lung))


def pixel_features(chest: FlatChest) -> NDArray[np.float32]:
    """Return the `FEATURES` of each pixel, in `FEATURE_UNITS`, as a (rows, columns, 5) array."""
    neighborhood = ndi.gaussian_filter(chest.flattened, 3)
    ranks = ndi.gaussian_filter(chest.ranks, 1)
    position = np.indices(ranks.shape, np.float32)
    return np.asarray(np.dstack([chest.flattened, neighborhood, ranks, *position]) / FEATURE_UNITS)


def draw_examples(sets: PixelSets, *, count: int = 300, rng: Seed = 0) -> PixelSets:
    """Sample `count` lung pixels, as many of nearby background, and a third as many distant."""
    generator = np.random.default_rng(rng)

    def sample_pixels(pool: Mask, size: int) -> Mask:
        chosen = np.zeros_like(pool)
        chosen.flat[generator.permutation(np.flatnonzero(pool))[:size]] = True
        return chosen

    is_near = ndi.maximum_filter(sets.lung, 25)
    nearby = sample_pixels(sets.background & is_near, count)
    distant = sample_pixels(sets.background & ~is_near, count // 3)
    return PixelSets(sample_pixels(sets.lung, count), nearby | distant)


def train_svm(
    features: NDArray[np.float32], examples: PixelSets, *, C: float = 3.0, gamma: float = 0.3
) -> GaussianMachine:
    """Fit a Gaussian-kernel SVM to the example pixels; its positive side is lung."""
    from sklearn.svm import SVC  # Half a second to import, and the U-Net does not need it.

    if not (examples.lung.any() and examples.background.any()):
        raise ValueError("examples must hold at least one lung pixel and one background pixel.")
    is_labeled = ~examples.band
    svc = SVC(C=C, gamma=gamma, random_state=0).fit(features[is_labeled], examples.lung[is_labeled])
    return GaussianMachine.from_svc(svc)


def decide_band(features: NDArray[np.float32], sets: PixelSets, machine: GaussianMachine) -> Mask:
    """Return `sets.lung` and the pixels of the band that the SVM classifies as lung."""
    decided, band = sets.lung.copy(), sets.band
    decided[band] = machine.predict(features[band])
    return decided


def threshold_svm(
    image: ImageLike,
    *,
    threshold: float | None = None,
    margin: float = MARGIN,
    C: float = 3.0,
    gamma: float = 0.3,
    rng: Seed = 0,
) -> ThresholdSVMResult:
    """Segment the lungs with an SVM that is trained on this one radiograph, without a true mask.

    Parameters
    ----------
    image : array or Scan
        An upright frontal chest radiograph.
    threshold : float, optional
        The base threshold T on the flattened image; by default the histogram's trough.
    margin : float
        The band's half-width d.
    C, gamma : float
        The SVM's penalty for a margin violation, and its Gaussian kernel's coefficient.
    rng : int or Generator
        Seeds the sample of training pixels.

    Returns
    -------
    ThresholdSVMResult
        The lung mask and every intermediate result.

    Raises
    ------
    NoLungsFound
        If the image does not look like a chest radiograph.

    References
    ----------
    Chen Xiao-juan and Li Dan, "Medical image segmentation based on threshold SVM", 2010.

    Examples
    --------
    >>> from lungkit.data import load_sample
    >>> result = threshold_svm(load_sample("film"))
    >>> round(result.threshold, 1), result.decided.shape, result.mask.shape
    (0.7, (128, 128), (1955, 1841))
    """
    if not (0 < C < np.inf and 0 < gamma < np.inf):
        raise ValueError(f"C and gamma must be finite and above 0, got {C} and {gamma}.")
    chest = flatten_chest(image)
    gaussians = fit_two_gaussians(chest.flattened)
    threshold = gaussians.threshold if threshold is None else threshold
    sets = split_pixels(chest, threshold, margin)
    features = pixel_features(chest)
    if sets.lung.any() and sets.background.any():
        machine = train_svm(features, draw_examples(sets, rng=rng), C=C, gamma=gamma)
        decided = decide_band(features, sets, machine)
    else:  # The band is so wide that one class has no examples.
        decided = chest.flattened < threshold
    lungs = clean_up(decided, chest)
    validate_lung_mask(lungs > 0.5, chest)
    mask = chest.film.restore(lungs)
    return ThresholdSVMResult(chest, gaussians, threshold, sets, decided, mask)
