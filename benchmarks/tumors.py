"""Tumor segmentation from a click, against Chan-Vese, and the search without a click."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from skimage.segmentation import disk_level_set, morphological_chan_vese

from benchmarks.harness import Row, list_held_out_cases
from lungkit.data import (
    Case,
    Image,
    Mask,
    read_volume,
    resize,
    resize_mask,
    sample_mask_path,
    sample_path,
)
from lungkit.metrics import dice
from lungkit.tumors import central_click, segment_tumor

CASE_COUNT = 6
METHODS = ("unet", "kmeans-watershed", "classic")

Example = tuple[Image, Mask, tuple[int, int]]


def build_rows(size: int) -> Iterator[Row]:
    """Yield the jobs for slices of `size` pixels. The volume runs once, at its own size."""
    examples = [_load_example(case, size) for case in list_held_out_cases("brain_t1c", CASE_COUNT)]
    compute_quality = partial(_compute_mean_dice, examples)
    # At other sizes Chan-Vese fails, and a comparison with a failure says nothing.
    peers = {"morphological Chan-Vese, 25 iterations": partial(_run_chan_vese, examples)}
    for method in METHODS:
        name = f"segment_tumor ({method}) from a click, {CASE_COUNT} brain slices"
        run = partial(_segment_clicks, examples, method)
        yield Row(name, run, peers if size == 256 else {}, compute_quality, "Dice")
    for method in METHODS[:2]:
        name = f"segment_tumor ({method}) without a click, {CASE_COUNT} brain slices"
        yield Row(name, partial(_search_slices, examples, method), {}, compute_quality, "Dice")
    if size == 256:
        volume = read_volume(sample_path("lung2"))
        truth = read_volume(str(sample_mask_path("lung2"))).values > 0
        for method in METHODS[:2]:
            name = f"segment_tumor ({method}) from a click, a CT of {volume.count()} slices"
            segment = partial(segment_tumor, volume, (8, 362, 359), method=method)
            yield Row(name, segment, {}, partial(dice, truth), "Dice")


def _load_example(case: Case, size: int) -> Example:
    truth = resize_mask(case.read_mask() > 0, (size, size))
    return resize(case.read_scan().pixels, (size, size)), truth, central_click(truth)


def _segment_clicks(examples: list[Example], method: str) -> list[Mask]:
    return [segment_tumor(image, point, method=method) for image, _, point in examples]


def _search_slices(examples: list[Example], method: str) -> list[Mask]:
    return [segment_tumor(image, method=method) for image, _, _ in examples]


def _run_chan_vese(examples: list[Example]) -> list[Mask]:
    masks = []
    for image, _, point in examples:
        initial = disk_level_set(image.shape, center=point, radius=5)
        masks.append(morphological_chan_vese(image, 25, init_level_set=initial) > 0)
    return masks


def _compute_mean_dice(examples: list[Example], masks: list[Mask]) -> float:
    pairs = zip(examples, masks, strict=True)
    return float(np.mean([dice(truth, mask) for (_, truth, _), mask in pairs]))
