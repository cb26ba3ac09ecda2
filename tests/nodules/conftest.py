import numpy as np
import pytest
from PIL import Image

from lungkit.data import project_chest
from lungkit.planting import SyntheticNodule, plant_nodule
from tests.nodules.phantoms import CENTER


@pytest.fixture(scope="package")
def view():
    return project_chest()


@pytest.fixture(scope="package")
def with_nodule(view):
    return plant_nodule(view.film, SyntheticNodule(*CENTER, 16 / view.spacing_mm[0], 0.1))


@pytest.fixture(scope="package")
def cohort_directory(view, tmp_path_factory):
    """Five radiographs with an inserted nodule, a normal one and an unreadable file."""
    directory, lines = tmp_path_factory.mktemp("cohort"), ["case,row,col,diameter_mm"]
    for index in range(6):
        image = view.film
        if index < 5:
            row = 120 + 12 * index
            image = plant_nodule(image, SyntheticNodule(row, 150, 22, 0.08))
            lines.append(f"film{index},{row},150,15")
        Image.fromarray((image * 65535).astype(np.uint16)).save(directory / f"film{index}.png")
    (directory / "broken.png").write_bytes(b"not an image")
    (directory / "nodules.csv").write_text("\n".join(lines))
    return directory
