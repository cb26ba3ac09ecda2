"""Storing and loading a network's weights."""

import numpy as np
import pytest
import torch

from lungkit.data import ModelCard, save_model
from lungkit.networks import UNet, load_network, load_weights, weights_to_arrays

CARD = ModelCard("test", "none", "none", settings={"widths": [2, 3]})


def build_network(settings):
    return UNet(1, settings["widths"])


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 0), (torch.float16, 1e-2)])
def test_stored_network_gives_the_same_output(tmp_path, dtype, tolerance):
    network, images = build_network(CARD.settings).eval(), torch.rand(1, 1, 8, 8)
    arrays = weights_to_arrays(network, dtype=dtype)
    assert arrays["head.weight"].itemsize == dtype.itemsize
    save_model(tmp_path / "model.npz", arrays, CARD)
    loaded = load_network("test", build_network, tmp_path / "model.npz")
    torch.testing.assert_close(loaded(images), network(images), atol=tolerance, rtol=0)
    assert load_network("test", build_network, tmp_path / "model.npz") is loaded


def test_loading_does_not_advance_the_seeded_generator(tmp_path):
    save_model(tmp_path / "model.npz", weights_to_arrays(build_network(CARD.settings)), CARD)
    state = torch.get_rng_state()
    load_network("test", build_network, tmp_path / "model.npz")
    assert torch.equal(torch.get_rng_state(), state)


def test_prefix_selects_one_network_of_an_ensemble():
    first, second = build_network(CARD.settings), build_network(CARD.settings)
    arrays = weights_to_arrays(first, prefix="a/") | weights_to_arrays(second, prefix="b/")
    loaded = load_weights(build_network(CARD.settings), arrays, prefix="b/")
    torch.testing.assert_close(loaded.state_dict(), second.state_dict())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("head.bias", None),
        ("up.0.1.num_batches_tracked", None),
        ("head.bias", np.zeros(2)),
        ("head.bias", np.zeros(())),
        ("head.bias", np.array([np.inf])),
        ("extra", np.zeros(1)),
    ],
)
def test_bad_array_is_named_at_load_time(tmp_path, name, value):
    arrays = weights_to_arrays(build_network(CARD.settings)) | {name: value}
    if value is None:
        del arrays[name]
    save_model(tmp_path / "model.npz", arrays, CARD)
    with pytest.raises(ValueError, match=rf"model\.npz.*{name}"):
        load_network("test", build_network, tmp_path / "model.npz")
