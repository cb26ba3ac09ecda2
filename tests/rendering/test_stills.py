import numpy as np
import pytest

from lungkit.rendering import Picture, rasterize_frame, render_frame


def test_long_word_in_a_title_is_wrapped_and_not_cropped():
    def count_text_pixels(title):
        still = rasterize_frame(render_frame(Picture(np.ones((20, 40)), title)))
        return (np.asarray(still.convert("L")) < 128).sum()

    assert count_text_pixels("m" * 90) == pytest.approx(9 * count_text_pixels("m" * 10), rel=0.05)
