"""Synthetic nodules: draw one at random, and add it to a radiograph."""

from dataclasses import dataclass

import numpy as np

from lungkit.data import Image, ImageLike, Mask, Seed, as_image
from lungkit.filters import blur

# A solid nodule adds about this fraction of the lungs' intensity range per mm of thickness:
# the range spans roughly 100 mm of water between the darkest and the brightest lung.
CONTRAST_PER_MM = 0.01
_TEMPLATE_SIZE = 48  # pixels of a template, which is two diameters wide
_CENTER = (_TEMPLATE_SIZE - 1) / 2
_CORE = np.s_[18:30, 18:30]


@dataclass(frozen=True)
class SyntheticNodule:
    """The parameters of a synthetic nodule. The defaults make a smooth sphere.

    Attributes
    ----------
    row, col : float
        The center, in pixels.
    diameter : float
        In pixels.
    contrast : float
        The intensity added at the center.
    elongation : float
        Long axis over short axis.
    angle : float
        Direction of the long axis, in radians.
    falloff : float
        The exponent p of the profile ``(1 - r**2) ** p``. X-rays through a sphere give 0.5;
        larger values fade out like an ill-defined lesion.
    lobes : tuple of (amplitude, phase)
        The contour's harmonics 3, 4, 5, ..., with amplitudes as fractions of the radius.
    """

    row: float
    col: float
    diameter: float
    contrast: float
    elongation: float = 1.0
    angle: float = 0.0
    falloff: float = 0.5
    lobes: tuple[tuple[float, float], ...] = ()

    def __post_init__(self) -> None:
        if not np.isfinite([self.row, self.col, self.diameter, self.contrast, self.angle]).all():
            raise ValueError(f"The position, size, contrast and angle must be finite in {self}.")
        if not (self.diameter > 0 and self.falloff > 0 and self.elongation >= 1):
            raise ValueError(
                f"diameter and falloff must be positive, and elongation at least 1, in {self}."
            )


def solid_contrast(image: ImageLike, lungs: Mask, diameter_mm: float) -> float:
    """Return the intensity that a solid nodule of `diameter_mm` typically adds to `image`."""
    pixels = as_image(image)
    if np.shape(lungs) != pixels.shape or not np.any(lungs):
        raise ValueError("lungs must be a mask of the image's shape that is not empty.")
    low, high = np.percentile(pixels[np.asarray(lungs, bool)], [5, 95])
    return float(CONTRAST_PER_MM * diameter_mm * (high - low))


def draw_nodule(
    image: ImageLike,
    lungs: Mask,
    spacing_mm: float,
    *,
    diameter_mm: tuple[float, float] = (6.0, 35.0),
    density: tuple[float, float] = (0.4, 1.3),
    rng: Seed = 0,
) -> SyntheticNodule:
    """Draw a nodule's position, size, shape and contrast at random, to suit a radiograph.

    Parameters
    ----------
    image : array or Scan
        The radiograph, which sets the contrast.
    lungs : bool array
        Where the center may lie.
    spacing_mm : float
        The size of a pixel.
    diameter_mm, density : (low, high)
        Ranges, drawn log-uniformly. Density 1 is a solid nodule; 0.4 is hard to see.
    rng : int or Generator
        Pass one Generator to repeated calls to get different nodules.

    Returns
    -------
    SyntheticNodule
    """
    pixels, rng = as_image(image), np.random.default_rng(rng)
    if not min(spacing_mm, *diameter_mm, *density) > 0:
        raise ValueError(
            f"spacing_mm, diameter_mm and density must be positive, got {spacing_mm}, "
            f"{diameter_mm} and {density}."
        )
    size_mm, strength = (np.exp(rng.uniform(*np.log(span))) for span in (diameter_mm, density))
    contrast = strength * solid_contrast(pixels, lungs, size_mm)
    inside = np.flatnonzero(lungs)
    row, col = divmod(int(rng.choice(inside)), pixels.shape[1])
    # A radiograph's tone curve flattens toward white, and a nodule's contrast with it.
    headroom = (1 - pixels[row, col]) / max(1 - pixels.ravel()[inside].mean(), 1e-6)
    return SyntheticNodule(
        row=row,
        col=col,
        diameter=float(size_mm / spacing_mm),
        contrast=float(contrast * np.clip(headroom, 0.3, 1.2)),
        elongation=rng.uniform(1.0, 1.4),
        angle=rng.uniform(0, np.pi),
        falloff=rng.uniform(0.5, 1.8),
        lobes=tuple((rng.uniform(0, 0.2 / n), rng.uniform(0, 2 * np.pi)) for n in range(3, 8)),
    )


