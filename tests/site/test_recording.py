"""Tests of which states are recorded, and that each frame matches its state."""

from itertools import product
from math import prod

import ipywidgets
import nbformat
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nbformat.v4 import new_code_cell, new_notebook
from PIL import Image

from lungkit.teaching import Picture, Progress, choice, click, corrective_clicks, slider, toggle
from lungkit.teaching.explorer import Explorer
from tests.site.sweep import check_site_metadata
from tools.site.controls import Control, describe_widget
from tools.site.options import RecordingOptions
from tools.site.plan import plan_states
from tools.site.recorder import Recorder
from tools.site.size import count_bytes, limit_site_size, read_states, write_states


def collect_planned_states(sizes, budget):
    controls, states = (
        [Control("slider", "", list(range(size))) for size in sizes],
        [(0,) * len(sizes)],
    )
    for state in plan_states(controls, lambda: (len(states) - 1) / budget, states):
        states.append(state)
    return states


def get_notes(recording):
    """Return the first note of each frame, for each recorded state."""
    return [[frame["notes"][0] for frame in each.frames] for each in recording["states"]]


def get_idle_notes(recording):
    return [each.idle_frame["notes"][0] for each in recording["states"]]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.integers(1, 12), min_size=1, max_size=4), st.integers(1, 400))
def test_a_plan_stays_within_its_budget_and_is_complete_if_possible(sizes, budget):
    states = collect_planned_states(sizes, budget)
    assert len(set(states)) == len(states) <= budget + 1
    assert len(states) == prod(sizes) or budget <= prod(sizes)


def test_a_plan_is_a_complete_grid_and_finer_lines_through_the_start():
    states = set(collect_planned_states([40, 40], 200))
    grid_states = [state for state in states if all(state)]
    axes = [range(max(axis) + 1) for axis in zip(*grid_states, strict=True)]
    assert set(product(*axes)) <= states
    assert min(map(len, axes)) > 8
    assert {(39, 0), (0, 39)} <= states


def test_the_numbers_in_the_text_are_recorded_after_the_ends():
    control = describe_widget(slider(-1000, 1000, -600, step=20), None, [3, 40])
    assert [control.get_value(position) for position in control.positions[:4]] == [
        -600,
        -1000,
        1000,
        40,
    ]
    assert sorted(control.positions) == list(range(101))


def test_a_slider_has_the_options_of_the_notebook():
    assert describe_widget(slider(0.0, 0.3, 0.1, step=0.1), None, []).options == {
        "0.0": 0.0, "0.1": 0.1, "0.2": 0.2, "0.3": 0.3,
    }  # fmt: skip
    options = describe_widget(slider(0.1, 10, 1, step=1, log=True), None, []).options
    assert options == {"0.1": 0.1, "1": 1, "10": 10}


def test_clicks_reach_every_part_of_the_picture_and_are_densest_near_the_first():
    points = np.array(describe_widget(click((20, 30)), (100, 200), []).positions)
    assert ((points >= 0) & (points < (100, 200))).all()
    assert np.histogram2d(*points.T, bins=4, range=[(0, 100), (0, 200)])[0].min() > 0
    assert np.mean(points[:, 1] < 100) > 0.7


def test_each_frame_matches_its_state(tmp_path):
    def draw_gray(level, doubled):
        value = level * (1 + doubled)
        return Picture(np.full((8, 8), value)), {"gray": f"{value:.1f}"}

    controls = {"level": slider(0.0, 0.4, 0.2, step=0.1), "doubled": toggle()}
    recording = Recorder(tmp_path / "00").record(Explorer(draw_gray, controls), RecordingOptions())
    assert len(recording["states"]) == 10
    for (level, doubled), [frame], *_ in recording["states"]:
        value = float(recording["controls"][0]["options"][level]) * (1 + doubled)
        assert frame["scores"] == [("gray", f"{value:.1f}")]
        with Image.open(tmp_path / frame["panels"][0]["layers"][0][0]) as picture:
            assert np.mean(picture) / 255 == pytest.approx(value, abs=0.01)
    assert len(list((tmp_path / "00").iterdir())) == 7  # equal pictures are stored once


def test_a_slow_explorer_does_not_replay_the_result_of_other_settings(tmp_path):
    last = ["nothing yet"]

    def train(size):
        yield last[0]
        for step in (1, 2):
            last[0] = f"size {size}, step {step}"
            yield last[0]

    recording = Recorder(tmp_path).record(
        Explorer(train, {"size": choice([3, 5])}, "Train"), RecordingOptions()
    )
    assert get_notes(recording) == [[f"size {n}, step 1", f"size {n}, step 2"] for n in (3, 5)]
    assert get_idle_notes(recording) == ["nothing yet", "Press “Train”."]


def test_each_state_of_a_slow_explorer_has_its_own_idle_frame(tmp_path):
    def train(size):
        yield f"size {size}, untrained"
        yield Progress(0.5)
        yield f"size {size}, trained"

    explorer = Explorer(train, {"size": choice([3, 5])})
    recording = Recorder(tmp_path).record(explorer, RecordingOptions())
    assert get_notes(recording) == [["size 3, trained"], ["size 5, trained"]]
    assert get_idle_notes(recording) == ["size 3, untrained", "size 5, untrained"]


def test_a_text_box_is_recorded_as_a_menu_of_the_required_texts(tmp_path):
    controls = {"text": ipywidgets.Text("L"), "size": ipywidgets.fixed(2)}
    explorer = Explorer(lambda text, size: f"<{text * size}>", controls)
    recording = Recorder(tmp_path).record(explorer, RecordingOptions(record=[{"text": ["", "R"]}]))
    assert [control["options"] for control in recording["controls"]] == [["L", "(empty)", "R"]]
    assert get_notes(recording) == [["<LL>"], ["<>"], ["<RR>"]]
    assert recording["missingFeatures"] == ["typing your own text"]


