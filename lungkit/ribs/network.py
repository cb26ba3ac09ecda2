"""MTSCM: one network for each level of the pyramid (equations 1 and 3 to 6), in two designs."""

from collections.abc import Sequence
from itertools import pairwise
from os import PathLike
from typing import Any, TypeAlias, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lungkit.data import Image, bundled_folder
from lungkit.networks import load_network
from lungkit.ribs.pyramid import compose, downsample, split_levels


def upsample_bilinear(low: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Upsample by 2 and crop to `shape`, without the block artifacts of equation 4."""
    high: Tensor = functional.interpolate(low, scale_factor=2, mode="bilinear")
    return high[..., : shape[-2], : shape[-1]]


class PatchNetwork(nn.Module):
    """Equation 1: a patch of the radiograph, one hidden layer, one linear output pixel.

    An MLP that slides over an image is a convolutional network. `first` holds its filters.
    """

    def __init__(self, hidden: int = 20, patch: int = 9) -> None:
        super().__init__()
        if hidden < 1 or patch < 1 or patch % 2 == 0:
            raise ValueError(f"hidden must be at least 1 and patch odd, got {hidden} and {patch}.")
        self.first = nn.Conv2d(1, hidden, patch, padding=patch // 2)
        self.output = nn.Conv2d(hidden, 1, 1)

    def forward(self, level: Tensor) -> Tensor:
        """Map every patch of a batch of images at once."""
        bone: Tensor = self.output(self.first(level).relu_())
        return bone


class ClassicNetwork(nn.Module):
    """The MTSCM study's design: each level of the bone image from that level of the radiograph.

    Examples
    --------
    >>> network = ClassicNetwork()
    >>> sum(weights.numel() for weights in network.parameters())
    4983
    >>> network(torch.zeros(1, 1, 37, 50)).shape
    torch.Size([1, 1, 37, 50])
    """

    def __init__(self, levels: int = 3, hidden: int = 20, patch: int = 9) -> None:
        super().__init__()
        if levels < 1:
            raise ValueError(f"levels must be at least 1, got {levels}.")
        self.levels = nn.ModuleList(PatchNetwork(hidden, patch) for _ in range(levels))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        """Map a batch of normalized radiographs to their bone images."""
        pyramid = split_levels(images, len(self.levels))
        return compose(
            [network(level) for network, level in zip(self.levels, pyramid, strict=True)]
        )


def _make_conv(
    in_channels: int, out_channels: int, kernel_size: int = 3, dilation: int = 1
) -> nn.Conv2d:
    # Without biases the network is scale-equivariant: twice the input gives twice the output.
    return nn.Conv2d(
        in_channels, out_channels, kernel_size, 1, kernel_size // 2 * dilation, dilation, bias=False
    )


class ResidualBlock(nn.Module):
    """Two convolutions and a skip connection."""

    def __init__(self, hidden: int, dilation: int = 1) -> None:
        super().__init__()
        self.first, self.second = (
            _make_conv(hidden, hidden, dilation=dilation),
            _make_conv(hidden, hidden),
        )

    def forward(self, features: Tensor) -> Tensor:
        """Return the input plus the residual."""
        output: Tensor = self.second(self.first(features).relu_()).add_(features)
        return output


class DeepLevel(nn.Module):
    """The five hidden layers and the output layer of one pyramid level."""

    def __init__(self, hidden: int, dilation: int) -> None:
        super().__init__()
        self.first = _make_conv(1, hidden)
        self.early, self.late = ResidualBlock(hidden), ResidualBlock(hidden, dilation)
        self.output = _make_conv(hidden, 1, kernel_size=1)
        with torch.no_grad():
            self.output.weight *= 0.1  # start near a bone image of 0


class DeepNetwork(nn.Module):
    """The default design: a deeper network per level, with the levels linked.

    A rib is a sharp edge that is also long. No single level's receptive field covers both scales,
    so each level passes its features to the next coarser one and adds that level's result.
    """

    def __init__(self, hidden: Sequence[int] = (16, 32, 48, 64, 64)) -> None:
        super().__init__()
        self.levels = nn.ModuleList(
            DeepLevel(width, dilation=1 if index < 2 else 2) for index, width in enumerate(hidden)
        )
        self.down = nn.ModuleList(_make_conv(fine, coarse) for fine, coarse in pairwise(hidden))
        self.up = nn.ModuleList(
            _make_conv(coarse, fine, kernel_size=1) for fine, coarse in pairwise(hidden)
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        """Map a batch of normalized radiographs to their bone images."""
        _, bones = self._run_level(0, images, 0.0)
        return compose(bones, enlarge=upsample_bilinear)

    def _run_level(
        self, index: int, images: Tensor, from_finer: Tensor | float
    ) -> tuple[Tensor, list[Tensor]]:
        """Return a level's features, and the bone pyramid from that level down."""
        level, bones = cast(DeepLevel, self.levels[index]), list[Tensor]()
        features = level.early(level.first(images).add_(from_finer).relu_())
        if index < len(self.down):
            coarser, bones = self._run_level(
                index + 1, downsample(images), self.down[index](downsample(features))
            )
            features = features + upsample_bilinear(self.up[index](coarser), features.shape)
        features = level.late(features)
        return features, [level.output(features), *bones]


RibNetwork: TypeAlias = ClassicNetwork | DeepNetwork
DESIGNS: dict[str, type[RibNetwork]] = {"classic": ClassicNetwork, "deep": DeepNetwork}


def load_rib_network(
    method: str | None = None, model: RibNetwork | str | PathLike[str] | None = None
) -> RibNetwork:
    """Return the network that `model` is or names, or else the shipped one of `method`."""
    if method not in (None, *DESIGNS):
        raise ValueError(f'method must be "deep" or "classic", got {method!r}.')
    if model is None and method == "classic":
        model = bundled_folder("data_samples") / "models" / "ribs_classic.npz"
    network = model if isinstance(model, nn.Module) else load_network("ribs", _build_network, model)
    if method is not None and not isinstance(network, DESIGNS[method]):
        raise ValueError(f"method is {method!r}, but model is a {type(network).__name__}.")
    return network


def _build_network(settings: dict[str, Any]) -> RibNetwork:
    if (design := settings.get("design")) not in DESIGNS:
        raise ValueError(f"its design is {design!r}, not one of {', '.join(DESIGNS)}")
    return DESIGNS[design]()


@torch.inference_mode()
def predict_bone(normalized: Image, network: RibNetwork, mirror: bool) -> Image:
    """Run `network` on one image. Averaging with the mirror image cancels part of the error."""
    batch = torch.from_numpy(normalized)[None, None]
    bone = network(batch)
    if mirror:
        bone = (bone + network(batch.flip(-1)).flip(-1)) / 2
    return np.asarray(bone[0, 0].numpy())