def nodule_shadow(shape: tuple[int, ...], nodule: SyntheticNodule) -> Image:
    """Return the intensity that `nodule` adds to each pixel of an image of `shape`."""
    # A fading profile is drawn wider, so that it looks as large as a sphere of its diameter.
    radius = nodule.diameter / 2 * (1 + 0.25 * (nodule.falloff - 0.5))
    stretch = np.sqrt(nodule.elongation)
    extent = radius * stretch * (1 + sum(abs(amplitude) for amplitude, _ in nodule.lobes))
    rows = np.flatnonzero(np.abs(np.arange(shape[0]) - nodule.row) <= extent)[:, None]
    cols = np.flatnonzero(np.abs(np.arange(shape[1]) - nodule.col) <= extent)[None, :]

    offset = ((cols - nodule.col) + 1j * (rows - nodule.row)) * np.exp(-1j * nodule.angle)
    distance = np.hypot(offset.real / stretch, offset.imag * stretch) / radius
    ripple = sum(
        amplitude * np.cos(harmonic * np.angle(offset) + phase)
        for harmonic, (amplitude, phase) in enumerate(nodule.lobes, start=3)
    )
    thickness = np.clip(1 - (distance / (1 + ripple)) ** 2, 0, None) ** nodule.falloff

    opacity = np.zeros(shape, np.float32)
    opacity[rows, cols] = nodule.contrast * thickness
    return opacity


def plant_nodule(image: ImageLike, nodule: SyntheticNodule) -> Image:
    """Return a copy of the image with `nodule` added, clipped to [0, 1].

    Examples
    --------
    >>> image = np.full((32, 32), 0.4)
    >>> result = plant_nodule(image, SyntheticNodule(row=16, col=16, diameter=10, contrast=0.1))
    >>> round(float(result[16, 16]), 2), round(float(result[0, 0]), 2)
    (0.5, 0.4)
    """
    pixels = as_image(image)
    return np.clip(pixels + nodule_shadow(pixels.shape, nodule), 0, 1)


def draw_lesion(rng: np.random.Generator) -> Image:
    """Return a template of a lobulated, textured, blurred nodule whose center is 1."""
    nodule = SyntheticNodule(
        row=_CENTER,
        col=_CENTER,
        diameter=_TEMPLATE_SIZE / 2,
        contrast=1.0,
        elongation=1 + 0.9 * rng.random() ** 2,
        falloff=rng.uniform(0.4, 2.0),
        lobes=tuple((rng.uniform(0, 0.5 / n), rng.uniform(0, 2 * np.pi)) for n in range(3, 10)),
    )
    opacity = blur(nodule_shadow((_TEMPLATE_SIZE, _TEMPLATE_SIZE), nodule), rng.uniform(0.3, 3.5))
    opacity = opacity * (1 + rng.uniform(0, 0.25) * _draw_noise(rng, rng.uniform(1, 3)))
    return np.asarray(opacity / opacity[_CORE].mean(), np.float32)


def draw_metal(rng: np.random.Generator) -> Image:
    """Return a template of a sharp-edged disk, ring, bar or box: an electrode or a pacemaker."""
    rows, cols = np.abs(np.indices((_TEMPLATE_SIZE, _TEMPLATE_SIZE)) - _CENTER) / (
        _TEMPLATE_SIZE / 4
    )
    exponent, aspect = rng.choice([2, 2, 4]), rng.choice([1, 1, 1.4, 4])
    radius = ((rows * aspect) ** exponent + cols**exponent) ** (1 / exponent)
    hole = radius < rng.uniform(0.3, 0.85) if rng.random() < 0.5 else _draw_noise(rng, 2) > 0.35
    stud = (radius < 0.25) * max(rng.uniform(-0.75, 0.5), 0)
    opacity = (radius < 1) * (1 - hole * rng.uniform(0, 0.8)) + stud
    return blur(np.asarray(opacity, np.float32), rng.uniform(0.5, 1.1))


def _draw_noise(rng: np.random.Generator, sigma: float) -> Image:
    noise = blur(rng.standard_normal((_TEMPLATE_SIZE, _TEMPLATE_SIZE), np.float32), sigma)
    return np.asarray(noise / noise.std())
