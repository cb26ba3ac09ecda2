"""Score the nodule detector by FROC on radiographs listed in nodules.csv or JSRT's CLNDAT_EN.txt.

A patient that the model was trained on is scored by the network and the SVM that left them out.
Every nodule counts, also on a radiograph that the detector refuses.
"""

from argparse import ArgumentParser
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np
import pandas

from experiments.command import run_experiment, score_cases
from lungkit.cohorts import Cohort
from lungkit.cohorts.failures import Failure, try_call
from lungkit.cohorts.marks import get_pixel_size_mm, marks_curve
from lungkit.cohorts.runner import Row
from lungkit.data import Case, load_model
from lungkit.data.nodule_lists import TrueNodule, read_nodules
from lungkit.metrics.froc import (
    FrocCurve,
    ImageOutcome,
    compute_distances,
    froc,
    sensitivity_interval,
)
from lungkit.nodules import (
    FEATURES,
    Examination,
    PreparedRadiograph,
    load_detector,
    prepare_chest,
    tables,
    train,
)

PROCESSING: dict[str, Callable[..., Any]] = {
    "sharpen": train.sharpen_image,
    "clahe": train.apply_clahe,
}
SCORE_COLUMNS = {"network": "score", "features": "feature_score"}
RATES, PUBLISHED_RATES = (0.25, 0.5, 2), (2, 5)  # false positives per image


def score_cohort(
    cohort: Cohort,
    *,
    jobs: int | None,
    model: Path | None = None,
    svm_folds: int | None = None,
    rib_weight: float = 1.0,
    normal: str | None = None,
    processing: str | None = None,
    features: bool = False,
) -> pandas.DataFrame:
    """Return a row for each candidate and each true nodule."""
    cases = cohort.where(lambda case: fnmatch(case.name, normal or "*"))
    if not cases:
        raise ValueError(f"No case of {cohort.name} has a name like {normal!r}.")
    nodules = {} if normal else read_nodules(cohort.folder, cases)
    listed = {case: nodules.get(case.name, []) for case in cases}
    if svm_folds is not None:
        settings = train.Settings(steps=0, folds=svm_folds, rib_weight=rib_weight)
        prepared = train.prepare_cases(listed, settings, jobs)
        whole, seen = train.fit_detector(*prepared, settings, jobs)[0], set()
    elif rib_weight != 1:
        raise ValueError("--rib-weight needs --svm-folds.")
    else:
        whole, seen = load_detector(model), set(load_model("nodules", model).card.patients)

    def score_case(case: Case) -> list[Row]:
        scan, detector = case.read_scan(), whole.blind_to(case.patient)
        split = "trained on" if case.patient in seen else "unseen"
        split = split if detector is whole else "cross-validated"
        pixels = PROCESSING[processing](scan.pixels) if processing else scan.pixels
        chest = try_call(
            lambda: prepare_chest(pixels, scan.spacing_mm, rib_weight=detector.rib_weight)
        )
        if isinstance(chest, Failure):
            pixel_mm = get_pixel_size_mm(pixels.shape, scan.spacing_mm)
            rows: list[Row] = [{"kind": "refused", "miss": str(chest)}]
            rows += [
                make_nodule_row(tables.convert_to_mm(n, pixels.shape, pixel_mm))
                for n in listed[case]
            ]
        else:
            rows = []
            for method in SCORE_COLUMNS if detector.networks else ["features"]:
                rows += make_candidate_rows(detector.examine(chest, method), method, features)
            for nodule in listed[case]:
                rows.append(
                    locate_nodule(tables.convert_to_mm(nodule, pixels.shape, chest.pixel_mm), chest)
                )
        return [{"split": split, **row} for row in rows]

    return score_cases(score_case, cases, jobs=jobs)


def make_candidate_rows(exam: Examination, method: str, with_features: bool) -> list[Row]:
    """Return a row for each candidate of `exam`."""
    columns: dict[str, Any] = {"kind": "candidate"}
    if with_features and method == "features":
        rounded = np.char.mod("%.2g", exam.features.T.round(3) + 0)  # keeps the table small
        columns |= dict(zip(FEATURES, rounded.astype(float), strict=True))
    prefix = "mark_" if method == "network" else ""
    geometry = {"row": exam.centers[:, 0], "col": exam.centers[:, 1], "diameter": exam.diameters}
    columns |= {prefix + name: values.round(1) for name, values in geometry.items()}
    columns[SCORE_COLUMNS[method]] = exam.scores.round(3)
    if exam.network_scores is not None:
        columns["network_score"] = exam.network_scores[*exam.centers.astype(int).T].round(3)
    return list(pandas.DataFrame(columns).to_dict("records"))  # type: ignore[arg-type]


