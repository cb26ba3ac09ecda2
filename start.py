"""Set lungkit up in .venv and open it.

python start.py [JupyterLab options]    open your copy of the lessons, in my_lessons/
python start.py test [pytest options]   run every check
python start.py benchmark [parts]       time lungkit and comparable libraries
python start.py site [options]          build the course's web site, in site/

On Linux, add --gpu once for the torch that can train on an NVIDIA GPU (several GB).
docs/installing.md has the rest.
"""

import hashlib
import os
import platform
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

OLDEST_PYTHON, NEWEST_PYTHON = (3, 11), (3, 14)
PYTHON_ADVICE = "Install the usual 64-bit Python 3.14, and run start.py with it."
CONDA_ADVICE = "Use conda in its place: see docs/installing.md."

# Python 3.6 must parse this file, so it has no newer syntax, such as := or match.
if sys.version_info[:2] < OLDEST_PYTHON:
    raise SystemExit(f"lungkit needs Python 3.11 to 3.14; this is {platform.python_version()}.")

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
STATE_FILE = VENV / "lungkit-install.txt"  # lines: the checkout, the requirements' hash, options
UNFINISHED = "unfinished"
IS_LINUX = sys.platform == "linux"  # elsewhere, PyPI's torch brings no GPU libraries
CPU_INDEX = "https://download.pytorch.org/whl/cpu"
INDEX_TIMEOUT_SECONDS = 8
EXTRAS = ["lab", "site", "test"]  # of pyproject.toml; each includes those before it
# Windows' default limit is 259 characters, and torch's longest path adds 192 to that of ROOT.
MAX_WINDOWS_ROOT_LENGTH = 67


def get_platform_error() -> str:
    """Return why constraints.txt has no wheels for this Python, with advice, or "" if it has."""
    build, machine = sysconfig.get_platform(), platform.machine()
    libc, libc_version = platform.libc_ver()
    if build.startswith("macosx"):
        if machine != "arm64" and "ARM64" in platform.version():
            return "Intel Python on Apple silicon. Use 3.14 from python.org, outside Rosetta."
        if machine != "arm64":
            return f"Intel Macs. {CONDA_ADVICE}"
        if _parse_version(platform.mac_ver()[0]) < (14,):
            return f"macOS before 14. {CONDA_ADVICE}"
    elif build.startswith("win"):
        if build != "win-amd64":  # not `machine`: Windows on ARM emulates x64 programs
            return "32-bit or ARM Python. Use the x64 Python 3.14 from python.org, on ARM too."
    elif build not in ("linux-x86_64", "linux-aarch64") or sys.maxsize < 2**32:
        return "this system. It needs 64-bit Linux on x86 or ARM, macOS or Windows."
    elif libc != "glibc":
        return "Linux without glibc, such as Alpine. Use a Debian container."
    elif _parse_version(libc_version) < (2, 28):
        return f"glibc before 2.28. {CONDA_ADVICE}"
    if sys.version_info[:2] > NEWEST_PYTHON:
        return f"Python {platform.python_version()}. {PYTHON_ADVICE}"
    if sysconfig.get_config_var("Py_GIL_DISABLED") or sys.implementation.name != "cpython":
        return f"free-threaded Python or PyPy. {PYTHON_ADVICE}"
    return ""


def _parse_version(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")[:2]))


def get_path_error() -> str:
    """Return why Windows cannot install below ROOT, with advice, or "" if it can."""
    length = len(str(ROOT).encode("utf-16-le")) // 2  # Windows counts UTF-16 code units
    if length <= MAX_WINDOWS_ROOT_LENGTH or are_long_paths_enabled():
        return ""
    return (
        f"The path {ROOT} has {length} characters. With more than {MAX_WINDOWS_ROOT_LENGTH}, "
        "torch's files exceed Windows' limit on paths. Move this directory to a shorter path, "
        "such as C:\\lungkit, or enable long paths: see docs/installing.md."
    )


def are_long_paths_enabled() -> bool:
    if sys.platform != "win32":
        return True
    import winreg

    key_name = r"SYSTEM\CurrentControlSet\Control\FileSystem"
    try:
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, key_name) as key:
            return winreg.QueryValueEx(key, "LongPathsEnabled")[0] == 1
    except OSError:
        return False


