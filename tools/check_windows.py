"""Run the course with Windows' Python under Wine: python tools/check_windows.py DIRECTORY

It needs Linux, Wine, GNU ld and micromamba, and keeps a Python and a copy of the checkout in
DIRECTORY. There it installs and serves the lessons with start.py, and runs `lungkit doctor` and
the tests, which include every lesson and explorer. With further arguments, it only runs pytest.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTHON_VERSION = "3.11"  # later ones call a function of WMI that Wine 8 lacks
# Extensions written in Rust, such as nbformat's rpds, import a DLL that Wine 8 lacks.
DLL_DEFINITION = "LIBRARY bcryptprimitives\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n"
ENVIRONMENT = {
    "WINEDEBUG": "-all",
    "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml=",  # NumPy needs Microsoft's C runtime
    "KMP_AFFINITY": "disabled",  # for torch's OpenMP
    "PIP_COMPILE": "0",  # most modules are never imported, and file access is slow
}


def create_python(prefix: Path) -> None:
    options = ["--yes", "--quiet", "--channel=conda-forge", "--platform=win-64"]
    command = ["micromamba", "create", *options, f"--prefix={prefix}", f"python={PYTHON_VERSION}"]
    subprocess.run(command, check=True)
    (prefix / "bcryptprimitives.def").write_text(DLL_DEFINITION, encoding="ascii")
    link_options = ["-mi386pep", "--shared", "--entry=0", "--output=bcryptprimitives.dll"]
    subprocess.run(["ld", *link_options, "bcryptprimitives.def"], cwd=prefix, check=True)


def copy_checkout(target: Path) -> None:
    """Replace all of `target` except its .venv by the files that git does not ignore."""
    for path in set(target.glob("*")) - {target / ".venv"}:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(command, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, target / name)


def run_wine(checkout: Path, *command: str | Path) -> int:
    print(f"> {' '.join(map(str, command))}", flush=True)
    # Through a pipe, because Python does not start under Wine if its output is a file.
    shell = ["bash", "-o", "pipefail", "-c", 'wine "$@" 2>&1 | cat', "bash"]
    return subprocess.call([*shell, *command], cwd=checkout, stdin=subprocess.DEVNULL)


def run_checks(base_python: Path, checkout: Path, pytest_arguments: list[str]) -> int:
    """Return 0, or the exit status of the first step that fails."""
    scripts = checkout / ".venv" / "Scripts"
    steps: list[list[str | Path]] = [
        [base_python, "-c", "import start; start.install_environment('test')"]
    ]
    if not pytest_arguments:
        steps += [[base_python, "tools/check_start.py"], [scripts / "lungkit.exe", "doctor"]]
    steps.append([scripts / "python.exe", "-m", "pytest", *pytest_arguments])
    return next(filter(None, (run_wine(checkout, *step) for step in steps)), 0)


def main(directory: Path, pytest_arguments: list[str]) -> int:
    base_python, checkout = directory / "python" / "python.exe", directory / "checkout"
    if not base_python.exists():
        if any(directory.glob("*")):
            raise SystemExit(f"{directory} contains other files. Choose a new directory.")
        create_python(base_python.parent)
    (directory / "wine").mkdir(exist_ok=True)
    os.environ.update(ENVIRONMENT, WINEPREFIX=str(directory / "wine"))
    os.environ.pop("PYTHONPATH", None)
    # In the foreground: on a busy machine, a daemon answers each file access many times slower.
    with subprocess.Popen(["wineserver", "--foreground", "--persistent"]):
        try:
            copy_checkout(checkout)
            subprocess.run(["wine", "winecfg", "-v", "win10"], check=True)
            return run_checks(base_python, checkout, pytest_arguments)
        finally:
            subprocess.run(["wineserver", "--kill"], check=False)


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        raise SystemExit(__doc__)
    raise SystemExit(main(Path(sys.argv[1]).resolve(), sys.argv[2:]))
