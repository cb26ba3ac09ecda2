"""Lung segmentation by a trained U-Net."""

from os import PathLike
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lungkit.anatomy import fill_holes, largest_regions
from lungkit.data import Image, ImageLike, Mask, resize
from lungkit.lungs import validation
from lungkit.lungs.preprocessing import WORKING_SIZE, NoLungsFound, equalize, prepare_film
from lungkit.networks import UNet, load_network

INPUT_SIZE = 192
WIDTHS = (16, 24, 32, 64, 80)
# On a chest radiograph, most lung pixels exceed this probability; on other images few do.
CONFIDENT_PROBABILITY = 0.99
MIN_CONFIDENT_AREA = 0.02  # as a fraction of the image
# Reject an image only if both are low, as in a lateral view; disease or brief training lowers one.
MIN_CONFIDENCE, MIN_SYMMETRY = 0.55, 0.75


class LungNet(UNet):
    """A U-Net from radiographs ``(n, 1, 192, 192)`` to lung logits ``(n, 1, 96, 96)``."""

    def __init__(self) -> None:
        super().__init__(1, WIDTHS)

    def forward(self, images: Tensor) -> Tensor:
        """Return one logit per pixel, positive in the lungs."""
        return super().forward(functional.instance_norm(images))


def load_lung_network(model: str | PathLike[str] | None = None) -> LungNet:
    """Return the shipped network, or the one that `lungkit train lungs` wrote to `model`."""
    return load_network("lungs", _build_network, model)


def _build_network(_settings: dict[str, Any]) -> LungNet:
    return LungNet()


@torch.inference_mode()
def predict_probability(pixels: Image, network: LungNet) -> Image:
    """Return the probability that each pixel of a prepared square radiograph is lung."""
    logits = network(torch.from_numpy(equalize(pixels))[None, None])
    return functional.interpolate(logits, pixels.shape, mode="bilinear").sigmoid()[0, 0].numpy()


def segment_with_unet(image: ImageLike, network: LungNet) -> Mask:
    """Return the lung mask that `network` predicts, without small components and holes."""
    cropped = prepare_film(image, INPUT_SIZE)
    probability = predict_probability(cropped.pixels, network)
    _validate_view(cropped.pixels, probability, network)
    lungs = fill_holes(largest_regions(probability > 0.5, share=0.1))
    # Where the cleanup changed nothing, the probability locates the contour between pixels.
    return cropped.restore(np.where(lungs == (probability > 0.5), probability, lungs))


def _validate_view(pixels: Image, probability: Image, network: LungNet) -> None:
    """Raise NoLungsFound unless `pixels` shows an upright chest from the front."""
    ranks = equalize(resize(pixels, (WORKING_SIZE, WORKING_SIZE)))
    confidence = _compute_confidence(probability)
    # The edge directions propose a rotation, which must also raise the network's confidence.
    k = validation.count_rotations_to_upright(validation.compute_orientation_scores(ranks))
    if k and _compute_confidence(predict_probability(np.rot90(pixels, k), network)) > confidence:
        raise validation.make_rotation_error(k)
    if (area := (probability > CONFIDENT_PROBABILITY).mean()) < MIN_CONFIDENT_AREA:
        raise NoLungsFound(
            f"{area:.1%} of the pixels have a lung probability above {CONFIDENT_PROBABILITY}, "
            f"below the minimum of {MIN_CONFIDENT_AREA:.0%}"
        )
    if confidence < MIN_CONFIDENCE and validation.compute_symmetry(ranks) < MIN_SYMMETRY:
        raise NoLungsFound("the image is not left-right symmetric, as in a lateral view")


def _compute_confidence(probability: Image) -> float:
    """Return the fraction of the predicted lung pixels that exceed `CONFIDENT_PROBABILITY`."""
    return float((probability > CONFIDENT_PROBABILITY).sum() / max((probability > 0.5).sum(), 1))
