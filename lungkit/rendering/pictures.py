"""Panels that show an image: with overlays, or two images split by a divider."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cache
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageColor, ImageDraw

from lungkit.data import ImageLike, as_image, fit_shape, resize
from lungkit.rendering.frames import COLORS, Drawing, load_font

_NEAREST_NEIGHBOR_ZOOM = 3  # from this zoom on, pixels are squares and are not interpolated
_DOT_RADIUS = 4
_WIDE_PANEL_SIZE = 768
_SHADOW_OPACITY = 0.6  # of the dark edge that keeps a contour visible on a bright image
_FONT_SIZE_DIVISOR = 24  # the picture's size over the font size of `texts`


@dataclass(frozen=True, eq=False)
class Picture:
    """An image with overlays. Named overlays take the palette's colors in turn and get a legend.

    Parameters
    ----------
    image : array or Scan
    title : str
    outlines, fills : dict of name to mask
        Masks to draw as contours, and masks to tint. Colors go to `outlines` first, then to
        `fills`, then to `marks`.
    marks : dict of name to list of (row, col) or (row, col, radius)
        Dots and circles, in the image's pixels.
    texts : dict of text to (row, col), or to a list of them
        Short texts to write on the picture, each centered on its position. With a list, the text
        stands at the first position and a line points from it to each further one:
        ``texts={"heart": (330, 290), "ribs": [(30, 60), (120, 95), (160, 80)]}``.
    labels : int array
        Regions to tint, each in its own color; 0 stays transparent.
    label_names : list of str
        Legend for labels 1, 2, ...
    limits : (black, white) or "auto"
        The values at the ends of the color scale; by default 0 and 1.
    colormap : str
        A matplotlib colormap.
    opacity : float
        Opacity of `fills` and `labels`.
    numbers : str
        A format such as ".2f", to write each value into its pixel of a tiny array.
    aspect : float
        A pixel's height over its width.
    wide : bool
        In an explorer, take a row of its own at twice the usual width.
    """

    image: ImageLike
    title: str = ""
    _: KW_ONLY
    outlines: Mapping[str, ArrayLike] = field(default_factory=dict)
    fills: Mapping[str, ArrayLike] = field(default_factory=dict)
    marks: Mapping[str, Sequence[Sequence[float]] | NDArray[Any]] = field(default_factory=dict)
    texts: Mapping[str, ArrayLike] = field(default_factory=dict)
    labels: ArrayLike | None = None
    label_names: Sequence[str] = ()
    limits: tuple[float, float] | str | None = None
    colormap: str = "gray"
    opacity: float = 0.5
    numbers: str = ""
    aspect: float = 1.0
    wide: bool = False

    def draw(self, size: int, cache: dict[str, Any]) -> Drawing:
        size = _WIDE_PANEL_SIZE if self.wide else size
        values = np.asarray(self.image)
        intensities = _normalize_intensities(values, self.limits)
        row_count, column_count = image_shape = intensities.shape
        shape = fit_shape((round(row_count * self.aspect), column_count), size)
        zoom = np.divide(shape, image_shape)
        bitmap = _render_intensities(intensities, shape, self.colormap)
        if self.outlines or self.fills or self.marks or self.texts or self.labels is not None:
            bitmap = bitmap.convert("RGB")

        def resize_overlay(name: str, overlay: ArrayLike) -> NDArray[Any]:
            array = np.asarray(overlay)
            if array.shape != image_shape:
                raise ValueError(f"{name!r} has shape {array.shape}, but the image {image_shape}.")
            rows, cols = (((np.arange(shape[i]) + 0.5) / zoom[i]).astype(int) for i in (0, 1))
            return array.take(rows, axis=0).take(cols, axis=1)

        colors = dict(zip({**self.outlines, **self.fills, **self.marks}, cycle(COLORS)))
        if self.labels is not None:
            _tint_labels(bitmap, resize_overlay("labels", self.labels), self.opacity)
        for name, mask in self.fills.items():
            _blend(bitmap, resize_overlay(name, mask) != 0, colors[name], self.opacity)
        masks = {name: resize_overlay(name, mask) != 0 for name, mask in self.outlines.items()}
        _draw_contours(bitmap, masks, colors)
        for name, points in self.marks.items():
            _draw_markers(bitmap, points, zoom, colors[name])
        if self.texts:
            _draw_texts(bitmap, self.texts, zoom, size // _FONT_SIZE_DIVISOR)
        if self.numbers:
            _draw_values(bitmap, values, self.numbers)
        legend = [*zip(self.label_names, cycle(COLORS)), *colors.items()]
        return Drawing(self.title, [bitmap], legend, image_shape, wide=self.wide)


@dataclass(frozen=True, eq=False)
class Curtain:
    """Two images or Pictures of one shape, with a divider to drag across them.

    Parameters
    ----------
    before, after : array, Scan or Picture
        Shown left and right of the divider.
    title : str
    names : (str, str)
        The labels of the two sides.
    """

    before: ImageLike | Picture
    after: ImageLike | Picture
    title: str = ""
    names: tuple[str, str] = ("before", "after")

    def draw(self, size: int, cache: dict[str, Any]) -> Drawing:
        left, right = (
            (side if isinstance(side, Picture) else Picture(side)).draw(size, cache)
            for side in (self.before, self.after)
        )
        if left.image_shape != right.image_shape:
            raise ValueError(
                f"before and after must have one shape, got {left.image_shape} "
                f"and {right.image_shape}."
            )
        legend = list(dict.fromkeys(left.legend + right.legend))
        return Drawing(self.title, left.layers + right.layers, legend, layer_names=self.names)


def _normalize_intensities(values: NDArray[Any], limits: tuple[float, float] | str | None) -> Any:
    if values.ndim != 2 or (limits is None and values.dtype.kind != "f"):
        return as_image(values)
    if limits is None:
        return values
    black, white = (np.nanmin(values), np.nanmax(values)) if isinstance(limits, str) else limits
    return (values.astype(np.float32) - float(black)) / (float(white) - float(black) or 1)


def _render_intensities(image: NDArray[Any], shape: tuple[int, int], colormap: str) -> Image.Image:
    if image.size > shape[0] * shape[1]:
        image = resize(image, shape)
    levels = np.fmin(np.fmax(image * 255 + 0.5, 0), 255).astype(np.uint8)  # NaN becomes black
    is_magnified = min(np.divide(shape, image.shape)) >= _NEAREST_NEIGHBOR_ZOOM
    resampling = Image.Resampling.NEAREST if is_magnified else Image.Resampling.BILINEAR
    bitmap = Image.fromarray(levels).resize(shape[::-1], resampling)
    if colormap == "gray":
        return bitmap
    bitmap.putpalette(_build_palette(colormap))
    return bitmap.convert("RGB")


@cache
def _build_palette(colormap: str) -> bytes:
    from matplotlib import colormaps

    return colormaps[colormap](np.linspace(0, 1, 256), bytes=True)[:, :3].tobytes()


def _draw_contours(
    bitmap: Image.Image, masks: dict[str, NDArray[np.bool_]], colors: dict[str, str]
) -> None:
    """Draw all shadows first, so that none darkens another mask's contour."""
    contours = []
    for name, mask in masks.items():
        rows, cols = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
        if len(rows):  # the bounding box is faster to paint than the whole picture
            top, left = max(int(rows[0]) - 2, 0), max(int(cols[0]) - 2, 0)
            contour = _find_boundary(mask[top : rows[-1] + 3, left : cols[-1] + 3])
            _blend(bitmap, _find_boundary(contour), "black", _SHADOW_OPACITY, (left, top))
            contours.append((contour, colors[name], (left, top)))
    for contour, color, corner in contours:
        bitmap.paste(color, corner, Image.fromarray(contour))


