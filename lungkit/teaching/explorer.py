"""The explorer: controls above a row of panels, connected by one function in the notebook."""

import ctypes
import inspect
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from threading import Event, RLock, Thread, get_ident
from typing import Any
from weakref import WeakSet

import ipywidgets
import numpy as np
from IPython.core.getipython import get_ipython
from IPython.display import DisplayHandle, display

from lungkit.cohorts.failures import extract_user_frames
from lungkit.rendering import Frame
from lungkit.teaching.controls import Click, Playback, create_controls
from lungkit.teaching.screen import Screen, build_fallback_output, build_still_output, render_result

OPEN_EXPLORERS: WeakSet["Explorer"] = WeakSet()
WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json"
_BUTTON_LOCK = RLock()  # so that "Stopping…" cannot replace the label of work that has just ended
_UNANSWERED_NOTE = "○ Not tried yet. Write the functions that this uses, then run it again."
_STILL_NOTE = "This is a saved picture. To use its controls, choose Run > Run All Cells."
_PRIVATE_NOTE = "Pictures of your own scans are not saved. To see them, choose Run > Run All Cells."


def explore(*, button: str = "", **controls: Any) -> Callable[[Callable[..., Any]], "Explorer"]:
    """Show a function's panels below controls for its arguments, and redraw as they change.

    The function returns Pictures, Curtains, Charts, image arrays, matplotlib figures, a dict of
    scores, and strings. Like any function, it reads the notebook's current globals each time it is
    called. An exception is shown in the explorer, and does not stop Run All.

    Slow work is a generator. Its first yield is the cheap state that is shown while the controls
    move; a button runs the rest and shows each yield, until it ends or is stopped. Yield
    ``Progress(fraction)`` to fill the progress bar.

    Parameters
    ----------
    button : str
        The label of a generator's start button.
    **controls : widgets
        One for each parameter of the function, such as ``level=slider(0.0, 1.0)``, or a shorthand
        of `ipywidgets.interact`: ``sigma=(0, 3)``, a list, a bool.

    Returns
    -------
    decorator
        Displays an `Explorer` of the function, and returns it.
    """

    def display_explorer(function: Callable[..., Any]) -> Explorer:
        explorer = Explorer(function, controls, button)
        display(explorer)
        return explorer

    return display_explorer


class _StopRequested(BaseException):
    """Ends slow work. Like KeyboardInterrupt, it passes through ``except Exception``."""


