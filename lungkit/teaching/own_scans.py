"""Lesson 08's controls, which open a user's own scan and save results; see `lungkit.running`."""

from base64 import b64decode
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from html import escape
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, ClassVar
from weakref import WeakSet

import ipywidgets
from anywidget import AnyWidget
from traitlets import Instance, Int, Unicode

from lungkit.data import (
    SAMPLES,
    Case,
    SeveralScans,
    is_dicom_folder,
    list_cases,
    sample_mask_path,
    sample_path,
)
from lungkit.running.outcomes import apply, apply_to_volume
from lungkit.running.saving import save_outcomes
from lungkit.running.scans import OpenScan, looks_inverted, open_scan
from lungkit.teaching.controls import Click, choice, slider, toggle

__all__ = [
    "OpenScan",
    "SaveButton",
    "ScanChooser",
    "apply",
    "apply_to_volume",
    "looks_inverted",
    "open_scan",
]

MAX_UPLOAD_BYTES = 1_000_000_000
_DETACHED_HEADER_SUFFIXES = (".mhd", ".nhdr", ".hdr")
_QUARTER_TURNS = {"none": 0, "90° left": 1, "180°": 2, "90° right": 3}
_WINDOW_STEP_COUNT = 250


class ScanChooser(ipywidgets.VBox, ipywidgets.ValueWidget):
    """A control that opens a scan and adjusts its slice, window and orientation.

    Its value is an `OpenScan`: of a sample, a path, an upload, or a case of a labeled directory.
    If a file cannot be opened, the control shows the error and keeps its value.

    Parameters
    ----------
    sample : str
        The name of the sample that it starts with.
    """

    value: Any  # None only until the first sample is open
    # Shared by all choosers, so that other explorers still follow when this cell is run again.
    _followers: ClassVar[WeakSet[Any]] = WeakSet()
    _click_controls: ClassVar[WeakSet[Click]] = WeakSet()

    def __init__(self, sample: str = "film") -> None:
        self._upload_directory = TemporaryDirectory(prefix="lungkit-", ignore_cleanup_errors=True)
        self._upload_root = Path(self._upload_directory.name).resolve()
        self._is_updating = False
        self.cases: list[Case] = []
        # The path and the `read_volume` keywords that the menu `part` completes.
        self._part_source: tuple[Path, dict[str, int]] = Path(), {}
        self._is_part_open = False

        self.sample = choice(SAMPLES.keys(), sample, label="sample")
        self.path = _create_path_box("or path", "a file or a directory, then Enter")
        self.upload = Upload("or upload a scan", self._upload_root)
        self.case, self.part = choice([], label="case"), choice([])
        self.mask_path = _create_path_box("true mask", "optional: a path, then Enter")
        self.mask_upload = Upload("or upload a mask", self._upload_root)
        self.remove_mask = ipywidgets.Button(description="Remove mask")
        self.plane = choice(["axial", "coronal", "sagittal"], label="plane")
        self._slider_box = ipywidgets.Box(layout={"display": "contents"})
        self.invert, self.flip = toggle(label="invert"), toggle(label="mirror")
        self.rotation = choice(_QUARTER_TURNS, label="rotate")
        self.message = _Message()
        rows = [
            [self.sample, self.path, self.upload, self.case, self.part],
            [self.mask_path, self.mask_upload, self.remove_mask],
            [self.plane, self._slider_box, self.rotation, self.flip, self.invert],
        ]
        boxes = [ipywidgets.Box(row, _dom_classes=["lk-controls"]) for row in rows]
        super().__init__([*boxes, self.message], layout={"width": "100%"})

        callbacks: dict[Any, Callable[[Any], Any]] = {
            self.sample: self._open_sample,
            self.path: lambda text: self._open_path(_parse_path(text)) if text else None,
            self.upload: self._open_path,
            self.case: lambda _: self._open_case(),
            self.part: lambda _: self._open_part(),
            self.mask_path: lambda text: self._set_mask(text.strip() or None),
            self.mask_upload: self._set_mask,
            self.plane: self._set_plane,
            self.invert: self._apply_adjustments,
            self.rotation: self._apply_adjustments,
            self.flip: self._apply_adjustments,
        }
        for control, callback in callbacks.items():
            self._connect(control, callback)
        self.remove_mask.on_click(lambda _: self._update(self._set_mask, None))
        self._update(self._open_sample, sample)

    def load(self, path: str | Path) -> None:
        """Open a file, a directory or zip of DICOM files, or a directory of cases."""
        self._update(self._open_path, path)

    def create_follower(self) -> Any:
        """Return an invisible control with the same value, for another explorer."""
        follower = _Follower(value=self.value, layout={"display": "none"})
        self._followers.add(follower)
        return follower

    def link_clicks(self, control: Click) -> Click:
        """Return the click `control` of another explorer, to be reset when the slice changes."""
        self._click_controls.add(control)
        return control

    def _open_sample(self, name: str) -> None:
        self._show_scan(open_scan(sample_path(name), sample_mask_path(name)))
        _set_options(self.case, [])
        _set_options(self.part, [])
        self.path.value = ""

    def _open_path(self, path: str | Path) -> None:
        path = Path(path).expanduser().resolve()
        cases = list_cases(path) if path.is_dir() and not is_dicom_folder(path) else []
        if cases or self._open_file(path, {}):
            _set_options(self.part, [])
        self.cases = cases
        _set_options(self.case, [case.name for case in cases], 0)
        is_upload = self._upload_root in path.parents
        if is_upload and not self.message.value:
            self.message.show_text(f"Your upload: {path.name}")
        self.sample.value = None
        self.path.value = "" if is_upload else str(path)
        if cases:  # last, so that the directory is open even if its first case is unreadable
            self._open_case()

    def _open_case(self) -> None:
        self._show_scan(OpenScan.from_case(self.cases[self.case.index]))

    def _open_file(self, path: Path, keywords: dict[str, int]) -> bool:
        """Open a scan and return True, or list the file's series or volumes in the menu `part`."""
        try:
            self._show_scan(open_scan(path, None, **keywords))
        except SeveralScans as error:
            self._part_source, self._is_part_open = (path, keywords), False
            self.part.description = error.keyword
            _set_options(self.part, [f"{i}: {name}" for i, name in enumerate(error.choices)])
            self.message.show_text(f"That holds several scans. Choose the {error.keyword}.")
            return False
        return True

    def _open_part(self) -> None:
        path, keywords = self._part_source
        keywords = keywords | {self.part.description: self.part.index}
        previous, mask_text = self.value, self.mask_path.value
        was_open = self._is_part_open
        self._is_part_open = self._open_file(path, keywords)
        if not (was_open and self._is_part_open):
            return
        volume = self.value.volume
        if "volume" in keywords and volume.values.shape == previous.volume.values.shape:
            # The volumes of a series share one grid, so the mask and the view still apply.
            self._show_scan(replace(previous, volume=volume, window=None), mask_text)
        elif previous.masks is not None:
            self.message.show_text("The mask belongs to the previous scan, and was removed.")

    def _set_mask(self, path: str | Path | None) -> None:
        if path and self.part.options and not self._is_part_open:
            raise ValueError(f"Choose the {self.part.description} first, and then the mask.")
        scan = self.value.with_mask(_parse_path(path) if isinstance(path, str) else path)
        if (areas := scan.mask_areas).any() and not areas[scan.index]:
            self.slice.value = int(areas.argmax())
            scan = replace(scan, slice=self.slice.value)
        self._set_value(scan)
        self.mask_path.value = path if isinstance(path, str) else ""

    def _set_plane(self, plane: Any) -> None:
        scan = replace(self.value, plane=plane, slice=None, window=None)
        self._show_scan(scan, self.mask_path.value)

    def _show_scan(self, scan: OpenScan, mask_text: str = "") -> None:
        """Show `scan`, by default at the slice with most of its mask, and update the controls."""
        if scan.slice is None and (areas := scan.mask_areas).any():
            scan = replace(scan, slice=int(areas.argmax()))
        low, high = sorted(scan.original.value_range)
        self._set_value(scan)
        self.mask_path.value = mask_text
        self.plane.value, self.rotation.value = scan.plane, scan.quarter_turns
        self.invert.value, self.flip.value = scan.invert, scan.flip
        _set_visible(self.plane, bool(scan.volume.planes))

        # New sliders: when its range changes, a slider in the browser sends back its old value.
        slice_count = scan.volume.count(scan.plane)
        self.slice = slider(0, slice_count - 1, scan.index % slice_count, label="slice")
        self.window = ipywidgets.FloatRangeSlider(
            value=(low, high),
            min=low,
            max=high,
            step=(high - low) / _WINDOW_STEP_COUNT,
            description="window",
            readout_format=".0f" if high - low > 20 else ".2f",
        )
        for control in (self.slice, self.window):
            self._connect(control, self._apply_adjustments)
        self._slider_box.children = [self.slice, self.window] if slice_count > 1 else [self.window]

    def _apply_adjustments(self, _: Any) -> None:
        low, high = self.window.value
        width = max(high - low, self.window.step)
        is_full_range = width > self.window.max - self.window.min - self.window.step / 2
        adjusted = replace(
            self.value,
            slice=self.slice.value,
            window=None if is_full_range else ((low + high) / 2, width),
            invert=self.invert.value,
            quarter_turns=self.rotation.value,
            flip=self.flip.value,
        )
        self._set_value(adjusted)

    def _set_value(self, scan: OpenScan) -> None:
        previous, self.value = self.value, scan
        _set_visible(self.remove_mask, scan.masks is not None)
        geometry = ("volume", "index", "plane", "quarter_turns", "flip")
        if any(getattr(previous, name, None) != getattr(scan, name) for name in geometry):
            for control in self._click_controls:
                control.reset()
        for follower in self._followers:
            follower.value = scan

    def _connect(self, control: Any, callback: Callable[[Any], Any]) -> None:
        """Call `callback` with each new value of `control`, except None."""

        def on_change(change: Any) -> None:
            if change.new is not None:
                self._update(callback, change.new)

        control.observe(on_change, "value")

    def _update(self, callback: Callable[[Any], Any], value: Any) -> None:
        """Call `callback` and show its errors. The controls that it sets trigger no callbacks."""
        if self._is_updating:
            return
        self._is_updating = True
        try:
            with self.message.display_errors():
                callback(value)
        finally:
            self._is_updating = False


