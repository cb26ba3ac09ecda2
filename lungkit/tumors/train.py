"""Fit the weights of "kmeans-watershed" on the patients who are not held out."""

from argparse import ArgumentParser
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage as ndi
from scipy.linalg import block_diag
from scipy.optimize import minimize
from tqdm import tqdm

from lungkit.cohorts import Cohort, load_cohort, patient_folds
from lungkit.cohorts.clicks import central_click, off_center_click
from lungkit.cohorts.runner import read_cases
from lungkit.data import (
    Case,
    Floats,
    Image,
    Mask,
    ModelCard,
    fit_shape,
    resize,
    resize_mask,
    save_model,
)
from lungkit.metrics import dice
from lungkit.tumors.framing import frame_slice
from lungkit.tumors.proposals import measure, prepare, propose
from lungkit.tumors.rays import cast_rays
from lungkit.tumors.search import (
    FOLD_COUNT,
    SPECIFICITY_FEATURE_COUNT,
    Weights,
    find_candidates,
    find_organ,
)

MIN_PATIENT_COUNT = 3
TUMOR_CLEARANCE = 3  # slices from the nearest tumor, for a slice to count as tumor-free
PATCH_SIZE = 48
OUTLINE_PENALTY, SEARCH_PENALTY = 4e-4, 3e-4
EMPTY_REWARD = 0.7  # the Dice that an empty mask earns in a healthy slice
FALSE_POSITIVE_RATE = 0.15  # of the healthy training slices, at the detection threshold
# These two apply if there is no healthy training slice.
TUMOR_ONLY_PENALTY, MISS_RATE = 1e-3, 0.05


class RankingProblem(NamedTuple):
    """The options of one choice, each with a column of `features` and an entry of `rewards`."""

    features: Floats
    rewards: Floats


@dataclass(frozen=True)
class Example:
    """A prepared slice, with the proposals of a few simulated clicks if it has a tumor."""

    patient: str
    image: Image
    tumor: Mask
    organ: Mask
    click_problems: list[RankingProblem]


def add_options(parser: ArgumentParser) -> None:
    """Add this task's command-line options."""
    parser.add_argument(
        "--healthy", nargs="+", default=[], metavar="COHORT", help="cohorts without any tumor"
    )


def train(cohorts: list[Cohort], *, out: Path, seed: int, healthy: Sequence[str] = ()) -> None:
    """Fit on the cohorts' patients who are not held out, and write the model to `out`."""
    rng, healthy_cohorts = np.random.default_rng(seed), [*map(load_cohort, healthy)]
    slices = []
    for group, is_healthy in (cohorts, False), (healthy_cohorts, True):
        read = partial(_read_framed_slices, is_healthy=is_healthy)
        for case, pairs in read_cases(read, select_training_cases(group, is_healthy)).items():
            slices += [(case.patient, pixels, tumor) for pixels, tumor in pairs]
    tumor_patients = {patient for patient, _, tumor in slices if tumor.any()}
    validate_patient_count(tumor_patients)
    examples = [
        make_example(patient, pixels, tumor, rng)
        for patient, pixels, tumor in tqdm(slices, unit="slice", disable=None)
    ]
    tumor_count = sum(example.tumor.any() for example in examples)
    healthy_count = len(examples) - tumor_count
    names = ", ".join(cohort.name for cohort in cohorts + healthy_cohorts)
    arguments = format_cohort_arguments({"": cohorts, "--healthy": healthy_cohorts})
    card = ModelCard(
        kind="tumor",
        data=f"{tumor_count} slices with a tumor and {healthy_count} without, from {names}",
        command=f"lungkit train tumor{arguments} --seed {seed}",
        patients=sorted({example.patient for example in examples}),
        settings={"outline_penalty": OUTLINE_PENALTY, "search_penalty": SEARCH_PENALTY},
    )
    labels = [patient in tumor_patients for patient in card.patients]
    folds = patient_folds(card.patients, FOLD_COUNT, labels=labels, rng=seed)
    fold_by_patient = dict(zip(card.patients, folds, strict=True))
    # One fit on all patients, then one without each fold, so that training patients can be scored.
    fits = [
        asdict(fit_weights([each for each in examples if fold_by_patient[each.patient] != fold]))
        for fold in tqdm([None, *range(FOLD_COUNT)], unit="fit", disable=None)
    ]
    arrays = {name: np.array([fit[name] for fit in fits]) for name in fits[0]}
    save_model(out, arrays | {"folds": folds}, card)


