"""Derive lesson 11's cohorts from `hannover`: python tools/make_registration_cohorts.py DATA

`chest_pairs` holds real pairs of one patient's radiographs, with both lung masks. `chest_warps`
pairs one radiograph of each patient with a deformed copy, and lists corresponding landmarks.
"""

import shutil
import sys
import zlib
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame, concat
from PIL import Image
from scipy.ndimage import map_coordinates

from lungkit.cohorts import Cohort, load_cohort
from lungkit.data import Case, resize, resize_mask

Array = NDArray[Any]

COHORTS = Path(__file__).resolve().parents[1] / "data_samples" / "cohorts"
SIZE = 256
JPEG_QUALITY = 88
MARGIN = 16  # pixels cropped from each side, so that a deformation moves real anatomy into view
LANDMARK_SPACING = 24
MAX_ANGLE_DEGREES = 10.0
MAX_STRAIN = 0.08  # of each matrix entry: scaling and shear
MAX_SHIFT = 20.0
# Gaussian bumps, so that the truth is not in the family of the B-splines that are fitted to it.
BUMP_COUNT, BUMP_SIGMA, MAX_BUMP_HEIGHT = 6, 40.0, 10.0
MAX_LOG_GAMMA = 0.5
MAX_SHADING = 0.2  # the change of gain from the center to an edge
NOISE_SIGMA = 0.01


def write_pairs(source: Cohort, output_directory: Path) -> None:
    """Pair each radiograph with the patient's next one by name; the source gives no dates."""
    shutil.rmtree(output_directory, ignore_errors=True)
    rows, shape = [], (SIZE, SIZE)
    for patient in sorted(source.patients):
        for fixed, moving in pairwise(source.where(patient=patient)):
            name = f"{fixed.name}_{moving.name}"
            for case, image_role, mask_role in [
                (fixed, "images", "masks"),
                (moving, "moving", "moving_masks"),
            ]:
                image = resize(case.read_scan().pixels, shape)
                write_image(image, output_directory / image_role / f"{name}.jpg")
                mask = resize_mask(case.read_mask() > 0, shape)
                write_image(mask, output_directory / mask_role / f"{name}.png")
            rows.append({"case": name, "patient": patient})
    write_csv(DataFrame(rows), output_directory / "cases.csv")


def write_warps(source: Cohort, output_directory: Path) -> None:
    shutil.rmtree(output_directory, ignore_errors=True)
    cases = [source.where(patient=patient)[0] for patient in sorted(source.patients)]
    tables = []
    for case in cases:
        fixed, moving, landmarks = simulate_pair(case)
        write_image(fixed, output_directory / "images" / f"{case.name}.jpg")
        write_image(moving, output_directory / "moving" / f"{case.name}.jpg")
        tables.append(landmarks)
    write_csv(concat(tables), output_directory / "landmarks.csv")
    rows = [{"case": case.name, "patient": case.patient} for case in cases]
    write_csv(DataFrame(rows), output_directory / "cases.csv")


def simulate_pair(case: Case) -> tuple[Array, Array, DataFrame]:
    """Return a fixed image, a moving image, and a grid of landmarks inside the lungs.

    The fixed image is the deformed one, so the true field needs no inversion.
    """
    rng = np.random.default_rng(zlib.crc32(case.name.encode()))
    shape = (SIZE + 2 * MARGIN,) * 2
    image, lungs = resize(case.read_scan().pixels, shape), resize_mask(case.read_mask() > 0, shape)
    positions = draw_positions(rng)
    fixed = map_coordinates(image, positions + MARGIN, order=3, mode="mirror")
    moving = change_exposure(image[MARGIN:-MARGIN, MARGIN:-MARGIN], rng)
    fixed, moving = (each + rng.normal(0, NOISE_SIGMA, each.shape) for each in (fixed, moving))

    is_visible = ((positions >= 0) & (positions <= SIZE - 1)).all(axis=0)
    is_on_grid = (np.indices((SIZE, SIZE)) % LANDMARK_SPACING == LANDMARK_SPACING // 2).all(axis=0)
    is_lung = map_coordinates(lungs, positions + MARGIN, order=0)
    rows, cols = np.nonzero(is_visible & is_on_grid & is_lung)
    moving_rows, moving_cols = positions[:, rows, cols].round(2)
    columns = {"row": rows, "col": cols, "moving_row": moving_rows, "moving_col": moving_cols}
    return fixed, moving, DataFrame({"case": case.name, **columns})


def draw_positions(rng: np.random.Generator) -> Array:
    """Return each fixed pixel's position in the moving image, as a (2, SIZE, SIZE) array."""
    center = (SIZE - 1) / 2
    offsets = np.indices((SIZE, SIZE)).transpose(1, 2, 0) - center
    angle = np.radians(rng.uniform(-MAX_ANGLE_DEGREES, MAX_ANGLE_DEGREES))
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    matrix = rotation @ (np.eye(2) + rng.uniform(-MAX_STRAIN, MAX_STRAIN, (2, 2)))
    positions = offsets @ matrix.T + center + rng.uniform(-MAX_SHIFT, MAX_SHIFT, 2)
    for bump_center in rng.uniform(-0.7 * center, 0.7 * center, (BUMP_COUNT, 2)):
        squared_distances = ((offsets - bump_center) ** 2).sum(axis=2, keepdims=True)
        height = rng.uniform(-MAX_BUMP_HEIGHT, MAX_BUMP_HEIGHT, 2)
        positions += height * np.exp(-squared_distances / (2 * BUMP_SIGMA**2))
    return np.asarray(positions.transpose(2, 0, 1))


def change_exposure(image: Array, rng: np.random.Generator) -> Array:
    """Apply a random gamma and a linear gain across the image."""
    down, right = np.indices(image.shape) / (SIZE - 1) * 2 - 1
    row_slope, col_slope = rng.uniform(-MAX_SHADING, MAX_SHADING, 2)
    gamma = np.exp(rng.uniform(-MAX_LOG_GAMMA, MAX_LOG_GAMMA))
    shaded = image**gamma * (1 + row_slope * down + col_slope * right)
    return np.asarray(shaded / max(shaded.max(), 1))


def write_image(image: Array, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    levels = (image.astype(float).clip(0, 1) * 255).round().astype(np.uint8)
    Image.fromarray(levels).save(path, quality=JPEG_QUALITY, optimize=True)


def write_csv(table: DataFrame, path: Path) -> None:
    table.to_csv(path, index=False, lineterminator="\n")


if __name__ == "__main__":
    hannover = load_cohort(Path(sys.argv[1], "hannover"))
    write_pairs(hannover, COHORTS / "chest_pairs")
    write_warps(hannover, COHORTS / "chest_warps")
