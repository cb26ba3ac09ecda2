"""`remove_impulses` against inpainters that are given the true impulse mask."""

from collections.abc import Iterator
from functools import partial

import cv2
import numpy as np
from skimage.restoration import inpaint_biharmonic

from benchmarks.harness import Row, list_held_out_cases
from lungkit.data import Image, Mask, resize
from lungkit.denoising import add_impulses, remove_impulses
from lungkit.metrics import psnr


def build_rows(size: int) -> Iterator[Row]:
    (case,) = list_held_out_cases("brain_t1c" if size <= 256 else "shenzhen", 1)
    clean = resize(case.read_scan().pixels, (size, size))
    for fraction in (0.1, 0.5, 0.8):
        noisy = add_impulses(clean, fraction)
        impulses = noisy != clean
        peers = {
            "OpenCV inpaint (Navier-Stokes, radius 1)": partial(
                _inpaint_with_opencv, noisy, impulses, cv2.INPAINT_NS, 1
            ),
            "OpenCV inpaint (Telea, radius 3)": partial(
                _inpaint_with_opencv, noisy, impulses, cv2.INPAINT_TELEA, 3
            ),
        }
        if size <= 256:  # it solves one sparse system, which takes minutes on a large image
            peers["scikit-image inpaint_biharmonic"] = partial(inpaint_biharmonic, noisy, impulses)
        name = f"remove_impulses, {fraction:.0%} noise"
        yield Row(name, partial(remove_impulses, noisy), peers, partial(psnr, clean), "PSNR (dB)")


def _inpaint_with_opencv(noisy: Image, impulses: Mask, method: int, radius: int) -> Image:
    levels = np.rint(noisy * ~impulses * 255).astype(np.uint8)
    return cv2.inpaint(levels, impulses.view(np.uint8), radius, method) / np.float32(255)
