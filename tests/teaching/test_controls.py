import numpy as np
import pytest

from lungkit.teaching import choice, click, corrective_clicks, slider


@pytest.mark.parametrize("span", [(0.01, 30, 0.3), (0.1, 100, 3), (0.01, 100, 100), (2, 7, 2.01)])
def test_log_slider_has_its_exact_ends_and_initial_value(span):
    control = slider(*span, log=True)
    values = [value for _, value in control.options]
    assert (values[0], values[-1], values[control.index]) == span
    assert 0 < np.diff(np.log10(values)).min() <= np.diff(np.log10(values)).max() < 0.2


def test_initial_value_is_rounded_to_a_step():
    assert slider(5, 50, 21, step=5).value == 20
    assert slider(0.0, 1.0, 0.32, step=0.1).value == 0.3


def test_rounding_error_from_the_browser_is_not_a_change():
    control, changes = slider(0.0, 1.0, 0.3, step=0.1), []
    control.observe(changes.append, "value")
    control.set_state({"value": 0.1 + 0.2})
    assert not changes
    control.set_state({"value": 0.7})
    assert control.value == 0.7


def test_menu_keeps_an_option_whose_value_is_none():
    menu = choice({"3": 3, "free": None})
    menu.index = 1
    assert (menu.index, menu.label, menu.value) == (1, "free", None)
    menu.value = 3
    assert menu.label == "3"


def test_undo_removes_the_last_click_and_updates_the_label():
    control = click([(1, 1)], many=True, labels=("lung", "background"))
    assert control.next_label.value == "Next click: background"
    control.add_click(2, 2)
    assert control.next_label.value == "Next click: lung"
    undo_button = control.children[1]
    undo_button.click()
    assert (control.value, control.next_label.value) == (((1, 1),), "Next click: background")
    for _ in range(2):
        undo_button.click()
    assert (control.value, control.next_label.value) == ((), "Next click: lung")


def test_corrective_clicks_follow_the_mode_and_can_be_undone():
    control, history = corrective_clicks((5, 5)), []
    for mode, point, expected in [
        ("include", (1, 1), ((5, 5), ((1, 1),), ())),
        ("include", (2, 2), ((5, 5), ((1, 1), (2, 2)), ())),
        ("exclude", (1, 1), ((5, 5), ((2, 2),), ((1, 1),))),  # replaces the positive point
        ("exclude", (5, 5), (None, ((2, 2),), ((1, 1), (5, 5)))),
        ("include", (3, 3), ((3, 3), ((2, 2),), ((1, 1), (5, 5)))),
        ("new tumor", (9, 9), ((9, 9), (), ())),
    ]:
        history.append(control.value)
        control.mode.value = mode
        control.add_click(*point)
        assert control.value == expected
    for expected in [*reversed(history), history[0]]:
        control.undo()
        assert control.value == expected


def test_reset_forgets_the_corrections_of_another_scan():
    control = corrective_clicks((5, 5))
    control.mode.value = "exclude"
    control.add_click(1, 1)
    control.reset((7, 7))
    control.undo()
    assert (control.value, control.mode.value) == (((7, 7), (), ()), "new tumor")


@pytest.mark.parametrize("control", [click([(5, 5)], many=True), corrective_clicks((5, 5))])
def test_undo_reverses_clear_clicks(control):
    initial = control.value
    control.add_click(1, 1)
    before_clear = control.value
    undo_button, clear_button = (each for each in control.children if hasattr(each, "on_click"))
    clear_button.click()
    assert not any(control.value)
    for expected in (before_clear, initial):
        undo_button.click()
        assert control.value == expected
