"""Converting between a network's weights and the plain arrays of a model file."""

from collections.abc import Callable, Mapping
from functools import cache
from os import PathLike
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from lungkit.data import Model, recall_model

Network = TypeVar("Network", bound=nn.Module)


def weights_to_arrays(
    network: nn.Module, *, prefix: str = "", dtype: torch.dtype = torch.float32
) -> dict[str, NDArray[Any]]:
    """Return a copy of the network's state as NumPy arrays, with `prefix` before each name.

    ``dtype=torch.float16`` halves the size of a model file.
    """
    arrays = {}
    for name, value in network.state_dict(prefix=prefix).items():
        stored = value.to(dtype) if value.is_floating_point() else value
        arrays[name] = stored.cpu().numpy().copy()
    return arrays


def load_weights(
    network: Network, arrays: Mapping[str, NDArray[Any]], *, prefix: str = ""
) -> Network:
    """Fill `network` from the `arrays` whose names start with `prefix`; return it in eval mode.

    The arrays are converted to the network's dtype, so they may be stored as float16.

    Raises
    ------
    ValueError
        If an array is missing, unexpected, of the wrong shape or not finite.
    """
    state = network.state_dict(prefix=prefix)
    if unexpected := {name for name in arrays if name.startswith(prefix)} - state.keys():
        raise ValueError(f"the array {min(unexpected)} is not part of the network")
    for name, value in state.items():
        if name not in arrays:
            raise ValueError(f"the array {name} is missing")
        if arrays[name].shape != value.shape or not np.isfinite(arrays[name]).all():
            raise ValueError(f"the array {name} must be finite and of shape {tuple(value.shape)}")
        value.copy_(torch.tensor(arrays[name]))  # a state dict shares the network's memory
    return network.eval().requires_grad_(False)


def load_network(
    kind: str, build: Callable[[dict[str, Any]], Network], path: str | PathLike[str] | None = None
) -> Network:
    """Return the network in the model file `path`, by default the shipped model of `kind`.

    `build` takes the model card's settings and returns an untrained network. The result is cached
    by `build` and file, so `build` should be a module-level function.
    """
    network: Network = recall_model(kind, _make_loader(build), path)
    return network


@cache
def _make_loader(build: Callable[[dict[str, Any]], nn.Module]) -> Callable[[Model], Any]:
    def load(model: Model) -> nn.Module:
        # The random initialization must not advance the caller's seeded generator.
        with torch.random.fork_rng(devices=[]):
            return load_weights(build(model.card.settings), model.arrays)

    return load
