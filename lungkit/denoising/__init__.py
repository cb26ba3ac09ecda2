"""Salt-and-pepper noise: its simulation, the classic filters, and `remove_impulses`."""

from lungkit.denoising.detection import find_impulses, impulse_rates
from lungkit.denoising.filters import (
    harmonic_filter,
    mean_filter,
    median_filter,
    switching_filter,
)
from lungkit.denoising.inpainting import inpaint, remove_impulses
from lungkit.noise import add_impulses

__all__ = [
    "add_impulses",
    "find_impulses",
    "harmonic_filter",
    "impulse_rates",
    "inpaint",
    "mean_filter",
    "median_filter",
    "remove_impulses",
    "switching_filter",
]
