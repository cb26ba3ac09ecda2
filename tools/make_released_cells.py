"""Write notebooks/released_cells.json: the cell hashes of 0.1.0, whose copies do not list them.

It needs the git history. Later copies have this list in their own metadata.
"""

import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from lungkit.classroom.handout import RELEASED_CELLS_FILE, strip_solutions

RELEASE_COMMIT = "790a723"
ROOT = Path(__file__).resolve().parents[1]


def run_git(*arguments: str) -> bytes:
    return subprocess.check_output(["git", *arguments], cwd=ROOT)


def hash_released_cells() -> dict[str, dict[str, str]]:
    """Return each lesson's cell hashes, as it was handed out with and without solutions."""
    cells: dict[str, dict[str, str]] = {"blank": {}, "solutions": {}}
    with TemporaryDirectory() as directory:
        for name in (
            run_git("ls-tree", "--name-only", f"{RELEASE_COMMIT}:notebooks").decode().split()
        ):
            lesson = Path(directory, name)
            lesson.write_bytes(run_git("show", f"{RELEASE_COMMIT}:notebooks/{name}"))
            for kind, hashes in cells.items():
                notebook = strip_solutions(lesson, solutions=kind == "solutions")
                hashes[name] = notebook.metadata.lungkit["cells"]
    return cells


if __name__ == "__main__":
    text = json.dumps(hash_released_cells(), indent=1) + "\n"
    (ROOT / "notebooks" / RELEASED_CELLS_FILE).write_text(text, encoding="utf-8")
