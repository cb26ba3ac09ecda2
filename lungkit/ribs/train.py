"""Train a rib-suppression network on the pairs in images/ and soft_tissue/."""

from argparse import ArgumentParser
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lungkit import networks
from lungkit.cohorts import Cohort
from lungkit.data import Image, ModelCard, project_chest, save_model
from lungkit.networks import apply_low_pass, draw_bernoulli, draw_smooth_noise, draw_uniform
from lungkit.planting import draw_nodule, nodule_shadow
from lungkit.ribs.network import DESIGNS, RibNetwork
from lungkit.ribs.pairs import Pair, read_training_pairs
from lungkit.ribs.suppression import FRAME_SIZE, FRAME_SPACING_MM, TrainingExample, feather

Range: TypeAlias = tuple[float, float]

STEPS, LEARNING_RATE = {"classic": 1500, "deep": 5000}, 2e-3
BATCH_SIZE, CROP_SIZE = 6, 160
BATCHES_PER_DRAW = 8  # a few large tensor operations are faster than many small ones
PROJECTION_ANGLES = (-12, -6, 0, 6, 12)
CT_PATIENT = "chest_ct"  # every rib network is trained on the bundled CT

# How often each kind of pair supplies the soft tissue, and how often swapped-in bones. Retouched
# soft tissue keeps faint ribs, but the ribs removed from it are clean and vary in shape.
SOFT_TISSUE_PROBABILITY = {"dual energy": 0.75, "retouched": 0.2, "projected": 0.05}
BONE_PROBABILITY = {"dual energy": 0.45, "retouched": 0.45, "projected": 0.1}

NODULE_CROP_COUNT = 2  # crops of each batch that are also shown with synthetic nodules
NODULE_IMAGE_COUNT, NODULES_PER_IMAGE = 96, 40
LUNG_INTENSITY_RANGE = 10  # typical, in normalized units; it sets the nodules' contrast
NODULE_LOSS_WEIGHT = 4.0
NODULE_MARGIN = 0.08  # networks tend to remove part of a nodule, so the target is 108% of it


class Batch(NamedTuple):
    """Crops, each ``(n, 1, size, size)``. `nodules` have not been added to `images` yet."""

    images: Tensor
    bones: Tensor
    loss_weights: Tensor
    nodules: Tensor


def add_options(parser: ArgumentParser) -> None:
    """Add this task's command-line options."""
    parser.add_argument("--design", choices=list(STEPS), default="deep", help="default: deep")
    parser.add_argument("--steps", type=int, help=f"batches to train on (default: {STEPS})")


def train(
    cohorts: list[Cohort], *, out: Path, seed: int, design: str = "deep", steps: int | None = None
) -> None:
    """Train on the cohorts' pairs and write the model to `out`."""
    steps = STEPS[design] if steps is None else steps
    pairs = read_training_pairs(cohorts)
    sources = Counter(f"{pair.kind} pairs of {pair.case.folder.resolve().name}" for pair in pairs)
    data = ", ".join(f"{count} {source}" for source, count in sources.items())
    print(f"Training on {data}.")
    network = fit_rib_network(pairs, design=design, steps=steps, seed=seed)
    names = " ".join(f"DATA/{cohort.name}" for cohort in cohorts)
    card = ModelCard(
        kind="ribs",
        data=f"{data}, projections of the bundled CT, and synthetic nodules; no nodule labels",
        command=f"lungkit train ribs {names} --seed {seed} --design {design} --steps {steps}",
        scores={"cross-validated": "see docs/methods/ribs.md"},
        patients=sorted({CT_PATIENT, *(pair.case.patient for pair in pairs)}),
        settings={"design": design, "steps": steps, "learning_rate": LEARNING_RATE},
    )
    save_model(out, networks.weights_to_arrays(network), card)


