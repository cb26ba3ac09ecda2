"""The nodule detector on a normal radiograph from an unseen hospital, with inserted nodules.

No library detects nodules. The candidate search is compared with scikit-image's blob detector,
which is given lungkit's soft-tissue image and lung mask.

`python -m benchmarks.nodules CHECKOUT` compares the CPU time of `detect_nodules` with that of
another checkout of lungkit, such as an earlier release.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from skimage.feature import blob_log

from benchmarks.harness import Row, list_held_out_cases
from lungkit.anatomy import depth_inside
from lungkit.data import Floats, Image, resize
from lungkit.lungs import segment_lungs
from lungkit.metrics.froc import compute_distances
from lungkit.nodules import (
    PreparedRadiograph,
    detect_nodules,
    estimate_spacing,
    find_candidates,
    prepare_chest,
)
from lungkit.planting import draw_nodule, plant_nodule

NODULE_COUNT, FALSE_POSITIVE_COUNT = 8, 2
_TIMING_SCRIPT = """
import sys, time, timeit
import lungkit as lk
pixels = lk.load_cohort("nih")["00030413_003"].read_scan().pixels
image = lk.data.resize(pixels, lk.data.fit_shape(pixels.shape, int(sys.argv[1])))
print(min(timeit.repeat(lambda: lk.detect_nodules(image), timer=time.process_time, number=1)))
"""


def build_rows(size: int) -> Iterator[Row]:
    """Yield the whole detector and the candidate search."""
    case = next(case for case in list_held_out_cases("shenzhen", 99) if case.name.endswith("_0"))
    image, centers = _insert_nodules(resize(case.read_scan().pixels, (size, size)))
    chest = prepare_chest(image)

    def compute_sensitivity(points: Floats) -> float:
        return float((compute_distances(points, chest.to_mm(centers)) <= 10).any(axis=0).mean())

    def detect_best(method: str) -> Floats:
        detections = detect_nodules(image, threshold=-np.inf, method=method)
        best = detections[: NODULE_COUNT + FALSE_POSITIVE_COUNT]
        return chest.to_mm([(detection.row, detection.col) for detection in best])

    measure = f"fraction of {NODULE_COUNT} inserted nodules"
    yield Row(
        "detect_nodules",
        partial(detect_best, "network"),
        {'method="features"': partial(detect_best, "features")},
        compute_sensitivity,
        f"{measure} in the best 10 detections",
    )
    yield Row(
        "nodule candidates",
        lambda: find_candidates(chest).points,
        {"scikit-image blob_log": partial(_detect_blobs, chest)},
        compute_sensitivity,
        f"{measure} with a candidate",
    )


def measure_cpu_seconds(checkout: Path, size: int) -> float:
    """Return the least CPU time of five calls of `detect_nodules` in `checkout`, on one thread."""
    variables = {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", _TIMING_SCRIPT, str(size)]
    return float(subprocess.check_output(command, cwd=checkout, env=os.environ | variables))


def _insert_nodules(image: Image) -> tuple[Image, Floats]:
    lungs, rng = segment_lungs(image), np.random.default_rng(0)
    spacing = estimate_spacing(lungs)
    interior = depth_inside(lungs) * spacing > 8
    # Shenzhen's radiographs are equalized so strongly that a density of 1 would be invisible.
    draw = partial(draw_nodule, diameter_mm=(8, 30), density=(1.5, 2.5), rng=rng)
    nodules = [draw(image, interior, spacing) for _ in range(NODULE_COUNT)]
    for nodule in nodules:
        image = plant_nodule(image, nodule)
    return image, np.array([(nodule.row, nodule.col) for nodule in nodules])


def _detect_blobs(chest: PreparedRadiograph) -> Floats:
    blobs = blob_log(chest.soft, 2.5, 20, num_sigma=7, log_scale=True, threshold=0.05)[:, :2]
    return np.asarray(blobs[chest.lungs[tuple(blobs.astype(int).T)]])


if __name__ == "__main__":
    checkouts = Path(__file__).parents[1], Path(sys.argv[1]).resolve()
    for size in (512, 2048):
        ours, other = (measure_cpu_seconds(checkout, size) for checkout in checkouts)
        print(f"{size} px: {1000 * ours:.0f} ms against {1000 * other:.0f} ms ({ours / other:.2f})")
