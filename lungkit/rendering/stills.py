"""A still is a frame as one bitmap: for figures, previews, and explorers without a kernel."""

from base64 import b64encode
from io import BytesIO

from PIL import Image, ImageDraw, ImageOps

from lungkit.rendering.frames import Drawing, Frame, count_columns, load_font

# All in pixels.
_STILL_WIDTH = 900
_MAX_CELL_WIDTH = 400
_GAP = 12
_MARGIN = 6
_LINE_HEIGHT = 21
_FONT_SIZE = 14
_SWATCH_WIDTH = 16


def encode_jpeg(bitmap: Image.Image, quality: int = 92) -> bytes:
    """Encode without chroma subsampling, which would blur thin colored contours."""
    buffer = BytesIO()
    bitmap.save(buffer, "JPEG", quality=quality, subsampling=0)
    return buffer.getvalue()


def encode_still(frame: Frame) -> str:
    """Return `frame` as a base64 JPEG, for a notebook output or an HTML page."""
    return b64encode(encode_jpeg(rasterize_frame(frame), quality=80)).decode()


def rasterize_frame(frame: Frame) -> Image.Image:
    """Lay out the titles, panels, legends, scores and notes of `frame` on one bitmap."""
    column_count = count_columns(len(frame.drawings))
    cell_width = min(_MAX_CELL_WIDTH, _STILL_WIDTH // column_count - _GAP)
    cells = [_render_cell(drawing, cell_width) for drawing in frame.drawings]
    rows = [
        _concatenate(cells[start : start + column_count], horizontal=True)
        for start in range(0, len(cells), column_count)
    ]
    width = max([row.width for row in rows] + [2 * _MAX_CELL_WIDTH])
    if frame.scores:
        rows.append(_render_text([f"{name}: {value}    " for name, value in frame.scores], width))
    rows += [_render_text(note.split(), width) for note in frame.notes]
    return ImageOps.expand(_concatenate(rows, horizontal=False), _MARGIN, "white")


def _render_cell(drawing: Drawing, width: int) -> Image.Image:
    """Return a panel with its title above it and its legend below it."""
    bitmap = drawing.layers[-1].convert("RGB")
    legend = {f"{name}  ": color for name, color in drawing.legend}
    words = list(legend)
    if drawing.layer_names:
        middle = bitmap.width // 2
        bitmap.paste(drawing.layers[0].crop((0, 0, middle, bitmap.height)))
        ImageDraw.Draw(bitmap).line([(middle, 0), (middle, bitmap.height)], "white", 2)
        words.insert(0, " | ".join(drawing.layer_names) + "  ")
    scale = width / max(bitmap.size)
    size = max(1, round(bitmap.width * scale)), max(1, round(bitmap.height * scale))
    title = _render_text(drawing.title.split(), width)
    parts = [title, bitmap.resize(size, Image.Resampling.LANCZOS)]
    if words:
        parts.append(_render_text(words, width, legend))
    return _concatenate(parts, horizontal=False, gap=2)


def _render_text(words: list[str], width: int, colors: dict[str, str] | None = None) -> Image.Image:
    """Wrap `words` to `width`. A word that is a key of `colors` gets a swatch before it."""
    font = load_font(_FONT_SIZE)
    layout, x, y = [], 0.0, 0
    for word in words:
        color = colors.get(word) if colors else None
        indent = _SWATCH_WIDTH if color else 0
        for text in _split_long_word(word, width - indent):
            length = indent + font.getlength(text + " ")
            if x and x + length > width:
                x, y = 0, y + _LINE_HEIGHT
            layout.append((x + indent, y + 3, text, color))
            x += length
    bitmap = Image.new("RGB", (width, y + _LINE_HEIGHT), "white")
    draw = ImageDraw.Draw(bitmap)
    for x, y, text, color in layout:
        if color:
            draw.rectangle((x - _SWATCH_WIDTH, y + 3, x - _SWATCH_WIDTH + 10, y + 13), color)
        draw.text((x, y), text, "black", font)
    return bitmap


def _split_long_word(word: str, width: int) -> list[str]:
    """Split a word that is wider than `width`, such as a function's name in a title."""
    end = len(word)
    while end > 1 and load_font(_FONT_SIZE).getlength(word[:end].rstrip()) > width:
        end -= 1
    return [word[:end], *_split_long_word(word[end:], width)] if word else []


def _concatenate(parts: list[Image.Image], *, horizontal: bool, gap: int = _GAP) -> Image.Image:
    axis = 0 if horizontal else 1
    length = max(1, sum(part.size[axis] + gap for part in parts) - gap)
    breadth = max((part.size[1 - axis] for part in parts), default=1)
    bitmap = Image.new("RGB", (length, breadth) if horizontal else (breadth, length), "white")
    offset = 0
    for part in parts:
        bitmap.paste(part, (offset, 0) if horizontal else (0, offset))
        offset += part.size[axis] + gap
    return bitmap
