"""Lung segmentation in chest radiographs, by threshold-SVM or by a U-Net (`lungkit.lungs.unet`)."""

from os import PathLike

import numpy as np

from lungkit.data import ImageLike, Mask, Seed
from lungkit.lungs.postprocessing import clean_up
from lungkit.lungs.preprocessing import (
    Film,
    FlatChest,
    NoLungsFound,
    compute_row_envelope,
    equalize,
    flatten_chest,
    prepare_film,
)
from lungkit.lungs.self_training import (
    FEATURE_UNITS,
    FEATURES,
    PixelSets,
    ThresholdSVMResult,
    TwoGaussians,
    decide_band,
    draw_examples,
    fit_two_gaussians,
    pixel_features,
    plain_threshold,
    split_pixels,
    threshold_svm,
    train_svm,
)

__all__ = [
    "FEATURES",
    "FEATURE_UNITS",
    "Film",
    "FlatChest",
    "NoLungsFound",
    "PixelSets",
    "ThresholdSVMResult",
    "TwoGaussians",
    "clean_up",
    "compute_row_envelope",
    "decide_band",
    "draw_examples",
    "equalize",
    "fit_two_gaussians",
    "flatten_chest",
    "pixel_features",
    "plain_threshold",
    "prepare_film",
    "segment_lungs",
    "split_pixels",
    "threshold_svm",
    "train_svm",
]


def segment_lungs(
    image: ImageLike,
    method: str = "unet",
    *,
    model: str | PathLike[str] | None = None,
    rng: Seed = 0,
) -> Mask:
    """Segment the lungs in a frontal chest radiograph.

    Parameters
    ----------
    image : array or Scan
        An upright radiograph with bone bright, at least 32 pixels a side. It is resized to a
        square and equalized, so it may have any tone curve, aspect ratio and pixel spacing.
    method : {"unet", "threshold-svm"}
        The U-Net was trained on labeled masks and is more accurate. Threshold-SVM is trained on
        `image` alone; `threshold_svm` exposes its parameters and intermediate results.
    model : path, optional
        A U-Net written by ``lungkit train lungs``, in place of the shipped one.
    rng : int or Generator
        Seeds threshold-SVM's sample of training pixels. The U-Net is deterministic.

    Returns
    -------
    bool array
        The lung fields, which exclude the lung behind the heart and the diaphragm.

    Raises
    ------
    NoLungsFound
        If the image does not look like an upright frontal chest radiograph. It is a ValueError.

    Examples
    --------
    >>> from lungkit.data import load_sample
    >>> from lungkit.metrics import dice
    >>> scan = load_sample("film")
    >>> dice(segment_lungs(scan), segment_lungs(scan, method="threshold-svm")) > 0.9
    True
    """
    try:
        generator = np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise ValueError(f"rng must be a seed or a Generator, got {rng!r}.") from error
    if method == "unet":
        from lungkit.lungs.unet import load_lung_network, segment_with_unet  # imports torch

        return segment_with_unet(image, load_lung_network(model))
    if method != "threshold-svm":
        raise ValueError(f'method must be "unet" or "threshold-svm", got {method!r}.')
    if model is not None:
        raise ValueError(f'method="threshold-svm" uses no trained model, got model={model!r}.')
    return threshold_svm(image, rng=generator).mask
