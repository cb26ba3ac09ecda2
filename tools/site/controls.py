"""An explorer's controls as the site shows them: each has a finite list of positions."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import ipywidgets
import numpy as np

from lungkit.data import SAMPLES, sample_mask_path, sample_path
from lungkit.teaching.controls import Click, CorrectiveClicks, Playback
from lungkit.teaching.own_scans import OpenScan, open_scan

Position = Any  # the index of an option; for a click, its coordinates
MAX_CLICK_POSITIONS = 300  # on one picture
CLICK_GRID_SIZE = 64  # the candidate click positions along each axis
DENSE_RADIUS = 0.1  # sampling is densest within this fraction of the range from the initial value


@dataclass(frozen=True)
class Control:
    """A control to record. `positions` are in order of priority, the initial one first."""

    kind: str  # "slider", "play", "menu", "text", "toggle", "click" or "clicks"
    label: str
    positions: list[Position]
    options: dict[str, Any] = field(default_factory=dict)  # values by their displayed text
    attributes: dict[str, Any] = field(default_factory=dict)  # for controls.js

    def get_value(self, position: Position) -> Any:
        return list(self.options.values())[position] if self.options else position

    def to_json(self) -> dict[str, Any]:
        options = list(self.options)
        return {"kind": self.kind, "label": self.label, "options": options, **self.attributes}


def describe_widget(
    widget: Any, click_shape: tuple[int, int] | None, preferred_values: Collection[float]
) -> Control:
    """Return the control for `widget`. Its positions with `preferred_values` get priority."""
    if isinstance(widget, Click) and click_shape:
        return _describe_click(widget, click_shape)
    if isinstance(widget, Playback):
        attributes = {"interval": widget.children[1].interval}
        return _describe_slider("play", widget.slider, preferred_values, attributes)
    if isinstance(widget.value, OpenScan):
        return _describe_scan_chooser(widget.value)
    if isinstance(widget, ipywidgets.Dropdown):
        options = dict(widget._options_full)
        return _describe_menu("menu", widget.description, options, widget.index, preferred_values)
    if isinstance(widget, ipywidgets.Checkbox):
        options = {"off": False, "on": True}
        return _describe_menu("toggle", widget.description, options, int(widget.value), ())
    slider_types = ipywidgets.IntSlider | ipywidgets.FloatSlider | ipywidgets.SelectionSlider
    if isinstance(widget, slider_types):
        return _describe_slider("slider", widget, preferred_values, {})
    raise TypeError(f'The site cannot show a {type(widget).__name__}. List it under "without".')


def describe_text_box(widget: Any, texts: Sequence[str]) -> Control:
    """Return a menu of the text in `widget` and of `texts`, since typing cannot be recorded."""
    options = {text or "(empty)": text for text in (widget.value, *texts)}
    return _describe_menu("text", widget.description, options, 0, ())


def sample_farthest_points(points: Any, initial: Sequence[int], count: int) -> list[int]:
    """Extend the indexes `initial` to `count` by farthest-point sampling, denser near the first.

    `points` has a row for each candidate, with coordinates from 0 to 1.
    """
    indexes = list(dict.fromkeys(initial))
    spacing = np.linalg.norm(points - points[indexes[0]], axis=1) + DENSE_RADIUS
    distances = np.linalg.norm(points[:, None] - points[indexes], axis=2).min(axis=1)
    while len(indexes) < count and distances.any():
        indexes.append(int(np.argmax(distances / spacing)))
        distances = np.minimum(distances, np.linalg.norm(points - points[indexes[-1]], axis=1))
    return indexes


def _describe_menu(
    kind: str, label: str, options: dict[str, Any], start: int, preferred_values: Collection[float]
) -> Control:
    preferred = _find_option_indexes(options, preferred_values)
    positions = dict.fromkeys([start, *preferred, *range(len(options))])
    return Control(kind, label, list(positions), options)


def _describe_scan_chooser(current: OpenScan) -> Control:
    """Return a menu of the samples, for a scan chooser or a widget that is linked to one."""
    scans = {name: open_scan(sample_path(name), sample_mask_path(name)) for name in SAMPLES}
    start = [np.array_equal(scan.image, current.image) for scan in scans.values()].index(True)
    menu = _describe_menu("menu", "sample", scans, start, ())
    return replace(menu, attributes={"movesClick": True})


def _describe_slider(
    kind: str, widget: Any, preferred_values: Collection[float], attributes: dict[str, Any]
) -> Control:
    if isinstance(widget, ipywidgets.SelectionSlider):
        options = dict(widget._options_full)
    else:
        steps = range(int((widget.max - widget.min) / widget.step + 1e-6) + 1)
        values = [round(widget.min + step * widget.step, 10) for step in steps]
        options = {format(value, widget.readout_format): value for value in values}
    start, last = list(options.values()).index(widget.value), len(options) - 1
    initial = [start, 0, last, *_find_option_indexes(options, preferred_values)]
    points = np.linspace(0, 1, len(options))[:, None]
    positions = sample_farthest_points(points, initial, len(options))
    return Control(kind, widget.description, positions, options, attributes)


def _find_option_indexes(options: dict[str, Any], values: Collection[float]) -> list[int]:
    numbers = [value if isinstance(value, int | float) else None for value in options.values()]
    return [numbers.index(value) for value in values if value in numbers]


def _describe_click(widget: Click, shape: tuple[int, int]) -> Control:
    label = widget.children[0].value
    start = None if widget.many else widget.value
    if isinstance(widget, CorrectiveClicks):
        start = widget.value.point  # only the first click is recorded
    cell_centers = np.arange(CLICK_GRID_SIZE) + 0.5
    axes = [np.unique(cell_centers * size // CLICK_GRID_SIZE).astype(int) for size in shape]
    candidates = np.array([start or np.floor_divide(shape, 2), *product(*axes)])
    indexes = sample_farthest_points(candidates / max(shape), [0], MAX_CLICK_POSITIONS)
    points = [tuple(candidates[index].tolist()) for index in indexes]
    if not widget.many:
        return Control("click", label, points if start else [None, *points])
    # Each prefix of the initial clicks, then each nonempty prefix followed by one new click.
    prefixes = [widget.value[:count] for count in range(len(widget.value), -1, -1)]
    extended = [(*prefix, point) for point in points for prefix in prefixes if prefix]
    return Control("clicks", label, prefixes + extended, attributes={"clickLabels": widget.labels})
