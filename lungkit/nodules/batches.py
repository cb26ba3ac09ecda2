"""Training batches: random patches of radiographs, with inserted nodules and metal objects.

`PatchSampler.draw` has three steps: extract the patches, insert objects, vary the appearance.
Lengths are in mm, and intensities are in the units of `PreparedRadiograph.soft`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lungkit.data.nodule_lists import TrueNodule
from lungkit.filters import blur
from lungkit.networks import draw_bernoulli, draw_uniform, sample_affine
from lungkit.nodules.chest import PreparedRadiograph
from lungkit.nodules.network import CELL_MM, TYPICAL_DIAMETER_MM, network_input
from lungkit.planting import draw_lesion, draw_metal

BATCH_SIZE, PATCH_MM = 32, 96
_TEMPLATE_COUNT = 600
_MINED_PER_BATCH, _MINED_COUNT = 4, 4000  # hard negatives
_MAX_OFFSET_MM = 40  # of an inserted object from the center of its patch
_HIDDEN_PROBABILITY = 0.5  # that a position behind the heart or the diaphragm is used


@dataclass(frozen=True, eq=False)
class LabeledChest:
    """A prepared radiograph and its nodules, in mm."""

    chest: PreparedRadiograph
    nodules: list[TrueNodule]


@dataclass(frozen=True, eq=False)
class Batch:
    """The network's two inputs, and its targets as maps of cells.

    `centers` and `negatives` mask the cells that must score high and low. `diameters` is known
    inside inserted nodules, and 0 elsewhere. `origins` is each cell's (radiograph, row, col).
    """

    images: Tensor
    positions: Tensor
    centers: Tensor
    negatives: Tensor
    diameters: Tensor
    origins: Tensor


class PatchSampler:
    """Draws batches from `cases`, on `device`. `seed` fixes the shapes of the inserted objects."""

    def __init__(self, cases: Sequence[LabeledChest], device: torch.device, seed: int) -> None:
        self.size = max(max(case.chest.depth.shape) for case in cases) // 2 * 2 + 2  # even
        has_normals = not all(case.nodules for case in cases)
        tensors = [_make_tensors(case, self.size, has_normals) for case in cases]
        self.images, self.maps = (
            torch.stack(each).to(device) for each in zip(*tensors, strict=True)
        )

        # The three kinds of patch center, each as rows of (radiograph, row, col).
        depth, _, _, searched, _, margins, _, _ = self.maps[:, :, ::2, ::2].unbind(dim=1)
        is_used = (depth > 0) | (torch.rand_like(depth) < _HIDDEN_PROBABILITY)
        self.background = torch.nonzero((searched > margins) & is_used) * depth.new_tensor(
            [1, 4, 4]
        )
        real = [(i, n.row, n.col) for i, case in enumerate(cases) for n in case.nodules]
        self.real = depth.new_tensor(real)
        self.mined = _choose_rows(self.background, _MINED_COUNT)

        rng = np.random.default_rng(seed)
        lesions = np.stack([draw_lesion(rng) for _ in range(_TEMPLATE_COUNT)])
        metals = np.stack([draw_metal(rng) for _ in range(_TEMPLATE_COUNT)])
        self.lesions, self.metals = (
            depth.new_tensor(lesions[:, None]),
            depth.new_tensor(metals[:, None]),
        )

    def draw(self, insertion_attempts: int = 3) -> Batch:
        """Return a new batch of `BATCH_SIZE` patches."""
        batch, is_searched = self._extract_patches(self._choose_centers())
        probability = is_searched * _estimate_lung_probability(batch.positions)
        opacity = self._draw_metal(batch.images)
        for _ in range(insertion_attempts):
            nodule_opacity, distance, diameter = self._draw_nodule(probability)
            opacity, batch = opacity + nodule_opacity, _add_labels(batch, distance, diameter)
        # The normalization subtracts the local mean, which a real nodule raises too.
        return _vary_appearance(replace(batch, images=batch.images + opacity - blur(opacity, 16)))

    def mine(self, batch: Batch, scores: Tensor) -> None:
        """Store the origins of the highest-scoring negatives, in place of the oldest ones."""
        highest, cells = scores.where(batch.negatives, -torch.inf).flatten(1).max(dim=1)
        patches = highest.topk(_MINED_PER_BATCH).indices
        hardest = batch.origins.flatten(1, 2)[patches, cells[patches]]
        self.mined = torch.cat([self.mined[_MINED_PER_BATCH:], hardest])

    def _choose_centers(self, real_fraction: float = 0.2, mined_fraction: float = 0.2) -> Tensor:
        """Center each patch on a real nodule, on a recent false positive, or anywhere."""
        real, mined, background = (
            _choose_rows(x, BATCH_SIZE) for x in (self.real, self.mined, self.background)
        )
        draws = torch.rand_like(real[:, :1])
        other = torch.where(draws < real_fraction + mined_fraction, mined, background)
        return torch.where(draws < real_fraction, real, other)

    def _extract_patches(
        self,
        centers: Tensor,
        max_shift_mm: float = 24,
        max_log_zoom: float = 0.3,
        aspect: tuple[float, float] = (0.85, 1.18),
        max_angle: float = 0.6,
    ) -> tuple[Batch, Tensor]:
        """Return shifted, zoomed, mirrored and rotated patches, and their searched cells."""
        indices = centers[:, 0].long()
        images, maps = self.images[indices], self.maps[indices]
        # Each patch shows one of the two normalizations.
        images = torch.where(draw_bernoulli(images, 0.5), images[:, :1], images[:, 1:])
        center_mm = (
            centers[:, [2, 1]] + torch.empty_like(centers[:, 1:]).uniform_(-1, 1) * max_shift_mm
        )
        center, angle = (2 * center_mm + 1) / self.size - 1, _draw_symmetric(images, max_angle)
        scale = torch.cat([_draw_symmetric(images, 1).sign(), draw_uniform(images, *aspect)], dim=1)
        scale = scale * _draw_symmetric(images, max_log_zoom).exp()

        def sample(source: Tensor, pixel_mm: int) -> Tensor:
            extent = scale * (PATCH_MM - pixel_mm) / self.size  # between the outermost pixels
            return sample_affine(
                source,
                PATCH_MM // pixel_mm,
                center=center,
                scale=extent,
                angle=angle,
                padding_mode="border",
            )

        positions, masks, coordinates = sample(maps, CELL_MM).split([3, 3, 2], dim=1)
        searched, positives, margins = (masks > 0.5).unbind(dim=1)
        rows, cols = coordinates.unbind(dim=1)
        origins = torch.stack([centers[:, :1, None].expand_as(rows), rows, cols], dim=-1)
        targets = positives, searched & ~margins, torch.zeros_like(rows)
        return Batch(sample(images, 1), positions, *targets, origins), searched[:, None]

    def _draw_metal(
        self,
        images: Tensor,
        probability: float = 0.3,
        contrast: tuple[float, float] = (1.2, 3.5),
        clip_mm: tuple[float, float] = (6, 15),
        device_mm: tuple[float, float] = (25, 55),
        device_fraction: float = 0.2,
    ) -> Tensor:
        """Return the opacity of a clip or a device, which is a negative, for some patches."""
        is_device = draw_bernoulli(images, device_fraction)
        size = torch.where(
            is_device, draw_uniform(images, *device_mm), draw_uniform(images, *clip_mm)
        )
        gain = draw_uniform(images, *contrast) * draw_bernoulli(images, probability)
        return gain * _render_templates(self.metals, _draw_offset(images), size)

    def _draw_nodule(
        self,
        probability: Tensor,
        log_diameter_std: float = 0.45,
        nodule_mm: tuple[float, float] = (5, 55),
        mass_mm: tuple[float, float] = (28, 70),
        mass_fraction: float = 0.1,
        typical_contrast: float = 0.6,
        max_log_contrast: float = 0.7,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return a nodule's opacity, each cell's distance from it, and its diameter.

        The nodule is kept with the `probability` at its position. If not, the distance is infinite.
        """
        offset, draws = _draw_offset(probability), draw_uniform(probability, 0, 1)
        is_kept = draws < sample_affine(
            probability, 1, center=offset / (PATCH_MM / 2), scale=0 * offset
        )
        diameter = TYPICAL_DIAMETER_MM * (log_diameter_std * torch.randn_like(draws)).exp()
        is_mass = draw_bernoulli(draws, mass_fraction)
        diameter = torch.where(is_mass, draw_uniform(draws, *mass_mm), diameter.clamp(*nodule_mm))
        contrast = typical_contrast * (diameter / TYPICAL_DIAMETER_MM).sqrt()
        contrast = contrast * _draw_symmetric(draws, max_log_contrast).exp() * is_kept
        cells = torch.arange(CELL_MM / 2, PATCH_MM, CELL_MM, device=draws.device) - PATCH_MM / 2
        distance = torch.hypot(cells - offset[:, :1], cells[:, None] - offset[:, 1:])
        opacity = contrast * _render_templates(self.lesions, offset, diameter)
        return opacity, distance.where(is_kept, torch.inf)[:, 0], diameter[:, 0]


