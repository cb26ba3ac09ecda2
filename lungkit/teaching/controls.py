"""Shorthands for the ipywidgets that control an explorer. Any other value widget works too."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from math import floor, log10
from typing import Any, NamedTuple

import ipywidgets
import traitlets

_DECIMAL_COUNT = 10  # any further decimals are rounding errors

Point = tuple[int, int]


def slider(
    low: float,
    high: float,
    value: float | None = None,
    *,
    step: float | None = None,
    label: str = "",
    log: bool = False,
) -> Any:
    """Return a slider: over integers if all its arguments are integers.

    Parameters
    ----------
    low, high : number
    value : number, optional
        The initial value; by default `low`. It is rounded to a step, since a browser would
        otherwise round it, redraw the explorer and discard the result of its slow work.
    step : number, optional
        With `log`, in decades.
    label : str
        By default, the name of the explorer function's parameter.
    log : bool
        Whether the scale is logarithmic.
    """
    value = low if value is None else value
    if log:
        options = [(f"{each:g}", each) for each in _list_log_values(low, high, value, step or 0.1)]
        log_slider = ipywidgets.SelectionSlider(options=options, value=value, description=label)
        return log_slider.add_class("lk-stepped")
    is_integer = not any(isinstance(number, float) for number in (low, high, value, step))
    step = step or (1 if is_integer else 10.0 ** floor(log10((high - low) / 20)))
    value = round(low + round((value - low) / step) * step, _DECIMAL_COUNT)
    traits = {"min": low, "max": high, "step": step, "value": value, "description": label}
    if is_integer:
        return ipywidgets.IntSlider(**traits)
    decimal_count = max(0, -int(Decimal(f"{step:g}").as_tuple().exponent))
    return _FloatSlider(readout_format=f".{decimal_count}f", **traits)


def choice(
    options: Iterable[Any] | Mapping[str, Any], value: Any = None, *, label: str = ""
) -> Any:
    """Return a menu. Given a dict of `options`, it shows the keys and passes on the values."""
    pairs = options.items() if isinstance(options, Mapping) else ((str(o), o) for o in options)
    menu = _Dropdown(description=label)
    menu.equals = _is_same_option
    menu.options = list(pairs)
    menu.index = 0 if menu.options else None
    if value is not None:
        menu.value = value
    return menu


def toggle(value: bool = False, *, label: str = "") -> Any:
    """Return a check box."""
    return ipywidgets.Checkbox(value=value, description=label, indent=False)


def play(last: int, value: int = 0, *, label: str = "", interval_ms: int = 200) -> "Playback":
    """Return a slider with play buttons, for the steps 0 to `last` of a history.

    Where the history's length depends on other controls, let `last` be its maximum and take
    ``history[min(step, len(history) - 1)]``.
    """
    return Playback(last, value, label, interval_ms)


def click(
    value: Any = None, *, many: bool = False, label: str = "", labels: Sequence[str] = ()
) -> "Click":
    """Return a control whose value is the (row, col) last clicked on a picture.

    Only the pictures that have the shape of the explorer's first picture take clicks.

    Parameters
    ----------
    value : (row, col), or with `many` a sequence of them, optional
    many : bool
        The value is a tuple of all clicks so far. Buttons undo the last one and clear them all.
    label : str
        The instruction shown with the control.
    labels : sequence of str
        What successive clicks stand for; implies `many`. With ``("lung", "background")``,
        ``clicks[0::2]`` are lung and ``clicks[1::2]`` are background.
    """
    many = many or bool(labels)
    return Click(tuple(value or ()) if many else value, many, label, labels)


def corrective_clicks(point: Point | None = None, *, label: str = "") -> "CorrectiveClicks":
    """Return a control for a first click and the clicks that correct its segmentation, with undo.

    Its value is a `Clicks`: call ``lk.segment_tumor(image, *clicks)``, and show the clicks with
    ``Picture(image, marks=clicks.marks)``.

    Parameters
    ----------
    point : (row, col), optional
        The initial first click.
    label : str
        The instruction shown with the control.
    """
    return CorrectiveClicks(point, label)


def create_controls(function: Callable[..., Any], controls: Mapping[str, Any]) -> dict[str, Any]:
    """Return `controls`, with a widget in place of each shorthand of `ipywidgets.interact`."""
    parameters, widgets = inspect.signature(function).parameters, dict(controls)
    for name, control in controls.items():
        if not isinstance(control, traitlets.HasTraits):
            default = parameters[name].default if name in parameters else inspect.Parameter.empty
            widgets[name] = ipywidgets.interactive.widget_from_abbrev(control, default)
        if widgets[name] is None:
            raise ValueError(f"{name}={control!r} is no widget, (min, max), list or bool.")
    return widgets


def _list_log_values(low: float, high: float, value: float, decades: float) -> list[float]:
    """Return round numbers about `decades` apart, among them `low`, `high` and `value`."""
    required = {low, value, high}
    exponents = (index * decades for index in range(floor(log10(high / low) / decades) + 1))
    rounded = (float(f"{low * 10**exponent:.2g}") for exponent in exponents)
    distant = {x for x in rounded if all(abs(log10(x / y)) > decades / 2 for y in required)}
    return sorted(required | distant)


def _is_same_option(first: Any, second: Any) -> bool:
    """Like ==, but an option may be or contain an array, for which == is ambiguous."""
    try:
        return first is second or bool(first == second)
    except ValueError:
        return False


class _Dropdown(ipywidgets.Dropdown):
    """Keeps an option whose value is None selected; ipywidgets reads None as no selection."""

    @traitlets.observe("value")
    def _propagate_value(self, change: Any) -> None:
        if self.index is None or self._options_values[self.index] is not change.new:
            super()._propagate_value(change)


class _FloatSlider(ipywidgets.FloatSlider):
    """Rounds a browser's 0.30000000000000004 to 0.3, so that it does not count as a change."""

    value = traitlets.CFloat().tag(sync=True, from_json=lambda x, _: round(x, _DECIMAL_COUNT))


