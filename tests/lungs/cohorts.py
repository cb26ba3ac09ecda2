"""Small labeled directories for the tests of training and of the experiment."""

import numpy as np
from PIL import Image as Pillow

from lungkit.data import load_sample, resize
from lungkit.lungs import segment_lungs


def write_cohort(directory):
    """Patients "b" and "f" may be trained on; "a" is held out, and "d" has no mask."""
    image = resize(load_sample("film").pixels, (160, 150))
    for part, pixels, names in (("images", image, "abfd"), ("masks", segment_lungs(image), "abf")):
        (directory / part).mkdir(parents=True)
        for name in names:
            Pillow.fromarray(np.uint8(pixels * 255)).save(directory / part / f"{name}.png")
    return directory


def write_damaged_cohort(directory):
    """The mask of "a" has the wrong shape, and the image of "f" is truncated."""
    write_cohort(directory)
    Pillow.new("L", (90, 31), 255).save(directory / "masks" / "a.png")
    image_path = directory / "images" / "f.png"
    image_path.write_bytes(image_path.read_bytes()[:200])
    return directory
