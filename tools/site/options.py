"""An explorer's recording options, from the "site" metadata of its cell. See docs/site.md."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from tools.site.controls import Control, Position
from tools.site.plan import State

ALL_CLICKS_COUNT = 40  # the number of positions that "all" selects for a click


@dataclass(frozen=True)
class RecordingOptions:
    """The cell's metadata, and as `preferred_values` the numbers in the adjacent text."""

    preferred_values: Sequence[float] = ()
    record: Sequence[dict[str, Any]] = ()
    effort: float = 1
    without: Sequence[str] = ()
    lacks: str | Sequence[str] = ()

    def get_required_texts(self, name: str) -> list[str]:
        """Return the strings that `record` lists for the text box `name`."""
        values = (entry[name] for entry in self.record if isinstance(entry.get(name), list))
        return [text for texts in values for text in texts]

    def get_required_states(self, controls: dict[str, Control]) -> Iterator[State]:
        """Yield the states of `record`, which are recorded regardless of the budget."""
        for entry in self.record:
            check_control_names("record", entry, controls)
            axes = [_parse_positions(controls[name], entry.get(name)) for name in controls]
            yield from product(*axes)


def check_control_names(key: str, names: Collection[str], controls: Collection[str]) -> None:
    if unknown := sorted({*names} - {*controls}):
        raise ValueError(f'"{key}" names {unknown}, but the controls are {list(controls)}.')


def _parse_positions(control: Control, requested: Any) -> list[Position]:
    if requested is None:
        return control.positions[:1]
    if requested == "all":
        return control.positions if control.options else control.positions[:ALL_CLICKS_COUNT]
    if not (isinstance(requested, list) and requested):
        raise ValueError(
            f'"record" needs "all" or a list for {control.label!r}, not {requested!r}.'
        )
    if control.kind == "click":
        return [point for entry in requested for point in _parse_points(entry)]
    if control.kind == "clicks":
        choices = [[tuple(point) for point in points] for points in requested]
        return [clicks for last in range(len(choices)) for clicks in product(*choices[: last + 1])]
    is_by_label = isinstance(requested[0], str) and control.kind != "text"
    options = list(control.options if is_by_label else control.options.values())
    if unknown := [value for value in requested if value not in options]:
        raise ValueError(f'"record" lists {unknown}, but {control.label!r} has only {options}.')
    # A menu that moves the click is recorded one option at a time.
    return [position for position in map(options.index, requested) if position in control.positions]


def _parse_points(entry: list[int] | None) -> list[Position]:
    """Parse null (no click), [row, col], or [row, col, radius, step] for the points of a disk."""
    if entry is None:
        return [None]
    if len(entry) == 2:
        return [tuple(entry)]
    row, col, radius, step = entry
    offsets = product(range(-(radius // step) * step, radius + 1, step), repeat=2)
    return [(row + dy, col + dx) for dy, dx in offsets if dy**2 + dx**2 <= radius**2]
