"""Score rib suppression on radiographs in images/ against their counterparts in soft_tissue/.

Patients that the model was trained on are skipped. To score those, cross-validate with --folds.
"""

from argparse import ArgumentParser
from collections.abc import Sequence
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np
import pandas
from joblib import Parallel, delayed
from scipy import ndimage

from experiments.command import run_experiment, score_cases
from lungkit.cohorts import Cohort, load_cohort, patient_folds
from lungkit.cohorts.failures import call_or_default
from lungkit.cohorts.runner import Row
from lungkit.data import Case, Image, load_model, resize
from lungkit.metrics import psnr, ssim
from lungkit.metrics.ribs import SCORE_SHAPE, contrast_kept, rib_removal
from lungkit.planting import SyntheticNodule, nodule_shadow, plant_nodule, solid_contrast
from lungkit.ribs import train as training
from lungkit.ribs.pairs import Pair, list_paired_cases, read_images, read_pair, read_training_pairs
from lungkit.ribs.suppression import (
    FRAME_SPACING_MM,
    LUNG_SPAN,
    ModelLike,
    remove_background,
    suppress_ribs,
)
from lungkit.ribs.train import fit_rib_network

NODULE_MM = 17


def create_parser() -> ArgumentParser:
    """Return a parser of this experiment's options."""
    parser = ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--model", type=Path, help="a file from `lungkit train ribs`")
    source.add_argument("--folds", type=int, help="cross-validate: train this many networks")
    source.add_argument(
        "--stored", metavar="SUBDIRECTORY", help="score another program's results, kept there"
    )
    parser.add_argument(
        "--also", type=Path, nargs="+", default=(), help="more cohorts for every fold to train on"
    )
    parser.add_argument("--nodules", type=int, default=16, help="inserted per case (default: 16)")
    training.add_options(parser)
    return parser


def score_cohort(
    cohort: Cohort,
    *,
    jobs: int | None,
    model: Path | None = None,
    folds: int | None = None,
    stored: str | None = None,
    also: Sequence[Path] = (),
    nodules: int = 16,
    design: str = "deep",
    steps: int | None = None,
) -> pandas.DataFrame:
    """Return one row of scores for each pair, from a network that has not seen its patient."""
    if nodules < 1:
        raise ValueError(f"--nodules must be at least 1, got {nodules}.")
    cases = list_paired_cases(cohort)
    if stored:
        cases = [case for case in cases if case.has(stored.lower())]
        return score_cases(partial(score_stored, subdirectory=stored.lower()), cases, jobs=jobs)
    if folds is None:
        if also or design != "deep" or steps is not None:
            raise ValueError("--also, --design and --steps set up training, so they need --folds.")
        score = partial(score_case, model=model, nodules=nodules)
        return score_cases(score, _select_unseen_cases(cases, model), check=read_images, jobs=jobs)

    fold_indices = patient_folds([case.patient for case in cases], folds, rng=None)
    pairs = read_training_pairs([cohort, *map(load_cohort, also)])

    def score_fold(test_cases: list[Case]) -> pandas.DataFrame:
        test_patients = {case.patient for case in test_cases}
        training_pairs = [pair for pair in pairs if pair.case.patient not in test_patients]
        network = fit_rib_network(training_pairs, design=design, steps=steps)
        return score_cases(partial(score_case, model=network, nodules=nodules), test_cases, jobs=1)

    parts = (list(compress(cases, fold_indices == fold)) for fold in range(folds))
    tables = Parallel(jobs or -1)(map(delayed(score_fold), parts))
    return pandas.concat(tables).sort_values("case", ignore_index=True)


def score_stored(case: Case, subdirectory: str) -> Row:
    """Score the result of another program, which is stored in a subdirectory."""
    pair, result = read_pair(case), resize(case.read_scan(subdirectory).pixels, SCORE_SHAPE)
    removal = rib_removal(pair.soft_tissue, result, pair.radiograph, pair.lungs)
    return {"source": _get_source(case), "rib_removal": removal}


