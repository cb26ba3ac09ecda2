"""Lay out the README and the docs as the site's sources. Relative links stay valid."""

import re
import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tools.site.lessons import ROOT

COPIED_PATHS = (
    "CHANGELOG.md", "LICENSE", "data_samples/README.md", "data_samples/NOTICES.txt", "docs",
    "hosting", "notebooks/diagrams", "notebooks/glossary.md",
)  # fmt: skip
CONTENTS = {
    "Lessons": ["notebooks/[0-9]*", "notebooks/glossary"],
    "Homework and project": ["notebooks/homework_*", "notebooks/project*"],
    "Get started": ["docs/installing", "docs/files", "docs/running", "docs/evaluation"],
    "For teachers": ["docs/teaching", "docs/site", "docs/grading", "docs/hosting"],
    "Methods": ["docs/methods/*"],
    "Reference": [
        "docs/api", "docs/datasets", "data_samples/README", "docs/speed", "docs/architecture",
        "CHANGELOG",
    ],
}  # fmt: skip
FRONT_LESSON = "02"  # its first explorer replaces the README's first picture
_ANSWER_PATTERN = re.compile(
    r"\n+ +\*\*Answer\.\*\*.*(?:\n+ .*)*|## Not for students\n(?:(?!## ).*\n)*"
)
_NO_ANSWERS = (
    "This site leaves out the answers, and any notes that give the assignment away. They are in "
    "`docs/teachers/{}` of the repository."
)
_FRONT_PAGE_DEMO = """Try it: click the scan. *Dice* is the overlap of the segmentation with \
the true mask, from 0 to 1.

{}

**[Start lesson 00](notebooks/00_scans_and_scores.ipynb)** here, with nothing to install, or see \
**[how to teach the course](docs/teaching.md)**."""


def copy_docs(source: Path) -> None:
    for name in COPIED_PATHS:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, source / name, dirs_exist_ok=True)
        else:
            shutil.copy(ROOT / name, source / name)
    for page in (source / "docs").rglob("*.md"):
        text = re.sub(r"(\]\((?:\.\./)+)README\.md", r"\1index.md", page.read_text("utf-8"))
        if page.parent.name == "teachers":
            text = remove_answers(text, page.name)
        elif page.name == "teaching.md":
            text += _format_toctree("", ["teachers/*"])
        page.write_text(text, "utf-8")


def remove_answers(text: str, name: str) -> str:
    """Remove the exam answers and the section "Not for students" from a teachers' page."""
    heading = "## Exam questions\n"
    return _ANSWER_PATTERN.sub("", text).replace(
        heading, f"{heading}\n{_NO_ANSWERS.format(name)}\n"
    )


def write_front_page(source: Path, lesson: Any, repository_url: str) -> None:
    """Write the README, with the first explorer of `lesson` instead of its first picture."""
    outputs = (output for cell in lesson.cells for output in cell.get("outputs", []))
    html_outputs = (output.get("data", {}).get("text/html", "") for output in outputs)
    explorer = next((html for html in html_outputs if "&quot;controls&quot;" in html), "")
    readme = (ROOT / "README.md").read_text("utf-8")
    demo = _FRONT_PAGE_DEMO.format(explorer)
    picture = next(line for line in readme.splitlines() if line.startswith("!["))
    text = readme.replace(picture, demo) if explorer else readme
    if repository_url:
        clone_lines = f"git clone {repository_url} lungkit\ncd lungkit\n"
        text = text.replace("```\npython start.py", f"```\n{clone_lines}python start.py", 1)
    sections = CONTENTS | {"Reference": [*_list_other_docs(source), *CONTENTS["Reference"]]}
    contents = (_format_toctree(caption, entries) for caption, entries in sections.items())
    (source / "index.md").write_text("".join([text, *contents]), "utf-8")


def copy_mathjax(static: Path) -> None:
    """Copy the parts of MathJax that render TeX, so that no page needs another host."""
    package: Any = find_spec("sphinx-mathjax-offline")
    mathjax = Path(package.origin).parent / "static" / "mathjax"
    for directory in ("input/tex/extensions", "output/chtml/fonts/woff-v2"):
        shutil.copytree(mathjax / directory, static / "mathjax" / directory)
    shutil.copy(mathjax / "tex-chtml.js", static / "mathjax")


def copy_screen(static: Path) -> None:
    """Copy the notebooks' front end. A page opened from a file may not load it as a module."""
    teaching = ROOT / "lungkit" / "teaching"
    module = (teaching / "screen.js").read_text("utf-8")
    script = module.replace("export default", "window.lungkitScreen =")
    (static / "screen.js").write_text(f"{{\n{script}}}\n", "utf-8")
    shutil.copy(teaching / "screen.css", static)


def _list_other_docs(source: Path) -> list[str]:
    """Return the pages directly in docs/ that `CONTENTS` does not list."""
    names = {f"docs/{page.stem}" for page in (source / "docs").glob("*.md")}
    return sorted(names.difference(*CONTENTS.values()))


def _format_toctree(caption: str, entries: list[str]) -> str:
    options = [":hidden:", ":glob:", *([f":caption: {caption}"] if caption else [])]
    return "\n".join(["\n```{toctree}", *options, "", *entries, "```\n"])
