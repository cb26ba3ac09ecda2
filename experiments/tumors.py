"""Score the tumor methods from a central click, an off-center click, corrective clicks and none.

    python -m experiments.tumors COHORT --out FILE

A patient whom the "kmeans-watershed" weights were fitted on is scored with the weights of the
other folds. A patient whom the U-Net was trained on is not scored by it. A slice without a tumor
is searched, and any mask in it is a false positive.
"""

import zlib
from argparse import ArgumentParser
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
import pandas
from scipy import ndimage as ndi

from experiments.command import run_experiment, score_cases
from lungkit.cohorts import Cohort
from lungkit.cohorts.clicks import central_click, find_next_click, off_center_click
from lungkit.cohorts.failures import Failure, call_or_default, try_call
from lungkit.cohorts.runner import Row
from lungkit.data import Case, Image, Mask, Scan, Volume, recall_model
from lungkit.metrics import dice, mask_scores
from lungkit.tumors import load_weights, segment_by_kmeans, segment_tumor
from lungkit.tumors.train import TUMOR_CLEARANCE

#: "kmeans" and "proposals" are ablations; "watershed" is method="kmeans-watershed".
METHODS = ("kmeans", "proposals", "classic", "watershed", "unet")
ABLATIONS = ("kmeans", "proposals")
MODES = ("click", "off_center", "3_clicks", "5_clicks", "alone")
MAX_CROP, CROP_MARGIN = 16, 2  # voxels

Methods = dict[str, Callable[..., Mask]]
get_patients = attrgetter("card.patients")


def score_cohort(
    cohort: Cohort,
    *,
    jobs: int | None,
    model: Path | None = None,
    unet: Path | None = None,
    methods: Sequence[str] = METHODS,
    cases: Sequence[str] = (),
    click_count: int = 5,
    stride: int = 1,
    held_out: bool = False,
    healthy: bool = False,
    volumes: bool = False,
    crop: bool = False,
) -> pandas.DataFrame:
    """Return a row per case, with columns named MODE_METHOD_SCORE."""
    bind_methods(methods, "", model, unet)  # a damaged model fails once, not once per case
    selected = [cohort[name] for name in cases] or list(cohort)
    selected = [case for case in selected if case.held_out or not held_out]
    groups = groupby(selected, attrgetter("patient"))
    subsample = {case.name for _, group in groups for case in list(group)[::stride]}

    def score_case(case: Case) -> Row | list[Row]:
        names = [name for name in methods if name == "unet" or case.name in subsample]
        functions = bind_methods(names, case.patient, model, unet)
        if volumes or crop:
            return score_volume(case, functions, crop, click_count)
        pixels = case.read_scan().pixels
        truth = np.zeros(pixels.shape, bool) if healthy else case.read_mask() > 0
        row: Row = {key: case.info[key] for key in ("type", "group") if key in case.info}
        return row | score_slice(pixels, truth, functions, click_count)

    return score_cases(score_case, selected, jobs=jobs)


def bind_methods(
    names: Sequence[str], patient: str, model: Path | None, unet: Path | None
) -> Methods:
    """Return the methods among `names` that were not trained on `patient`."""
    weights = load_weights(model, without=patient)
    methods: Methods = {
        "kmeans": segment_by_kmeans,
        "proposals": partial(segment_tumor, model=weights, watershed=False),
        "classic": partial(segment_tumor, method="classic"),
        "watershed": partial(segment_tumor, model=weights),
    }
    if patient not in recall_model("tumor_unet", get_patients, unet):
        methods["unet"] = partial(segment_tumor, method="unet", model=unet)
    return {name: function for name, function in methods.items() if name in names}


def score_slice(pixels: Image | Scan, truth: Mask, methods: Methods, click_count: int = 1) -> Row:
    """Score each method in each mode, or its false positive if `truth` is empty."""
    row: Row = {"tumor_pixels": int(truth.sum())}
    for name, segment in methods.items():
        if name != "classic" and (truth.any() or name not in ABLATIONS):
            row |= name_columns("alone", name, score_search(segment, pixels, truth))
        if truth.any():
            mask = call_or_default(np.zeros_like(truth), segment, pixels, off_center_click(truth))
            row |= name_columns("off_center", name, {"dice": dice(truth, mask)})
            row |= score_clicks(name, segment, pixels, truth, central_click(truth), click_count)
    return row


def score_volume(case: Case, methods: Methods, crop: bool, click_count: int) -> list[Row]:
    """Return a row for the tumor, clicked in its largest slice, and one per tumor-free slice."""
    volume, truth = case.read_volume(), case.read_volume("masks").values > 0
    methods = {name: segment for name, segment in methods.items() if name not in ABLATIONS}
    rows: list[Row] = []
    if crop:
        box = draw_crop(truth, np.random.default_rng(zlib.crc32(case.name.encode())))
        volume, truth = Volume(volume.values[box], volume.spacing_mm), truth[box]
    else:
        is_near_tumor = ndi.maximum_filter1d(truth.any(axis=(1, 2)), 2 * TUMOR_CLEARANCE - 1)
        for index in np.flatnonzero(~is_near_tumor).tolist():
            rows.append({"slice": index} | score_slice(volume.scan(index), truth[index], methods))
    if truth.any():
        index = int(truth.sum(axis=(1, 2)).argmax())
        point = index, *central_click(truth[index])
        row: Row = {"slice": index, "tumor_pixels": int(truth.sum())}
        for name, segment in methods.items():
            row |= score_clicks(name, segment, volume, truth, point, click_count)
        rows.insert(0, row)
    return rows


