"""Log-polar sampling of an image around a click.

A star-shaped contour around the click is one number per ray: the step at which the ray crosses
it. The radii grow geometrically, so that small and large tumors get the same relative resolution.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage as ndi

from lungkit.data import Image

RAY_COUNT = 40
ANGLES = np.arange(RAY_COUNT) * 2 * np.pi / RAY_COUNT
FIRST_RADIUS, MAX_RADIUS = 1.3, 110.0
RADIUS_RATIO = 1.08  # between consecutive steps

Point = tuple[float, float]
Steps = NDArray[np.intp]
Values = NDArray[np.float32]


@dataclass(frozen=True)
class Rays:
    """The `intensities` around `point`, one row per ray and one column per entry of `radii`."""

    point: Point
    radii: Values
    intensities: Values

    def outline(self, steps: Steps) -> Values:
        """Return the (row, col) vertices of the contour that crosses each ray at its step."""
        radii = self.radii[steps] * RADIUS_RATIO**0.5
        return np.asarray(self.point + radii[:, None] * np.c_[np.sin(ANGLES), np.cos(ANGLES)])

    def area(self, steps: Steps, values: Values | None = None) -> Values:
        """Return the area inside each contour, or the integral of `values` over that area."""
        cell_areas = self.radii**2 * np.float32(np.log(RADIUS_RATIO) * 2 * np.pi / RAY_COUNT)
        if values is None:
            return np.asarray(np.cumsum(cell_areas)[steps].sum(axis=-1))
        return np.asarray(take_steps(np.cumsum(values * cell_areas, axis=-1), steps).sum(axis=-1))

    def to_image(self, values: Values, shape: tuple[int, ...]) -> Image:
        """Interpolate `values` of shape (ray, step) to an image, which is 0 beyond the rays."""
        radius = self.radii[values.any(axis=0)].max(initial=0) * RADIUS_RATIO + 1
        box = tuple(
            slice(max(int(center - radius), 0), min(int(center + radius) + 1, size))
            for center, size in zip(self.point, shape, strict=True)
        )
        rows, cols = np.ogrid[box]
        row_offset, col_offset = rows - self.point[0], cols - self.point[1]
        ray = np.arctan2(row_offset, col_offset) % (2 * np.pi) * (RAY_COUNT / (2 * np.pi))
        distance = np.maximum(np.hypot(row_offset, col_offset) / FIRST_RADIUS, 1)
        step = np.log(distance) / np.log(RADIUS_RATIO)
        image = np.zeros(shape, np.float32)
        image[box] = ndi.map_coordinates(np.vstack([values, values[:1]]), [ray, step], order=1)
        return image


def cast_rays(image: Image, point: Point) -> Rays:
    """Sample `image` along 40 rays from `point`. Edge pixels repeat outside the image."""
    last_radius = np.clip(0.7 * max(image.shape), 10, MAX_RADIUS)
    step_count = int(np.log(last_radius / FIRST_RADIUS) / np.log(RADIUS_RATIO))
    radii = (FIRST_RADIUS * RADIUS_RATIO ** np.arange(step_count)).astype(np.float32)
    rows = point[0] + np.outer(np.sin(ANGLES), radii)
    cols = point[1] + np.outer(np.cos(ANGLES), radii)
    return Rays(point, radii, ndi.map_coordinates(image, [rows, cols], order=1, mode="nearest"))


def take_steps(values: Values, steps: Steps) -> Values:
    """Return `values` of shape (ray, step) where each contour crosses each ray."""
    return values.take(steps + np.arange(RAY_COUNT) * values.shape[-1])


def compute_moving_means(values: Values, width: int) -> tuple[Values, Values]:
    """Return the mean of the `width` samples up to each step, and of the `width` after it."""
    inner, outer = _build_averaging_matrices(values.shape[-1], width)
    return values @ inner, values @ outer


@cache
def _build_averaging_matrices(step_count: int, width: int) -> Values:
    step = np.arange(step_count)
    matrices = np.zeros((2, step_count, step_count), np.float32)
    for offset in range(width):
        matrices[0, np.maximum(step - offset, 0), step] += 1 / width
        matrices[1, np.minimum(step + offset + 1, step_count - 1), step] += 1 / width
    return matrices
