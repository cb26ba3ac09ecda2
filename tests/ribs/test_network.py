"""The classic and the deep network."""

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.neural_network import MLPRegressor

from lungkit.data import bundled_folder
from lungkit.ribs import network
from tests.ribs.images import SHAPES, make_noise


def test_patch_network_equals_scikit_learns_mlp_at_every_pixel():
    image = make_noise((20, 23)) - 0.5
    patches = sliding_window_view(np.pad(image, 4), (9, 9)).copy()
    mlp = MLPRegressor(hidden_layer_sizes=(20,), random_state=0)
    mlp.partial_fit(patches.reshape(-1, 81), image.ravel())
    patch_network = network.PatchNetwork().requires_grad_(False)
    for layer, weights, biases in zip(
        patch_network.children(), mlp.coefs_, mlp.intercepts_, strict=True
    ):
        layer.weight[:] = torch.tensor(weights.T).reshape(layer.weight.shape)
        layer.bias[:] = torch.tensor(biases)

    expected = mlp.predict(patches.reshape(-1, 81)).reshape(image.shape)
    np.testing.assert_allclose(
        patch_network(torch.tensor(image)[None, None])[0, 0], expected, atol=1e-5
    )


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("design", network.DESIGNS.values())
def test_output_has_the_shape_of_the_input(design, shape):
    assert design()(torch.ones(2, 1, *shape)).shape == (2, 1, *shape)


def test_the_shipped_weights_stay_small():
    assert (bundled_folder("data_samples") / "models" / "ribs.npz").stat().st_size < 3e6


@pytest.mark.parametrize("method", network.DESIGNS)
def test_each_method_has_a_shipped_network_of_its_design(method):
    assert type(network.load_rib_network(method)) is network.DESIGNS[method]
