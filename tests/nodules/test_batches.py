"""The labels of a training batch agree with its images."""

import pytest
import torch

from lungkit.data.nodule_lists import TrueNodule
from lungkit.nodules import prepare_chest
from lungkit.nodules.batches import LabeledChest, PatchSampler
from tests.nodules.phantoms import CENTER


@pytest.mark.slow
def test_centers_are_brighter_than_negatives_and_the_hardest_negative_is_mined(with_nodule):
    chest = prepare_chest(with_nodule, rib_weight=0)
    torch.manual_seed(0)
    labeled = LabeledChest(chest, [TrueNodule(*chest.to_mm(CENTER), 16)])
    sampler = PatchSampler([labeled], torch.device("cpu"), 0)
    batch = sampler.draw()
    cells = torch.nn.functional.avg_pool2d(batch.images[:, 0], 4)
    assert cells[batch.centers].median() > cells[batch.negatives].median() + 0.2
    assert not (batch.centers & batch.negatives).any()
    assert batch.diameters[batch.negatives].max() == 0
    assert batch.diameters[batch.diameters > 0].min() >= 5
    sampler.mine(batch, cells)
    brightest = batch.origins[batch.negatives][cells[batch.negatives].argmax()]
    assert sampler.mined[-4].tolist() == brightest.tolist()
