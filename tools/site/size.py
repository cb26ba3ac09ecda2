"""Store the recorded states of explorers, and remove optional ones until the site fits a limit."""

import json
import re
from pathlib import Path
from typing import Any

from tools.site.recorder import RecordedState

# A script, since a page that was opened from a file may not fetch JSON.
_SCRIPT_PREFIX = "document.currentScript.states = "
_IMAGE_PATTERN = re.compile(r"\w+/[0-9a-f]+\.avif")  # relative to frames/


def write_states(script: Path, states: list[Any]) -> None:
    script.write_text(_SCRIPT_PREFIX + _format_json(states), encoding="ascii")


def read_states(script: Path) -> list[RecordedState]:
    rows = json.loads(script.read_text(encoding="ascii").removeprefix(_SCRIPT_PREFIX))
    return [RecordedState(*row) for row in rows]


def count_bytes(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def limit_site_size(site_directory: Path, max_bytes: float) -> None:
    """Remove the same last fraction of each explorer's optional states, as small as possible."""
    total_bytes = count_bytes(site_directory)
    if total_bytes <= max_bytes:
        return
    frames_directory = site_directory / "frames"
    scripts = {script: read_states(script) for script in frames_directory.glob("*/*.js")}
    pages = "".join(page.read_text("utf-8") for page in site_directory.rglob("*.html"))
    used_images = set(_IMAGE_PATTERN.findall(pages))
    states = sorted((each for rows in scripts.values() for each in rows), key=lambda x: x.rank)

    # An image counts for the first state that shows it.
    new_images, byte_counts = [], []
    for state in states:
        text = _format_json(state)
        names = set(_IMAGE_PATTERN.findall(text)) - used_images
        used_images |= names
        new_images.append([frames_directory / name for name in names])
        byte_counts.append(len(text) + sum(path.stat().st_size for path in new_images[-1]))

    optional_count = sum(state.rank > 0 for state in states)
    removed_ids: set[int] = set()
    while total_bytes > max_bytes and len(removed_ids) < optional_count:
        removed_ids.add(id(states.pop()))
        total_bytes -= byte_counts.pop()
        for path in new_images.pop():
            path.unlink()
    if total_bytes > max_bytes:
        raise SystemExit(
            f"The site was not built: with only the states that the lessons require, it has "
            f"{total_bytes / 1e6:.0f} MB, above --max-size {max_bytes / 1e6:g}."
        )
    for script, rows in scripts.items():
        write_states(script, [state for state in rows if id(state) not in removed_ids])
    print(f"Removed {len(removed_ids)} of {optional_count} optional states to fit --max-size.")


def _format_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))
