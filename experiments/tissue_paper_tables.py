"""Reproduce tables 1 to 5 and the timing figure of the GA, PSO, SVM and TLBO paper.

The paper is "A comparative review of optimisation techniques in segmentation of brain MR images".
A few held-out slices are clustered at each noise level and size, with and without the
harmonic filter, and with ten seeds at one setting. All optimizers get the same budget.
"""

from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from time import process_time
from typing import Any

import numpy as np
import pandas
from numpy.typing import NDArray
from scipy.ndimage import find_objects
from skimage.transform import resize as resize_labels

from experiments.command import run_experiment, score_cases
from experiments.tissues import cluster_with_kmeans
from lungkit import metrics
from lungkit.anatomy import brain_mask
from lungkit.cohorts import Cohort
from lungkit.cohorts.masks import read_labeled_case
from lungkit.cohorts.runner import Row
from lungkit.data import Case, Image, fit_shape, resize
from lungkit.denoising import add_impulses, switching_filter
from lungkit.metrics.tissues import has_tissue_labels, tissue_dice
from lungkit.tissues import REFINEMENTS, Tissues, cluster_tissues, find_lesion, refine_tissues

SIZES, NOISE_PERCENTS = (256, 512), (1, 5, 10)
SEEDED_SETTING = {"size": 256, "noise": 5, "filtered": True}
BUDGET = 2020  # a first population of 20, then 50 generations of TLBO or 100 of PSO


def score_cohort(
    cohort: Cohort, *, jobs: int | None, slices: int = 10, seeds: int = 10
) -> pandas.DataFrame:
    """Return one row per slice, setting, seed and method."""
    if slices < 1 or seeds < 1:
        raise ValueError(f"--slices and --seeds must be at least 1, got {slices} and {seeds}.")
    cases = cohort.where(held_out=True) or cohort
    sample = cases[:: max(1, len(cases) // slices)][:slices]
    return score_cases(
        partial(score_case, seeds=seeds), sample, check=read_labeled_case, jobs=jobs
    ).round(4)


def summarize_table(table: pandas.DataFrame) -> str:
    """Return the paper's tables, and the standard deviation over the seeds."""
    first_seed = table[table.seed == 0]
    scores = [name for name in ("dice", "tp", "tn", "fp", "fn") if name in table]
    seeded = table[(table[list(SEEDED_SETTING)] == SEEDED_SETTING).all(axis=1)]
    per_seed = seeded.groupby(["method", "seed"], sort=False)[["dice", "psnr", "cost"]].mean()
    tables_1_to_4 = first_seed[first_seed["size"] == 256].groupby(["method", "filtered", "noise"])
    table_5 = first_seed[first_seed.filtered].groupby(["size", "method"], sort=False)
    tables = {
        "Tables 1 to 4, at 256 px": tables_1_to_4[["psnr", "mse", "rmse", "iqi", "dice"]].mean(),
        "Table 5 and CPU seconds, with the filter": table_5[[*scores, "seconds"]].mean(),
        f"Over the seeds, at {SEEDED_SETTING}": per_seed.groupby("method").agg(["mean", "std"]),
    }
    return "\n\n".join(f"{title}\n{part.round(3).to_string()}" for title, part in tables.items())


def score_case(case: Case, seeds: int) -> list[Row]:
    pixels, mask = case.read_scan().pixels, case.read_mask()
    n_clusters = 3 if has_tissue_labels(mask, pixels) else None
    rows = []
    for size in SIZES:
        clean = resize(pixels, fit_shape(pixels.shape, size))
        truth = resize_labels(mask, clean.shape, order=0, anti_aliasing=False)
        brain = brain_mask(clean)  # of the clean slice, so that all rows score the same pixels
        for noise, filtered in product(NOISE_PERCENTS, (True, False)):
            setting = {"size": size, "noise": noise, "filtered": filtered}
            noisy = add_impulses(clean, noise / 100, rng=0)
            denoise = switching_filter if filtered else None
            run_ga = partial(cluster_tissues, noisy, n_clusters, None, denoise=denoise, brain=brain)
            for seed in range(seeds if setting == SEEDED_SETTING else 1):
                for method, tissues, seconds in run_methods(run_ga, seed):
                    keys = setting | {"seed": seed, "method": method, "seconds": seconds}
                    rows.append(keys | compute_scores(tissues, clean, truth))
    return rows


def run_methods(run_ga: Callable[..., Tissues], seed: int) -> Iterator[tuple[str, Tissues, float]]:
    unrefined, ga_seconds = time_call(run_ga, rng=seed)
    yield "ga", unrefined, ga_seconds
    for refine in REFINEMENTS:
        refined, refinement_seconds = time_call(
            refine_tissues, unrefined, refine, budget=BUDGET, tolerance=0, rng=seed
        )
        yield refine, refined, ga_seconds + refinement_seconds
    yield "kmeans", *time_call(cluster_with_kmeans, unrefined, same_features=False, rng=seed)
    yield (
        "kmeans-features",
        *time_call(cluster_with_kmeans, unrefined, same_features=True, rng=seed),
    )


def time_call(
    run: Callable[..., Tissues], *arguments: Any, **options: Any
) -> tuple[Tissues, float]:
    start = process_time()
    return run(*arguments, **options), process_time() - start


def compute_scores(tissues: Tissues, clean: Image, truth: NDArray[Any]) -> Row:
    brain, mean_image, search = tissues.brain, tissues.mean_image, tissues.search
    (box,) = find_objects(brain.astype(np.uint8))
    row = {
        "n_clusters": tissues.n_clusters,
        "evaluations": search.evaluations if search else 0,
        "cost": search.value if search else np.nan,
        "psnr": metrics.psnr(clean[brain], mean_image[brain]),
        "mse": 255**2 * metrics.mse(clean[brain], mean_image[brain]),
        "rmse": 255 * metrics.rmse(clean[brain], mean_image[brain]),
        "iqi": metrics.iqi((clean * brain)[box], mean_image[box]),
    }
    if has_tissue_labels(truth, clean):
        return row | {"dice": tissue_dice(truth, tissues.labels)}
    # As in table 5: TP and FN in percent of the lesion, TN and FP of the healthy brain.
    lesion = find_lesion(mean_image, brain)  # from the clusters alone, or all methods would agree
    sensitivity = 100 * metrics.sensitivity(truth, lesion)
    specificity = 100 * metrics.specificity(truth[brain], lesion[brain])
    rates = {"tp": sensitivity, "tn": specificity, "fp": 100 - specificity, "fn": 100 - sensitivity}
    return row | {"dice": metrics.dice(truth, lesion)} | rates


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--slices", type=int, default=10, help="slices to use (default: 10)")
    parser.add_argument("--seeds", type=int, default=10, help="seeds at one setting (default: 10)")
    run_experiment(parser, score_cohort, summarize_table)
