"""A panel that plots. Its matplotlib figure is built once; each frame redraws only the data."""

from collections.abc import Callable
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lungkit.rendering import COLORS, Drawing

_AXES_METHODS = frozenset({
    "annotate", "axhline", "axhspan", "axline", "axvline", "axvspan", "bar", "barh", "contour",
    "contourf", "errorbar", "fill", "fill_between", "hist", "hlines", "imshow", "plot", "quiver",
    "scatter", "stairs", "step", "text", "vlines",
})  # fmt: skip
_CURVE_METHODS = frozenset({"errorbar", "plot", "scatter", "step"})
_DEFAULT_KEYWORDS = {
    "imshow": {"aspect": "auto"},
    "axhline": {"color": "#555555"},
    "axvline": {"color": "#555555"},
    "axline": {"color": "#555555"},
}
_WIDTH_INCHES = 3.9
_MATPLOTLIB_LOCK = Lock()  # matplotlib is not thread-safe, and slow work draws in its own thread


class Chart:
    """A plot, written as a chain of matplotlib `Axes` calls. A call's `label` enters the legend.

    Parameters
    ----------
    title : str
    height : float
        The panel's height over its width.
    **settings
        For `Axes.set`: `xlabel`, `xlim`, `yscale`, `xticks`, `aspect`, ... In an explorer, set
        `xlim` and `ylim`: the axes then stay fixed and are not drawn again. A log scale becomes
        linear if a curve is negative, and extends to 0 if a curve does.

    Examples
    --------
    >>> chart = Chart("Squares", xlabel="x", xlim=(0, 3), ylim=(0, 9))
    >>> chart = chart.plot([0, 1, 2, 3], [0, 1, 4, 9], label="x²").axvline(2, color="gray")
    """

    def __init__(self, title: str = "", *, height: float = 1.0, **settings: Any) -> None:
        self.title = title
        self.height = height
        self.settings = settings
        self.calls: list[tuple[str, tuple[Any, ...], dict[str, Any]]] = []

    def __getattr__(self, name: str) -> Callable[..., "Chart"]:
        if name not in _AXES_METHODS:
            choices = ", ".join(sorted(_AXES_METHODS))
            raise AttributeError(f"Chart has no method {name!r}. It has: {choices}.")

        def record_call(*arguments: Any, **keywords: Any) -> "Chart":
            self.calls.append((name, arguments, keywords))
            return self

        return record_call

    def draw(self, size: int, cache: dict[str, Any]) -> Drawing:
        bitmap_size = size, round(size * self.height)
        with _MATPLOTLIB_LOCK:
            if "renderer" not in cache or cache["renderer"].size != bitmap_size:
                cache["renderer"] = _ChartRenderer(bitmap_size)
            bitmap, legend = cache["renderer"].render(self)
        uses_colormap = any(
            name in ("imshow", "contourf") or "cmap" in keywords for name, _, keywords in self.calls
        )
        labels = [self.settings[name] for name in ("ylabel", "xlabel") if name in self.settings]
        description = f"chart of {' against '.join(labels)}" if labels else "chart"
        return Drawing(
            self.title, [bitmap], legend, invertible=not uses_colormap, description=description
        )