def _find_boundary(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the pixels on both sides of the mask's border."""
    padded = np.pad(mask, 1)
    neighbors = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    return np.logical_or.reduce([neighbor != mask for neighbor in neighbors])


def _blend(
    bitmap: Image.Image,
    mask: NDArray[np.bool_],
    color: str | Image.Image,
    opacity: float,
    corner: tuple[int, int] = (0, 0),
) -> None:
    bitmap.paste(color, corner, Image.fromarray(mask * np.uint8(255 * opacity)))


def _tint_labels(bitmap: Image.Image, labels: NDArray[Any], opacity: float) -> None:
    tints = Image.fromarray(((labels.astype(np.int32) - 1) % len(COLORS)).astype(np.uint8))
    tints.putpalette([channel for color in COLORS for channel in ImageColor.getrgb(color)])
    _blend(bitmap, labels > 0, tints.convert("RGB"), opacity)


def _draw_markers(bitmap: Image.Image, points: Any, zoom: NDArray[Any], color: str) -> None:
    draw = ImageDraw.Draw(bitmap)
    for row, col, *radius in points:
        center = (col + 0.5) * zoom[1], (row + 0.5) * zoom[0]
        if radius:
            screen_radius = max(radius[0] * zoom.mean(), _DOT_RADIUS)
            draw.circle(center, screen_radius + 1, outline="black", width=4)
            draw.circle(center, screen_radius, outline=color, width=2)
        else:
            draw.circle(center, _DOT_RADIUS, fill=color, outline="black")


def _draw_texts(
    bitmap: Image.Image, texts: Mapping[str, ArrayLike], zoom: NDArray[Any], font_size: int
) -> None:
    """Draw white text on dark boxes, moved inside the bitmap and above all pointer lines."""
    draw, font, boxes = ImageDraw.Draw(bitmap), load_font(font_size), []
    for text, positions in texts.items():
        anchor, *targets = ((np.reshape(positions, (-1, 2)) + 0.5) * zoom)[:, ::-1]
        half_size = np.add(draw.textbbox((0, 0), text, font, "mm")[2:], (4, 2))
        center = np.clip(anchor, half_size, bitmap.size - half_size)
        boxes.append((text, center, half_size))
        for target in targets:
            draw.line([*center, *target], "black", 4)
            draw.line([*center, *target], "white", 2)
            draw.circle(tuple(target), _DOT_RADIUS, fill="white", outline="black")
    for text, center, half_size in boxes:
        draw.rounded_rectangle([*(center - half_size), *(center + half_size)], 4, "#222222")
        draw.text(tuple(center), text, "white", font, "mm", align="center")


def _draw_values(bitmap: Image.Image, values: NDArray[Any], format_spec: str) -> None:
    if max(values.shape) > 16:
        raise ValueError(f"numbers needs an image of at most 16 x 16 pixels, got {values.shape}.")
    cell_size = bitmap.height / values.shape[0]
    brightness = np.asarray(bitmap.convert("L"))
    draw, font = ImageDraw.Draw(bitmap), load_font(int(min(cell_size / 3.2, 26)))
    for (row, col), value in np.ndenumerate(values):
        x, y = (col + 0.5) * cell_size, (row + 0.5) * cell_size
        color = "black" if brightness[int(y), int(x)] > 128 else "white"
        draw.text((x, y), format(value, format_spec), fill=color, font=font, anchor="mm")
