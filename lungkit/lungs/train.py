"""Train the lung U-Net on radiographs with lung masks. A third of the patients is held out."""

from argparse import ArgumentParser
from pathlib import Path
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from lungkit import networks
from lungkit.cohorts import Cohort
from lungkit.cohorts.failures import call_or_default
from lungkit.cohorts.masks import read_labeled_case
from lungkit.cohorts.runner import read_cases
from lungkit.data import Case, Mask, ModelCard, save_model
from lungkit.lungs.preprocessing import equalize, prepare_film
from lungkit.lungs.unet import INPUT_SIZE, LungNet, segment_with_unet
from lungkit.metrics import dice
from lungkit.networks import (
    apply_low_pass,
    draw_bernoulli,
    draw_smooth_noise,
    draw_uniform,
    make_coordinates,
)

Range: TypeAlias = tuple[float, float]

STEPS, BATCH_SIZE, LEARNING_RATE = 7000, 12, 6e-3
EXAMPLE_SIZE = 256  # larger than INPUT_SIZE, so that a random crop still has detail
MIN_HEART_WIDTH = 0.32  # as a fraction of the chest's width, even for a slim heart


def add_options(parser: ArgumentParser) -> None:
    """Add this task's command-line options."""
    parser.add_argument("--steps", type=int, default=STEPS, help="batches (default: %(default)s)")
    parser.add_argument(
        "--all-masks", action="store_true", help="also train on masks that cover the heart"
    )


def train(
    cohorts: list[Cohort], *, out: Path, seed: int, steps: int = STEPS, all_masks: bool = False
) -> None:
    """Train on the cohorts' patients that are not held out, and write the model to `out`."""
    labeled = [case for cohort in cohorts for case in cohort if case.has("masks")]
    examples = read_cases(read_example, labeled)  # held-out cases too, to report bad ones now
    cases = select_training_cases(list(examples), all_masks=all_masks)
    network = fit_lung_network(np.stack([examples[case] for case in cases]), steps=steps, seed=seed)
    names = [cohort.name for cohort in cohorts]
    command = f"lungkit train lungs DATA/{' DATA/'.join(names)} --seed {seed} --steps {steps}"
    card = ModelCard(
        kind="lungs",
        data=f"{len(cases)} chest radiographs with lung masks from {' and '.join(names)}",
        command=f"{command} --all-masks" if all_masks else command,
        patients=sorted({case.patient for case in cases}),
        settings={"batch_size": BATCH_SIZE, "learning_rate": LEARNING_RATE},
    )
    save_model(out, networks.weights_to_arrays(network), card)  # in case scoring is interrupted
    for cohort in cohorts:
        if held_out := [case for case in cohort if case.held_out and case in examples]:
            name = f"mean Dice, {len(held_out)} held-out radiographs of {cohort.name}"
            mean = np.mean([call_or_default(0.0, _score_case, network, case) for case in held_out])
            card.scores[name] = round(float(mean), 4)
            print(f"{name}: {card.scores[name]}")
    save_model(out, networks.weights_to_arrays(network), card)


def select_training_cases(labeled: list[Case], *, all_masks: bool = False) -> list[Case]:
    """Return the cases that are not held out and, unless `all_masks`, exclude the heart.

    A network trained on both labeling conventions would guess the convention from the tone curve.
    """
    cases = [case for case in labeled if not case.held_out]
    selected = [case for case in cases if all_masks or not covers_heart(case.read_mask() > 0)]
    if not selected:
        raise ValueError(
            "Nothing to train on. Each file in images/ needs a mask of the same name in masks/. "
            "A third of the patients is held out, and masks that cover the heart need --all-masks."
        )
    print(f"Training on {len(selected)} of {len(cases)} radiographs; other masks cover the heart.")
    return selected


