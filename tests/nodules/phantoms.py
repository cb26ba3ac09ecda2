"""Synthetic inputs for the tests of the nodule detector."""

from types import SimpleNamespace

import numpy as np
from scipy import ndimage as ndi

from lungkit.nodules import Candidates
from lungkit.planting import SyntheticNodule, nodule_shadow

SHAPE = (160, 160)
CENTER = (150, 150)  # of the nodule in the fixture `with_nodule`


def make_sphere(row, col, diameter, contrast=1.0, **shape):
    return nodule_shadow(SHAPE, SyntheticNodule(row, col, diameter, contrast, **shape))


def make_chest(image, bone=0):
    """Return a stub of a PreparedRadiograph whose normalized soft tissue is `image` plus noise."""
    noise = ndi.gaussian_filter(np.random.default_rng(0).normal(0, 0.15, SHAPE), 1.5)
    soft = (image + noise).astype(np.float32)
    depth = ndi.distance_transform_edt(np.pad(np.ones((150, 150)), 5)).astype(np.float32)
    positions = np.indices(SHAPE) / SHAPE[0]
    return SimpleNamespace(
        film=soft + bone, soft=soft, depth=depth, lungs=depth > 0, position=lambda: positions
    )


def make_candidate(row, col, diameter):
    return Candidates(np.array([[row, col]], float), np.array([diameter], float), np.ones(1))
