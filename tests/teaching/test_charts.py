import numpy as np
import pytest

from lungkit.rendering import render_frame
from lungkit.teaching import Chart


def render_pixels(chart, caches=None):
    return np.asarray(render_frame(chart, caches).drawings[0].layers[0])


@pytest.mark.parametrize("limits", [{}, {"xlim": (0, 3), "ylim": (0, 9)}])
def test_reused_figure_draws_the_same_as_a_new_one(limits):
    def create_chart(top):
        return Chart(xlabel="x", **limits).bar([1, 2], [1, top]).plot([0, top]).scatter([1], [top])

    caches = {}
    first = render_pixels(create_chart(8), caches)
    figure = caches[0]["renderer"].canvas.figure
    second = render_pixels(create_chart(2), caches)
    assert caches[0]["renderer"].canvas.figure is figure
    assert not np.array_equal(first, second)
    assert np.abs(second.astype(int) - render_pixels(create_chart(2))).mean() < 1


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("limits", [{}, {"ylim": (1e-3, 10)}])
@pytest.mark.parametrize("curve", [[-1, -2, -3], [5, 1, -40], [1, 0, 0], [0, 0, 0], [3, 2, 1]])
def test_log_scale_shows_the_whole_curve(curve, limits):
    caches = {}
    for values in ([3, 2, 1], curve):
        pixels = render_pixels(Chart(yscale="log", **limits).plot(values, color="red"), caches)
    columns = np.flatnonzero((pixels == (255, 0, 0)).all(axis=2).any(axis=0))
    axes = caches[0]["renderer"].axes
    assert len(columns) > 0.85 * axes.bbox.width
    assert (axes.get_yscale() == "log") == (min(curve) > 0)
