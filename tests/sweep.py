"""Call an explorer's function with each control's extremes and options."""

from itertools import islice

import ipywidgets

from lungkit.teaching.controls import Click, Clicks, CorrectiveClicks, Playback
from lungkit.teaching.explorer import OPEN_EXPLORERS
from lungkit.teaching.screen import render_result

SLOW_STEP_COUNT = 2  # enough to get past the cheap first yield into the real work


def sweep_open_explorers():
    """Sweep all explorers of this kernel, and return their count."""
    explorers = list(OPEN_EXPLORERS)
    for explorer in explorers:
        sweep_explorer(explorer)
    return len(explorers)


def sweep_explorer(explorer):
    """Try each control's extremes alone, then all first and all last ones together."""
    if explorer.first_error:  # an explorer shows an error, and does not fail its cell
        raise explorer.first_error
    controls = explorer.controls
    initial = {name: control.value for name, control in controls.items()}
    extremes = {name: list_extremes(each, explorer.click_shape) for name, each in controls.items()}
    for arguments in generate_arguments(initial, extremes):
        try:
            result = explorer(**arguments)
            for step in islice(result, SLOW_STEP_COUNT) if explorer.is_slow else [result]:
                render_result(step, explorer._panel_caches)
        except Exception as error:
            error.add_note(f"in the explorer {explorer.function.__name__} with {arguments}")
            raise


def generate_arguments(initial, extremes):
    for name, values in extremes.items():
        yield from ({**initial, name: value} for value in values if value is not initial[name])
    if len(extremes) > 1:
        for index in (0, -1):
            yield {name: values[index] for name, values in extremes.items()}


def list_extremes(control, click_shape):
    if isinstance(control, Click):
        rows, cols = click_shape or (1, 1)
        points = [(0, 0), (rows // 2, cols // 2), (rows - 1, cols - 1)]
        if isinstance(control, CorrectiveClicks):
            row, col = control.value.point or points[1]
            corrected = Clicks((row, col), ((row, col - 3),), ((row - 3, col),))
            return [Clicks(), Clicks(None, (), (points[1],)), *map(Clicks, points), corrected]
        return [(), *((point,) for point in points), tuple(points)] if control.many else points
    if isinstance(control, Playback):
        control = control.slider
    if isinstance(control, ipywidgets.FloatLogSlider):
        return [control.base**control.min, control.base**control.max]
    if isinstance(control, ipywidgets.SelectionSlider):
        return [control._options_values[0], control._options_values[-1]]
    if hasattr(control, "options"):
        return list(control._options_values)
    if hasattr(control, "max"):
        return [control.min, control.max]
    return [False, True] if isinstance(control.value, bool) else [control.value]
