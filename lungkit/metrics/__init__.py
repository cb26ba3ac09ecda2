"""Every metric of the course. Each takes the ground truth first and the result second."""

from lungkit.metrics.quality import iqi, mse, psnr, rmse, ssim
from lungkit.metrics.segmentation import (
    Confusion,
    accuracy,
    border_error,
    confusion,
    dice,
    hd95,
    jaccard,
    mask_scores,
    precision,
    sensitivity,
    specificity,
)

__all__ = [
    "Confusion",
    "accuracy",
    "border_error",
    "confusion",
    "dice",
    "hd95",
    "iqi",
    "jaccard",
    "mask_scores",
    "mse",
    "precision",
    "psnr",
    "rmse",
    "sensitivity",
    "specificity",
    "ssim",
]