class Explorer:
    """A live figure; see `explore`.

    ipywidgets sends a control's next value only after the kernel has handled the previous one,
    so a dragged slider skips the stale positions.

    Attributes
    ----------
    controls : dict of parameter name to widget
    error : Exception or None
        What the last call of the function raised.
    first_error : Exception or None
        What the first failing call raised. A later call does not clear it.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        controls: dict[str, Any],
        button: str = "",
        *,
        private: bool = False,
    ) -> None:
        self.function = function
        self.controls = controls = create_controls(function, controls)
        self.is_slow = inspect.isgeneratorfunction(function)
        self.frame = Frame()
        self.error: Exception | None = None
        self.first_error: Exception | None = None
        self.screen = Screen()
        self._private = private
        self._display_handles: list[DisplayHandle] = []
        self._panel_caches: dict[int, dict[str, Any]] = {}
        self._click_controls = [each for each in controls.values() if isinstance(each, Click)]
        self._lock = RLock()
        self._stop_requested = Event()
        self._computing_thread_id: int | None = None  # None while slow work draws, or is idle
        self._start_label = button or "Run"

        widgets = [each for each in controls.values() if not isinstance(each, ipywidgets.fixed)]
        if self.is_slow:
            self.button = ipywidgets.Button(description=self._start_label, button_style="primary")
            self.button.on_click(self._on_button_click)
            self.progress_bar = ipywidgets.FloatProgress(min=0, max=1)
            widgets.append(ipywidgets.HBox([self.button, self.progress_bar]))
        control_box = ipywidgets.Box(widgets, _dom_classes=["lk-controls"])
        self.widget = ipywidgets.VBox([control_box, self.screen], _dom_classes=["lk-explorer"])

        for name, control in controls.items():
            widget = control.slider if isinstance(control, Playback) else control
            if widget.has_trait("description"):
                widget.description = widget.description or name.replace("_", " ")
            control.observe(self.refresh, "value")
        self.screen.on_msg(self._on_message)
        self.refresh()
        self._still_output = self._capture_still()

        OPEN_EXPLORERS.add(self)
        self.cell_id = None
        shell: Any = get_ipython()
        if hasattr(shell, "kernel"):
            self.cell_id = shell.get_parent().get("metadata", {}).get("cellId")
            _register_kernel_hooks(shell)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """Call the function itself, so that its panels can be reused."""
        return self.function(*arguments, **keywords)

    @property
    def click_shape(self) -> tuple[int, int] | None:
        """The shape of the pictures that take clicks."""
        return self.get_click_shape(self.frame)

    @property
    def is_private(self) -> bool:
        """Whether this shows a user's own scan."""
        values = (control.value for control in self.controls.values())
        return self._private or any(getattr(value, "is_private", False) for value in values)

    def get_click_shape(self, frame: Frame) -> tuple[int, int] | None:
        """Return the shape of the first picture of `frame`, or None if no control takes clicks."""
        shapes = (drawing.image_shape for drawing in frame.drawings if drawing.image_shape)
        return next(shapes, None) if self._click_controls else None

    def refresh(self, _change: Any = None) -> None:
        """Stop any slow work, and draw the current state of the controls."""
        self.stop()
        with self._lock, self._display_errors():
            result = self._call_function()
            if self.is_slow:
                self.progress_bar.value = 0
            self._show_result(next(result) if self.is_slow else result)

    def run(self) -> None:
        """Do the slow work now, as the button does. Its last state becomes the still."""
        self._stop_requested.clear()
        self._run_generator()
        self._still_output = self._capture_still()
        for handle, output in zip(self._display_handles, self._build_outputs(), strict=False):
            handle.update(output, raw=True)

    def stop(self) -> None:
        """End any slow work, also between two of its yields."""
        with _BUTTON_LOCK:
            if self.is_slow and self.button.description == "Stop":
                self.button.description = "Stopping…"
        self._stop_requested.set()
        thread_id = self._computing_thread_id
        if thread_id not in (None, get_ident()) and not _is_importing(thread_id):
            self._computing_thread_id = None
            # Python has no other way to interrupt a thread, as Ctrl+C interrupts the main one.
            exception = ctypes.py_object(_StopRequested)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread_id), exception)

    def close(self) -> None:
        """Stop, remove the widget and unobserve the controls, which other explorers may share."""
        self.stop()
        OPEN_EXPLORERS.discard(self)
        for control in self.controls.values():
            with suppress(ValueError):  # closed before, or one control under two names
                control.unobserve(self.refresh, "value")
        with self._lock:
            self._panel_caches.clear()
            self.widget.close()
            self.screen.close()

    def _capture_still(self) -> dict[str, Any]:
        """The still is saved invisibly with the notebook, so it never shows a user's own scan."""
        if self.is_private:
            return {"text/plain": _PRIVATE_NOTE}
        notes = [*self.frame.notes, self.screen.error or _STILL_NOTE]
        return build_still_output(replace(self.frame, notes=notes))

    def _run_generator(self) -> None:
        with self._lock, self._display_errors():
            self.button.description, self.progress_bar.value = "Stop", 0
            try:
                self._computing_thread_id = get_ident()
                for result in self._call_function():
                    self._computing_thread_id = None
                    self._show_result(result)
                    self._computing_thread_id = get_ident()
                    if self._stop_requested.is_set():
                        return
                self.progress_bar.value = 1
            finally:
                self._computing_thread_id = None
                with _BUTTON_LOCK:
                    self.button.description = self._start_label

    def _on_button_click(self, _: Any) -> None:
        if self.button.description != self._start_label:
            self.stop()
        else:
            self._stop_requested.clear()
            self.button.description, self.screen.is_polling = "Stop", True
            Thread(target=self._run_generator, daemon=True).start()  # the kernel must handle Stop

    def _on_message(self, _: Any, message: dict[str, int], buffers: Any) -> None:
        """Handle a click on a picture, or a poll: Colab drops what other threads send."""
        if "row" in message:
            for control in self._click_controls:
                control.add_click(message["row"], message["col"])
        else:
            is_running = self.button.description != self._start_label  # before the state is read
            is_behind = message["frame_number"] != self.screen.frame.get("number", 0)
            self.screen.send_state(["frame", "error"] if is_behind else "error")
            self.progress_bar.send_state("value")
            self.button.send_state("description")
            self.screen.is_polling = is_running

    def _call_function(self) -> Any:
        values = {name: control.value for name, control in self.controls.items()}
        copies = {name: each.copy() for name, each in values.items() if type(each) is np.ndarray}
        return self.function(**values | copies)

    def _show_result(self, result: Any) -> None:
        frame = render_result(result, self._panel_caches)
        if frame.progress is not None and self.is_slow:
            self.progress_bar.value = frame.progress
        if frame.drawings or frame.scores or frame.notes:
            self.frame = frame
            self.screen.show_frame(frame, self.click_shape)

    @contextmanager
    def _display_errors(self) -> Iterator[None]:
        """Jupyter hides what a widget's callback raises, so show it in the widget."""
        self.error = None
        try:
            with suppress(_StopRequested):
                yield
        except NotImplementedError:  # an unanswered exercise must not stop Run All
            self._show_result(_UNANSWERED_NOTE)
        except Exception as error:
            self.error, self.first_error = error, self.first_error or error
            self.screen.error = _format_error(error)

    def _build_outputs(self) -> list[dict[str, Any]]:
        # ipywidgets 7, which Colab has, lacks _repr_mimebundle_.
        view = self.widget.comm and {"version_major": 2, "model_id": self.widget.model_id}
        widget_output = {WIDGET_MIME_TYPE: view | {"version_minor": 0}} if view else {}
        return [build_fallback_output(self._still_output), widget_output | self._still_output]

    def _ipython_display_(self) -> None:
        fallback, main = self._build_outputs()
        # The fallback is displayed empty and then updated, because nbval compares no updates.
        self._display_handles = [display(each, raw=True, display_id=True) for each in ({}, main)]
        self._display_handles[0].update(fallback, raw=True)


