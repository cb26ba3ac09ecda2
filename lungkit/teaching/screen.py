"""Show frames in a notebook: live in a widget, whose front end is `screen.js`, or as stills."""

from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from anywidget import AnyWidget
from IPython.display import display
from PIL import Image, ImageOps
from traitlets import Bool, Dict, Unicode

from lungkit.data import Scan
from lungkit.rendering import (
    COLORS,
    Curtain,
    Drawing,
    Frame,
    Picture,
    Progress,
    count_columns,
    encode_jpeg,
    encode_still,
    render_frame,
)

# The lessons import the panels from lungkit.teaching, together with `show`.
__all__ = ["COLORS", "Curtain", "Figure", "Picture", "Progress", "Screen", "show"]

_FALLBACK_CSS = Path(__file__).with_name("fallback.css").read_text(encoding="utf-8")


class Screen(AnyWidget):
    """Shows panels, scores, notes and an error. Each frame is sent as one message."""

    _esm = Path(__file__).with_name("screen.js").read_text(encoding="utf-8")
    _css = Path(__file__).with_name("screen.css").read_text(encoding="utf-8")

    frame: Any = Dict().tag(sync=True)
    error = Unicode().tag(sync=True)
    is_polling = Bool().tag(sync=True)  # whether the browser asks for the state of slow work

    def show_frame(self, frame: Frame, click_shape: tuple[int, int] | None) -> None:
        """Show `frame`; its pictures of the shape `click_shape` report clicks."""
        number = self.frame.get("number", 0) + 1  # traitlets would not send an equal frame
        self.frame = {"number": number, **build_message(frame, click_shape, encode_jpeg)}
        self.error = ""


@dataclass(frozen=True)
class _Bitmap:
    """A panel that is already drawn."""

    image: Image.Image

    def draw(self, size: int, cache: dict[str, Any]) -> Drawing:
        return Drawing("", [ImageOps.contain(self.image.convert("RGB"), (size, size))])


def render_result(result: Any, caches: dict[int, dict[str, Any]] | None = None) -> Frame:
    """As `render_frame`, but also for image arrays and matplotlib figures."""
    return render_frame(_convert_to_panels(result), caches)


def _convert_to_panels(item: Any) -> Any:
    if isinstance(item, tuple | list):
        return [_convert_to_panels(each) for each in item]
    if isinstance(item, Scan):
        return Picture(item)
    if isinstance(item, np.ndarray) and item.ndim == 2:
        return Picture(item, limits=(0, 1) if 0 <= item.min() <= item.max() <= 1 else "auto")
    if isinstance(item, np.ndarray) and item.shape[2:] == (3,):  # RGB, scaled as by imshow
        values = item * 255 if item.dtype.kind == "f" else item
        return _Bitmap(Image.fromarray(values.clip(0, 255).astype(np.uint8)))
    if hasattr(figure := getattr(item, "figure", item), "savefig"):  # a Figure or its Axes
        from matplotlib import pyplot

        figure.savefig(buffer := BytesIO(), format="png", bbox_inches="tight")
        pyplot.close(figure)  # or the notebook would show it again
        return _Bitmap(Image.open(buffer))
    return item


def build_message(
    frame: Frame, click_shape: tuple[int, int] | None, encode: Callable[..., Any]
) -> dict[str, Any]:
    """Return `frame` in the format that `screen.js` reads; `encode` converts each bitmap."""
    panels = [
        {
            "title": drawing.title,
            "description": drawing.description,
            "layers": [encode(layer) for layer in drawing.layers],
            "legend": drawing.legend,
            "sides": drawing.layer_names,
            "invertible": drawing.invertible,
            "wide": drawing.wide,
            "grid": click_shape if drawing.image_shape == click_shape else None,
        }
        for drawing in frame.drawings
    ]
    columns = count_columns(len(panels))
    return {"panels": panels, "columns": columns, "scores": frame.scores, "notes": frame.notes}


@dataclass(frozen=True, repr=False)
class Figure:
    """A frame without controls. A notebook shows it as a still."""

    frame: Frame

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        return build_still_output(self.frame)


def show(*panels: Any) -> None:
    """Show what an explorer's function may return, as a figure without controls."""
    display(Figure(render_result(panels)))


def build_still_output(frame: Frame) -> dict[str, Any]:
    """Return `frame` as the MIME bundle of a notebook output."""
    return {"image/jpeg": encode_still(frame), "text/plain": "<figure>"}


def build_fallback_output(still_output: dict[str, Any]) -> dict[str, Any]:
    """Return a hidden copy of `still_output`, shown while the widget after it has no kernel.

    JupyterLab prefers a widget to the image in the same output, even when it cannot render it.
    Other viewers and untrusted notebooks show that image, and there this copy stays hidden.
    """
    if jpeg := still_output.get("image/jpeg"):
        content = f'<img src="data:image/jpeg;base64,{jpeg}">'
    else:
        content = escape(still_output["text/plain"])
    hidden = f'<div class="lk-fallback" style="display:none">{content}</div>'
    return {"text/html": f"<style>{_FALLBACK_CSS}</style>{hidden}"}
