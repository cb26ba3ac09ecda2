from pathlib import Path

import numpy as np
import pytest

from lungkit.data import ModelError, load_model, load_sample, save_model
from lungkit.metrics import dice
from lungkit.tumors import (
    best_candidate,
    central_click,
    find_organ,
    load_weights,
    prepare,
    segment_tumor,
)
from tests.tumors.phantoms import add_blur_and_noise, make_disk

FIRST_RELEASE_PATH = Path(__file__).with_name("tumor_0.1.0.npz")


@pytest.mark.parametrize("name", ["brain1", "brain2"])
def test_search_finds_the_bundled_brain_tumors(name):
    scan = load_sample(name)
    assert dice(scan.mask, segment_tumor(scan, method="kmeans-watershed")) > 0.75


@pytest.mark.parametrize("method", ["kmeans-watershed", "unet"])
def test_search_of_a_uniform_head_is_empty(method):
    head = add_blur_and_noise(0.5 * make_disk((128, 128), (64, 64), 50))
    assert not segment_tumor(head, method=method).any()


def test_lungs_have_no_candidate():
    pixels = load_sample("lung1").pixels[::2, ::2]
    assert best_candidate(prepare(pixels), find_organ(pixels), load_weights()) == (None, -np.inf)


def test_training_patient_gets_the_weights_of_the_other_folds():
    patient = load_model("tumor").card.patients[0]
    shipped = load_weights().outline
    assert not np.array_equal(load_weights(without=patient).outline, shipped)
    assert np.array_equal(load_weights(without="unknown patient").outline, shipped)


def test_weights_of_the_first_release_keep_their_folds_and_segment():
    stored = load_model("tumor", FIRST_RELEASE_PATH)
    for index, patient in enumerate(stored.card.patients[:7]):
        weights = load_weights(FIRST_RELEASE_PATH, without=patient)
        np.testing.assert_array_equal(weights.outline, stored.arrays["outline"][1 + index % 3])
    brain, lung = load_sample("brain1"), load_sample("lung1")
    for scan, point in (brain, None), (lung, central_click(lung.mask)):
        assert dice(scan.mask, segment_tumor(scan, point, model=FIRST_RELEASE_PATH)) > 0.75


@pytest.mark.parametrize("name", ["outline", "search", "floor", "folds"])
def test_missing_array_is_reported_before_an_image_is_refused(tmp_path, name):
    model = load_model("tumor")
    del model.arrays[name]
    save_model(tmp_path / "tumor.npz", model.arrays, model.card)
    with pytest.raises(ModelError, match=name):
        segment_tumor(load_sample("lung1"), model=tmp_path / "tumor.npz")
