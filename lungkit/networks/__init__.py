"""What the PyTorch models share: the U-Net, data augmentation, the training loop and loading."""

from lungkit.networks.augmentation import (
    apply_low_pass,
    draw_bernoulli,
    draw_smooth_noise,
    draw_uniform,
    make_coordinates,
    sample_affine,
)
from lungkit.networks.loop import enable_mixed_precision, get_training_device, train_network
from lungkit.networks.unet import UNet, compute_overlap_loss, make_conv_block
from lungkit.networks.weights import load_network, load_weights, weights_to_arrays

__all__ = [
    "UNet",
    "apply_low_pass",
    "compute_overlap_loss",
    "draw_bernoulli",
    "draw_smooth_noise",
    "draw_uniform",
    "enable_mixed_precision",
    "get_training_device",
    "load_network",
    "load_weights",
    "make_conv_block",
    "make_coordinates",
    "sample_affine",
    "train_network",
    "weights_to_arrays",
]
