import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def labeled_directory(tmp_path):
    for role, intensity in (("images", 90), ("masks", 255)):
        (tmp_path / role).mkdir()
        for name in ("007", "b"):
            Image.fromarray(np.eye(10, dtype=np.uint8) * intensity).save(
                tmp_path / role / f"{name}.png"
            )
    (tmp_path / "images" / ".DS_Store").write_text("x")
    (tmp_path / "images" / "Thumbs.db").write_text("x")
    return tmp_path