def _make_tensors(case: LabeledChest, size: int, has_normals: bool) -> tuple[Tensor, Tensor]:
    """Return a case's two images, and maps of 2 mm: 3 positions, 3 masks and 2 coordinates."""
    searched = torch.from_numpy(case.chest.searched)
    centers, margins = torch.zeros_like(searched), torch.zeros_like(searched)
    rows, cols = np.indices(searched.shape)
    for nodule in case.nodules:
        distance = torch.tensor(np.hypot(rows - nodule.row, cols - nodule.col))
        # Boxes are loose.
        diameter = 0.6 * np.mean(nodule.box) if nodule.box else nodule.diameter_mm
        center, margin = _make_label_masks(distance, torch.tensor(diameter).nan_to_num(15))
        centers, margins = centers | center, margins | margin
        if nodule.box and has_normals:  # such a radiograph often has more nodules, without boxes
            margins = torch.ones_like(margins)
    padding = (0, size - searched.shape[1], 0, size - searched.shape[0])
    images, positions = (
        functional.pad(torch.tensor(x), padding, "replicate") for x in network_input(case.chest)
    )
    masks = functional.pad(torch.stack([searched, centers, margins]).float(), padding)
    coordinates = torch.tensor(np.indices((size, size), np.float32))
    return images, functional.avg_pool2d(torch.cat([positions, masks, coordinates]), 2)


