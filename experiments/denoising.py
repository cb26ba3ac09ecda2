"""Add 10, 50 and 80% salt-and-pepper noise to each image, and score each filter's PSNR."""

import zlib
from argparse import ArgumentParser
from itertools import count

from pandas import DataFrame

from experiments.command import run_experiment, score_cases
from lungkit.cohorts import Cohort
from lungkit.cohorts.runner import Row
from lungkit.data import Case, Image
from lungkit.denoising import add_impulses, median_filter, remove_impulses, switching_filter
from lungkit.metrics import psnr

# For each noise fraction, the median window size at which the search for the best one starts.
FIRST_MEDIAN_SIZES = {0.1: 3, 0.5: 5, 0.8: 13}


def score_cohort(cohort: Cohort, *, jobs: int | None) -> DataFrame:
    """Return one row per image and noise fraction."""
    return score_cases(score_case, cohort, check=Case.read_scan, jobs=jobs)


def summarize_table(table: DataFrame) -> str:
    """Return the mean PSNR of each filter."""
    columns = ["noisy", "median", "switching", "remove_impulses"]
    subsets = {"all patients": table, "held-out patients": table[table.held_out]}
    lines = []
    for name, subset in subsets.items():
        if len(subset):
            means = subset.groupby("noise")[columns].mean()
            means["gain"] = means.remove_impulses - means["median"]
            lines += [f"Mean PSNR in dB, {name} ({subset.case.nunique()} images)"]
            lines += [means.round(1).to_string()]
    unchanged_fraction = (table.groupby("case").clean_changed.first() == 0).mean()
    changed_count = table.clean_changed.max()
    lines += [
        f"Clean images: {unchanged_fraction:.0%} unchanged, at most {changed_count} pixels changed"
    ]
    return "\n".join(lines)


def score_case(case: Case) -> list[Row]:
    clean = case.read_scan().pixels
    changed_count = int((remove_impulses(clean) != clean).sum())
    rows = []
    for fraction, first_size in FIRST_MEDIAN_SIZES.items():
        noisy = add_case_noise(case, clean, fraction)
        median_psnr, size = find_best_median(clean, noisy, first_size)
        rows.append(
            {
                "noise": fraction,
                "noisy": round(psnr(clean, noisy), 2),
                "median": round(median_psnr, 2),
                "median_size": size,
                "switching": round(psnr(clean, switching_filter(noisy)), 2),
                "remove_impulses": round(psnr(clean, remove_impulses(noisy)), 2),
                "clean_changed": changed_count,
            }
        )
    return rows


def add_case_noise(case: Case, clean: Image, fraction: float) -> Image:
    return add_impulses(clean, fraction, rng=zlib.crc32(case.name.encode()))


def find_best_median(clean: Image, noisy: Image, first_size: int) -> tuple[float, int]:
    """Return the best PSNR and window size. Selecting by the clean image favors the median."""
    best = (-1.0, first_size)
    for size in count(first_size, 4 if first_size > 9 else 2):
        score = psnr(clean, median_filter(noisy, size))
        if score <= best[0] or size > 41:
            break
        best = (score, size)
    return best


if __name__ == "__main__":
    run_experiment(ArgumentParser(description=__doc__), score_cohort, summarize_table)
