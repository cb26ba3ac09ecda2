"""Every metric takes tensors, and validates its masks and labels."""

import numpy as np
import pytest

from lungkit import metrics
from lungkit.metrics.froc import match_detections
from lungkit.metrics.ribs import contrast_kept, rib_removal
from lungkit.metrics.tissues import tissue_dice

MASK = np.pad(np.ones((12, 12)), 10)
SOFT_TISSUE, BONE = np.random.default_rng(0).integers(0, 8, (2, 32, 32)) / 16


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_tensors_that_require_gradients_score_as_arrays_do(dtype):
    torch = pytest.importorskip("torch")
    shifted = np.roll(MASK, 2, axis=0)
    calls = {getattr(metrics, name): (MASK, shifted) for name in metrics.__all__ if name.islower()}
    calls[tissue_dice] = 2 * MASK, 2 * shifted
    calls[contrast_kept] = MASK, MASK / 2
    calls[rib_removal] = SOFT_TISSUE, SOFT_TISSUE + BONE / 2, SOFT_TISSUE + BONE, MASK
    for metric, arrays in calls.items():
        tensors = [torch.tensor(a, dtype=getattr(torch, dtype), requires_grad=True) for a in arrays]
        assert metric(*tensors) == pytest.approx(metric(*arrays)), metric.__name__
    scores = torch.tensor([0.5], requires_grad=True)
    assert match_detections([(0, 0)], [(1, 1)], scores).nodule_scores.tolist() == [0.5]


def test_rib_removal_uses_an_integer_lung_mask_as_a_mask_not_as_indices():
    images = SOFT_TISSUE, SOFT_TISSUE + BONE / 2, SOFT_TISSUE + BONE
    assert rib_removal(*images, MASK.astype(np.uint8)) == rib_removal(*images, MASK > 0)
    with pytest.raises(ValueError, match="fractions"):
        rib_removal(*images, MASK * 0.9)


def test_tissue_dice_rejects_fractions_and_masks_without_tissue_labels():
    with pytest.raises(ValueError, match="fractions"):
        tissue_dice([2, 3], [2.1, 2.9])
    for truth in ([0, 1], [0, 255]):
        with pytest.raises(ValueError, match="gray matter"):
            tissue_dice(truth, truth)
