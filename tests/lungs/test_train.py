"""Training the lung U-Net, and its data augmentation."""

from contextlib import suppress
from unittest.mock import patch

import numpy as np
import pandas
import pytest
import torch

from experiments import lungs as experiment
from lungkit.cli import main
from lungkit.cohorts import load_cohort
from lungkit.data import (
    bundled_folder,
    load_model,
    load_results,
)
from lungkit.lungs.train import augment_batch, augment_geometry, covers_heart
from lungkit.lungs.unet import load_lung_network
from tests.lungs.cohorts import write_cohort, write_damaged_cohort


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("cohort"))


def run_training(directory, out, *options):
    return main(["train", "lungs", str(directory), "--out", str(out), "--steps", "2", *options])


@pytest.mark.slow
def test_training_is_seeded_and_its_patients_are_never_scored(directory, tmp_path, monkeypatch):
    monkeypatch.setattr("lungkit.networks.get_training_device", lambda: torch.device("cpu"))
    first, second = tmp_path / "first.npz", tmp_path / "second.npz"
    assert run_training(directory, first) == run_training(directory, second) == 0
    model = load_model("lungs", first)
    np.testing.assert_equal(model.arrays, load_model("lungs", second).arrays)
    assert model.card.patients == ["b", "f"]

    table = experiment.score_cohort(load_cohort(directory), jobs=1, model=first, unet_only=True)
    assert list(table.dropna(subset="unet").case) == ["a"]

    before = load_lung_network(first).head.weight
    assert run_training(directory, first, "--seed", "1", "--overwrite") == 0
    assert not torch.equal(before, load_lung_network(first).head.weight)


def test_training_without_masks_says_what_is_missing(directory, tmp_path, capsys):
    assert run_training(directory / "images", tmp_path / "lungs.npz") == 1
    assert "masks/" in capsys.readouterr().err


@pytest.mark.slow
def test_bad_cases_are_named_before_training(tmp_path, capsys):
    assert run_training(write_damaged_cohort(tmp_path / "cohort"), tmp_path / "lungs.npz") == 1
    before = capsys.readouterr().err.partition("Training")[0]
    assert "Skipped a" in before
    assert "Skipped f" in before
    assert load_model("lungs", tmp_path / "lungs.npz").card.patients == ["b"]


@pytest.mark.slow
def test_model_is_saved_before_scoring_starts(directory, tmp_path):
    with (
        patch("lungkit.lungs.train.segment_with_unet", side_effect=KeyboardInterrupt),
        suppress(KeyboardInterrupt),
    ):
        run_training(directory, tmp_path / "lungs.npz")
    card = load_model("lungs", tmp_path / "lungs.npz").card
    assert (card.patients, card.scores) == (["b", "f"], {})


def test_the_shipped_model_is_small_and_never_saw_a_scored_patient():
    assert (bundled_folder("data_samples") / "models" / "lungs.npz").stat().st_size < 2e6
    scored = pandas.concat(load_results(f"lungs_{name}") for name in ("jsrt", "shenzhen"))
    scored = scored[["patient", "unet"]]
    assert set(load_model("lungs").card.patients).isdisjoint(scored.dropna().patient)


def test_augmentation_transforms_image_and_mask_alike():
    torch.manual_seed(0)
    batch = torch.zeros(8, 2, 64, 64)
    batch[..., 15:45, 10:30] = 1
    warped = augment_geometry(batch, 48)
    assert torch.equal(warped[:, 0], warped[:, 1])
    assert not torch.equal(warped[0], warped[1])
    radiographs, lungs = augment_batch(batch, 48)
    assert radiographs.shape == lungs.shape == (8, 1, 48, 48)
    assert radiographs.isfinite().all()
    assert batch.sum() == 8 * 2 * 600


def test_detects_a_mask_that_covers_the_heart():
    mask = np.zeros((100, 100), bool)
    assert not covers_heart(mask)
    mask[10:90, 10:42] = mask[10:90, 58:90] = True
    assert covers_heart(mask)
    mask[50:, 58:75] = False
    assert not covers_heart(mask)
