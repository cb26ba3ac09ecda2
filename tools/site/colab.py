"""Publish the wheel and the notebooks for Google Colab with the site, and link to them."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from lungkit.classroom.handout import make_student_copy
from tools.site.lessons import ROOT, insert_below_title

DIRECTORY = "colab"
# Colab opens notebooks from GitHub, but from no other site, so pages.yml copies them to a branch.
BRANCH = "colab-notebooks"
_GITHUB_URL = "https://github.com/"


def build_wheel(output_directory: Path) -> Path:
    """Build lungkit's wheel in `output_directory`, which must hold no other, and return it."""
    command = [sys.executable, "-m", "hatchling", "build", "--target=wheel"]
    subprocess.run([*command, f"--directory={output_directory}"], cwd=ROOT, check=True)
    return next(output_directory.glob("*.whl"))


def write_colab_files(site_directory: Path, repository_url: str, site_url: str) -> None:
    """Write notebooks that install a wheel from `site_url`, or without one, from the repository."""
    directory, source = site_directory / DIRECTORY, f"git+{repository_url}"
    if site_url:
        source = f"{site_url}/{DIRECTORY}/{build_wheel(directory).name}"
    _, errors = make_student_copy(directory, colab=source)
    if errors:
        raise SystemExit(f"The notebooks for Colab were not written: {errors}")


def add_colab_links(notebook: Any, name: str, repository_url: str) -> None:
    """Link to the Colab version of the notebook `name`, below the title of its page."""
    # Raw HTML, because Sphinx would look for the file among its sources.
    links = f'<a href="../{DIRECTORY}/{name}" download>Download this notebook for Colab</a>'
    if repository_url.startswith(_GITHUB_URL):
        repository = repository_url.removeprefix(_GITHUB_URL).removesuffix(".git")
        url = f"https://colab.research.google.com/github/{repository}/blob/{BRANCH}/{name}"
        links = f"**[Open in Colab]({url})** · {links}"
    insert_below_title(notebook, links)