def score_case(case: Case, model: ModelLike = None, nodules: int = 16) -> Row:
    """Score one pair at 512 x 512 pixels, beside doing nothing (`_film`) and blurring."""
    pair = read_pair(case)
    radiograph, lungs = pair.radiograph, pair.lungs
    result = call_or_default(radiograph, suppress_ribs, radiograph, lungs=lungs, model=model)
    # Suppression keeps the lungs' brightness, so the truth is given that brightness too.
    truth = pair.soft_tissue + np.mean((radiograph - pair.soft_tissue)[lungs])
    (box,) = ndimage.find_objects(lungs.astype(np.uint8))
    kept, under_rib = measure_nodule_contrast(pair, result, model, nodules)
    return {
        "source": _get_source(case),
        "rib_removal": rib_removal(truth, result, radiograph, lungs),
        "rib_removal_untoned": rib_removal(pair.registered, result, radiograph, lungs),
        "rib_removal_blur": rib_removal(
            truth, ndimage.gaussian_filter(radiograph, 2), radiograph, lungs
        ),
        "psnr": psnr(truth[lungs], result[lungs]),
        "psnr_film": psnr(truth[lungs], radiograph[lungs]),
        "ssim": ssim(truth[box], result[box]),
        "ssim_film": ssim(truth[box], radiograph[box]),
        "nodule_kept": kept.mean(),
        "nodule_kept_under_rib": kept[under_rib].mean() if under_rib.any() else np.nan,
        "nodule_kept_lowest": kept.min(),
        "nodule_kept_highest": kept.max(),
        "nodules_under_rib": int(under_rib.sum()),
    }


def measure_nodule_contrast(
    pair: Pair, result: Image, model: ModelLike, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Insert nodules one at a time; return the contrast each keeps, and whether bone covers it."""
    radiograph, lungs = pair.radiograph, pair.lungs
    lung_width = np.ptp(np.flatnonzero(lungs.any(axis=0)))
    diameter = NODULE_MM / FRAME_SPACING_MM * lung_width / LUNG_SPAN
    contrast = solid_contrast(radiograph, lungs, NODULE_MM)
    positions = np.argwhere(ndimage.distance_transform_edt(lungs) > diameter / 2)
    bone = remove_background(radiograph - pair.soft_tissue)

    kept, under_rib = [], []
    for index, (row, col) in enumerate(np.random.default_rng(0).choice(positions, count)):
        # Alternate between a sharp and an ill-defined margin.
        nodule = SyntheticNodule(row, col, diameter, contrast, falloff=(0.5, 1.5)[index % 2])
        inserted = plant_nodule(radiograph, nodule)
        change = suppress_ribs(inserted, lungs=lungs, model=model) - result
        kept.append(contrast_kept(inserted - radiograph, change))
        under_rib.append(np.vdot(nodule_shadow(radiograph.shape, nodule), bone) > 0)
    return np.array(kept), np.array(under_rib)


def summarize_table(table: pandas.DataFrame) -> str:
    """Return the mean scores over all pairs, over each source, and over the held-out patients."""
    groups = {
        "all": table,
        **dict(list(table.groupby("source"))),
        "held out": table[table.held_out],
    }
    scores = [name for name in table if name.startswith(("rib_", "psnr", "ssim", "nodule_"))]
    extremes = {"nodule_kept_lowest": "min", "nodule_kept_highest": "max"}
    statistics = {name: extremes.get(name, "mean") for name in scores}
    means = {
        f"{name} ({len(group)})": group.agg(statistics).astype(float)
        for name, group in groups.items()
        if len(group)
    }
    return str(pandas.DataFrame(means).round(3).to_string())


def _get_source(case: Case) -> str:
    return case.name.rpartition("_")[0] or case.folder.resolve().name


def _select_unseen_cases(cases: list[Case], model: Path | None) -> list[Case]:
    training_patients = set(load_model("ribs", model).card.patients)
    unseen = [case for case in cases if case.patient not in training_patients]
    if not unseen:
        raise ValueError(
            "The model was trained on all of these patients, so their scores would be biased. "
            "Cross-validate with --folds 5, which trains five networks."
        )
    if len(unseen) < len(cases):
        print(f"Left out {len(cases) - len(unseen)} pairs that the model was trained on.")
    return unseen


if __name__ == "__main__":
    run_experiment(create_parser(), score_cohort, summarize_table)
