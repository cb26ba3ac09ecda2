"""Score cluster_tissues on brain MR slices.

Masks labeled 1 (fluid), 2 (gray matter) and 3 (white matter) indicate healthy slices: every
variant is scored on them with K = 3, beside K-means. Any other mask is a lesion mask.
"""

from argparse import ArgumentParser
from typing import Any

import numpy as np
import pandas
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from experiments.command import run_experiment, score_cases
from lungkit.cohorts import Cohort
from lungkit.cohorts.failures import Failure, try_call
from lungkit.cohorts.masks import read_labeled_case
from lungkit.cohorts.runner import Row
from lungkit.data import Case
from lungkit.metrics import dice
from lungkit.metrics.tissues import FLUID, has_tissue_labels, tissue_dice
from lungkit.tissues import REFINEMENTS, Tissues, cluster_tissues

#: The genetic algorithm without some of its components.
ABLATIONS: dict[str, dict[str, Any]] = {
    "ga-paper": {"seeding": False, "inherit_means": False},
    "ga-means": {"seeding": False},
    "ga-unbred": {"generations": 0},
    "ga-euclidean": {"symmetry": "none"},
}


def score_cohort(cohort: Cohort, *, jobs: int | None) -> pandas.DataFrame:
    """Return one row per slice."""
    return score_cases(score_case, cohort, check=read_labeled_case, jobs=jobs).round(4)


def summarize_table(table: pandas.DataFrame) -> str:
    """Return the mean scores, with the held-out patients in a separate column."""
    parts = {"tuning": table[~table.held_out], "held out": table[table.held_out], "all": table}
    columns = {name: summarize_subset(part) for name, part in parts.items() if len(part)}
    return str(pandas.DataFrame(columns).round(3).to_string())


def cluster_with_kmeans(tissues: Tissues, *, same_features: bool, rng: int = 0) -> Tissues:
    """Cluster the same brain into the same K with scikit-learn's K-means."""
    points = tissues.features if same_features else tissues.image[tissues.brain][:, None]
    fitted = KMeans(tissues.n_clusters, n_init=3, random_state=rng).fit(points)
    return tissues.relabeled(fitted.labels_, fitted.cluster_centers_)


def score_case(case: Case) -> Row:
    scan, truth = case.read_scan(), case.read_mask()
    is_healthy = has_tissue_labels(truth, scan.pixels)
    if isinstance(tissues := try_call(cluster_tissues, scan), Failure):
        variants = (*ABLATIONS, "ga", "nearest", *REFINEMENTS)
        names = [f"dice_{name}" for name in variants] if is_healthy else ["lesion_dice"]
        return dict.fromkeys([*names, "n_clusters", "damage_index"], 0) | {"miss": str(tissues)}
    brightest, area = tissues.labels == tissues.n_clusters, tissues.brain.sum()
    row = {
        "n_clusters": tissues.n_clusters,
        "damage_index": tissues.damage_index,
        "finding": tissues.finding,
        "brightest_share": brightest.sum() / area,
    }
    if not is_healthy:
        return row | {
            "true_share": np.count_nonzero(truth) / area,
            "lesion_dice": dice(truth, tissues.lesion),
            "brightest_dice": dice(truth, brightest),
        }
    unrefined = cluster_tissues(scan, 3, None)
    nearest = cdist(unrefined.features, unrefined.centers).argmin(axis=1)
    results: dict[str, Tissues] = {
        "kmeans": cluster_with_kmeans(unrefined, same_features=False),
        "kmeans-features": cluster_with_kmeans(unrefined, same_features=True),
        **{name: cluster_tissues(scan, 3, None, **options) for name, options in ABLATIONS.items()},
        "ga": unrefined,
        "nearest": unrefined.relabeled(nearest, unrefined.centers),
        **{refine: cluster_tissues(scan, 3, refine) for refine in REFINEMENTS},
    }
    dices = {f"dice_{name}": tissue_dice(truth, result.labels) for name, result in results.items()}
    return (
        row | {"true_share": 0.0, "fluid_dice": fluid_dice(truth, results["tlbo"].labels)} | dices
    )


def fluid_dice(truth: NDArray[Any], labels: NDArray[Any]) -> float:
    return dice(truth == FLUID, (labels == FLUID) & (truth > 0))


def summarize_subset(table: pandas.DataFrame) -> dict[str, float]:
    table = table.reindex(columns=table.columns.union(["true_share"], sort=False))
    summary = {
        "slices": len(table),
        "K from 3 to 5": table.n_clusters.between(3, 5).mean(),
        **table.filter(regex="dice|share|index").mean(),
        "slices with no lesion found": (table.damage_index == 0).sum(),
        "error of the index": (table.damage_index - table.true_share).abs().mean(),
    }
    if table.true_share.nunique() > 1:
        summary["index against truth, r"] = table.damage_index.corr(table.true_share)
        summary["brightest against truth, r"] = table.brightest_share.corr(table.true_share)
    return summary


if __name__ == "__main__":
    run_experiment(ArgumentParser(description=__doc__), score_cohort, summarize_table)
