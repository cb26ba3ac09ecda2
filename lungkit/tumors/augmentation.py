"""Random changes to the tumor U-Net's training views, whose channels are neighboring slices."""

import torch
from torch import Tensor
from torch.nn import functional

from lungkit.networks import (
    apply_low_pass,
    draw_bernoulli,
    draw_smooth_noise,
    draw_uniform,
    sample_affine,
)


def sample_random_views(
    canvases: Tensor,
    centers: Tensor,
    fields: Tensor,
    size: int,
    *,
    log_stretch: float = 0.15,
    elastic_amplitude: float = 0.06,
    max_tilt: float = 0.4,
    free_rotation_probability: float = 0.35,
) -> Tensor:
    """Sample a stretched, deformed, rotated and mirrored view around each (x, y) in `centers`."""
    views = canvases.new_empty(len(canvases), 1, size, size)
    stretch = torch.cat([draw_uniform(views, -log_stretch, log_stretch).exp() for _ in "xy"], dim=1)
    stretch[:, :1] *= 1 - 2 * draw_bernoulli(views, 0.5)
    angle = draw_uniform(views, -max_tilt, max_tilt) + torch.pi * draw_bernoulli(views, 0.5)
    angle += draw_bernoulli(views, free_rotation_probability) * draw_uniform(views, 0, torch.pi)
    noise = torch.cat([draw_smooth_noise(views, 5) for _ in "xy"], dim=1)
    noise -= noise[..., size // 2, size // 2, None, None].clone()  # the click stays where it is
    return sample_affine(
        canvases,
        size,
        center=centers,
        scale=fields * stretch,
        angle=angle,
        displacement=elastic_amplitude * fields * noise,
        padding_mode="border",
    )


def augment_tumor_contrast(
    views: Tensor,
    masks: Tensor,
    *,
    gain: tuple[float, float] = (-0.4, 0.3),
    offset: tuple[float, float] = (-0.1, 0.1),
    dark_intensity: tuple[float, float] = (0.6, 1.05),
    dark_probability: float = 0.15,
) -> Tensor:
    """Change a tumor's contrast, and darken some tumors wholly or in patches, like gliomas."""
    weights = apply_low_pass(masks, 4)
    change = draw_uniform(views, *gain) * (views - 1) + draw_uniform(views, *offset)
    views = views + draw_bernoulli(views, 0.5) * weights * change
    patches = (2 * draw_smooth_noise(views, 9) + draw_uniform(views, -1, 4)).clamp(0, 1)
    darkened = draw_uniform(views, *dark_intensity) - draw_uniform(views, -0.2, 0.35) * (views - 1)
    return views.lerp(darkened, draw_bernoulli(views, dark_probability) * weights * patches)


def blend_tumors(backgrounds: Tensor, foregrounds: Tensor, masks: Tensor) -> Tensor:
    """Return `backgrounds` with the feathered `masks` region copied from `foregrounds`."""
    weights = (2.5 * functional.avg_pool2d(masks, 5, stride=1, padding=2)).clamp(max=1)
    return backgrounds.lerp(foregrounds, weights)


def perturb_masks(
    masks: Tensor, *, noise: float = 0.15, threshold: tuple[float, float] = (0.35, 0.65)
) -> Tensor:
    """Return masks whose contours are off by a few pixels, as a predicted one's are."""
    soft = apply_low_pass(masks, 5) * (1 + 2 * noise * draw_smooth_noise(masks, 8))
    soft = soft / soft.amax((2, 3), keepdim=True).clamp(1e-3, 1)
    return (soft > draw_uniform(masks, *threshold)).float()


def augment_intensity(
    views: Tensor,
    *,
    log_gamma: float = 0.35,
    log_gain: float = 0.15,
    max_bias_field: float = 0.1,
    max_sharpening: float = 0.8,
    max_noise: float = 0.09,
) -> Tensor:
    """Change the gamma, gain, bias field, sharpness and noise of all channels alike."""
    bias_field = draw_uniform(views, 0, max_bias_field) * draw_smooth_noise(views, 4)
    gain = (draw_uniform(views, -log_gain, log_gain) + bias_field).exp()
    views = views.clamp(min=0) ** draw_uniform(views, -log_gamma, log_gamma).exp() * gain
    sharpening = draw_bernoulli(views, 0.5) * draw_uniform(views, -max_sharpening, max_sharpening)
    views = views + sharpening * (views - apply_low_pass(views, 2))
    return views + max_noise * draw_uniform(views, 0, 1) ** 2 * torch.randn_like(views[:, :1])