class SaveButton(ipywidgets.VBox, ipywidgets.ValueWidget):
    """A control whose value is a list. Its button saves the outcomes that the list then holds."""

    def __init__(self) -> None:
        self.directory = ipywidgets.Text("results", description="directory")
        self.button = ipywidgets.Button(description="Save", button_style="success")
        self.button.on_click(self._save_outcomes)
        self.message = _Message()
        super().__init__([ipywidgets.HBox([self.directory, self.button]), self.message], value=[])

    def _save_outcomes(self, _: Any) -> None:
        with self.message.display_errors():
            directory = save_outcomes(self.value, self.directory.value)
            names = ", ".join(sorted(path.name for path in directory.iterdir()))
            self.message.show_text(f"Saved in {directory}: {names}")


class Upload(AnyWidget):
    """An upload button. Files arrive in chunks, because Jupyter disconnects on a 10 MB message.

    When an upload is complete, `value` becomes its file, or the directory of its files.
    """

    _esm = Path(__file__).with_name("upload.js").read_text(encoding="utf-8")

    label = Unicode().tag(sync=True)
    max_bytes = Int(MAX_UPLOAD_BYTES).tag(sync=True)
    value: Any = Instance(Path, allow_none=True)

    def __init__(self, label: str, root_directory: Path) -> None:
        super().__init__(label=label)
        self._root_directory = self._directory = root_directory
        self.on_msg(self.handle_request)

    def handle_request(self, _: Any, request: dict[str, Any], _buffers: Any) -> None:
        """Handle a "begin", "append" or "end" request. The browser waits for each reply."""
        try:
            if request["action"] == "begin":
                self._directory = Path(mkdtemp(dir=self._root_directory)) / "uploaded_series"
                self._directory.mkdir()
            elif request["action"] == "append":
                with (self._directory / PureWindowsPath(request["name"]).name).open("ab") as file:
                    file.write(b64decode(request["data"]))
            else:
                paths = sorted(self._directory.iterdir())
                headers = (
                    path for path in paths if path.suffix.lower() in _DETACHED_HEADER_SUFFIXES
                )
                self.value = paths[0] if len(paths) == 1 else next(headers, self._directory)
            self.send({})
        except OSError as error:
            self.send({"error": error.strerror})


class _Follower(ipywidgets.Box, ipywidgets.ValueWidget):
    """Holds a copy of a chooser's value."""


class _Message(ipywidgets.HTML):
    """A line of text under a control. HTML in the text, as in a file's name, is escaped."""

    def show_text(self, text: str, css_class: str = "lk-message") -> None:
        self.value = f'<div class="{css_class}">{escape(text)}</div>' if text else ""

    @contextmanager
    def display_errors(self) -> Iterator[None]:
        """Clear the line, and show there any error that the user's input causes in the block."""
        self.show_text("")
        try:
            yield
        except (ValueError, OSError) as error:
            self.show_text(str(error), "lk-message lk-message-error")


def _parse_path(text: str) -> Path:
    return Path(text.strip().strip("\"'")).expanduser()  # "Copy as path" adds quotes


def _set_options(menu: Any, labels: Sequence[str], index: int | None = None) -> None:
    menu.options = list(labels)
    menu.index = index if labels else None
    _set_visible(menu, bool(labels))


def _create_path_box(label: str, placeholder: str) -> Any:
    return ipywidgets.Text(description=label, placeholder=placeholder, continuous_update=False)


def _set_visible(control: Any, is_visible: bool) -> None:
    control.layout.display = None if is_visible else "none"
