import numpy as np
import pytest
from PIL import ImageColor

from lungkit.rendering import COLORS, Curtain, Picture, render_frame

BLACK = np.zeros((20, 40), np.float32)


def render_pixels(panel):
    return np.asarray(render_frame(panel).drawings[0].layers[0])


def test_overlays_are_drawn_at_their_pixels():
    mask = np.zeros(BLACK.shape, bool)
    mask[5:15, 10:20] = True
    pixels = render_pixels(Picture(BLACK, outlines={"a": mask}, marks={"b": [(2, 30)]}))
    assert pixels.shape == (256, 512, 3)
    assert tuple(pixels[128, 128]) == ImageColor.getrgb(COLORS[0])
    assert tuple(pixels[128, 190]) == (0, 0, 0)
    assert tuple(pixels[32, 390]) == ImageColor.getrgb(COLORS[1])


def test_mismatched_shapes_are_refused():
    with pytest.raises(ValueError, match="'a' has shape"):
        render_pixels(Picture(BLACK, fills={"a": BLACK.T}))
    with pytest.raises(ValueError, match="one shape"):
        render_pixels(Curtain(BLACK, BLACK.T))


def test_text_is_centered_stays_inside_and_points_to_its_targets():
    def find_text_pixels(positions):
        pixels = render_pixels(Picture(BLACK + 0.5, texts={"heart": positions}))
        return np.argwhere(pixels[..., 0] != 128)

    middle, corner = find_text_pixels((10, 30)), find_text_pixels((0, 0))
    assert middle.mean(axis=0) == pytest.approx((10.5 * 12.8, 30.5 * 12.8), abs=2)
    assert len(corner) == pytest.approx(len(middle), rel=0.1)
    assert [32, 32] in find_text_pixels([(10, 30), (2, 2)]).tolist()


@pytest.mark.parametrize(
    "overlay", [{"outlines": {"a": np.eye(20, 40)}}, {"marks": {"a": [(9, 9, 5)]}}]
)
def test_contours_and_circles_have_a_dark_edge_on_a_bright_image(overlay):
    assert render_pixels(Picture(BLACK + 0.9, **overlay)).max(axis=2).min() < 100


def test_wide_picture_is_rendered_at_768_pixels():
    assert render_pixels(Picture(BLACK, wide=True)).shape == (384, 768)