def draw_crop(truth: Mask, rng: np.random.Generator) -> tuple[slice, ...]:
    """Return a box that moves the tumor off center: each axis loses voxels at one random end."""
    box = []
    for span, size in zip(ndi.find_objects(truth.view(np.uint8))[0], truth.shape, strict=True):
        is_start = rng.random() < 0.5
        available = (span.start if is_start else size - span.stop) - CROP_MARGIN
        removed = int(np.clip(available, 0, rng.integers(MAX_CROP // 2, MAX_CROP + 1)))
        box.append(slice(removed, size) if is_start else slice(0, size - removed))
    return tuple(box)


def score_search(segment: Callable[..., Mask], image: Any, truth: Mask) -> dict[str, float]:
    """Score a search. A refusal counts as an empty mask, and any other exception as wrong."""
    start = process_time()
    mask = try_call(segment, image)
    milliseconds = 1000 * (process_time() - start)
    is_refused = isinstance(mask, Failure) and mask.kind == "ValueError"
    if isinstance(mask, Failure):
        mask = np.zeros_like(truth) if is_refused else ~truth
    if not truth.any():
        return {"false_alarm": int(mask.any()), "refused": int(is_refused)}
    return {**mask_scores(truth, mask), "ms": milliseconds, "refused": int(is_refused)}


def score_clicks(
    name: str,
    segment: Callable[..., Mask],
    image: Any,
    truth: Mask,
    point: tuple[int, ...],
    click_count: int,
) -> Row:
    """Score a click at `point`, and then corrective clicks at the deepest point of the error."""
    start = process_time()
    mask = call_or_default(np.zeros_like(truth), segment, image, point)
    scores = {"ms": 1000 * (process_time() - start)}
    if truth.ndim == 3:
        scores |= {"dice": dice(truth, mask), "volume_error": mask.sum() / truth.sum() - 1}
    else:
        scores |= mask_scores(truth, mask)
    row = name_columns("click", name, scores)
    if name in ABLATIONS:
        return row
    spacing_mm = getattr(image, "spacing_mm", None)
    spacing_mm = spacing_mm if spacing_mm and all(spacing_mm) else None
    points: dict[bool, list[tuple[int, ...]]] = {True: [], False: []}
    for count in range(2, click_count + 1):
        if click := find_next_click(truth, mask, spacing_mm=spacing_mm):
            points[click[1]].append(click[0])
            arguments = image, point, points[True], points[False]
            mask = call_or_default(np.zeros_like(truth), segment, *arguments)
        row |= name_columns(f"{count}_clicks", name, {"dice": dice(truth, mask)})
    return row


def name_columns(mode: str, method: str, scores: Mapping[str, float]) -> Row:
    """Return `scores`, rounded, under the names MODE_METHOD_SCORE. "proposals" keeps only Dice."""
    if method == "proposals":
        scores = {"dice": scores["dice"]}
    return {f"{mode}_{method}_{name}": round(value, 4) for name, value in scores.items()}


def summarize_table(table: pandas.DataFrame) -> str:
    """Return the mean Dice, false positive rate, refusal rate and median volume error."""
    averages = {"dice": "mean", "false_alarm": "mean", "refused": "mean", "volume_error": "median"}
    lines = {}
    for part, rows in {"all": table, "held out": table[table.held_out]}.items():
        for mode in MODES:
            for score, average in averages.items():
                columns = rows.reindex(columns=[f"{mode}_{method}_{score}" for method in METHODS])
                if count := columns.count().max():
                    lines[part, f"{mode} {score}, n={count}"] = columns.abs().agg(average).tolist()
    figures = pandas.DataFrame(lines, index=METHODS).T.round(3).to_string(na_rep="")
    return f"{figures}\nThe U-Net's figures leave out the patients that it was trained on."


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="weights made by `lungkit train tumor`")
    parser.add_argument("--unet", type=Path, help="a network made by `lungkit train tumor_unet`")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--cases", nargs="+", default=(), help="score only these cases")
    parser.add_argument("--click-count", type=int, default=5, help="clicks per tumor (default: 5)")
    parser.add_argument(
        "--stride", type=int, default=1, help="all but the U-Net score every N-th case"
    )
    parser.add_argument("--held-out", action="store_true", help="score only held-out patients")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--healthy", action="store_true", help="no case has a tumor; ignore masks")
    kind.add_argument("--volumes", action="store_true", help="score volumes, not one slice of each")
    kind.add_argument("--crop", action="store_true", help="score volumes, cropped off center")
    run_experiment(parser, score_cohort, summarize_table)
