"""Training a rib network."""

import pytest
import torch

from experiments import ribs as experiment
from lungkit.cli import main
from lungkit.cohorts import load_cohort
from lungkit.data import load_model, project_chest
from lungkit.ribs import TrainingExample
from lungkit.ribs import train as training
from lungkit.ribs.pairs import list_paired_cases
from tests.ribs.images import write_pairs


@pytest.fixture(scope="module")
def view():
    return project_chest()


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_pairs(tmp_path_factory.mktemp("pairs"))


@pytest.fixture(autouse=True)
def reduce_training_data(monkeypatch):
    monkeypatch.setattr(training, "NODULE_IMAGE_COUNT", 2)
    monkeypatch.setattr(training, "CROP_SIZE", 64)
    monkeypatch.setattr(training, "BATCHES_PER_DRAW", 1)
    monkeypatch.setattr(training, "PROJECTION_ANGLES", (0,))


def test_loss_penalizes_erasing_nodules(view):
    examples = [("projected", TrainingExample.from_pair(view.film, view.soft_tissue, view.lungs))]
    torch.manual_seed(0)
    batch = next(training.generate_batches(examples, 0, torch.device("cpu")))
    inserted = slice(training.NODULE_CROP_COUNT)

    def loss(erased):
        bones = torch.cat([batch.bones, batch.bones[inserted] + erased * batch.nodules[inserted]])
        return training.compute_rib_loss(lambda _: bones, batch)

    assert loss(0) < loss(0.5) < loss(1)
    assert loss(0) < training.compute_rib_loss(torch.zeros_like, batch) / 5


@pytest.mark.slow
def test_trained_model_removes_ribs_and_is_not_scored_on_its_training_patients(directory, tmp_path):
    model, options = tmp_path / "ribs.npz", ["--design", "classic", "--steps", "30"]
    assert main(["train", "ribs", str(directory), "--out", str(model), *options]) == 0
    assert load_model("ribs", model).card.patients == ["ann", "bob", "chest_ct"]
    assert (
        experiment.score_case(list_paired_cases(load_cohort(directory))[0], model, nodules=1)[
            "rib_removal"
        ]
        > 0.03
    )

    with pytest.raises(ValueError, match="--folds"):
        experiment.score_cohort(load_cohort(directory), jobs=1, model=model)


@pytest.mark.slow
def test_training_is_repeatable():
    first, again, other = (
        training.fit_rib_network([], design="classic", steps=2, seed=seed).levels[0].first.weight
        for seed in (0, 0, 1)
    )
    torch.testing.assert_close(first, again)
    assert not torch.allclose(first, other)
