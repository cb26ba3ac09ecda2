"""Train the tumor U-Net on slices or volumes with masks. A third of the patients is held out."""

from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lungkit.anatomy import WORKING_SIZE, brain_mask
from lungkit.cohorts import Cohort, load_cohort
from lungkit.cohorts.runner import read_cases
from lungkit.data import Case, ModelCard, load_model, save_model
from lungkit.networks import (
    compute_overlap_loss,
    enable_mixed_precision,
    get_training_device,
    train_network,
    weights_to_arrays,
)
from lungkit.tumors import unet
from lungkit.tumors.augmentation import augment_intensity
from lungkit.tumors.framing import frame_slice
from lungkit.tumors.train import (
    format_cohort_arguments,
    read_labeled_slices,
    select_training_cases,
    validate_patient_count,
)
from lungkit.tumors.unet_batches import VIEW_SIZE, Examples, SliceSampler, Stack, add_corrections

SETTINGS = unet.Settings(
    channel_count=9,
    widths=(16, 32, 64, 96),
    view_size=VIEW_SIZE,
    zooms=((0.9, 0.9), (-1.15, 1.15)),
    threshold=0.5,
    min_agreement=0.6,
    search_view_count=1,
)
STEPS, LEARNING_RATE = 1800, 3e-3
MIN_CORRELATION = 0.7  # between consecutive cases of a patient, to count as neighboring slices
SKULL_STRIP_INTERVAL = 6  # one stack in this many is also shown without its skull
MR_FIELDS, MR_STRIDES = (0.2, 0.72), (1, 1, 1, 2)
CT_FIELDS, CT_STRIDES = (0.12, 0.9), (1, 1, 1, 2, 3, 5)  # long strides imitate thick slices
# Examples per batch.
SEARCH_COUNTS = 22, 10  # with a tumor, and without
CLICK_COUNTS, PROPAGATION_COUNTS = (18, 8), (8, 10)  # of brain MR, and of CT
CORRECTION_COUNT = 16


def add_options(parser: ArgumentParser) -> None:
    """Add this task's command-line options."""
    for name, description in ("healthy", "without any tumor"), ("ct", "of isotropic CT volumes"):
        parser.add_argument(
            f"--{name}", nargs="+", default=[], metavar="COHORT", help=f"cohorts {description}"
        )
    parser.add_argument("--start", type=Path, metavar="FILE", help="a model to continue training")
    parser.add_argument("--steps", type=int, default=STEPS, help="batches (default: %(default)s)")


def train(
    cohorts: list[Cohort],
    *,
    out: Path,
    seed: int,
    healthy: Sequence[str] = (),
    ct: Sequence[str] = (),
    start: Path | None = None,
    steps: int = STEPS,
) -> None:
    """Train on the cohorts' patients who are not held out, and write the model to `out`."""
    torch.manual_seed(seed)
    network, earlier_patients = unet.TumorNetwork(asdict(SETTINGS)), []
    if start:
        copy_weights(unet.load_tumor_network(start), network)
        earlier_patients = load_model("tumor_unet", start).card.patients
    groups = {
        "": cohorts,
        "--healthy": [*map(load_cohort, healthy)],
        "--ct": [*map(load_cohort, ct)],
    }
    brain = read_stacks(cohorts) + read_stacks(groups["--healthy"], is_healthy=True)
    cubes = read_stacks(groups["--ct"], is_ct=True)
    validate_patient_count({stack.patient for stack in brain if stack.masks.any()})
    arguments = format_cohort_arguments(groups)
    if start:
        arguments += f" --start {start.name}"
    names = ", ".join(cohort.name for group in groups.values() for cohort in group)
    card = ModelCard(
        kind="tumor_unet",
        data=f"{sum(len(s.pixels) for s in brain)} slices and {len(cubes)} CT volumes from {names}",
        command=f"lungkit train tumor_unet{arguments} --seed {seed} --steps {steps}",
        patients=sorted({*earlier_patients, *(stack.patient for stack in brain + cubes)}),
        settings=asdict(SETTINGS),
    )
    fit_network(network, brain, cubes, steps=steps, seed=seed)
    save_model(out, weights_to_arrays(network, dtype=torch.float16), card)


def read_stacks(
    cohorts: Sequence[Cohort], *, is_healthy: bool = False, is_ct: bool = False
) -> list[Stack]:
    """Read the training patients. Consecutive cases that show neighboring slices are joined."""
    cases = select_training_cases(cohorts, is_healthy)
    read_stack = partial(_read_stack, is_healthy=is_healthy, is_ct=is_ct)
    stacks: list[Stack] = []
    for stack in read_cases(read_stack, cases, jobs=-1).values():
        if stacks and len(stack.pixels) == 1 and _is_next_slice(stacks[-1], stack):
            before = stacks.pop()
            stack = Stack(
                stack.patient,
                np.concatenate([before.pixels, stack.pixels]),
                np.concatenate([before.masks, stack.masks]),
                [*before.canvas_sides, *stack.canvas_sides],
            )
        stacks.append(stack)
    return stacks


