import re
from base64 import b64decode
from io import BytesIO
from threading import Event

import numpy as np
import pytest
from ipywidgets import fixed
from PIL import Image

from lungkit.teaching import Explorer, Picture, Progress, choice, click, play, slider, toggle
from tests.sweep import sweep_explorer

BLACK = np.zeros((20, 40), np.float32)


def decode_first_panel(explorer):
    return np.asarray(Image.open(BytesIO(explorer.screen.frame["panels"][0]["layers"][0])))


def test_control_redraws_and_the_still_keeps_the_initial_state():
    explorer = Explorer(lambda v: (Picture(BLACK + v), {"v": v}), {"v": slider(0.0, 1.0, 0.2)})
    explorer.controls["v"].value = 0.8
    assert decode_first_panel(explorer).mean() == pytest.approx(204, abs=1)
    assert explorer.screen.frame["scores"] == [("v", "0.800")]
    still = Image.open(BytesIO(b64decode(explorer._build_outputs()[1]["image/jpeg"])))
    assert still.getpixel((100, 100)) == pytest.approx((51, 51, 51), abs=2)


@pytest.mark.parametrize(
    "cell", ["factor = 20", "def multiply(n): return 20 * n", "def multiply(x, y=20): return x * y"]
)
def test_function_sees_the_current_globals_of_the_notebook(cell):
    notebook = {"__name__": "__main__", "factor": 10}
    exec("def multiply(n): return factor * n\ndef view(n): return str(multiply(n))", notebook)
    explorer = Explorer(notebook["view"], {"n": slider(0, 9, 1)})
    exec(cell, notebook)
    explorer.controls["n"].value = 3
    assert explorer.frame.notes == ["60"]


def test_slow_work_uses_a_class_that_was_edited_after_its_cell_ran():
    notebook = {"__name__": "__main__"}
    exec("class UNet: depth = 3\ndef train():\n yield 'ready'\n yield str(UNet().depth)", notebook)
    explorer = Explorer(notebook["train"], {}, "Train")
    exec("class UNet: depth = 4", notebook)
    explorer.run()
    assert explorer.frame.notes == ["4"]


def test_clicks_reach_the_function():
    calls = []
    controls = {"last": click(), "every": click(many=True)}
    explorer = Explorer(lambda last, every: calls.append((last, every)) or Picture(BLACK), controls)
    for row in (3, 4):
        explorer.screen._handle_custom_msg({"row": row, "col": 7}, [])
    assert calls[-1] == ((4, 7), ((3, 7), (4, 7)))
    assert explorer.screen.frame["panels"][0]["grid"] == (20, 40)


def test_error_is_shown_in_the_widget_is_cleared_and_fails_the_sweep():
    explorer = Explorer(lambda n: {"x": 1 / n}, {"n": slider(0, 5, 1)})
    explorer.controls["n"].value = 0
    assert explorer.screen.error.startswith("ZeroDivisionError")
    explorer.controls["n"].value = 2
    assert explorer.screen.error == ""
    with pytest.raises(ZeroDivisionError):
        sweep_explorer(Explorer(lambda n: {"x": 1 / n}, {"n": slider(0, 5, 1)}))


def test_error_of_the_first_call_is_shown_and_fails_the_sweep_even_if_corrected_later():
    divisors = [0]

    def answer():
        return 1 / divisors[-1]

    explorer = Explorer(lambda: {"x": answer()}, {})
    assert re.fullmatch(
        r"(?s)ZeroDiv.*in answer, line \d+: return 1 / div.*", explorer.screen.error
    )
    divisors.append(2)
    explorer.refresh()
    assert (explorer.screen.error, explorer.frame.scores) == ("", [("x", "0.500")])
    with pytest.raises(ZeroDivisionError):
        sweep_explorer(explorer)


def test_error_late_in_slow_work_is_shown_and_fails_the_sweep():
    def train():
        yield from "abcd"
        raise KeyError("late")

    explorer = Explorer(train, {})
    explorer.run()
    assert explorer.screen.error.startswith("KeyError")
    with pytest.raises(KeyError):
        sweep_explorer(explorer)