def locate_nodule(nodule: TrueNodule, chest: PreparedRadiograph) -> Row:
    """Return a nodule's row. The lung mask decides `in_lung_fields` where the list does not."""
    distances = compute_distances(np.argwhere(chest.lungs), (nodule.row, nodule.col))
    if nodule.in_lung_fields is None:
        nodule = replace(nodule, in_lung_fields=bool(distances.min() <= 0.5**0.5))
    # The probability that a random detection in the lungs is a hit by the published rule.
    return make_nodule_row(nodule) | {
        "chance_25mm": np.mean(distances <= tables.PUBLISHED_MM).round(4)
    }


def make_nodule_row(nodule: TrueNodule) -> Row:
    """Return the row of a true nodule that is given in mm."""
    in_fields = float(nodule.in_lung_fields is not False)  # a refused radiograph has no lung mask
    box = nodule.box or (np.nan, np.nan)
    values = (
        nodule.row,
        nodule.col,
        nodule.diameter_mm,
        nodule.subtlety,
        in_fields,
        *box,
        nodule.kind,
    )
    return {"kind": "nodule", **dict(zip(tables.TRUTH_COLUMNS, values, strict=True))}


def summarize_table(table: pandas.DataFrame) -> str:
    """Return the figures. Patients that a model was trained on are reported separately."""
    is_seen = table["split"] == "trained on"
    groups = {
        "Patients scored by a model that was not trained on them": table[~is_seen],
        "Patients that the model was TRAINED ON, whose figures are too high": table[is_seen],
    }
    reports = [_format_report(title, rows) for title, rows in groups.items() if len(rows)]
    return "\n\n".join("\n".join(lines) for lines in reports)


def _format_report(title: str, table: pandas.DataFrame) -> Iterator[str]:
    nodules, refused_count = table[table["kind"] == "nodule"], (table["kind"] == "refused").sum()
    yield f"{title}: {table['case'].nunique()} radiographs, {len(nodules)} nodules."
    yield f"Refused radiographs, whose nodules count as missed: {refused_count}."
    subsets: dict[str, tuple[pandas.DataFrame, Any]] = {"all nodules": (table, bool)}
    if "type" in table and nodules["type"].nunique() > 1:
        for kind in nodules["type"].unique():
            subsets[f"type {kind}"] = table, lambda nodule, kind=kind: nodule.kind == kind
    if "in_lung_fields" in table and (nodules["in_lung_fields"] == 0).any():
        subsets["hidden"] = table, lambda nodule: not nodule.in_lung_fields
    if nodules["held_out"].nunique() > 1:
        subsets["held-out third"] = table[table["held_out"]], bool
    for method, column in SCORE_COLUMNS.items():
        if column not in table:
            continue
        sensitivity, rate = tables.table_curve(table, column).point_at(0)
        yield f"\nMethod {method}. The default threshold gives {rate:.2f} FP per image."
        if nodules.empty:
            continue
        yield f"Its sensitivity is {sensitivity:.2f}. With 95% intervals, by FP per image:"
        for name, (rows, counts) in subsets.items():
            yield _format_line(name, tables.film_outcomes(rows, column, counts), marks_curve, RATES)
        if outcomes := tables.table_outcomes(table, column):
            yield _format_line("published protocol", outcomes, froc, PUBLISHED_RATES)


def _format_line(
    name: str, outcomes: list[ImageOutcome], curve: Callable[..., FrocCurve], rates: Sequence[float]
) -> str:
    line = f"  {name}, {sum(len(outcome.nodule_scores) for outcome in outcomes)}".ljust(28)
    for rate in rates:
        low, high = sensitivity_interval(outcomes, rate, curve=curve)
        line += f"{rate:5g}: {curve(outcomes).sensitivity_at(rate):.2f} ({low:.2f}-{high:.2f})"
    return line


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--model", type=Path, help="a model from `lungkit train nodules`")
    source.add_argument("--svm-folds", type=int, help="cross-validate the SVM on this cohort")
    parser.add_argument("--rib-weight", type=float, default=1.0, help="0 leaves the ribs in")
    parser.add_argument("--normal", metavar="PATTERN", help="score the matching cases, as normal")
    parser.add_argument("--processing", choices=PROCESSING, help="apply this to each radiograph")
    parser.add_argument("--features", action="store_true", help="keep the sixty feature columns")
    run_experiment(parser, score_cohort, summarize_table)
