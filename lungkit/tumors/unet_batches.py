"""Draw the tumor U-Net's training examples: clicks, searches, and steps through a volume."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage as ndi
from torch import Tensor
from torch.nn import functional

from lungkit.anatomy import WORKING_SIZE, depth_inside
from lungkit.data import Image, Mask, resize
from lungkit.networks import draw_bernoulli, draw_uniform
from lungkit.tumors import augmentation, unet
from lungkit.tumors.framing import measure_intensity_scale

Examples = tuple[Tensor, Tensor, Tensor]  # views and prompts, as `build_inputs` takes them; masks

VIEW_SIZE = 80
CLICKS_PER_SLICE = 32
PATIENT_BALANCE = 0.6  # at 0 all slices are drawn equally often; at 1, all patients
CONTEXT_PROBABILITY = 0.35
TRANSPLANT_PROBABILITY = 0.12
CLICK_PROBABILITY, PREVIOUS_OUTPUT_PROBABILITY = 0.8, 0.6  # in a correction
STALE_MASK_PROBABILITY = 0.2  # that the mask is two slices old, as it is after a wrong prediction


@dataclass(frozen=True, eq=False)
class Stack:
    """Neighboring slices of one patient, and their masks."""

    patient: str
    pixels: Image
    masks: Mask
    canvas_sides: Sequence[int]
    """Per slice, the side of the canvas that it gets at inference, in its own pixels."""


class SliceSampler:
    """Holds stacks as one tensor, and draws (views, prompts, masks) from it.

    `fields` is the range of a click's field, and `strides` are the slice distances to train on.
    """

    def __init__(
        self,
        stacks: Sequence[Stack],
        fields: tuple[float, float],
        strides: Sequence[int],
        device: torch.device,
        rng: np.random.Generator,
    ) -> None:
        size = min(WORKING_SIZE, max(max(stack.pixels.shape[1:]) for stack in stacks))
        layers, clicks, scales, groups = [], [], [], []
        for stack in stacks:
            for pixels, mask, canvas_side in zip(
                stack.pixels, stack.masks, stack.canvas_sides, strict=True
            ):
                side = max(pixels.shape)
                image, target = (
                    resize(unet.pad_to_square(layer, side), (size, size))
                    for layer in (pixels, mask)
                )
                pair = ndi.gaussian_filter(image, 0.5 * size / WORKING_SIZE), target
                mirrored = [unet.reflect_head(image, layer) for layer in pair]
                layers.append(np.array([pair, mirrored], np.float16))
                clicks.append(_draw_first_clicks(target > 0.5, rng))
                scales.append([*measure_intensity_scale(pixels), canvas_side / side])
                groups.append((stack.patient, bool((target > 0.5).any())))
        lengths = [len(stack.pixels) for stack in stacks]
        counts = Counter(groups)

        def to_tensor(values: object) -> Tensor:
            return torch.as_tensor(np.array(values), device=device)

        # The axes of `layers` are: slice, plain or mirrored, image or mask, row, col.
        self.layers, self.clicks = to_tensor(layers), to_tensor(clicks)
        self.scales = to_tensor(np.array(scales, np.float32))
        self.last = to_tensor(np.repeat(np.cumsum(lengths) - 1, lengths))
        self.first = self.last + 1 - to_tensor(np.repeat(lengths, lengths))
        self.has_tumor = to_tensor([has_tumor for _, has_tumor in groups])
        self.weights = to_tensor([counts[group] ** -PATIENT_BALANCE for group in groups])
        self.steps = to_tensor([*strides, *np.negative(strides)])
        self.log_fields = np.log(fields).tolist()

    def draw_searches(self, tumor_count: int, healthy_count: int) -> Examples:
        """Draw views of most of a slice, without prompts."""
        is_healthy = ~self.has_tumor | self.has_tumor.all()
        indexes = torch.cat(
            [
                self._draw_indexes(tumor_count, self.has_tumor),
                self._draw_indexes(healthy_count, is_healthy),
            ]
        )
        shifts = torch.empty(len(indexes), 2, device=indexes.device).uniform_(-0.2, 0.2)
        centers = self.clicks[indexes, 0, :2] / 3 + shifts
        fields = draw_uniform(shifts[..., None, None], 0.8, 1.25) * VIEW_SIZE / unet.SEARCH_SIZE
        fields = fields * self.scales[indexes, 2].view_as(fields)
        views, masks = self._sample_views(indexes[:, None].expand(-1, 4), centers, fields, True)
        return views, torch.zeros_like(masks), masks[:, :1]

    def draw_clicks(self, count: int, backgrounds: Tensor) -> Examples:
        """Draw views around a click. Some have their neighboring slices, some `backgrounds`."""
        indexes = self._draw_indexes(count, self.has_tumor)
        has_context = torch.rand(count, device=indexes.device) < CONTEXT_PROBABILITY
        views, masks, _ = self._sample_tumors(indexes, self._draw_steps(count) * has_context, 0)
        hosts = backgrounds[torch.randint_like(indexes, len(backgrounds))]
        transplanted = augmentation.blend_tumors(hosts, views, masks[:, :3])
        views = torch.where(draw_bernoulli(views, TRANSPLANT_PROBABILITY), transplanted, views)
        prompts = torch.zeros_like(masks)
        prompts[:, :1] = unet.draw_clicks(views, views.new_zeros(count, 2))
        return views, prompts, masks[:, :1]

    def draw_propagations(self, count: int, backgrounds: Tensor) -> Examples:
        """Draw views of the slice after one with tumor, whose mask is the prompt."""
        indexes = self._draw_indexes(count, self.has_tumor)
        offsets = 1 + (torch.rand(count, device=indexes.device) < STALE_MASK_PROBABILITY)
        views, masks, is_past_end = self._sample_tumors(indexes, self._draw_steps(count), offsets)
        # Data sets of single slices omit the slices past a tumor's end: make some by erasing it.
        is_erased = is_past_end & draw_bernoulli(views, 0.5)
        hosts = backgrounds[torch.randint_like(indexes, len(backgrounds)), :1]
        erased = augmentation.blend_tumors(views[:, :1], hosts, masks[:, :1])
        views[:, 0::2] = torch.where(is_erased, erased, views[:, 0::2])
        prompts = torch.zeros_like(masks)
        prompts[:, 3:] = augmentation.perturb_masks(masks[:, 3:])
        return views, prompts, masks[:, :1] * ~is_erased

    def _draw_indexes(self, count: int, is_eligible: Tensor) -> Tensor:
        return torch.multinomial(self.weights * is_eligible, count, replacement=True)

    def _draw_steps(self, count: int) -> Tensor:
        return self.steps[torch.randint(len(self.steps), (count,), device=self.steps.device)]

    def _sample_tumors(
        self, indexes: Tensor, steps: Tensor, offsets: Tensor | int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Sample the slices `offsets` steps from `indexes`, around a click in the latter.

        Returns the views, the masks, and whether a slice lies past the end of its stack.
        """
        current = indexes + offsets * steps
        requested = torch.stack([current, current - steps, current + steps, indexes], dim=1)
        available = requested.clamp(self.first[indexes, None], self.last[indexes, None])
        clicks = self.clicks[indexes, torch.randint_like(indexes, CLICKS_PER_SLICE)]
        radii = clicks[:, 2, None, None, None]
        fields = draw_uniform(radii, *self.log_fields).exp() * self.scales[indexes, 2].view_as(
            radii
        )
        fields = fields.maximum(radii * draw_uniform(radii, 1.1, 1.6))
        views, masks = self._sample_views(available, clicks[:, :2], fields, steps == 0)
        return views, masks, (available[:, 0] != current).view_as(radii)

    def _sample_views(
        self, indexes: Tensor, centers: Tensor, fields: Tensor, is_single: Tensor | bool
    ) -> tuple[Tensor, Tensor]:
        """Return views of the first three slices in each row of `indexes`, and all four masks.

        In a row that `is_single`, the second slice is mirrored, as in `Query.from_slice`.
        """
        is_mirrored = torch.zeros_like(indexes)
        is_mirrored[:, 1] = is_single
        images = self.layers[indexes[:, :3], is_mirrored[:, :3], 0]
        canvases = torch.cat([images, self.layers[indexes, is_mirrored, 1]], dim=1)
        sampled = augmentation.sample_random_views(canvases.float(), centers, fields, VIEW_SIZE)
        air, tissue, _ = self.scales[indexes[:, 3]].T[..., None, None, None]
        views, masks = (sampled[:, :3] - air) / tissue, sampled[:, 3:]
        return augmentation.augment_tumor_contrast(views, masks[:, :3]), masks