class Playback(ipywidgets.HBox, ipywidgets.ValueWidget):
    """Play buttons linked to a slider; see `play`."""

    def __init__(self, last: int, value: int, label: str, interval_ms: int) -> None:
        self.slider = ipywidgets.IntSlider(min=0, max=last, value=value, description=label)
        buttons = ipywidgets.Play(value, min=0, max=last, interval=interval_ms, show_repeat=False)
        super().__init__([self.slider, buttons], value=value)
        # Linked in the browser, so that a slow frame cannot reset the buttons to a stale step.
        self._links = [
            ipywidgets.jslink((buttons, "value"), (self.slider, "value")),
            ipywidgets.link((self.slider, "value"), (self, "value")),
        ]


class Click(ipywidgets.HBox, ipywidgets.ValueWidget):
    """Stores the clicks on an explorer's pictures; see `click`."""

    value: Any

    def __init__(self, value: Any, many: bool, label: str, labels: Sequence[str] = ()) -> None:
        self.many, self.labels = many, labels
        self._history = [value[:count] for count in range(len(value))] if many else []
        super().__init__([ipywidgets.Label(label or "Click on the picture.")], value=value)
        if many:
            self._add_buttons()
        if labels:
            self.next_label = ipywidgets.Label().add_class("lk-next-click")
            self.children += (self.next_label,)
            ipywidgets.dlink(
                (self, "value"),
                (self.next_label, "value"),
                lambda clicks: f"Next click: {labels[len(clicks) % len(labels)]}",
            )

    def add_click(self, row: int, col: int) -> None:
        """Record a click at (`row`, `col`)."""
        self._history.append(self.value)
        self.value = self._append_click((row, col))

    def undo(self) -> None:
        """Restore the value from before the last click or `clear`."""
        if self._history:
            self.value = self._history.pop()

    def clear(self) -> None:
        """Remove all clicks, as one step that `undo` can reverse."""
        history = [*self._history, self.value]
        self.reset()
        self._history = history

    def reset(self) -> None:
        """Remove all clicks and the undo history."""
        self._history, self.value = [], () if self.many else None

    def _append_click(self, clicked: Point) -> Any:
        return (*self.value, clicked) if self.many else clicked

    def _add_buttons(self) -> None:
        for description, action in (("Undo", self.undo), ("Clear clicks", self.clear)):
            button = ipywidgets.Button(description=description, layout={"width": "auto"})
            button.on_click(lambda _, action=action: action())
            self.children += (button,)


class Clicks(NamedTuple):
    """The arguments of `lk.segment_tumor` that follow the image."""

    point: Point | None = None
    positive_points: tuple[Point, ...] = ()
    negative_points: tuple[Point, ...] = ()

    @property
    def marks(self) -> dict[str, Sequence[Point]]:
        """The clicks, as the `marks` of a `Picture`."""
        first = [] if self.point is None else [self.point]
        return {"click": first, "include": self.positive_points, "exclude": self.negative_points}


class CorrectiveClicks(Click):
    """Stores a first click and its corrections; see `corrective_clicks`."""

    def __init__(self, point: Point | None, label: str) -> None:
        super().__init__(Clicks(point), False, label)
        modes = ["new tumor", "include", "exclude"]
        self.mode = ipywidgets.ToggleButtons(options=modes, style={"button_width": "auto"})
        self.children += (ipywidgets.Label("Next click:"), self.mode)
        self.layout.flex_flow = "row wrap"
        self._add_buttons()

    def reset(self, point: Point | None = None) -> None:
        """Remove all clicks and the undo history, and start again from `point`."""
        self._history.clear()
        self.mode.index = 0
        self.value = Clicks(point)

    def _append_click(self, clicked: Point) -> Clicks:
        """Add a click in the current mode. It replaces an earlier click on the same pixel."""
        point, *corrections = self.value
        positive, negative = (tuple(p for p in points if p != clicked) for points in corrections)
        if self.mode.value == "new tumor":
            return Clicks(clicked)
        if self.mode.value == "exclude":
            return Clicks(None if point == clicked else point, positive, (*negative, clicked))
        if point is None:
            return Clicks(clicked, positive, negative)
        return Clicks(point, (*positive, clicked), negative)
