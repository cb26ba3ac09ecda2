"""Score the best candidate of a "kmeans-watershed" search in each held-out slice, at no threshold.

    python -m experiments.tumor_candidates COHORT --out FILE

Lesson 02 draws the false positive rate and the Dice against the threshold from these tables.
"""

from argparse import ArgumentParser

import pandas

from experiments.command import run_experiment, score_cases
from lungkit import tumors
from lungkit.cohorts import Cohort
from lungkit.cohorts.runner import Row
from lungkit.data import Case
from lungkit.metrics import dice


def score_candidate(case: Case) -> Row:
    """Return the detection score of the best candidate, and its Dice."""
    frame = tumors.frame_slice(case.read_scan().pixels)
    image, brain = tumors.prepare(frame.pixels), tumors.find_organ(frame.pixels, "brain")
    best, score = tumors.best_candidate(image, brain, tumors.load_weights())
    overlap = dice(case.read_mask() > 0, frame.restore(best.mask)) if best else 0.0
    return {"score": round(score, 4), "dice": round(overlap, 4)}


def score_cohort(cohort: Cohort, *, jobs: int | None) -> pandas.DataFrame:
    """Return a row per held-out case."""
    return score_cases(score_candidate, list(cohort.where(held_out=True)), jobs=jobs)


def summarize_table(table: pandas.DataFrame) -> str:
    """Return how many slices get a mask at lungkit's threshold."""
    return f"{(table.score >= 0).sum()} of {len(table)} slices reach the detection threshold."


if __name__ == "__main__":
    run_experiment(ArgumentParser(description=__doc__), score_cohort, summarize_table)