def install_environment(extra: str = "lab", gpu: bool = False) -> None:
    """Create or update .venv. STATE_FILE is completed last, to detect an interrupted install."""
    requirements = (ROOT / "pyproject.toml").read_bytes() + (ROOT / "constraints.txt").read_bytes()
    header = [str(ROOT), hashlib.sha256(requirements).hexdigest()]
    state = STATE_FILE.read_text(encoding="utf-8").splitlines() if STATE_FILE.exists() else []
    is_valid = state[:1] == header[:1] and PYTHON.exists()
    is_current = is_valid and state[:2] == header
    # An update installs only the requested extra, but keeps the "gpu" option.
    installed_options = set(state[2:]) if is_current else set(state[2:]) & {"gpu"}
    extras = EXTRAS[: EXTRAS.index(extra) + 1]
    requested_options = installed_options | {*extras, *(["gpu"] if gpu else [])}
    if is_current and requested_options == installed_options:
        return

    # A partly installed or moved environment is recreated. One without STATE_FILE was made by
    # the user, and is kept.
    is_managed = STATE_FILE.exists() or not VENV.exists()
    is_new = not PYTHON.exists() or (is_managed and not is_valid)
    if is_new and get_platform_error():
        raise SystemExit(f"lungkit's packages are not built for {get_platform_error()}")
    if is_new and get_path_error():
        raise SystemExit(get_path_error())
    if is_managed:
        VENV.mkdir(exist_ok=True)
        STATE_FILE.write_text("\n".join([UNFINISHED, "", *installed_options]), encoding="utf-8")
    if is_managed and not is_valid:
        for path in set(VENV.iterdir()) - {STATE_FILE}:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
    print("Installing lungkit into .venv. This takes a few minutes, once.", flush=True)
    if is_new:
        run_command(sys.executable, "-m", "venv", VENV)
    targets = ["--editable", f".[{extra}]"]
    has_torch = any(VENV.glob(f"lib/*/site-packages/torch-{read_torch_version()}*"))
    if "gpu" in requested_options:
        targets.append(f"torch==={read_torch_version()}")  # == would accept an installed +cpu build
    elif IS_LINUX and not has_torch and not install_cpu_torch():
        print("No CPU build of torch is available. PyPI's takes several GB.", flush=True)
    try:
        run_command(PYTHON, "-m", "pip", "install", "--constraint", "constraints.txt", *targets)
    except SystemExit:
        if is_valid:  # pip failed cleanly, as when offline: the environment is still usable
            STATE_FILE.write_text("\n".join(state), encoding="utf-8")
        raise
    STATE_FILE.write_text("\n".join([*header, *sorted(requested_options)]), encoding="utf-8")


def read_torch_version() -> str:
    pins = (ROOT / "constraints.txt").read_text(encoding="utf-8").split()
    return next(pin.removeprefix("torch==") for pin in pins if pin.startswith("torch=="))


def install_cpu_torch() -> bool:
    """Install torch's CPU build, and nothing else, from PyTorch's index. Return True on success."""
    index = os.environ.get("LUNGKIT_TORCH_INDEX", CPU_INDEX)
    if not index:
        return False
    version = f"{read_torch_version()}+cpu"
    pip = [str(PYTHON), "-m", "pip", "--no-input", "--disable-pip-version-check"]
    source = [f"--index-url={index}", "--only-binary=torch", "--retries=0", "--timeout=15"]
    # Query through pip, which has the user's proxy and certificates. Its own timeout is not
    # enough: it restarts for each address of a host, and does not cover the DNS lookup.
    query_command = [*pip, "index", "versions", "torch", *source]
    try:
        process = subprocess.run(
            query_command, capture_output=True, timeout=INDEX_TIMEOUT_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        return False
    is_available = version.encode() in process.stdout
    command = [*pip, "install", "--no-deps", f"torch=={version}", *source]
    return is_available and subprocess.call(command) == 0


def run_lab(options: list[str]) -> None:
    command = [str(PYTHON), "-m", "lungkit", "lab", str(ROOT / "my_lessons"), *options]
    if os.name != "nt":
        os.execv(PYTHON, command)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # JupyterLab handles Ctrl+C
    run_command(*command)


def run_tests(options: list[str]) -> None:
    run_command(PYTHON, "-m", "ruff", "check")
    run_command(PYTHON, "-m", "ruff", "format", "--check")
    run_command(PYTHON, "-m", "mypy")
    # A notebook's cells share a kernel, so each file stays with one worker.
    run_command(PYTHON, "-m", "pytest", "--numprocesses=2", "--dist=loadfile", *options)


def run_benchmarks(options: list[str]) -> None:
    # In a separate directory and without dependencies, because mealpy requires an old NumPy.
    peer_directory = VENV / "peers"
    pins, installed_pins = ROOT / "benchmarks" / "peers.txt", peer_directory / "peers.txt"
    if not installed_pins.exists() or installed_pins.read_bytes() != pins.read_bytes():
        pip_options = [
            "--no-deps",
            "--upgrade",
            f"--target={peer_directory}",
            f"--requirement={pins}",
        ]
        run_command(PYTHON, "-m", "pip", "install", *pip_options)
        shutil.copy(pins, installed_pins)
    os.environ["PYTHONPATH"] = str(peer_directory)
    run_command(PYTHON, "-m", "benchmarks", *options)


def build_site(options: list[str]) -> None:
    run_command(PYTHON, "-m", "tools.site", *options)


COMMANDS = {  # each with the extra of pyproject.toml that it needs
    "lab": (run_lab, "lab"),
    "test": (run_tests, "test"),
    "benchmark": (run_benchmarks, "test"),
    "site": (build_site, "site"),
}


def run_command(*command: str | Path) -> None:
    status = subprocess.call(command, cwd=ROOT)
    if status:
        print(f"\nThis failed: {' '.join(map(str, command))}", file=sys.stderr)
        raise SystemExit(status)


def main(arguments: list[str]) -> None:
    gpu = "--gpu" in arguments
    arguments = [argument for argument in arguments if argument != "--gpu"]
    command = arguments.pop(0) if arguments and not arguments[0].startswith("-") else "lab"
    if command not in COMMANDS or arguments[:1] in (["-h"], ["--help"]):
        print(__doc__)
        raise SystemExit(0 if command in COMMANDS else 2)
    if gpu and not IS_LINUX:
        print("--gpu changes nothing here: PyPI's torch is installed anyway.", flush=True)
    action, extra = COMMANDS[command]
    try:
        install_environment(extra, gpu and IS_LINUX)
    except KeyboardInterrupt:
        raise SystemExit("\nStopped. Run this again to finish the install.") from None
    action(arguments)


if __name__ == "__main__":
    main(sys.argv[1:])
