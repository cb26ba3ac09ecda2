"""Check a lesson's "site" metadata against its live explorers. This runs in the lesson's kernel."""

import nbformat

from lungkit.teaching.explorer import OPEN_EXPLORERS
from tools.site.options import RecordingOptions
from tools.site.recorder import check_options


def check_site_metadata(lesson_path, explorers=OPEN_EXPLORERS):
    """Raise if the site's builder would reject a cell's explorer, or the cell's metadata."""
    cells = nbformat.read(lesson_path, 4).cells
    for index, cell in enumerate(cells):
        # By its function, since a kernel under nbval does not know an explorer's cell.
        candidates = [each for each in explorers if is_defined_in(each, cell)]
        if "site" in cell.metadata and not candidates:  # such as a report's explorer
            candidates = [e for e in explorers if not any(is_defined_in(e, c) for c in cells)]
            assert candidates, f'Cell {index} has "site" metadata, but no explorer.'
        errors = [find_error(explorer, cell.metadata.get("site", {})) for explorer in candidates]
        if errors and all(errors):
            raise AssertionError(f"The site cannot record cell {index} (docs/site.md): {errors}")


def is_defined_in(explorer, cell):
    function = explorer.function
    return cell.cell_type == "code" and f"\ndef {function.__qualname__}(" in f"\n{cell.source}"


def find_error(explorer, metadata):
    try:
        check_options(explorer, RecordingOptions(**metadata))
    except (TypeError, ValueError) as error:
        return f"{explorer.function.__name__}: {error}"
    return None