class _ChartRenderer:
    """One persistent figure. The empty axes are cached, and the data is blitted over them."""

    def __init__(self, size: tuple[int, int]) -> None:
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure

        self.size = size
        dpi = size[0] / _WIDTH_INCHES
        inches = (size[0] + 0.5) / dpi, (size[1] + 0.5) / dpi  # matplotlib rounds pixels down
        self.canvas = FigureCanvasAgg(Figure(inches, dpi, facecolor="white", layout="constrained"))
        self.axes = self.canvas.figure.add_subplot()
        self.settings_key: str | None = None
        self.limits: Any = None

    def render(self, chart: Chart) -> tuple[Image.Image, list[tuple[str, str]]]:
        axes = self.axes
        settings = _adapt_log_scales(chart)
        if repr(settings) != self.settings_key:
            if self.settings_key is not None:
                axes.clear()
                axes.set_aspect("auto")
            axes.spines[["top", "right"]].set_visible(False)
            self.settings_key, self.limits = repr(settings), None
        for artist in self._list_data_artists():
            artist.remove()
        axes.containers.clear()
        axes.relim()
        axes.set_prop_cycle(color=[COLORS[i] for i in (0, 1, 2, 3, 5, 6, 7, 4)])  # yellow last
        legend = {}
        for name, arguments, keywords in chart.calls:
            defaults = {} if "c" in keywords else _DEFAULT_KEYWORDS.get(name, {})  # c is color
            artist = getattr(axes, name)(*arguments, **(defaults | keywords))
            if label := keywords.get("label"):
                legend[str(label)] = _get_artist_color(artist)
        if self.limits is None:
            for name in sorted(settings, key=_get_setting_order):
                if isinstance(settings[name], dict):  # a scale with options
                    getattr(axes, f"set_{name}")(**settings[name])
                else:
                    axes.set(**{name: settings[name]})

        artists = sorted(self._list_data_artists(), key=lambda artist: artist.get_zorder())
        if (limits := (axes.get_xlim(), axes.get_ylim())) != self.limits:
            self.background, self.limits = self._draw_background(artists), limits
        self.canvas.restore_region(self.background)
        for artist in artists:
            axes.draw_artist(artist)
        pixels = np.asarray(self.canvas.buffer_rgba())
        return Image.fromarray(pixels).convert("RGB"), list(legend.items())

    def _draw_background(self, artists: list[Any]) -> Any:
        for artist in artists:
            artist.set_visible(False)
        self.canvas.draw()
        for artist in artists:
            artist.set_visible(True)
        return self.canvas.copy_from_bbox(self.canvas.figure.bbox)

    def _list_data_artists(self) -> list[Any]:
        axes = self.axes
        return [*axes.images, *axes.collections, *axes.patches, *axes.lines, *axes.texts]


def _adapt_log_scales(chart: Chart) -> dict[str, Any]:
    """Return the chart's settings, without a log scale that would hide a part of its curves."""
    settings = dict(chart.settings)
    for axis in "xy":
        if settings.get(f"{axis}scale") != "log":
            continue
        values = _collect_curve_values(chart, axis)
        if (values > 0).all():
            continue
        low, high = settings.pop(f"{axis}lim", (None, None))
        if values.min() < 0 or values.max() == 0:
            settings[f"{axis}scale"] = "linear"
            settings.pop(f"{axis}ticks", None)
            settings.pop(f"{axis}ticklabels", None)
        else:  # linear from 0 to `low`, and logarithmic above it
            low = low or 10 ** np.floor(np.log10(values[values > 0].min()))
            settings[f"{axis}scale"] = {"value": "symlog", "linthresh": low, "linscale": 0.5}
            settings[f"{axis}lim"] = -low / 10, high or 10 ** np.ceil(np.log10(values.max()))
    return settings


def _collect_curve_values(chart: Chart, axis: str) -> NDArray[Any]:
    coordinates = [np.empty(0)]
    for name, arguments, _ in chart.calls:
        if name in _CURVE_METHODS:
            arrays = [np.ravel(each) for each in arguments[:2] if not isinstance(each, str)]
            coordinates += arrays[:-1] if axis == "x" else arrays[-1:]  # a single array holds y
    values = np.concatenate(coordinates).astype(float)
    return values[np.isfinite(values)]


def _get_setting_order(name: str) -> tuple[bool, bool, bool]:
    """Scales reset ticks, ticks widen limits, and tick labels need their ticks."""
    return name.endswith("lim"), name.endswith("labels"), not name.endswith("scale")


def _get_artist_color(artist: Any) -> str:
    from matplotlib.colors import to_hex, to_rgba_array

    if isinstance(artist, tuple) and isinstance(artist[0], np.ndarray):  # hist: counts, edges, bars
        artist = artist[2]
    while isinstance(artist, list | tuple):
        artist = artist[0]
    for getter in ("get_facecolor", "get_edgecolor", "get_color"):
        colors = to_rgba_array(getattr(artist, getter)() if hasattr(artist, getter) else "none")
        if len(colors) and colors[0, 3] > 0:
            return to_hex(tuple(colors[0]))
    return "#555555"
