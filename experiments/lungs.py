"""Score both lung methods, and threshold-SVM's parts, by Dice against the masks in masks/.

A refused radiograph scores 0. A radiograph without a mask has no score.
"""

from argparse import ArgumentParser
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import pandas
from scipy import ndimage as ndi

from experiments.command import run_experiment, score_cases
from lungkit import lungs
from lungkit.cohorts import Cohort
from lungkit.cohorts.failures import call_or_default
from lungkit.cohorts.masks import MaskTask, read_labeled_case
from lungkit.cohorts.runner import Row
from lungkit.data import Case, Image, Mask, load_model, resize, resize_mask
from lungkit.lungs.preprocessing import WORKING_SIZE
from lungkit.lungs.self_training import MARGIN
from lungkit.lungs.train import covers_heart
from lungkit.metrics import dice

CLICK_COUNT = 10
FAILURE_DICE = 0.8
DILATION_RADIUS = 2  # a control for the snap, which also moves most contours outward
VARIANTS = (
    "paper_flattened",
    "threshold_unsnapped",
    "threshold_svm_unsnapped",
    "threshold_svm_grown",
    "threshold",
    "clicked_svm",
)


def _crop_margins(image: Image) -> Image:
    rows, columns = (round(0.08 * side) for side in image.shape)
    return image[rows:-rows, columns:-columns]


