"""Record a lesson's explorers and figures. This runs in the lesson's kernel."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from time import process_time
from typing import Any, NamedTuple

import ipywidgets
from IPython.core.getipython import get_ipython
from PIL.Image import Image as Bitmap

from lungkit.rendering import Frame
from lungkit.teaching.controls import Clicks, CorrectiveClicks
from lungkit.teaching.explorer import OPEN_EXPLORERS, Explorer
from lungkit.teaching.own_scans import ScanChooser
from lungkit.teaching.screen import Figure, build_message, render_result
from tools.site.controls import Control, describe_text_box, describe_widget
from tools.site.options import RecordingOptions, check_control_names
from tools.site.plan import State, plan_states

RECORDING_MIME_TYPE = "application/vnd.lungkit.recording+json"
BUDGET_SECONDS, BUDGET_BYTES = 5.0, 0.9e6  # for each control of an explorer
BUDGET_WEIGHTS = {"click": 3.0, "clicks": 3.0, "toggle": 0.5}
AVIF_OPTIONS = {"quality": 58, "speed": 8, "subsampling": "4:4:4", "max_threads": 1}

Message = dict[str, Any]
Controls = dict[str, Control]


class RecordedState(NamedTuple):
    """A state and what it shows. replay.js and size.py read it as a JSON array."""

    state: State
    frames: list[Message]  # the last is the result
    idle_frame: Message | None  # what a slow explorer shows until its button is pressed
    rank: float  # 0 if required; else its fraction of the way through the optional states


class Recorder:
    """Writes each distinct image once to `output_directory`. `effort` scales every budget."""

    def __init__(self, output_directory: str | Path, effort: float = 1) -> None:
        self.output_directory, self.effort = Path(output_directory), effort
        self.output_directory.mkdir(parents=True, exist_ok=True)
        self.bytes_written = 0

    def record_figures(self) -> None:
        """Make every later `show` output a recording instead of a static image."""
        shell: Any = get_ipython()
        shell.display_formatter.mimebundle_formatter.for_type(
            Figure, lambda figure: {RECORDING_MIME_TYPE: {"first": self._store_frame(figure.frame)}}
        )

    def record_explorers(self, options: dict[str, dict[str, Any]], output_path: str) -> None:
        """Write the recordings of the explorers whose widget ids are the keys of `options`."""
        explorers = {explorer.widget.model_id: explorer for explorer in OPEN_EXPLORERS}
        # Slow explorers come last, since training changes what the others show.
        keys = sorted(options, key=lambda key: explorers[key].is_slow)
        recordings = {
            key: self.record(explorers[key], RecordingOptions(**options[key])) for key in keys
        }
        Path(output_path).write_text(json.dumps(recordings, default=int), encoding="utf-8")

    def record(self, explorer: Explorer, options: RecordingOptions) -> dict[str, Any]:
        """Return an explorer's controls, the recorded states, and the frames of each state."""
        if explorer.is_private:
            raise ValueError(f"{explorer.function.__name__} shows a scan that is not bundled.")
        controls = _describe_controls(explorer, options)
        variants = list(_split_by_menu_option(explorer, controls))
        weight = max(1, sum(BUDGET_WEIGHTS.get(control.kind, 1) for control in controls.values()))
        # The number of combinations grows faster than the number of controls.
        budget = self.effort * options.effort * weight**1.2 / len(variants) ** 0.7
        idle_frame = self._record_idle_frame(explorer, controls)
        initial, *others = (
            recorded
            for variant in variants
            for recorded in self._record_states(explorer, variant, options, budget)
        )
        if self._record_idle_frame(explorer, controls) != idle_frame:
            # The first yield shows an earlier run, so it may be the result of other settings.
            prompt = self._store_frame(render_result(f"Press “{explorer.button.description}”."))
            others = [recorded._replace(idle_frame=prompt) for recorded in others]
        return {
            "first": initial.frames[-1],
            "idle": idle_frame,
            "controls": [control.to_json() for control in variants[0].values()],
            "initialStates": [_get_initial_state(variant) for variant in variants],
            "button": explorer.button.description if explorer.is_slow else "",
            "missingFeatures": _list_missing_features(explorer, controls, options),
            "states": [initial, *others],
        }

    def _record_idle_frame(self, explorer: Explorer, controls: Controls) -> Message | None:
        if not explorer.is_slow:
            return None
        return self._store_result(explorer, controls, next(_run_explorer(explorer, {})), {})

    def _record_states(
        self, explorer: Explorer, controls: Controls, options: RecordingOptions, budget: float
    ) -> list[RecordedState]:
        caches: dict[int, dict[str, Any]] = {}

        def record_state(state: State) -> RecordedState:
            positions = zip(controls, state, strict=True)
            values = {name: controls[name].get_value(position) for name, position in positions}
            first, *later = (
                self._store_result(explorer, controls, result, caches)
                for result in _run_explorer(explorer, values)
            )
            frames = [each for each in later if each["panels"] or each["scores"] or each["notes"]]
            return RecordedState(state, frames or [first], first if explorer.is_slow else None, 0)

        required_states = [_get_initial_state(controls), *options.get_required_states(controls)]
        required = [record_state(state) for state in dict.fromkeys(required_states)]
        start_time, start_bytes = process_time(), self.bytes_written

        def get_used_budget() -> float:
            seconds, byte_count = process_time() - start_time, self.bytes_written - start_bytes
            return max(seconds / BUDGET_SECONDS, byte_count / BUDGET_BYTES) / budget

        planned_states = plan_states(list(controls.values()), get_used_budget, required_states)
        optional = [record_state(state) for state in planned_states] if budget else []
        return required + [
            recorded._replace(rank=round((index + 1) / len(optional), 4))
            for index, recorded in enumerate(optional)
        ]

    def _store_result(
        self, explorer: Explorer, controls: Controls, result: Any, caches: dict[int, dict[str, Any]]
    ) -> Message:
        frame = render_result(result, caches)
        is_clickable = any(control.kind.startswith("click") for control in controls.values())
        return self._store_frame(frame, explorer.get_click_shape(frame) if is_clickable else None)

    def _store_frame(self, frame: Frame, click_shape: tuple[int, int] | None = None) -> Message:
        return build_message(frame, click_shape, self._store_bitmap) | {"progress": frame.progress}

    def _store_bitmap(self, bitmap: Bitmap) -> list[Any]:
        """Save an image under its hash. AVIF keeps the colors of thin contours; WebP does not."""
        name = hashlib.sha1(str(bitmap.size).encode() + bitmap.tobytes()).hexdigest()[:14]
        path = self.output_directory / f"{name}.avif"
        if not path.exists():
            bitmap.convert("RGB").save(path, "AVIF", **AVIF_OPTIONS)
            self.bytes_written += path.stat().st_size
        return [f"{self.output_directory.name}/{path.name}", *bitmap.size]