def add_corrections(prompts: Tensor, outputs: Tensor, masks: Tensor) -> Tensor:
    """Return `prompts` with the network's `outputs`, and mostly a click deep in their error."""
    errors = (masks > 0.5).float() - (outputs > 0.5).float()  # 1 if missed, -1 if false positive
    depths = functional.avg_pool2d(functional.avg_pool2d(errors, 5, 1, 2), 9, 1, 4) * errors
    indexes = (depths * (1 + 0.3 * torch.rand_like(depths))).flatten(1).argmax(dim=1)
    clicks = torch.stack([indexes % VIEW_SIZE, indexes // VIEW_SIZE], dim=1)
    signs = errors.flatten(1).gather(1, indexes[:, None])[..., None, None]
    signs = signs * draw_bernoulli(masks, CLICK_PROBABILITY)
    peaks = unet.draw_clicks(masks, clicks * 2 / (VIEW_SIZE - 1) - 1)
    click_maps = prompts[:, :2].maximum(peaks * torch.cat([signs > 0, signs < 0], dim=1))
    # Inference makes its first pass with all clicks and no previous output.
    previous = outputs * (draw_bernoulli(masks, PREVIOUS_OUTPUT_PROBABILITY) | (signs == 0))
    return torch.cat([click_maps, previous, prompts[:, 3:]], dim=1)


def _draw_first_clicks(mask: Mask, rng: np.random.Generator) -> NDArray[np.float32]:
    """Return rows of (x, y, distance to the far side of the tumor): half anywhere, half deep."""
    if not mask.any():
        return np.zeros((CLICKS_PER_SLICE, 3), np.float32)
    (box,) = ndi.find_objects(mask.view(np.uint8))
    depths = depth_inside(mask[box])[mask[box]]
    positions = (np.argwhere(mask)[:, ::-1] + 0.5) * 2 / len(mask) - 1
    weights = depths**1.5 / np.sum(depths**1.5) + depths**12 / np.sum(depths**12)
    clicks = rng.choice(positions, CLICKS_PER_SLICE, p=weights / 2)
    radii = np.maximum(clicks - positions.min(axis=0), positions.max(axis=0) - clicks).max(axis=1)
    return np.asarray(np.c_[clicks, radii], np.float32)