def _format_error(error: Exception) -> str:
    """Name `error`, and quote the lines of the user's code in its traceback."""
    locations = [
        f"in {entry.name}, line {entry.lineno}: {entry.line}"
        for entry in extract_user_frames(error)
    ]
    return "\n".join([f"{type(error).__name__}: {error}", *locations])


def _is_importing(thread_id: Any) -> bool:
    """An interrupted import, such as torch's, can leave its module unusable until a restart."""
    stack = traceback.walk_stack(sys._current_frames().get(thread_id))
    return any("importlib._bootstrap" in frame.f_code.co_filename for frame, _ in stack)


@cache  # once for each kernel
def _register_kernel_hooks(shell: Any) -> None:
    shell.events.register("pre_run_cell", _before_cell)
    shell.events.register("post_run_cell", _retry_failed_explorers)
    # Between cells ipykernel restores this handler; its own ignores an interrupt.
    shell.kernel.saved_sigint_handler = _stop_explorers


def _before_cell(info: Any) -> None:
    """Let an interrupt stop slow work, and close the explorers of the cell's previous run."""
    with suppress(ValueError):  # a cell in a subshell's thread cannot set signal handlers
        signal.signal(signal.SIGINT, _interrupt_cell)
    for explorer in list(OPEN_EXPLORERS):
        if info.cell_id and explorer.cell_id == info.cell_id:
            explorer.close()


def _retry_failed_explorers(_result: Any) -> None:
    """The cell that just ran may have defined or corrected the function that they call."""
    for explorer in list(OPEN_EXPLORERS):
        if not explorer.is_slow and (explorer.error or explorer.frame.notes == [_UNANSWERED_NOTE]):
            explorer.refresh()


def _stop_explorers(*_: Any) -> None:
    for explorer in list(OPEN_EXPLORERS):
        explorer.stop()


def _interrupt_cell(*_: Any) -> None:
    _stop_explorers()
    raise KeyboardInterrupt