def select_training_cases(cohorts: Sequence[Cohort], is_healthy: bool) -> list[Case]:
    """Return the cases that are not held out and have a mask, which a healthy one does not need."""
    cases = [case for cohort in cohorts for case in cohort if not case.held_out]
    return [case for case in cases if is_healthy or case.has("masks")]


def read_labeled_slices(case: Case, is_healthy: bool) -> tuple[Image, Mask]:
    """Return a case's labeled slices and their tumor masks, each as (slice, row, col)."""
    volume = case.read_volume()
    # A case that names its slice may be labeled in that slice alone.
    indices = [int(case.info["slice"])] if "slice" in case.info else [*range(volume.count())]
    pixels = np.array([volume.scan(index).pixels for index in indices])
    masks = np.zeros(pixels.shape) if is_healthy else case.read_volume("masks").values[indices]
    return pixels, masks > 0


def validate_patient_count(tumor_patients: Collection[str]) -> None:
    """Raise ValueError if too few training patients have a tumor mask."""
    if len(tumor_patients) < MIN_PATIENT_COUNT:
        raise ValueError(
            f"Training needs tumor masks of at least {MIN_PATIENT_COUNT} patients who are not "
            f"held out; found {len(tumor_patients)}."
        )


def format_cohort_arguments(cohorts_by_option: Mapping[str, Sequence[Cohort]]) -> str:
    """Return the cohorts as they stand in the command on a model's card."""
    return " ".join(
        " ".join([option, *(f"DATA/{cohort.name}" for cohort in cohorts)])
        for option, cohorts in cohorts_by_option.items()
        if cohorts
    )


def _read_framed_slices(case: Case, is_healthy: bool) -> list[tuple[Image, Mask]]:
    """Return the slice with the most tumor and the tumor-free ones, with their masks."""
    pixels, masks = read_labeled_slices(case, is_healthy)
    areas = masks.sum(axis=(1, 2))
    is_used = ndi.maximum_filter1d(areas, 2 * TUMOR_CLEARANCE - 1) == 0
    is_used[areas.argmax()] = True  # only this one, so that large tumors do not dominate
    frames = map(frame_slice, pixels[is_used])
    return [
        (frame.pixels, frame.cover(mask))
        for frame, mask in zip(frames, masks[is_used], strict=True)
    ]


def make_example(patient: str, pixels: Image, tumor: Mask, rng: np.random.Generator) -> Example:
    """Return a framed slice with its organ mask and the proposals of its simulated clicks."""
    image, organ, clicks = prepare(pixels), find_organ(pixels), []
    if tumor.any():
        # A skull-stripped brain is a bright blob with a sharp edge: a hard negative.
        stripped = prepare(pixels * (organ | tumor))
        clicks = [
            _build_ranking_problem(image, tumor, central_click(tumor)),
            _build_ranking_problem(image, tumor, off_center_click(tumor, rng=rng)),
            _build_ranking_problem(stripped, tumor, central_click(tumor)),
        ]
        patch, mask = _crop_coarse_patch(pixels, tumor, rng)
        if mask.any():
            clicks.append(_build_ranking_problem(prepare(patch), mask, central_click(mask)))
    return Example(patient, image, tumor, organ, clicks)


