import pytest

from lungkit.data import load_sample, resize


@pytest.fixture(scope="session")
def radiograph():
    return resize(load_sample("film").pixels, (408, 384))