def _read_stack(case: Case, is_healthy: bool, is_ct: bool) -> Stack:
    pixels, masks = read_labeled_slices(case, is_healthy)
    sides = []
    for image in pixels:
        # Inference frames a head, and first shrinks a slice that exceeds the working size.
        shrinkage = max(1, max(image.shape) / WORKING_SIZE)
        shape = image.shape if is_ct else np.multiply(frame_slice(image).pixels.shape, shrinkage)
        sides.append(max(*shape, unet.MIN_CANVAS_SIDE))
    return Stack(case.patient, pixels, masks, sides)


def _is_next_slice(stack: Stack, candidate: Stack) -> bool:
    if stack.patient != candidate.patient or stack.pixels.shape[1:] != candidate.pixels.shape[1:]:
        return False
    last, following = stack.masks[-1], candidate.masks[0]
    if last.any() and following.any() and not (last & following).any():
        return False
    with np.errstate(invalid="ignore"):  # a blank slice has no correlation
        correlation = np.corrcoef(stack.pixels[-1].ravel(), candidate.pixels.ravel())[0, 1]
    return bool(correlation > MIN_CORRELATION)


def copy_weights(source: unet.TumorNetwork, target: unet.TumorNetwork) -> None:
    """Make `target`, which is at least as wide, compute what `source` does.

    A new channel keeps its random weights, but has the weight 0 in the channels of `source`.
    """
    for old, new in zip(source.state_dict().values(), target.state_dict().values(), strict=True):
        if old.ndim == 4:
            new[: len(old)] = 0
        new[tuple(map(slice, old.shape))] = old


def fit_network(
    network: unet.TumorNetwork, brain: list[Stack], cubes: list[Stack], *, steps: int, seed: int
) -> None:
    """Train `network` to search, to segment and correct from clicks, and to follow a volume."""
    device, rng = get_training_device(), np.random.default_rng(seed)
    stripped = [
        replace(stack, pixels=stack.pixels * ([*map(brain_mask, stack.pixels)] | stack.masks))
        for stack in brain[::SKULL_STRIP_INTERVAL]
    ]
    samplers = [SliceSampler(brain + stripped, MR_FIELDS, MR_STRIDES, device, rng)]
    if cubes:
        planes = [
            replace(cube, pixels=cube.pixels.swapaxes(0, axis), masks=cube.masks.swapaxes(0, axis))
            for cube in cubes
            for axis in range(3)
        ]
        samplers.append(SliceSampler(planes, CT_FIELDS, CT_STRIDES, device, rng))
    losses = _generate_losses(network.to(device), samplers)
    train_network(network, lambda: next(losses), steps=steps, learning_rate=LEARNING_RATE)


def _generate_losses(network: unet.TumorNetwork, samplers: list[SliceSampler]) -> Iterator[Tensor]:
    """Yield the loss of one batch after another. Each batch corrects some errors of the last.

    The rows of a batch are searches, then propagations, then clicks, then corrections.
    """
    corrections: list[Examples] = []
    tumor_count, healthy_count = SEARCH_COUNTS
    search_count = tumor_count + healthy_count
    first_click = search_count + sum(PROPAGATION_COUNTS[: len(samplers)])
    while True:
        groups = [samplers[0].draw_searches(tumor_count, healthy_count)]
        backgrounds = groups[0][0][tumor_count:]
        for sampler, count in zip(samplers, PROPAGATION_COUNTS, strict=False):
            groups.append(sampler.draw_propagations(count, backgrounds))
        for sampler, count in zip(samplers, CLICK_COUNTS, strict=False):
            groups.append(sampler.draw_clicks(count, backgrounds))
        views, prompts, masks = map(torch.cat, zip(*groups, *corrections, strict=True))
        rows = torch.arange(len(views), device=views.device)
        is_centered = rows >= search_count
        inputs = unet.build_inputs(augment_intensity(views), prompts, is_centered.view(-1, 1, 1, 1))
        with enable_mixed_precision(views.device):
            logits = network(inputs)
        logits = functional.interpolate(logits.float(), VIEW_SIZE, mode="bilinear")

        # Corrections are drawn again most often, so that some collect five or more clicks.
        is_correction = rows >= len(rows) - CORRECTION_COUNT
        weights = 0.3 * is_centered + (rows >= first_click) + 3 * is_correction
        drawn = torch.multinomial(weights, CORRECTION_COUNT)
        corrected = add_corrections(prompts[drawn], logits[drawn].detach().sigmoid(), masks[drawn])
        corrections = [(views[drawn], corrected, masks[drawn])]

        # Dice per image lets a small tumor count as much as a large one, but it ignores slices
        # without tumor. Dice of the whole batch counts those.
        terms = [  # weight, rows, whether Dice is per image
            (1.0, slice(first_click, None), True),
            (0.4, slice(tumor_count), True),
            (0.4, slice(search_count), False),
            (0.5, slice(search_count, first_click), False),
        ]
        losses = [
            weight * compute_overlap_loss(logits[part], masks[part], per_image=per_image)
            for weight, part, per_image in terms
        ]
        yield torch.stack(losses).sum()