def fit_weights(examples: list[Example]) -> Weights:
    """Fit the proposal weights, and then the search weights and threshold that depend on them."""
    clicks = [click for example in examples for click in example.click_problems]
    outline = fit_ranking(clicks, penalty=OUTLINE_PENALTY)
    with_tumor: list[RankingProblem] = []
    healthy: list[RankingProblem] = []
    for example in examples:
        candidates, features = find_candidates(example.image, example.organ, outline)
        if candidates:
            rewards = np.array([dice(example.tumor, each.mask) for each in candidates])
            problem = RankingProblem(np.array(list(features.values())), rewards)
            (with_tumor if example.click_problems else healthy).append(problem)
    if healthy:
        search = _fit_search(with_tumor, healthy)
        best_scores = [(search @ each.features).max() for each in healthy]
        return Weights(outline, search, float(np.quantile(best_scores, 1 - FALSE_POSITIVE_RATE)))
    problems = [
        RankingProblem(features[:-SPECIFICITY_FEATURE_COUNT], rewards)
        for features, rewards in with_tumor
    ]
    search = fit_ranking(problems, penalty=TUMOR_ONLY_PENALTY)
    search = np.pad(search, (0, SPECIFICITY_FEATURE_COUNT))
    best_scores = [(search @ each.features).max() for each in with_tumor]
    return Weights(outline, search, float(np.quantile(best_scores, MISS_RATE)))


def fit_ranking(problems: Sequence[RankingProblem], *, penalty: float) -> Floats:
    """Return the weights that maximize the expected reward of a softmax choice.

    An option is chosen with a probability proportional to ``exp(weights @ features)``. `penalty`
    is the L2 penalty on the weights of the standardized features.
    """
    if not problems:
        raise ValueError("problems is empty: no case produced a candidate.")
    features = np.hstack([problem.features for problem in problems])
    scale = features.std(axis=1) + 1e-6
    features = features / scale[:, None]
    rewards = np.concatenate([problem.rewards for problem in problems])
    sizes = np.array([len(problem.rewards) for problem in problems])

    def reduce_per_problem(operation: np.ufunc, values: Floats) -> Floats:
        return np.repeat(operation.reduceat(values, np.cumsum(sizes) - sizes), sizes)

    def compute_loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
        scores = weights @ features
        probability = np.exp(scores - reduce_per_problem(np.maximum, scores))
        probability /= reduce_per_problem(np.add, probability)
        advantage = rewards - reduce_per_problem(np.add, probability * rewards)
        loss = penalty * weights @ weights - probability @ rewards / len(problems)
        return loss, 2 * penalty * weights - features @ (probability * advantage) / len(problems)

    best = minimize(compute_loss_and_gradient, np.zeros(len(features)), jac=True, method="L-BFGS-B")
    return np.asarray(best.x / scale)


def _fit_search(with_tumor: list[RankingProblem], healthy: list[RankingProblem]) -> Floats:
    """Rank each slice's candidates together with one more option, the empty mask."""
    mean = np.hstack([each.features for each in with_tumor + healthy]).mean(axis=1, keepdims=True)
    problems = [
        # An additional feature is 1 for the empty mask alone.
        RankingProblem(block_diag(features - mean, 1), np.append(rewards, empty_reward))
        for group, empty_reward in ((with_tumor, 0), (healthy, EMPTY_REWARD))
        for features, rewards in group
    ]
    return fit_ranking(problems, penalty=SEARCH_PENALTY)[:-1]


def _build_ranking_problem(image: Image, tumor: Mask, point: tuple[int, int]) -> RankingProblem:
    """Return the features of the proposals around `point`, with each one's Dice as its reward."""
    proposals = propose(cast_rays(image, point))
    rays, steps = proposals.rays, proposals.steps
    overlap = rays.area(steps, cast_rays(tumor.astype(np.float32), point).intensities)
    features = np.array(list(measure(proposals).values()), np.float64)
    return RankingProblem(features, 2 * overlap / (rays.area(steps) + tumor.sum()))


def _crop_coarse_patch(pixels: Image, tumor: Mask, rng: np.random.Generator) -> tuple[Image, Mask]:
    """Downsample and crop around the tumor, so that the weights do not rely on a whole head."""
    scale = rng.uniform(0.3, 0.6)
    shape = fit_shape(pixels.shape, max(round(scale * max(pixels.shape)), PATCH_SIZE))
    center = np.argwhere(tumor).mean(axis=0) * shape / pixels.shape + rng.uniform(-8, 8, 2)
    top, left = np.maximum(center - PATCH_SIZE / 2, 0).astype(int)
    box = np.s_[top : top + PATCH_SIZE, left : left + PATCH_SIZE]
    return resize(pixels, shape)[box], resize_mask(tumor, shape)[box]
