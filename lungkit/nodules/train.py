"""Train the nodule detector on radiographs listed in nodules.csv or JSRT's CLNDAT_EN.txt.

A radiograph that the list does not name counts as normal. Cross-validation by patient gives the
scores and the default threshold. The detector that is written averages the folds' networks.
"""

import zlib
from argparse import ArgumentParser
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from joblib import Parallel, delayed
from numpy.typing import NDArray
from skimage.exposure import equalize_adapthist
from torch import Tensor
from torch.nn import functional

from lungkit.cohorts import Cohort, patient_folds
from lungkit.cohorts.failures import call_or_default
from lungkit.cohorts.runner import read_cases
from lungkit.data import Case, Image, ModelCard, save_model
from lungkit.data.nodule_lists import TrueNodule, read_nodules
from lungkit.filters import blur
from lungkit.metrics.froc import SUMMARY_RATES, FrocCurve, ImageOutcome, froc
from lungkit.networks import enable_mixed_precision, get_training_device, train_network
from lungkit.nodules.batches import Batch, LabeledChest, PatchSampler
from lungkit.nodules.candidates import find_candidates
from lungkit.nodules.chest import PreparedRadiograph, prepare_chest
from lungkit.nodules.classifier import NoduleClassifier
from lungkit.nodules.detector import Examination, NoduleDetector
from lungkit.nodules.network import TYPICAL_DIAMETER_MM, NoduleNet
from lungkit.nodules.tables import LabeledCandidates, convert_to_mm, examples

DEFAULT_RATE = 2.0  # false positives per image at a threshold of 0


@dataclass(frozen=True)
class Settings:
    """The training options. `add_options` describes those that the command line sets."""

    seed: int = 0
    steps: int = 7000
    folds: int = 3
    rib_weight: float = 1.0

    def __post_init__(self) -> None:
        minima = {"steps": 0, "folds": 2, "rib_weight": 0}
        for name, minimum in minima.items():
            if not minimum <= getattr(self, name) < np.inf:
                raise ValueError(f"{name} must be at least {minimum}, got {getattr(self, name)}.")


@dataclass(frozen=True, eq=False)
class TrainingCase:
    """A prepared radiograph, the SVM's examples from it, and the copies that train the networks."""

    chest: PreparedRadiograph
    candidates: LabeledCandidates
    copies: list[LabeledChest]


def add_options(parser: ArgumentParser) -> None:
    """Add this task's command-line options."""
    descriptions = {
        "steps": "batches per network; 0 fits the paper's SVM alone",
        "folds": "cross-validation folds",
        "rib_weight": "0 leaves the ribs in",
    }
    for name, description in descriptions.items():
        default, text = getattr(Settings, name), f"{description} (default: %(default)s)"
        parser.add_argument(
            f"--{name.replace('_', '-')}", type=type(default), default=default, help=text
        )
    text = "do not train on the held-out third of these cohorts, given by name"
    parser.add_argument("--hold-out", nargs="+", default=(), metavar="COHORT", help=text)
    parser.add_argument("--jobs", type=int, default=-1, help="processes (default: one per core)")


def train(
    cohorts: list[Cohort],
    *,
    out: Path,
    hold_out: Sequence[str] = (),
    jobs: int | None = -1,
    **options: Any,
) -> None:
    """Train on `cohorts` and write the model to `out`. `options` are fields of `Settings`."""
    settings, names = Settings(**options), [cohort.name for cohort in cohorts]
    cases, folds = prepare_cases(list_nodules(cohorts, hold_out), settings, jobs)
    detector, curves = fit_detector(cases, folds, settings, jobs)

    arguments = [f"DATA/{name}" for name in names]
    arguments += [f"--{name.replace('_', '-')} {value}" for name, value in options.items()]
    if hold_out:
        arguments += ["--hold-out", *hold_out]
    scores = {
        f"{method}, cross-validated, at {rate:g} FP per image": round(curve.sensitivity_at(rate), 3)
        for method, curve in curves.items()
        for rate in SUMMARY_RATES[:4]
    }
    arrays, stored = detector.to_model()
    card = ModelCard(
        kind="nodules",
        data=f"Chest radiographs of {len(detector.folds)} patients from {' and '.join(names)}",
        command=f"lungkit train nodules {' '.join(arguments)}",
        scores=scores,
        patients=sorted(detector.folds),
        settings=stored,
    )
    save_model(out, arrays, card)
    print("\n".join(f"{name}: {score}" for name, score in scores.items()))


