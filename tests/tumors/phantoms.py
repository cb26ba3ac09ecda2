"""Synthetic images with known tumors."""

import numpy as np
from scipy import ndimage as ndi
from skimage.draw import disk


def make_disk(shape, center, radius):
    mask = np.zeros(shape, bool)
    if radius:
        mask[disk(center, radius, shape=shape)] = True
    return mask


def make_ellipsoid(shape, center, radii):
    axes = np.ogrid[tuple(map(slice, shape))]
    return sum(((x - c) / r) ** 2 for x, c, r in zip(axes, center, radii, strict=True)) <= 1


def add_blur_and_noise(image, seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.01, image.shape)
    return np.clip(ndi.gaussian_filter(image, 0.7, axes=(-2, -1)) + noise, 0, 1)


def make_head(tumor, seed):
    """Return an 8-bit head of 96 x 96 pixels in which `tumor` is bright."""
    image = 0.4 * make_disk((96, 96), (48, 48), 42) + 0.4 * tumor
    return np.uint8(255 * add_blur_and_noise(image, seed))
