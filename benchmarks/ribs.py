"""Rib suppression: the whole method, and convolution against patches."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from benchmarks.harness import Row
from lungkit.data import load_sample, resize
from lungkit.ribs import suppress_ribs
from lungkit.ribs.network import ClassicNetwork
from lungkit.ribs.suppression import FRAME_SIZE


def build_rows(size: int) -> Iterator[Row]:
    """Yield the jobs on the bundled radiograph, resized to `size` pixels square."""
    radiograph = resize(load_sample("film").pixels, (size, size))
    yield Row("suppress_ribs, with finding the lungs", lambda: suppress_ribs(radiograph), {})
    if size == 512:  # The networks work at one size, whatever the radiograph's.
        yield _compare_with_patches(torch.from_numpy(resize(radiograph, (FRAME_SIZE, FRAME_SIZE))))


def _compare_with_patches(image: torch.Tensor) -> Row:
    torch.manual_seed(0)
    network: Any = ClassicNetwork(levels=1).requires_grad_(False).levels[0]
    patches = functional.pad(image, (4, 4, 4, 4)).unfold(0, 9, 1).unfold(1, 9, 1)
    filters, output_weights = network.first.weight.flatten(1), network.output.weight.flatten(1)

    def run_mlp(patch: torch.Tensor) -> torch.Tensor:
        hidden = functional.linear(patch.flatten(-2), filters, network.first.bias).relu()
        return functional.linear(hidden, output_weights, network.output.bias)[..., 0]

    expected = run_mlp(patches)

    def predict_one_by_one() -> torch.Tensor:
        return torch.tensor([[run_mlp(patch).item() for patch in row] for row in patches])

    return Row(
        "classic rib network, finest level, as a convolution",
        lambda: network(image[None, None])[0, 0],
        {
            "the same MLP, patch by patch": predict_one_by_one,
            "the same MLP on all patches in one batch": lambda: run_mlp(patches),
        },
        lambda result: float(np.abs((result - expected).numpy()).max()),
        "largest difference from the MLP (lower is better)",
    )
