"""Score an empty mask: the baseline that any segmentation of the cohort has to exceed.

python -m experiments.empty_baseline COHORT --out FILE
"""

from argparse import ArgumentParser

import numpy as np
from pandas import DataFrame

from experiments.command import run_experiment, score_cases
from lungkit.cohorts import Cohort
from lungkit.data import Case
from lungkit.metrics import mask_scores


def score_cohort(cohort: Cohort, *, jobs: int | None) -> DataFrame:
    return score_cases(score_case, cohort, check=Case.read_mask, jobs=jobs)


def score_case(case: Case) -> dict[str, float]:
    truth = case.read_mask() > 0
    return mask_scores(truth, np.zeros_like(truth))


def summarize_table(table: DataFrame) -> str:
    accuracy, dice = table.accuracy.mean(), table.dice.mean()
    return f"An empty mask on {len(table)} cases: accuracy {accuracy:.1%}, Dice {dice:.2f}"


if __name__ == "__main__":
    run_experiment(ArgumentParser(description=__doc__), score_cohort, summarize_table)