def _make_label_masks(distance: Tensor, diameter: Tensor) -> tuple[Tensor, Tensor]:
    """Return a nodule's positive cells, and the cells too near it to be negative."""
    return distance < (diameter / 5).clamp(CELL_MM, 7), distance < diameter / 2 + 6


def _add_labels(batch: Batch, distance: Tensor, diameter: Tensor) -> Batch:
    center, margin = _make_label_masks(distance, diameter)
    is_inside = center | (distance < diameter / 2)
    return replace(
        batch,
        centers=batch.centers | center,
        negatives=batch.negatives & ~margin,
        diameters=batch.diameters.maximum(diameter * is_inside),
    )


def _estimate_lung_probability(positions: Tensor, border_probability: float = 0.1) -> Tensor:
    """Return 1 in the lung fields, less where lung may be hidden, and a little on their border."""
    depth, height, side = positions.split(1, dim=1)
    is_hidden = (height > 0.4) & (side > 0.1) & (side < 0.9)  # low, and not on the spine
    outside = _HIDDEN_PROBABILITY * is_hidden + border_probability * (depth > -CELL_MM)
    return torch.where(depth > 1, 1.0, outside)


def _render_templates(templates: Tensor, offset: Tensor, diameter: Tensor) -> Tensor:
    """Rotate a random template for each patch, then scale it and move it to `offset`, as (x, y)."""
    chosen, ones = _choose_rows(templates, len(offset)), torch.ones_like(diameter)
    angle = _draw_symmetric(ones, torch.pi)
    rotated = sample_affine(chosen, chosen.shape[-1], center=0 * ones, scale=ones, angle=angle)
    return sample_affine(
        rotated, PATCH_MM, center=-offset / diameter, scale=(PATCH_MM - 1) / 2 / diameter
    )


def _vary_appearance(
    batch: Batch,
    sharpness: tuple[float, float] = (0.2, 1.8),
    high_pass_probability: float = 0.35,
    max_high_pass: float = 0.7,
    noise_std: tuple[float, float] = (-0.03, 0.06),  # a negative draw means no noise
    max_log_gain: float = 0.3,
    max_position_errors: tuple[float, ...] = (3, 0.08, 0.08),
) -> Batch:
    """Imitate other X-ray units, and the errors of the lung segmentation."""
    images = batch.images
    smooth, shading = blur(images, 1), blur(images, 10)
    images = smooth + (images - smooth) * draw_uniform(images, *sharpness)
    is_filtered = draw_bernoulli(images, high_pass_probability)
    images = images - shading * is_filtered * draw_uniform(images, 0, max_high_pass)
    images = images + torch.randn_like(images) * draw_uniform(images, *noise_std).clamp(min=0)
    images = images * _draw_symmetric(images, max_log_gain).exp()
    errors = torch.cat([_draw_symmetric(images, limit) for limit in max_position_errors], dim=1)
    return replace(batch, images=images, positions=batch.positions + errors)


def _draw_offset(batch: Tensor) -> Tensor:
    return torch.cat([_draw_symmetric(batch, _MAX_OFFSET_MM) for _ in "xy"], dim=1)


def _draw_symmetric(batch: Tensor, limit: float) -> Tensor:
    return draw_uniform(batch, -limit, limit)


def _choose_rows(table: Tensor, count: int) -> Tensor:
    return table[torch.randint(len(table), (count,), device=table.device)]