def list_nodules(
    cohorts: list[Cohort], hold_out: Sequence[str] = ()
) -> dict[Case, list[TrueNodule]]:
    """Return the nodules of each case, without the held-out third of the cohorts in `hold_out`."""
    names = [cohort.name for cohort in cohorts]
    if unknown := set(hold_out) - set(names):
        raise ValueError(f"--hold-out takes some of {', '.join(names)}, got {min(unknown)}.")
    listed: dict[Case, list[TrueNodule]] = {}
    for cohort in cohorts:
        nodules = read_nodules(cohort.folder, cohort)
        used = cohort.where(held_out=False) if cohort.name in hold_out else cohort
        listed |= {case: nodules[case.name] for case in used}
    return listed


def prepare_cases(
    listed: dict[Case, list[TrueNodule]], settings: Settings, jobs: int | None
) -> tuple[list[TrainingCase], NDArray[np.intp]]:
    """Return the usable cases and their folds."""
    _validate_nodule_count(listed, list(listed), settings.folds)
    prepared = read_cases(
        lambda case: prepare_case(case, listed[case], settings),
        list(listed),
        jobs=jobs,
    )
    _validate_nodule_count(listed, list(prepared), settings.folds)
    patients = [case.patient for case in prepared]
    strata = [f"{case.folder} {bool(listed[case])}" for case in prepared]
    folds = patient_folds(patients, settings.folds, labels=strata, rng=settings.seed)
    return list(prepared.values()), folds


def prepare_case(case: Case, listed: Sequence[TrueNodule], settings: Settings) -> TrainingCase:
    """Run the steps that do not learn from nodules."""
    scan, rng = case.read_scan(), np.random.default_rng(zlib.crc32(case.name.encode()))
    prepare = partial(prepare_chest, spacing_mm=scan.spacing_mm, rib_weight=settings.rib_weight)

    def convert_nodules(chest: PreparedRadiograph) -> list[TrueNodule]:
        return [convert_to_mm(nodule, scan.pixels.shape, chest.pixel_mm) for nodule in listed]

    chest = prepare(scan.pixels)
    copies = [LabeledChest(chest, convert_nodules(chest))]
    if settings.steps and rng.random() < 0.5:  # half are also shown after processing
        processed = call_or_default(None, prepare, process_randomly(scan.pixels, rng))
        if processed:
            copies.append(LabeledChest(processed, convert_nodules(processed)))
    measured = Examination.of(chest, find_candidates(chest))
    columns = measured.centers, measured.outlines.diameters, measured.features
    return TrainingCase(chest, LabeledCandidates(case.patient, *columns, copies[0].nodules), copies)


def fit_detector(
    cases: list[TrainingCase], folds: NDArray[np.intp], settings: Settings, jobs: int | None
) -> tuple[NoduleDetector, dict[str, FrocCurve]]:
    """Fit a network and an SVM without each fold. Also return each method's FROC curve."""
    subsets = [list(compress(cases, folds != fold)) for fold in range(settings.folds)]
    svms = []
    for subset in (cases, *subsets):
        features, labels = examples([case.candidates for case in subset])
        svms.append(NoduleClassifier(n_features=15, C=1.0, gamma=0.3).fit(features, labels))
    networks = Parallel(jobs)(
        delayed(fit_network)(
            [copy for case in subset for copy in case.copies],
            settings.steps,
            100 * settings.seed + fold,
        )
        for fold, subset in enumerate(subsets if settings.steps else [])
    )
    by_patient = {case.candidates.patient: int(k) for case, k in zip(cases, folds, strict=True)}
    detector = NoduleDetector(networks, svms[0], settings.rib_weight, by_patient, svms[1:])

    def cross_validate(method: str) -> FrocCurve:
        return froc([score_case(case, detector, method) for case in cases], normal_only=True)

    curves = {"features": cross_validate("features")}
    for svm in svms:
        svm.offset = -_get_default_threshold(curves["features"])
    if networks:  # their scores include the SVM's, so its offset is set first
        curves["network"] = cross_validate("network")
    for network in networks:
        network.shift_scores(-_get_default_threshold(curves["network"]))
    return detector, curves