def covers_heart(lungs: Mask) -> bool:
    """Return whether the gap between the lungs of a mask is too narrow to exclude the heart."""
    rows = np.flatnonzero(lungs.any(axis=1))
    if rows.size == 0:
        return False
    columns = np.flatnonzero(lungs[rows[len(rows) * 7 // 10]])
    return bool(1 - columns.size / (np.ptp(columns) + 1) < MIN_HEART_WIDTH)


def read_example(case: Case) -> NDArray[np.uint8]:
    """Return a case's equalized radiograph and its mask as two channels from 0 to 255."""
    labeled = read_labeled_case(case)
    cropped = prepare_film(labeled.image, EXAMPLE_SIZE)
    channels = [equalize(cropped.pixels), cropped.coverage(labeled.truth > 0)]
    return np.rint(255 * np.stack(channels)).astype(np.uint8)


def _score_case(network: LungNet, case: Case) -> float:
    return dice(case.read_mask() > 0, segment_with_unet(case.read_scan(), network))


def fit_lung_network(examples: NDArray[np.uint8], *, steps: int, seed: int) -> LungNet:
    """Train a network on the stacked results of `read_example`."""
    torch.manual_seed(seed)
    device = networks.get_training_device()
    network = LungNet().to(device)
    dataset = torch.tensor(examples, device=device)

    def compute_loss() -> Tensor:
        batch = dataset[torch.randint(len(dataset), (BATCH_SIZE,), device=device)] / 255
        images, lungs = augment_batch(batch, INPUT_SIZE)
        logits = functional.interpolate(network(images), INPUT_SIZE, mode="bilinear")
        return networks.compute_overlap_loss(logits, lungs)

    networks.train_network(network, compute_loss, steps=steps, learning_rate=LEARNING_RATE)
    return network.cpu()


# Data augmentation. Each function draws its random parameters, per image, and then applies them.
# Intensities are near [0, 1], and positions and lengths are in coordinates from -1 to 1.


def augment_batch(
    batch: Tensor, size: int, *, negative_probability: float = 0.5
) -> tuple[Tensor, Tensor]:
    """Return augmented images and lung masks, `size` pixels wide, from a two-channel batch.

    The first image may be replaced by one without lungs, so that an empty mask is a valid output.
    """
    is_negative = draw_bernoulli(batch[:1], negative_probability)
    images, lungs = augment_geometry(batch, size).split(1, dim=1)
    images = add_opacities(images, lungs)
    images[:1] = torch.where(is_negative, draw_negative_images(images[:1]), images[:1])
    lungs[:1] *= ~is_negative
    images, lungs = add_borders(augment_intensity(images), lungs)
    return add_rectangle(add_rectangle(images)), lungs


def augment_geometry(
    batch: Tensor,
    size: int,
    *,
    log_zoom: Range = (-0.2, 0.1),
    extra_log_zoom: Range = (-0.3, 0.5),
    extra_zoom_probability: float = 0.3,
    log_stretch: Range = (-0.15, 0.15),
    mirror_probability: float = 0.15,
    radians: Range = (-0.1, 0.1),
    extra_radians: Range = (-0.3, 0.3),
    extra_rotation_probability: float = 0.2,
    translation: Range = (-0.15, 0.15),
    deformation: Range = (0, 0.04),
) -> Tensor:
    """Apply one affine and elastic transform to all channels; pixels outside the image are 0."""
    zoom = draw_uniform(batch, *log_zoom)
    zoom += draw_bernoulli(batch, extra_zoom_probability) * draw_uniform(batch, *extra_log_zoom)
    scale = (zoom + draw_uniform(batch, *log_stretch, channels=2)).exp()
    scale[:, :1] *= 1 - 2 * draw_bernoulli(batch, mirror_probability)
    angle = draw_uniform(batch, *radians)
    angle += draw_bernoulli(batch, extra_rotation_probability) * draw_uniform(batch, *extra_radians)
    center = draw_uniform(batch, *translation, channels=2)
    field = draw_smooth_noise(batch[..., :size, :size], cells=5, channels=2)
    displacement = draw_uniform(batch, *deformation) * field

    return networks.sample_affine(
        batch, size, center=center, scale=scale, angle=angle, displacement=displacement
    )


def add_opacities(
    images: Tensor,
    lungs: Tensor,
    *,
    probability: float = 0.4,
    center_x: Range = (-0.6, 0.6),
    center_y: Range = (-0.7, 0.5),
    radius: Range = (0.2, 0.7),
    density: Range = (0.3, 1.0),
    texture: Range = (0, 0.3),
    max_opacity: float = 0.9,
    opaque_intensity: float = 0.85,
) -> Tensor:
    """Brighten a round region of the lungs, as pneumonia or fibrosis does."""
    x0, y0, r = (draw_uniform(images, *bounds) for bounds in (center_x, center_y, radius))
    amplitude = draw_bernoulli(images, probability) * draw_uniform(images, *density)
    mottling = 1 + draw_uniform(images, *texture) * draw_smooth_noise(images, cells=24)

    x, y = make_coordinates(images)
    profile = (1 - ((x - x0) ** 2 + (y - y0) ** 2) / r**2).clamp(min=0)
    # A sharp edge at the mask's contour would leak the label, so the mask is blurred.
    opacity = (amplitude * profile * mottling * apply_low_pass(lungs, 8)).clamp(0, max_opacity)
    return images + opacity * (opaque_intensity - images).clamp(min=0)


def augment_intensity(
    images: Tensor,
    *,
    log_gamma: Range = (-0.6, 0.5),
    s_curve: Range = (-0.1, 0.1),
    sharpening: tuple[tuple[int, Range], ...] = (
        (2, (-0.75, 1.5)),
        (6, (-0.6, 1.2)),
        (24, (-0.25, 0.5)),
    ),
    sharpening_probability: float = 0.5,
    bias_field: Range = (0, 0.1),
    sqrt_noise_std: Range = (0, 0.2),
) -> Tensor:
    """Vary the tone curve, unsharp masking (an amount per block size), bias field and noise."""
    gamma, s_amplitude = draw_uniform(images, *log_gamma).exp(), draw_uniform(images, *s_curve)
    amounts = {
        block_size: draw_bernoulli(images, sharpening_probability) * draw_uniform(images, *bounds)
        for block_size, bounds in sharpening
    }
    bias = draw_uniform(images, *bias_field) * draw_smooth_noise(images, cells=3)
    noise = draw_uniform(images, *sqrt_noise_std) ** 2 * torch.randn_like(images)

    images = images.clamp(0, 1) ** gamma
    images = images + s_amplitude * torch.sin(2 * torch.pi * images)
    for block_size, amount in amounts.items():
        images = images + amount * (images - apply_low_pass(images, block_size))
    return images + bias + noise


def add_borders(
    images: Tensor,
    lungs: Tensor,
    *,
    probability: float = 0.25,
    edges: tuple[Range, ...] = ((-1.2, -0.6), (0.6, 1.2), (-1.2, -0.7), (0.4, 1.2)),
    unclipped_intensity: Range = (-1.5, 1.5),
) -> tuple[Tensor, Tensor]:
    """Cover image and mask outside `edges` (left, right, top, bottom), mostly in black or white."""
    left, right, top, bottom = (draw_uniform(images, *bounds) for bounds in edges)
    is_applied = draw_bernoulli(images, probability)
    intensity = draw_uniform(images, *unclipped_intensity).clamp(0, 1)

    x, y = make_coordinates(images)
    is_border = is_applied & ((x < left) | (x > right) | (y < top) | (y > bottom))
    return torch.where(is_border, intensity, images), lungs * ~is_border


def add_rectangle(
    images: Tensor,
    *,
    probability: float = 0.4,
    sqrt_half_side: Range = (0, 0.4),
    unclipped_intensity: Range = (-1, 3),
) -> Tensor:
    """Paint a rectangle, mostly white, like an annotation or an implant."""
    x0, y0 = draw_uniform(images, -1, 1, channels=2).split(1, dim=1)
    half_width, half_height = (draw_uniform(images, *sqrt_half_side, channels=2) ** 2).split(1, 1)
    is_applied = draw_bernoulli(images, probability)
    intensity = draw_uniform(images, *unclipped_intensity).clamp(0, 1)

    x, y = make_coordinates(images)
    is_inside = ((x - x0).abs() < half_width) & ((y - y0).abs() < half_height)
    return torch.where(is_applied & is_inside, intensity, images)


def draw_negative_images(
    batch: Tensor,
    *,
    mean_intensity: Range = (0.3, 0.8),
    sqrt_noise_std: Range = (0, 0.6),
    ellipse_probability: float = 0.75,
    semi_axes: tuple[Range, Range] = ((0.5, 1.1), (0.6, 1.1)),
    contour_noise: float = 0.06,
    rim_width: Range = (0.03, 0.12),
    rim_contrast: Range = (0, 0.6),
    background_gain: Range = (0, 0.3),
) -> Tensor:
    """Draw images without lungs: multiscale noise, mostly inside a rimmed ellipse like a head."""
    texture = draw_uniform(batch, *mean_intensity)
    for cells in (4, 8, 16, 32, 96):
        noise_std = draw_uniform(batch, *sqrt_noise_std) ** 2
        texture = texture + noise_std * draw_smooth_noise(batch, cells)
    mirror_weight = draw_uniform(batch, 0, 1).clamp(max=0.5)  # 0.5 is exactly symmetric
    a, b, width, contrast, gain = (
        draw_uniform(batch, *bounds)
        for bounds in (*semi_axes, rim_width, rim_contrast, background_gain)
    )
    radius_noise = contour_noise * draw_smooth_noise(batch, cells=5)
    has_ellipse = draw_bernoulli(batch, ellipse_probability)

    x, y = make_coordinates(batch)
    texture = texture.lerp(texture.flip(-1), mirror_weight)
    depth = (1 - torch.hypot(x / a, y / b) - radius_noise) / width
    rim = (depth < 2) * contrast * torch.sin(torch.pi * depth)
    return torch.where(has_ellipse, torch.where(depth > 0, texture + rim, gain * texture), texture)
