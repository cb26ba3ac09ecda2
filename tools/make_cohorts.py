"""Derive the bundled cohorts from the full sets: python tools/make_cohorts.py DATA"""

import csv
import shutil
import sys
from collections.abc import Iterable, Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image

from lungkit.data import Case, list_cases, project_chest, read_volume, sample_path
from lungkit.ribs.train import CT_PATIENT

COHORTS = Path(__file__).resolve().parents[1] / "data_samples" / "cohorts"
NAMES = ("brain_t1c", "lung_ct", "brain_healthy", "hannover", "nih")
PROJECTION_ANGLES = (-9, -3, 0, 3, 9)
# Every third slice, dimmed so that bias and noise do not clip.
TEMPLATE_STEP, TEMPLATE_GAIN = (
    3,
    0.75,
)
TEMPLATE_NOISES, TEMPLATE_SHADINGS = (0.01, 0.02, 0.03), (0.05, 0.25)
# JPEG does not affect lung segmentation, and brain_t1c_large is JPEG already. It may hide faint
# nodules, so all else is lossless.
JPEG_QUALITY = {"hannover": 88, "brain_t1c_large": 85}
SPACING_MM = {"brain_t1c": 0.98, "brain_t1c_large": 0.98}  # which their tables do not give
# Of a patient's slices, as (quantile, offset). The pairs are mostly neighbors in one scan.
SLICE_POSITIONS = ((0.15, 0), (0.15, 1), (0.5, 0), (0.5, 1), (0.85, 0))


def is_bundled(case: Case) -> bool:
    """Return False for NIH's normal radiographs of training patients, to limit the size."""
    return case.info.get("finding") != "none" or case.held_out


def select_slices(cases: Sequence[Case]) -> list[Case]:
    """Return up to five slices of each patient, in their order in `cases`."""
    names = set()
    for patient in {case.patient for case in cases}:
        slices = [case.name for case in cases if case.patient == patient]
        for quantile, offset in SLICE_POSITIONS:
            names.add(slices[min(int(quantile * len(slices)) + offset, len(slices) - 1)])
    return [case for case in cases if case.name in names]


def copy_cohort(source: Path, target: Path, selected: Iterable[Case]) -> None:
    shutil.rmtree(target, ignore_errors=True)
    cases = {case.name: case for case in selected}
    for case in cases.values():
        for role in filter(case.has, ("images", "masks")):
            (target / role).mkdir(parents=True, exist_ok=True)
            with Image.open(case.path(role)) as picture:
                if role == "images" and (quality := JPEG_QUALITY.get(source.name)):
                    picture.save(target / role / f"{case.name}.jpg", quality=quality, optimize=True)
                else:
                    picture.save(target / role / f"{case.name}.png", optimize=True)
            if source.name == "brain_healthy":  # an empty mask says that there is no tumor
                (target / "masks").mkdir(exist_ok=True)
                Image.new("L", picture.size).save(target / "masks" / f"{case.name}.png")
    for table in source.glob("*.csv"):
        header, *rows = csv.reader(table.read_text(encoding="utf-8").splitlines())
        kept = [row for row in rows if row[0] in cases]
        if spacing_mm := SPACING_MM.get(source.name):
            header, kept = [*header, "spacing_mm"], [[*row, str(spacing_mm)] for row in kept]
        with (target / table.name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([header, *kept])


def make_projections(target: Path) -> None:
    """Simulate radiograph and soft-tissue pairs, since no real ones may be redistributed."""
    names = {f"turned_{angle:+03}": angle for angle in PROJECTION_ANGLES}
    for name, angle in names.items():
        view = project_chest(angle)
        parts = {"images": view.film, "soft_tissue": view.soft_tissue, "masks": view.lungs}
        for role, image in parts.items():
            (target / role).mkdir(parents=True, exist_ok=True)
            levels = (image.astype(float) * 255).round().astype("uint8")
            Image.fromarray(levels).save(target / role / f"{name}.png", optimize=True)
    rows = [f"{name},{CT_PATIENT},{view.spacing_mm[0]:.4g}\n" for name in names]
    (target / "cases.csv").write_text("".join(["case,patient,spacing_mm\n", *rows]), "utf-8")


def simulate_mr_scans(target: Path) -> None:
    """Add a bias field and noise to the template, since no real labels may be redistributed."""
    template = read_volume(sample_path("healthy_brain"))
    labels = read_volume(sample_path("healthy_brain").with_name("healthy_brain_mask.nii.gz"))
    rng = np.random.default_rng(0)
    rows = ["case,patient,spacing_mm,noise,shading\n"]
    for index, noise in zip(range(0, template.count(), TEMPLATE_STEP), cycle(TEMPLATE_NOISES)):
        clean, mask = template.scan(index).pixels, labels.mask(index)
        # The gain changes by up to `shading` from the middle to an edge, in a random direction.
        shading, angle = round(rng.uniform(*TEMPLATE_SHADINGS), 2), rng.uniform(0, 2 * np.pi)
        down, right = np.meshgrid(*(np.linspace(-1, 1, n) for n in clean.shape), indexing="ij")
        gain = TEMPLATE_GAIN * (1 + shading * (down * np.cos(angle) + right * np.sin(angle)))
        real, imaginary = rng.normal(0, noise, (2, *clean.shape))
        image = np.hypot(gain * clean + real, imaginary).clip(0, 1) * (mask > 0)  # Rician noise
        for role, levels in {"images": (255 * image).round(), "masks": mask}.items():
            (target / role).mkdir(parents=True, exist_ok=True)
            picture = Image.fromarray(levels.astype("uint8"))
            picture.save(target / role / f"slice_{index:02}.png", optimize=True)
        rows.append(f"slice_{index:02},mni152,1,{noise},{shading}\n")
    (target / "cases.csv").write_text("".join(rows), "utf-8")


if __name__ == "__main__":
    for name in NAMES:
        directory = Path(sys.argv[1], name)
        copy_cohort(directory, COHORTS / name, filter(is_bundled, list_cases(directory)))
    directory = Path(sys.argv[1], "brain_t1c_large")
    copy_cohort(directory, COHORTS / "brain_t1c_types", select_slices(list_cases(directory)))
    make_projections(COHORTS / "ct_projections")
    simulate_mr_scans(COHORTS / "brain_template")
