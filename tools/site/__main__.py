"""Build the course's web site. It needs no server: open its index.html."""

import argparse
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nbformat
from joblib import cpu_count
from sphinx.cmd.build import build_main

from lungkit.classroom.handout import list_lesson_files, list_notebook_files
from tools.site import colab, lessons, pages, size

HERE = Path(__file__).parent
MARKER_FILE = "_static/replay.js"  # only a site built here has it
MAX_KERNELS = 4  # each may take 1 GB
MAX_MEGABYTES = 195


def build_site(
    output_directory: Path,
    only: list[str] | None = None,
    effort: float = 1,
    repository_url: str = "",
    site_url: str = "",
    max_megabytes: float = MAX_MEGABYTES,
) -> None:
    """Build into `output_directory`, which changes only after the build has succeeded.

    With `repository_url` or `site_url`, the site includes the notebooks for Google Colab.
    Optional states are removed from the recordings until the site fits in `max_megabytes`.
    """
    is_other_content = (
        any(output_directory.glob("*")) and not (output_directory / MARKER_FILE).exists()
    )
    if output_directory.is_file() or is_other_content:
        raise SystemExit(
            f"{output_directory} contains something other than a built site. Choose another --out."
        )
    output_directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as work_directory:
        source, built = Path(work_directory, "source"), Path(work_directory, "site")
        (source / "notebooks").mkdir(parents=True)
        if repository_url or site_url:
            colab.write_colab_files(built, repository_url, site_url)

        def write_lesson(lesson: Path) -> Any:
            number = lesson.name[:2]
            if number.isdigit() and (only is None or number in only):
                frames = built / "frames" / number
                notebook = lessons.convert_for_site(
                    lessons.run_lesson(lesson, frames, effort), lesson, frames
                )
                print(f"Recorded {lesson.stem}", flush=True)
            else:
                notebook = lessons.convert_without_running(lesson)
            if repository_url or site_url:
                colab.add_colab_links(notebook, lesson.name, repository_url)
            nbformat.write(notebook, source / "notebooks" / lesson.name)
            return notebook

        files = list_lesson_files()[::-1]  # the last take longest
        files += [path for path in list_notebook_files() if not path.name[:2].isdigit()]
        with ThreadPoolExecutor(min(cpu_count(), MAX_KERNELS)) as pool:
            notebooks = dict(
                zip((f.name[:2] for f in files), pool.map(write_lesson, files), strict=True)
            )
        run_sphinx(source, built, notebooks[pages.FRONT_LESSON], repository_url)
        size.limit_site_size(built, max_megabytes * 1e6)
        # Keep the user's own entries, such as .git or CNAME.
        for entry in built.iterdir():
            if (output_directory / entry.name).exists():
                shutil.move(output_directory / entry.name, source / f"old{entry.name}")
            shutil.move(entry, output_directory)


def run_sphinx(source: Path, built: Path, front_lesson: Any, repository_url: str) -> None:
    """Put the docs beside the lessons, and run Sphinx. A broken link is an error."""
    pages.copy_docs(source)
    pages.write_front_page(source, front_lesson, repository_url)
    static = source / "_static"
    shutil.copytree(HERE / "static", static)
    pages.copy_screen(static)
    pages.copy_mathjax(static)
    options = ["--quiet", "--fail-on-warning", f"--conf-dir={HERE}"]
    options += [f"--doctree-dir={source.parent / 'doctrees'}", f"-Dhtml_static_path={static}"]
    options += [f"--html-define=repository_url={repository_url}"]
    if build_main([*options, str(source), str(built)]):
        raise SystemExit("The site was not built: Sphinx lists the errors above.")
    (built / ".nojekyll").touch()  # GitHub Pages would drop the directories that start with _


def parse_url(text: str) -> str:
    if text and not re.fullmatch(r"https?://[\w.~:/+%-]+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not an http(s) URL without a user or query")
    return text.rstrip("/")


def main() -> None:
    numbers = [lesson.name[:2] for lesson in list_lesson_files()]
    parser = argparse.ArgumentParser("python start.py site", description=__doc__)
    parser.add_argument("--out", type=Path, default=lessons.ROOT / "site", help="default: site")
    parser.add_argument(
        "--only", nargs="+", choices=numbers, help="record these lessons; the others get only text"
    )
    parser.add_argument(
        "--effort", type=float, default=1, help="scales each explorer's time and space; default: 1"
    )
    parser.add_argument(
        "--max-size", type=float, default=MAX_MEGABYTES, metavar="MB", help="default: %(default)s"
    )
    repository = os.environ.get("GITHUB_REPOSITORY", "")
    parser.add_argument(
        "--repository",
        type=parse_url,
        default=repository and f"{os.environ.get('GITHUB_SERVER_URL')}/{repository}",
        metavar="URL",
        help="the public git repository; default: the one that GitHub Actions runs in",
    )
    parser.add_argument("--url", type=parse_url, default="", help="where the site will be served")
    options = parser.parse_args()
    if not (options.effort > 0 and options.max_size > 0):
        parser.error("--effort and --max-size must be above 0")
    build_site(
        options.out, options.only, options.effort, options.repository, options.url, options.max_size
    )
    megabytes = size.count_bytes(options.out) / 1e6
    print(f"Built {megabytes:.0f} MB. Open {options.out / 'index.html'}")


if __name__ == "__main__":
    main()
