"""The pretrained weights of lesson 10, which a machine without internet access may lack."""

import os
from functools import cache

import pytest

from tests.lessons.mutation import load_notebook_solution


@cache
def find_resnet_weights():
    """Return the path of the weights, or the OSError that explains their absence."""
    try:
        return load_notebook_solution("find_weights")(os.environ.get("LUNGKIT_RESNET18", ""))
    except OSError as error:
        return error


def require_resnet_weights():
    """Return the path of the weights, or skip the current test."""
    if isinstance(path := find_resnet_weights(), OSError):
        pytest.skip("LUNGKIT_RESNET18 names no file, and the ResNet-18 weights did not download")
    return path