def fit_rib_network(
    pairs: Iterable[Pair], *, design: str = "deep", steps: int | None = None, seed: int = 0
) -> RibNetwork:
    """Train a network on aligned pairs and on projections of the bundled CT."""
    prepare = TrainingExample.from_pair
    examples = [(p.kind, prepare(p.radiograph, p.soft_tissue, p.lungs)) for p in pairs]
    for view in map(project_chest, PROJECTION_ANGLES):
        examples.append(("projected", prepare(view.film, view.soft_tissue, view.lungs)))

    torch.manual_seed(seed)
    device = networks.get_training_device()
    network = DESIGNS[design]().to(device)
    batches = generate_batches(examples, seed, device)
    networks.train_network(
        network,
        lambda: compute_rib_loss(network, next(batches)),
        steps=STEPS[design] if steps is None else steps,
        learning_rate=LEARNING_RATE,
    )
    return network.cpu()


def compute_rib_loss(network: RibNetwork, batch: Batch) -> Tensor:
    """Return the error of the bone image, plus a penalty if adding nodules changes that image."""
    nodules = batch.nodules[:NODULE_CROP_COUNT]
    high_passed = nodules - 0.5 * apply_low_pass(nodules, 32)  # approximates `remove_background`
    images = torch.cat([batch.images, batch.images[:NODULE_CROP_COUNT] + high_passed])
    bones, bones_with_nodules = network(images).split([len(batch.images), NODULE_CROP_COUNT])

    error = (bones - batch.bones) * batch.loss_weights
    error = error - 0.6 * apply_low_pass(error, 16) * batch.loss_weights  # shading matters less
    # The square root keeps a crop with cardiac motion or an implant from dominating the batch.
    bone_loss = (error.square().mean(dim=(1, 2, 3)) + 1e-4).sqrt().mean()

    erased = bones_with_nodules - bones[:NODULE_CROP_COUNT] + NODULE_MARGIN * nodules
    nodule_loss = (erased * batch.loss_weights[:NODULE_CROP_COUNT]).square().mean()
    loss: Tensor = bone_loss + NODULE_LOSS_WEIGHT * nodule_loss
    return loss


def generate_batches(
    examples: Sequence[tuple[str, TrainingExample]],
    seed: int,
    device: torch.device,
    *,
    swap_probability: float = 0.3,
    swap_offset_std: float = 0.05,
    log_bone_gain: Range = (-0.35, 0.35),
) -> Iterator[Batch]:
    """Yield augmented batches (equation 2) without end, from examples and their kinds of pair.

    Attenuation is additive, so one patient's bones plus another's soft tissue is a new radiograph
    whose bone image is known exactly.
    """
    rng, kind_counts = np.random.default_rng(seed), Counter(kind for kind, _ in examples)

    def to_tensor(values: Sequence[object]) -> Tensor:
        return torch.from_numpy(np.array(values, np.float32)).to(device)

    layers, positions = [], []
    for kind, example in examples:
        # Retouching stops at the lungs' contour, so outside it the bone image is not valid.
        loss_weight = example.lungs if kind == "retouched" else feather(example.lungs)
        layers.append((example.radiograph - example.bone, example.bone, loss_weight))
        positions.append(rng.choice(np.argwhere(example.lungs), 512)[:, ::-1])
    dataset, crop_centers = to_tensor(layers), 0.9 * (2 * to_tensor(positions) / FRAME_SIZE - 1)
    nodule_images = to_tensor([[draw_nodule_image(rng)] for _ in range(NODULE_IMAGE_COUNT)])
    host_weights, donor_weights = (
        to_tensor([probability[kind] / kind_counts[kind] for kind, _ in examples])
        for probability in (SOFT_TISSUE_PROBABILITY, BONE_PROBABILITY)
    )

    count = BATCH_SIZE * BATCHES_PER_DRAW
    while True:
        hosts = host_weights.multinomial(count, replacement=True)
        donors = donor_weights.multinomial(count, replacement=True)
        centers = crop_centers[hosts, torch.randint(crop_centers.shape[1], (count,))]
        stack = torch.cat(
            [dataset[hosts], nodule_images[torch.randint(NODULE_IMAGE_COUNT, (count,))]], dim=1
        )
        soft, bones, loss_weights, nodules = draw_crops(stack, centers).split(1, dim=1)

        # All examples are cropped to their lungs, so ribs from a nearby position fit the host.
        donor_centers = centers + swap_offset_std * torch.randn_like(centers)
        donor_bones = draw_crops(dataset[donors, 1:2], donor_centers)
        bones = torch.where(draw_bernoulli(soft, swap_probability), donor_bones, bones)
        images, bones = augment_intensity(soft, bones * draw_uniform(soft, *log_bone_gain).exp())

        crops = torch.cat([images, bones, loss_weights.clamp(0, 1), nodules], dim=1)
        for batch in crops.split(BATCH_SIZE):
            yield Batch(*batch.split(1, dim=1))


