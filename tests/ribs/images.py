"""Test images for rib suppression."""

import numpy as np
from PIL import Image as Pillow

from lungkit.data import project_chest

SHAPES = [(1, 1), (3, 5), (1, 40), (37, 64), (64, 64)]


def make_noise(shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def write_pairs(directory):
    """Write three pairs of two patients, the soft tissue shifted and with another tone curve."""
    for name, angle in (("ann_1", 0), ("ann_2", 4), ("bob_1", 8)):
        view = project_chest(angle)
        soft = np.roll(view.soft_tissue, 2, axis=0) ** 0.8
        for part, image in (("images", view.film), ("soft_tissue", soft), ("masks", view.lungs)):
            (directory / part).mkdir(exist_ok=True)
            Pillow.fromarray(np.uint8(255 * image)).save(directory / part / f"{name}.png")
    (directory / "cases.csv").write_text("case,patient\nann_1,ann\nann_2,ann\nbob_1,bob\n")
    return directory