@pytest.mark.parametrize("lacks", ["saving", ["saving"]])
def test_lacks_is_a_string_or_a_list(tmp_path, lacks):
    explorer = Explorer(lambda: "result", {})
    recording = Recorder(tmp_path).record(explorer, RecordingOptions(lacks=lacks))
    assert recording["missingFeatures"] == ["saving"]


def test_required_states_are_recorded_without_any_budget(tmp_path):
    controls = {"n": slider(10, 90, 20), "kind": choice(["a", "b"]), "point": click()}
    explorer = Explorer(lambda n, kind, point: (Picture(np.eye(9)), f"{n}{kind} {point}"), controls)
    record = [{"n": [35], "kind": "all"}, {"kind": ["b"], "point": [[4, 4, 2, 2]]}]
    recording = Recorder(tmp_path).record(explorer, RecordingOptions(record=record, effort=0))
    assert [note for [note] in get_notes(recording)] == [
        "20a None", "35a None", "35b None",
        "20b (2, 4)", "20b (4, 2)", "20b (4, 4)", "20b (4, 6)", "20b (6, 4)",
    ]  # fmt: skip
    with pytest.raises(ValueError, match="but the controls are"):
        Recorder(tmp_path).record(explorer, RecordingOptions(record=[{"m": [1]}]))


def test_a_picture_takes_no_clicks_if_the_click_is_left_out(tmp_path):
    explorer = Explorer(lambda point: Picture(np.eye(9)), {"point": click()})
    recording = Recorder(tmp_path).record(explorer, RecordingOptions(without=["point"]))
    assert recording["controls"] == []
    assert recording["first"]["panels"][0]["grid"] is None


def test_a_scan_that_is_not_bundled_is_refused(tmp_path):
    explorer = Explorer(lambda n: Picture(np.eye(9)), {"n": slider(0, 1)}, private=True)
    with pytest.raises(ValueError, match="not bundled"):
        Recorder(tmp_path).record(explorer, RecordingOptions())
    assert not list(tmp_path.iterdir())


def test_corrective_clicks_are_recorded_as_their_first_click(tmp_path):
    def describe_clicks(clicks):
        return Picture(np.eye(9)), f"{clicks.point} {clicks.positive_points}"

    explorer = Explorer(describe_clicks, {"clicks": corrective_clicks((1, 2))})
    options = RecordingOptions(record=[{"clicks": [[4, 5]]}], effort=0)
    recording = Recorder(tmp_path).record(explorer, options)
    assert get_notes(recording) == [["(1, 2) ()"], ["(4, 5) ()"]]
    assert recording["missingFeatures"] == ["corrective clicks"]


def draw_noise(seed, kind):
    return Picture(np.random.default_rng(seed).random((16, 16))), f"{seed} {kind}"


def create_noise_explorer():
    return Explorer(draw_noise, {"seed": slider(0, 10, step=2), "kind": choice(["a", "b"])})


@pytest.mark.parametrize("source", ["def draw_noise(seed, kind): ...", "report"])
@pytest.mark.parametrize(
    ("metadata", "expected_message"),
    [
        ({"record": [{"steps": [2]}]}, "names .'steps'., but the controls are"),
        ({"without": ["steps"]}, "names .'steps'., but the controls are"),
        ({"record": [{"seed": [2, 3]}]}, r"lists \[3\]"),
        ({"record": [{"kind": ["c"]}]}, "lists .'c'."),
        ({"record": [{"kind": "b"}]}, "or a list"),
        ({"recrod": []}, "recrod"),
    ],
)
def test_the_sweep_rejects_stale_metadata(tmp_path, source, metadata, expected_message):
    def check_metadata(site):
        cell = new_code_cell(source, metadata={"site": site})
        nbformat.write(new_notebook(cells=[cell]), tmp_path / "lesson.ipynb")
        check_site_metadata(tmp_path / "lesson.ipynb", [explorer])

    explorer = create_noise_explorer()
    check_metadata({"record": [{"seed": [2, 10], "kind": ["b"]}]})
    with pytest.raises(AssertionError) as error:
        check_metadata(metadata)
    error.match(expected_message.replace("'", r"\\?'"))


@pytest.mark.slow
def test_optional_states_are_removed_from_the_end_until_the_site_fits(tmp_path):
    frames_directory, script = tmp_path / "frames", tmp_path / "frames/00/1-0.js"
    options = RecordingOptions(record=[{"seed": [8]}], effort=100)
    states = Recorder(script.parent).record(create_noise_explorer(), options)["states"]
    write_states(script, states)
    all_states, full_size = read_states(script), count_bytes(tmp_path)
    assert len(all_states) == 12
    limit_site_size(tmp_path, full_size)
    assert read_states(script) == all_states

    limit_site_size(tmp_path, 0.7 * full_size)
    kept = read_states(script)
    assert 0.45 * full_size < count_bytes(tmp_path) <= 0.7 * full_size
    assert kept == all_states[: len(kept)]
    names = {each.frames[0]["panels"][0]["layers"][0][0] for each in kept}
    assert set(frames_directory.glob("*/*.avif")) == {frames_directory / name for name in names}
    with pytest.raises(SystemExit, match="only the states that the lessons require"):
        limit_site_size(tmp_path, 0.25 * full_size)  # 2 of the 6 images are required