def draw_nodule_image(rng: np.random.Generator, *, density: Range = (0.4, 1.8)) -> Image:
    """Return the sum of `NODULES_PER_IMAGE` synthetic nodules and masses at random positions."""
    lung = np.tile([0.0, 0.1], (10, 1))  # a placeholder: `draw_nodule` uses its intensity range
    image = np.zeros((FRAME_SIZE, FRAME_SIZE), np.float32)
    for row, col in rng.uniform(0, FRAME_SIZE, (NODULES_PER_IMAGE, 2)):
        nodule = draw_nodule(lung, lung >= 0, FRAME_SPACING_MM, density=density, rng=rng)
        image += nodule_shadow(image.shape, replace(nodule, row=row, col=col))
    return image * np.float32(LUNG_INTENSITY_RANGE / np.ptp(lung))


def draw_crops(
    batch: Tensor,
    centers: Tensor,
    *,
    log_zoom: Range = (-0.15, 0.15),
    log_stretch: Range = (-0.15, 0.15),
    radians: Range = (-0.2, 0.2),
    deformation_std: float = 0.025,
    mirror_probability: float = 0.5,
) -> Tensor:
    """Crop around each (x, y) of `centers`, or its mirror image, with a random deformation."""
    log_scale = draw_uniform(batch, *log_zoom) + draw_uniform(batch, *log_stretch, channels=2)
    angle = draw_uniform(batch, *radians)
    control_points = batch.new_empty(len(batch), 2, 3, 3).normal_(std=deformation_std)
    x_sign = 1 - 2 * draw_bernoulli(batch, mirror_probability)

    signs = torch.cat([x_sign, torch.ones_like(x_sign)], dim=1)
    return networks.sample_affine(
        batch,
        CROP_SIZE,
        center=signs * centers[..., None, None],
        scale=signs * log_scale.exp() * CROP_SIZE / FRAME_SIZE,
        angle=angle,
        displacement=functional.interpolate(
            control_points, CROP_SIZE, mode="bicubic", align_corners=True
        ),
        mode="bicubic",
        padding_mode="reflection",
    )


def augment_intensity(
    soft: Tensor,
    bones: Tensor,
    *,
    log_gain: Range = (-0.2, 0.2),
    log_gain_field_std: float = 0.1,
    log_gain_slope: Range = (-0.05, 0.03),
    sharpening: tuple[Range, Range] = ((-0.42, 0.7), (-0.21, 0.35)),
    sharpening_probability: float = 0.5,
    sqrt_noise_std: Range = (0, 0.4),
) -> tuple[Tensor, Tensor]:
    """Return radiographs and their bone images with varied contrast, sharpening and noise.

    `log_gain_slope` makes the contrast depend on the local intensity, as a tone curve does.
    `sharpening` holds the amounts of unsharp masking at 3 and at 8 pixels.
    """
    gain = draw_uniform(soft, *log_gain) + log_gain_field_std * draw_smooth_noise(soft, cells=3)
    slope = draw_uniform(soft, *log_gain_slope)
    fine_amount, coarse_amount = (
        draw_bernoulli(soft, sharpening_probability) * draw_uniform(soft, *bounds)
        for bounds in sharpening
    )
    noise = draw_uniform(soft, *sqrt_noise_std) ** 2 * torch.randn_like(soft)

    pair = torch.cat([soft, bones], 1) * (gain + slope * apply_low_pass(soft, 8).clamp(-5, 5)).exp()
    fine = pair - functional.avg_pool2d(pair, 3, stride=1, padding=1, count_include_pad=False)
    pair = pair + fine_amount * fine + coarse_amount * (pair - apply_low_pass(pair, 8))
    return pair.sum(dim=1, keepdim=True) + noise, pair[:, 1:]