def score_case(case: TrainingCase, detector: NoduleDetector, method: str) -> ImageOutcome:
    """Match the detections of one method with the case's nodules, leaving out its fold."""
    candidates, detector = case.candidates, detector.blind_to(case.candidates.patient)
    if method == "features":
        return candidates.outcome(
            detector.feature_classifier.decision_function(candidates.features)
        )
    exam = detector.examine(case.chest)
    return replace(candidates, points=exam.centers, diameters=exam.diameters).outcome(exam.scores)


def fit_network(cases: Sequence[LabeledChest], steps: int, seed: int) -> NoduleNet:
    """Train one network on the cases' real nodules and on inserted ones."""
    device = get_training_device()
    torch.manual_seed(seed)
    network: NoduleNet = NoduleNet().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    sampler = PatchSampler(cases, device, seed)

    def compute_batch_loss() -> Tensor:
        batch = sampler.draw()
        with enable_mixed_precision(device):
            maps = network(batch.images, batch.positions).float()
        sampler.mine(batch, maps[:, 0].detach())
        return compute_loss(maps, batch)

    train_network(network, compute_batch_loss, steps=steps, learning_rate=6e-3, weight_decay=0.15)
    return network.cpu()


def compute_loss(maps: Tensor, batch: Batch) -> Tensor:
    """Return the cross-entropy of the scores plus the error of the known diameters."""
    scores, log_sizes = maps.unbind(dim=1)
    positive_loss = 4 * batch.centers * functional.softplus(-scores)
    negative_loss = batch.negatives * functional.softplus(scores)
    diameters = batch.diameters.clamp(min=1)
    size_error = (log_sizes - (diameters / TYPICAL_DIAMETER_MM).log()).abs()
    # Dividing by the diameter keeps a mass's many cells from outweighing the small nodules.
    size_weight = (batch.diameters > 0) * 8 / diameters
    loss: Tensor = (positive_loss + negative_loss + size_weight * size_error).mean()
    return loss


def sharpen_image(image: Image, amount: float = 1.5, sigma: float = 4.0) -> Image:
    """Apply unsharp masking. `sigma` is in the pixels of an image whose longer side is 512."""
    blurred = blur(image, sigma * max(image.shape) / 512)
    return np.clip(image + np.float32(amount) * (image - blurred), 0, 1)


def apply_clahe(image: Image, clip_limit: float = 0.01) -> Image:
    """Apply contrast-limited adaptive histogram equalization."""
    return np.asarray(equalize_adapthist(image, clip_limit=clip_limit), np.float32)


def process_randomly(image: Image, rng: np.random.Generator) -> Image:
    """Apply a random gamma, and then sharpening or CLAHE, as X-ray units and web sites do."""
    image = image ** np.float32(rng.uniform(0.7, 1.4))
    if rng.random() < 0.4:
        return sharpen_image(image, amount=rng.uniform(0.5, 2.5), sigma=rng.uniform(2, 10))
    return apply_clahe(image, clip_limit=rng.uniform(0.005, 0.02))


def _get_default_threshold(curve: FrocCurve) -> float:
    return float(np.nan_to_num(curve.threshold_at(DEFAULT_RATE), posinf=0))


def _validate_nodule_count(
    listed: dict[Case, list[TrueNodule]], cases: list[Case], minimum: int
) -> None:
    if (count := len({case.patient for case in cases if listed[case]})) < minimum:
        raise ValueError(f"Training needs at least {minimum} patients with a nodule, got {count}.")
