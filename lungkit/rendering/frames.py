"""A frame is one state of a figure or an explorer: its drawn panels, scores, notes and progress."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from PIL import Image, ImageFont

# Okabe and Ito's palette stays distinct with each common kind of color blindness.
COLORS = ("#56B4E9", "#E69F00", "#009E73", "#CC79A7", "#F0E442", "#D55E00", "#0072B2", "#999999")
MAX_PANEL_SIZE = 512  # screen pixels; larger panels cost time and do not fit a laptop's screen
_SCORE_DISPLAY_NAMES = {
    "dice": "Dice",
    "mse": "MSE",
    "psnr": "PSNR",
    "border_error": "border error",
    "area_mm2": "area (mm²)",
    "diameter_mm": "longest diameter (mm)",
    "marks": "detections",
    "rms_change": "intensity change (RMS)",
}


@dataclass(frozen=True)
class Drawing:
    """A rendered panel.

    Attributes
    ----------
    title : str
    layers : list of PIL images
        One bitmap, or a curtain's two.
    legend : list of (name, color)
    image_shape : (rows, cols) or None
        The shape of the image that a click refers to; None if the panel takes no clicks.
    layer_names : tuple of str
        The names of a curtain's two layers.
    invertible : bool
        Whether a dark theme may swap light and dark without changing the meaning.
    description : str
        The kind of panel, for screen readers.
    wide : bool
        Whether it takes a whole row of an explorer.
    """

    title: str
    layers: list[Image.Image]
    legend: list[tuple[str, str]] = field(default_factory=list)
    image_shape: tuple[int, int] | None = None
    layer_names: tuple[str, ...] = ()
    invertible: bool = False
    description: str = "picture"
    wide: bool = False


@runtime_checkable
class Panel(Protocol):
    """The interface of `Picture`, `Curtain` and `Chart`."""

    def draw(self, size: int, cache: dict[str, Any]) -> Drawing:
        """Render at about `size` pixels. `cache` persists from frame to frame."""


@dataclass(frozen=True)
class Progress:
    """Yield this beside the panels of slow work to fill its progress bar, from 0 to 1."""

    done: float


@dataclass
class Frame:
    """Everything that a figure or an explorer shows at one moment."""

    drawings: list[Drawing] = field(default_factory=list)
    scores: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    progress: float | None = None


def render_frame(result: Any, caches: dict[int, dict[str, Any]] | None = None) -> Frame:
    """Render what an explorer's function returned.

    Parameters
    ----------
    result : panel, dict of scores, str, Progress or None, or nested tuples and lists of these
    caches : dict, optional
        Each panel's cache, by index. Pass the same dict for every frame of one explorer.
    """
    caches = {} if caches is None else caches
    frame = Frame()
    panels = []
    for item in _flatten_items(result):
        if isinstance(item, Mapping):
            frame.scores += [(format_score_name(key), format_score(item[key])) for key in item]
        elif isinstance(item, str):
            if item:
                frame.notes.append(item)
        elif isinstance(item, Progress):
            frame.progress = item.done
        elif isinstance(item, Panel):
            panels.append(item)
        else:
            raise TypeError(
                f"Cannot show a {type(item).__name__}. Return Picture(array), Curtain(...), "
                "Chart(...), a dict of scores or a string."
            )
    size = MAX_PANEL_SIZE if count_columns(len(panels)) < 3 else MAX_PANEL_SIZE * 3 // 4
    frame.drawings = [
        panel.draw(size, caches.setdefault(index, {})) for index, panel in enumerate(panels)
    ]
    return frame


def count_columns(panel_count: int) -> int:
    """Return the number of columns in a grid of `panel_count` panels."""
    return 2 if panel_count == 4 else min(max(panel_count, 1), 3)


def format_score_name(name: Any) -> str:
    """Return the display name of a score, such as "Dice" for "dice"."""
    return _SCORE_DISPLAY_NAMES.get(name, str(name))


def format_score(value: Any) -> str:
    """Format a number to about three significant digits, and anything else with `str`."""
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value)
    if isinstance(value, Integral):
        return f"{value:,}"
    magnitude = abs(float(value))
    format_spec = ",.1f" if magnitude >= 10 else ".2f" if magnitude > 1 else ".3f"
    return format(value, ".2g" if 0 < magnitude < 0.01 else format_spec)


@cache
def load_font(size: int) -> ImageFont.FreeTypeFont:
    """Return matplotlib's default font, which has Greek letters and mathematical symbols."""
    from matplotlib import get_data_path

    return ImageFont.truetype(Path(get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf", size)


def _flatten_items(result: Any) -> Iterator[Any]:
    if isinstance(result, tuple | list):
        for item in result:
            yield from _flatten_items(item)
    elif result is not None:
        yield result
