"""Run the course with Google Colab's package versions: python tools/check_colab.py DIRECTORY

It needs Linux, micromamba and Chromium, and keeps an environment in DIRECTORY. It checks that
installing lungkit's wheel replaces no package, drives a lesson under Notebook 6, and runs every
lesson and explorer. Further arguments go to pytest, in place of the last two steps.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTHON_VERSION = "3.13"
PINS = (ROOT / "tools" / "colab_versions.txt").read_text(encoding="utf-8").splitlines()[1:]
TEST_PACKAGES = ["hatchling", "highdicom", "hypothesis", "nbval", "playwright", "simpleitk"]


def run_pip(python: Path, *arguments: str | Path) -> str:
    return subprocess.check_output([python, "-m", "pip", *arguments], cwd=ROOT, text=True)


def create_environment(python: Path) -> None:
    """Install `PINS`. torch is conda-forge's CPU build: PyPI's brings several GB for GPUs."""
    (torch_pin,) = (pin for pin in PINS if pin.startswith("torch=="))
    if not python.exists():
        packages = [f"python={PYTHON_VERSION}", f"py{torch_pin}=cpu*", "pip"]
        options = ["--yes", "--quiet", "--channel=conda-forge", f"--prefix={python.parents[1]}"]
        subprocess.run(["micromamba", "create", *options, *packages], check=True)
    run_pip(python, "install", *PINS)


def install_wheel(python: Path) -> None:
    """Install lungkit as a Colab notebook does, and exit if that replaces any package."""
    run_pip(python, "uninstall", "--yes", "lungkit")
    before = set(run_pip(python, "list", "--format=freeze").split())
    with tempfile.TemporaryDirectory() as directory:
        run_pip(python, "wheel", "--no-deps", f"--wheel-dir={directory}", ".")
        run_pip(python, "install", *Path(directory).glob("*.whl"))
    after = set(run_pip(python, "list", "--format=freeze").split())
    if before - after:
        raise SystemExit(f"Installing lungkit replaced {', '.join(sorted(before - after))}.")
    print(f"Installing lungkit replaced nothing, and added {', '.join(sorted(after - before))}.")


def main(directory: Path, pytest_arguments: list[str]) -> int:
    python = directory / "bin" / "python"
    os.environ.pop("PYTHONPATH", None)  # kernels must import the wheel, not the checkout
    os.environ["PATH"] = f"{python.parent}{os.pathsep}{os.environ['PATH']}"
    os.environ["LUNGKIT_FRONT_END"] = "notebook6"
    create_environment(python)
    install_wheel(python)
    run_pip(python, "install", *PINS, *TEST_PACKAGES)
    pytest: list[str | Path] = [python, "-m", "pytest"]
    if pytest_arguments:
        return subprocess.call([*pytest, *pytest_arguments], cwd=ROOT)
    run_pip(python, "uninstall", "--yes", "lungkit")  # the first test's notebook installs it
    front_end_status = subprocess.call([*pytest, "tests/test_front_ends.py"], cwd=ROOT)
    return subprocess.call([*pytest, "notebooks"], cwd=ROOT) or front_end_status


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        raise SystemExit(__doc__)
    raise SystemExit(main(Path(sys.argv[1]).resolve(), sys.argv[2:]))
