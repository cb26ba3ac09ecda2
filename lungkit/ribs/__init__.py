"""Rib suppression by the massive training soft computing method (MTSCM).

The networks are in `lungkit.ribs.network`, which imports PyTorch.
"""

from lungkit.ribs.pyramid import compose, decompose, downsample, enlarge
from lungkit.ribs.suppression import (
    LungFrame,
    TrainingExample,
    estimate_bone,
    feather,
    subtract_bone,
    suppress_ribs,
)

__all__ = [
    "LungFrame",
    "TrainingExample",
    "compose",
    "decompose",
    "downsample",
    "enlarge",
    "estimate_bone",
    "feather",
    "subtract_bone",
    "suppress_ribs",
]