def test_function_gets_a_copy_of_an_array_option():
    image = BLACK.copy()
    Explorer(lambda image: image.fill(1), {"image": choice({"black": image})})
    assert not image.any()


def test_shorthands_of_ipywidgets_become_controls():
    def view(kind, flip, offset, sigma=2):
        return f"{sigma} {kind} {flip} {offset}"

    shorthands = {"sigma": (0, 3), "kind": ["a", "b"], "flip": True, "offset": fixed(7)}
    explorer = Explorer(view, shorthands)
    explorer.controls["kind"].value = "b"
    assert (explorer.frame.notes, explorer.controls["sigma"].max) == (["2 b True 7"], 3)
    with pytest.raises(ValueError, match="sigma=None"):
        Explorer(view, {"sigma": None})


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (BLACK + 0.2, [51, 51, 51]),
        (np.array([[0, 500, 1000]]), [127, 127, 127]),
        (np.eye(3, dtype=bool), [255, 255, 255]),
        (np.full((4, 4, 3), (1.0, 0.0, 0.2)), [255, 0, 51]),
    ],
)
def test_returned_array_is_shown(array, expected):
    bitmap = Explorer(lambda: array, {}).frame.drawings[0].layers[0].convert("RGB")
    assert bitmap.getpixel((bitmap.width // 2, bitmap.height // 2)) == pytest.approx(
        expected, abs=1
    )


def test_returned_matplotlib_figure_is_shown_and_closed():
    from matplotlib import pyplot

    def view():
        figure, axes = pyplot.subplots(figsize=(2, 2))
        axes.set_facecolor("red")
        return figure

    bitmap = Explorer(view, {}).frame.drawings[0].layers[0]
    assert (bitmap.getpixel((256, 200)), pyplot.get_fignums()) == ((255, 0, 0), [])


def test_stop_is_acknowledged_and_ends_work_that_never_yields():
    started, ended, labels = Event(), Event(), []

    def train():
        yield "ready"
        while True:
            started.set()

    explorer = Explorer(train, {}, "Train")
    explorer.button.click()
    assert started.wait(30)
    explorer.button.observe(lambda change: labels.append(change.new), "description")
    explorer.button.observe(lambda change: change.new == "Train" and ended.set(), "description")
    explorer.button.click()
    assert ended.wait(30)
    assert (labels, explorer.error) == (["Stopping…", "Train"], None)


def test_sweep_reaches_every_extreme_and_option():
    arguments = []
    controls = {
        "a": slider(0.1, 100, 1, log=True),
        "b": choice({"x": "X", "y": "Y", "z": "Z"}),
        "c": toggle(),
        "d": play(7, 3),
    }
    sweep_explorer(Explorer(lambda **state: arguments.extend(state.items()) or "note", controls))
    assert {("a", 0.1), ("a", 100), ("b", "Y"), ("c", True), ("d", 0), ("d", 7)} <= set(arguments)


def test_slow_work_waits_for_its_button_and_can_be_stopped():
    started, ended = Event(), Event()

    def work_forever():
        yield "ready"
        try:
            while True:
                yield "working", Progress(0.5)
                started.set()
        finally:
            ended.set()

    explorer = Explorer(work_forever, {}, "Train")
    assert explorer.screen.frame["notes"] == ["ready"]
    explorer.button.click()
    assert started.wait(30)
    assert (explorer.button.description, explorer.progress_bar.value) == ("Stop", 0.5)
    explorer.button.click()
    assert ended.wait(30)


def test_menu_options_can_be_arrays():
    menu = choice({"dark": BLACK, "light": BLACK + 1, "other shape": BLACK.T})
    explorer = Explorer(Picture, {"image": menu})
    menu.label = "light"
    assert decode_first_panel(explorer).min() == 255


def test_closed_explorer_stops_observing_a_shared_control():
    calls, control = [], slider(0, 5)
    explorers = [Explorer(lambda n, k=k: calls.append((k, n)), {"n": control}) for k in "ab"]
    explorers[0].close()
    control.value = 3
    assert calls == [("a", 0), ("b", 0), ("b", 3)]