def check_options(explorer: Explorer, options: RecordingOptions) -> None:
    """Raise if `explorer` cannot be recorded with `options`, without calling its function."""
    list(options.get_required_states(_describe_controls(explorer, options)))


def _list_missing_features(
    explorer: Explorer, controls: Controls, options: RecordingOptions
) -> list[str]:
    if options.lacks:
        return [options.lacks] if isinstance(options.lacks, str) else list(options.lacks)
    is_missing = {
        "corrective clicks": any(
            isinstance(widget, CorrectiveClicks) for widget in explorer.controls.values()
        ),
        "typing your own text": any(control.kind == "text" for control in controls.values()),
    }
    return [feature for feature in is_missing if is_missing[feature]]


def _get_initial_state(controls: Controls) -> State:
    return tuple(control.positions[0] for control in controls.values())


def _run_explorer(explorer: Explorer, values: dict[str, Any]) -> Iterator[Any]:
    """Yield the explorer's result for `values`, or each result if the explorer is slow."""
    arguments = {name: widget.value for name, widget in explorer.controls.items()} | values
    for name, widget in explorer.controls.items():
        if isinstance(widget, ScanChooser):
            arguments[name] = replace(arguments[name], invert=arguments.pop("invert", False))
        elif isinstance(widget, CorrectiveClicks) and name in values:
            arguments[name] = Clicks(values[name])
    result = explorer(**arguments)
    yield from result if explorer.is_slow else [result]


def _describe_controls(explorer: Explorer, options: RecordingOptions) -> Controls:
    """Describe each widget. Of a scan chooser, the site has only the sample and "invert"."""
    widgets = dict(explorer.controls)
    for widget in explorer.controls.values():
        if isinstance(widget, ScanChooser):
            widgets["invert"] = widget.invert
    check_control_names("without", options.without, widgets)
    controls = {}
    for name, widget in widgets.items():
        if name in options.without or isinstance(widget, ipywidgets.fixed):
            continue
        if isinstance(widget, ipywidgets.Text):
            controls[name] = describe_text_box(widget, options.get_required_texts(name))
        else:
            controls[name] = describe_widget(widget, explorer.click_shape, options.preferred_values)
    return controls


def _split_by_menu_option(explorer: Explorer, controls: Controls) -> Iterator[Controls]:
    """Yield `controls` once, or once for each option of a menu that also moves the click."""
    widgets = explorer.controls
    menus = [name for name in controls if isinstance(widgets.get(name), ipywidgets.Dropdown)]
    clicks = [name for name in controls if controls[name].kind == "click"]
    for menu, click in product(menus, clicks):
        initial_click, variants = widgets[click].value, []
        for option in controls[menu].positions:
            widgets[menu].index = option
            fixed_menu = replace(
                controls[menu], positions=[option], attributes={"movesClick": True}
            )
            moved_click = describe_widget(widgets[click], explorer.click_shape, ())
            variants.append(controls | {menu: fixed_menu, click: moved_click})
        widgets[menu].index, widgets[click].value = controls[menu].positions[0], initial_click
        if len({variant[click].positions[0] for variant in variants}) > 1:
            yield from variants
            return
    yield controls
