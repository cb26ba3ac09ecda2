"""The tumor U-Net's inputs, and the parts of its training."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import lungkit as lk
from lungkit.cli import main
from lungkit.data import load_model, read_volume, sample_path
from lungkit.tumors import train_unet, unet
from lungkit.tumors.unet_batches import VIEW_SIZE, SliceSampler, Stack, add_corrections
from tests.tumors.phantoms import make_disk, make_head

RELEASED_MODEL = Path(__file__).with_name("tumor_unet_0.2.0.npz")


def test_widened_network_computes_what_the_stored_one_does():
    stored, widened = (
        unet.load_tumor_network(RELEASED_MODEL),
        unet.TumorNetwork(asdict(train_unet.SETTINGS)),
    )
    train_unet.copy_weights(stored, widened)
    inputs = torch.rand(2, 9, 32, 32, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(widened.eval()(inputs), stored(inputs[:, :3]), atol=1e-4, rtol=0)


def test_clicks_reach_the_network_where_they_lie_in_each_mirrored_view():
    network, recorded = unet.TumorNetwork(asdict(train_unet.SETTINGS)).eval(), []
    network.register_forward_pre_hook(lambda _, arguments: recorded.extend(arguments[0]))
    pixels = np.where(make_disk((150, 150), (70, 40), 2), 1, 0.2).astype(np.float32)[:, :120]
    query = unet.Query.from_slice(pixels, center=(60, 55), negative_points=[(70, 40)])
    unet.predict_probability(network, query, unet.CLICK_FIELD)
    assert len(recorded) == len(network.settings.zooms)
    for intensity, _, _, positive, negative, *_ in recorded:
        assert intensity.flatten()[negative.argmax()] > 0.9 * intensity.max() - 0.1
        assert not positive.any()


def test_second_canvas_of_a_slice_is_its_reflection_about_the_midline():
    head, tumor = make_disk((256, 256), (128, 100), 60), make_disk((256, 256), (110, 70), 8)
    current, mirrored, after = unet.Query.from_slice(np.float32(head) + tumor).canvases
    np.testing.assert_array_equal(after, current)
    assert np.argwhere(mirrored > 1.5).mean(axis=0) == pytest.approx([110, 130], abs=0.1)


def test_search_is_trained_with_the_mirror_image_and_a_propagation_without():
    torch.manual_seed(0)
    head, tumor = make_disk((128, 128), (64, 64), 50), make_disk((128, 128), (64, 50), 7)
    stack = Stack("p", (np.float32(head) + 4 * tumor)[None].astype(np.float32), tumor[None], [128])
    sampler = SliceSampler([stack], (0.3, 0.6), [1], torch.device("cpu"), np.random.default_rng(0))
    views, _, masks = sampler.draw_searches(16, 1)
    current, mirrored, _ = views.unbind(dim=1)
    assert current[masks[:, 0] > 0.9].median() > 2 * mirrored[masks[:, 0] > 0.9].median()
    views, prompts, _ = sampler.draw_propagations(16, torch.ones(1, 3, VIEW_SIZE, VIEW_SIZE))
    assert views[:, 1][prompts[:, 3] > 0.5].median() > 2


@pytest.mark.parametrize("is_missed", [True, False])
def test_correction_clicks_inside_the_error_with_its_sign(is_missed):
    torch.manual_seed(0)
    error = (
        torch.tensor(make_disk((VIEW_SIZE, VIEW_SIZE), (20, 50), 9)).float().expand(20, 1, -1, -1)
    )
    masks, outputs = (error, 0 * error) if is_missed else (0 * error, error)
    prompts = add_corrections(torch.zeros(20, 4, VIEW_SIZE, VIEW_SIZE), outputs, masks)
    expected_channel = 0 if is_missed else 1
    peaks = prompts[:, expected_channel] > 0.99
    assert peaks.sum() > 10 and error[:, 0][peaks].all()
    assert not prompts[:, 1 - expected_channel].any()


def test_drawn_click_lies_in_its_tumor():
    torch.manual_seed(0)
    masks = np.array([make_disk((128, 128), (40, 80), radius) for radius in (10, 16, 12)])
    stack = Stack("p", np.float32(0.2 + 0.6 * masks), masks, [128] * 3)
    sampler = SliceSampler([stack], (0.3, 0.6), [1], torch.device("cpu"), np.random.default_rng(0))
    _, prompts, targets = sampler.draw_clicks(16, torch.ones(1, 3, VIEW_SIZE, VIEW_SIZE))
    assert targets[:, 0][prompts[:, 0] > 0.7].mean() > 0.9


@pytest.mark.slow
def test_stored_network_gives_the_masks_of_its_release():
    """The expected sizes were counted with lungkit 0.2.0."""
    scan, volume = lk.load_sample("brain1"), read_volume(sample_path("lung2"))
    arguments = [(scan, (154, 181)), (scan, None), (volume, (8, 362, 359))]
    sizes = [lk.segment_tumor(*each, model=RELEASED_MODEL).sum() for each in arguments]
    assert sizes == pytest.approx([867, 852, 33724], rel=0.005)


@pytest.mark.slow
def test_training_command_writes_a_usable_network_that_lists_its_patients(tmp_path):
    for name in "images", "masks":
        (tmp_path / name).mkdir()
    for index in range(8):
        truth = make_disk((96, 96), (36 + 2 * index, 60), 6 + index // 2)
        Image.fromarray(make_head(truth, index)).save(tmp_path / f"images/{index}.png")
        Image.fromarray(np.uint8(truth)).save(tmp_path / f"masks/{index}.png")
    model = tmp_path / "network.npz"
    options = [
        "--healthy",
        "brain_healthy",
        "--start",
        RELEASED_MODEL,
        "--steps",
        4,
        "--out",
        model,
    ]
    assert main(["train", "tumor_unet", str(tmp_path), *map(str, options)]) == 0
    trained_on = set(load_model("tumor_unet", model).card.patients)
    for cohort in map(lk.load_cohort, [tmp_path, "brain_healthy"]):
        assert trained_on & set(cohort.patients) == set(cohort.where(held_out=False).patients)
    truth = make_disk((96, 96), (50, 35), 9)
    assert (
        lk.metrics.dice(truth, lk.segment_tumor(make_head(truth, 99), (50, 35), model=model)) > 0.6
    )
