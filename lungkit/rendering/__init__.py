"""Render images, overlays and scores to bitmaps with Pillow. Nothing here needs a notebook."""

from lungkit.rendering.frames import (
    COLORS,
    Drawing,
    Frame,
    Progress,
    count_columns,
    format_score,
    format_score_name,
    load_font,
    render_frame,
)
from lungkit.rendering.pictures import Curtain, Picture
from lungkit.rendering.stills import encode_jpeg, encode_still, rasterize_frame

__all__ = [
    "COLORS",
    "Curtain",
    "Drawing",
    "Frame",
    "Picture",
    "Progress",
    "count_columns",
    "encode_jpeg",
    "encode_still",
    "format_score",
    "format_score_name",
    "load_font",
    "rasterize_frame",
    "render_frame",
]