def _add_noisy_border(image: Image) -> Image:
    padded = np.pad(image, len(image) // 10, constant_values=np.nan)
    noise = np.random.default_rng(0).normal(0.95, 0.02, padded.shape).clip(0, 1)
    return np.where(np.isnan(padded), noise, padded).astype(np.float32)


def _add_annotations(image: Image) -> Image:
    """Paint a white name plate above one shoulder and a lead letter L above the other."""
    annotations = np.zeros((100, 100), np.float32)
    annotations[1:12, 2:22] = annotations[3:12, 84:86] = annotations[10:12, 84:91] = 1
    return np.maximum(image, resize(annotations, image.shape))


PERTURBATIONS: dict[str, Callable[[Image], Image]] = {
    "gamma 0.5": lambda image: image**0.5,
    "gamma 2": lambda image: image**2,
    "crop": _crop_margins,
    "aspect": lambda image: resize(image, (image.shape[0], round(0.6 * image.shape[1]))),
    "border": lambda image: np.pad(
        image, [(len(image) // 20, len(image) // 3), (len(image) // 5, 0)]
    ),
    "grainy border": _add_noisy_border,
    "labels": _add_annotations,
}
ORIENTATIONS: dict[str, Callable[[Image], Image]] = {
    "mirrored": np.fliplr,
    "flipped": np.flipud,
    "transposed": np.transpose,
    **{f"turned {90 * turns}": partial(np.rot90, k=turns) for turns in (1, 2, 3)},
}


def create_parser() -> ArgumentParser:
    """Return a parser of this experiment's options."""
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a U-Net written by `lungkit train lungs`")
    add_flag = partial(parser.add_argument, action="store_true")
    add_flag("--unet-only", help="skip the other methods")
    add_flag("--changes", help="also score the held-out cases after each perturbation")
    add_flag("--turns", help="also count the cases that are refused when rotated or mirrored")
    return parser


def score_cohort(
    cohort: Cohort,
    *,
    jobs: int | None,
    model: Path | None = None,
    unet_only: bool = False,
    changes: bool = False,
    turns: bool = False,
) -> pandas.DataFrame:
    """Return a row per case and change. The U-Net's cells are empty for its training patients."""
    training_patients, task = frozenset(load_model("lungs", model).card.patients), MaskTask(cohort)

    def score_case(case: Case) -> list[Row]:
        image, truth = _read_case(case)
        methods: dict[str, Callable[[Image], Mask]] = {}
        if not unet_only:
            methods["threshold_svm"] = partial(lungs.segment_lungs, method="threshold-svm")
        if case.patient not in training_patients:
            methods["unet"] = partial(lungs.segment_lungs, model=model)

        common: Row = {"change": "none", "heart_in_mask": truth is not None and covers_heart(truth)}
        variant_scores = {}
        if truth is not None and not unet_only:
            masks = {"mean_mask": task.predict_baseline(read_labeled_case(case))}
            masks |= _run_variants(image, truth)
            variant_scores = {name: dice(truth, mask) for name, mask in masks.items()}
        rows = [common | variant_scores | _score_methods(methods, image, truth)]

        transforms: dict[str, Callable[[Image], Image]] = {}
        if changes and case.held_out:
            transforms |= PERTURBATIONS
        if turns:
            transforms |= ORIENTATIONS
        for name, transform in transforms.items():
            # The subtraction keeps the geometric change and cancels whatever was painted.
            mask = None if truth is None else transform(1.0 * truth) - transform(0.0 * truth) > 0.5
            rows.append(common | {"change": name} | _score_methods(methods, transform(image), mask))
        return rows

    return score_cases(score_case, cohort, check=_read_case, jobs=jobs).round(4)


def summarize_table(table: pandas.DataFrame) -> str:
    """Return mean Dice and failures per method, separately for held-out and other cases."""
    lines, unchanged = [], table[table.change == "none"]
    scores = table.select_dtypes("number").filter(regex="^(?!agreement|.*_refused)")
    for held_out, name in ((True, "Held-out radiographs"), (False, "Other radiographs")):
        part = scores.loc[unchanged.index[unchanged.held_out == held_out]].dropna(axis=1, how="all")
        if part.size:
            columns = {"radiographs": part.count(), "mean Dice": part.mean().round(3)}
            columns[f"below {FAILURE_DICE}"] = (part < FAILURE_DICE).sum()
            lines += [name, pandas.DataFrame(columns).to_string(), ""]
    if count := unchanged.heart_in_mask.sum():
        lines += [f"Masks that seem to cover the heart, which both methods leave out: {count}", ""]
    means = scores.groupby(table.change[table.change.isin(list(PERTURBATIONS))], sort=False).mean()
    if (means := means.dropna(axis=1, how="all")).size:
        lines += ["Held-out radiographs, changed: mean Dice", means.round(3).to_string(), ""]
    refused = table.filter(like="_refused").groupby(table.change, sort=False)
    if refused.count().size:
        counts = refused.sum().astype(int).astype(str) + " of " + refused.count().astype(str)
        lines += ["Radiographs refused", counts.to_string(), ""]
    if count := scores.loc[unchanged.index].isna().all(axis=1).sum():
        lines += [f"Not scored: {count} cases that have no mask, or that the U-Net was trained on."]
    return "\n".join(lines).strip()


def _read_case(case: Case) -> tuple[Image, Mask | None]:
    if not case.has("masks"):
        return case.read_scan().pixels, None
    labeled = read_labeled_case(case)
    return labeled.image, labeled.truth > 0


def _score_methods(
    methods: Mapping[str, Callable[[Image], Mask]], radiograph: Image, truth: Mask | None
) -> Row:
    empty = np.zeros(radiograph.shape, bool)
    masks = {name: call_or_default(empty, method, radiograph) for name, method in methods.items()}
    row = {} if truth is None else {name: dice(truth, mask) for name, mask in masks.items()}
    if len(masks) == 2:
        row["agreement"] = dice(*masks.values()) if masks["unet"].any() else 0.0
    return row | {f"{name}_refused": int(mask is empty) for name, mask in masks.items()}


def _run_variants(image: Image, truth: Mask) -> dict[str, Mask]:
    """Return Otsu's threshold, Chen and Li's method, and threshold-SVM with parts of it changed."""
    empty, small = np.zeros_like(truth), resize(image, (WORKING_SIZE, WORKING_SIZE))
    variants = {
        "plain_threshold": lungs.plain_threshold(image),
        "paper": resize_mask(call_or_default(empty, _run_chen_li, small), image.shape),
    }
    if (result := call_or_default(None, lungs.threshold_svm, image)) is None:
        return variants | dict.fromkeys(VARIANTS, empty)
    chest = result.chest
    dark = chest.flattened < result.threshold
    unsnapped = lungs.clean_up(result.decided, chest, snap=False)
    stages = {
        "paper_flattened": _run_chen_li(chest.flattened),
        "threshold_unsnapped": lungs.clean_up(dark, chest, snap=False),
        "threshold_svm_unsnapped": unsnapped,
        "threshold_svm_grown": ndi.binary_dilation(unsnapped, iterations=DILATION_RADIUS),
        "threshold": lungs.clean_up(dark, chest),
        "clicked_svm": lungs.clean_up(
            _run_clicked_svm(chest, chest.film.coverage(truth) > 0.5), chest
        ),
    }
    return variants | {name: chest.film.restore(stages[name]) for name in VARIANTS}


def _run_chen_li(values: Image) -> Mask:
    """Chen and Li's method alone, on a pixel's and its neighborhood's intensity."""
    threshold = lungs.fit_two_gaussians(values).threshold
    sets = lungs.PixelSets(values < threshold - MARGIN, values > threshold + MARGIN)
    if not (sets.lung.any() and sets.background.any()):
        return values < threshold
    neighborhood = ndi.gaussian_filter(values, 3)
    features = (np.dstack([values, neighborhood]) / lungs.FEATURE_UNITS[:2]).astype(np.float32)
    return lungs.decide_band(features, sets, lungs.train_svm(features, lungs.draw_examples(sets)))


def _run_clicked_svm(chest: lungs.FlatChest, truth: Mask) -> Mask:
    """Simulate a user who correctly labels a few random pixels of each class."""
    clicks = lungs.draw_examples(lungs.PixelSets(truth, ~truth), count=CLICK_COUNT)
    features = lungs.pixel_features(chest)
    return lungs.decide_band(features, clicks, lungs.train_svm(features, clicks))


if __name__ == "__main__":
    run_experiment(create_parser(), score_cohort, summarize_table)
