"""start.py, the wheel, and `lungkit doctor`."""

import ast
import io
import os
import re
import runpy
import shutil
import socket
import subprocess
import sys
import threading
import tomllib
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata
from itertools import chain
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import start
from lungkit.classroom import doctor
from lungkit.cli import main
from lungkit.data import models

ROOT = Path(start.__file__).parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
on_linux = pytest.mark.skipif(not start.IS_LINUX, reason="only Linux has two builds of torch")


@pytest.fixture(autouse=True)
def no_real_index(monkeypatch):
    monkeypatch.setenv("LUNGKIT_TORCH_INDEX", "")


@pytest.fixture
def commands(tmp_path, monkeypatch):
    """Point start.py at an empty directory, and record its commands instead of running them."""
    venv, recorded = tmp_path / ".venv", []

    def run(*command):
        recorded.append(" ".join(command[7:]) if command[2] == "pip" else command[2])
        (venv / "python").touch()

    for name, value in {"VENV": venv, "PYTHON": venv / "python", "STATE_FILE": venv / "r"}.items():
        monkeypatch.setattr(start, name, value)
    monkeypatch.setattr(start, "run_command", run)
    monkeypatch.setattr(start, "get_platform_error", lambda: "")
    monkeypatch.setattr(start, "are_long_paths_enabled", lambda: True)
    return recorded


def test_only_the_first_start_installs(commands):
    for extra in ("lab", "lab", "site", "site", "test", "test", "lab"):
        start.install_environment(extra)
    assert commands == ["venv", ".[lab]", ".[site]", ".[test]"]


def test_test_extra_includes_site_extra(commands):
    start.install_environment("test")
    start.main(["site"])
    assert commands == ["venv", ".[test]", "tools.site"]


def test_the_site_gets_its_options(commands, monkeypatch):
    start.install_environment("site")
    monkeypatch.setattr(start, "run_command", lambda *command: commands.append(command[1:]))
    start.main(["site", "--out", "there"])
    assert commands[2:] == [("-m", "tools.site", "--out", "there")]


def test_an_environment_of_the_first_release_is_updated_in_place(commands, monkeypatch):
    torch = (
        start.VENV / f"lib/python3.11/site-packages/torch-{start.read_torch_version()}.dist-info"
    )
    torch.mkdir(parents=True)
    start.PYTHON.touch()
    start.STATE_FILE.write_text(f"{ROOT}\nanother hash\ntest", encoding="utf-8")
    monkeypatch.setattr(start, "install_cpu_torch", lambda: pytest.fail("torch is there"))
    for extra in ("lab", "lab", "test"):
        start.install_environment(extra)
    assert commands == [".[lab]", ".[test]"]
    assert torch.exists()


def test_gpu_option_survives_an_interrupted_update(commands, monkeypatch):
    def raise_interrupt(*command):
        raise KeyboardInterrupt

    start.install_environment(gpu=True)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(start, "run_command", raise_interrupt)
        start.install_environment("test")
    start.install_environment()
    assert commands == ["venv", f".[lab] torch==={start.read_torch_version()}"] * 2


def test_interrupted_install_recreates_the_environment(commands, monkeypatch):
    def raise_interrupt(*command):
        start.PYTHON.touch()
        (start.VENV / "half a package").mkdir()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="again"):
        patch.setattr(start, "run_command", raise_interrupt)
        start.main([])
    start.install_environment()
    assert commands == ["venv", ".[lab]"]
    assert not (start.VENV / "half a package").exists()


def test_a_failed_addition_keeps_the_working_environment(commands, monkeypatch):
    start.install_environment()
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(start, "run_command", lambda *_: sys.exit(1))
        start.install_environment("test")
    start.install_environment()
    assert commands == ["venv", ".[lab]"]


def test_the_users_own_environment_is_kept(commands):
    start.VENV.mkdir()
    start.PYTHON.touch()
    start.install_environment()
    assert commands == [".[lab]"]


def build_wheel(name, version, *requirements):
    """Return the file name and the bytes of a wheel that holds only its metadata."""
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Requires-Dist: {each}" for each in requirements]
    files = {"METADATA": "\n".join(metadata), "WHEEL": "Wheel-Version: 1.0", "RECORD": ""}
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for file, text in files.items():
            archive.writestr(f"{name}-{version}.dist-info/{file}", text)
    return f"{name}-{version}-py3-none-any.whl", content.getvalue()


WHEELS = {
    "pypi": dict(
        [
            build_wheel("torch", "2.0", "sympy", "cuda"),
            build_wheel("sympy", "1"),
            build_wheel("cuda", "1"),
        ]
    ),
    "cpu": dict([build_wheel("torch", "2.0+cpu", "sympy"), build_wheel("sympy", "9")]),
    "outdated": dict([build_wheel("torch", "1.0+cpu")]),
    "damaged": {build_wheel("torch", "2.0+cpu")[0]: b"Blocked by your administrator"},
}


class IndexHandler(BaseHTTPRequestHandler):
    """Serves /INDEX/PACKAGE/[WHEEL], also as a proxy. An INDEX that is a number is a status."""

    def do_GET(self):
        self.server.requests.append(self.path)
        index, package, file = self.path.replace("%2B", "+").split("/")[-3:]
        if index.isdigit():
            self.send_error(int(index))
            return
        names = [name for name in WHEELS[index] if name.startswith(package)]
        page = "".join(f'<a href="{name}">{name}</a>' for name in names).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/zip" if file else "text/html")
        self.end_headers()
        self.wfile.write(WHEELS[index][file] if file else page)


@pytest.fixture
def indexes(monkeypatch):
    """A mock of PyPI and of PyTorch's index. pip is configured to use no other."""
    for name in [name for name in os.environ if re.match("pip_|.*_proxy", name.lower())]:
        monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), IndexHandler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")
        monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
        monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/pypi")
        monkeypatch.setenv("LUNGKIT_TORCH_INDEX", f"{server.url}/cpu")
        # So that a busy machine does not time out.
        monkeypatch.setattr(start, "INDEX_TIMEOUT_SECONDS", 120)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def tiny_checkout(tmp_path_factory):
    """A project that needs only torch, with a backend of its own so that it builds offline."""
    root = tmp_path_factory.mktemp("checkout")
    name, content = build_wheel("course", "1", "torch")
    (root / name).write_bytes(content)
    (root / "backend.py").write_text(
        "import shutil\n"
        "def build_editable(directory, *_, **__):\n"
        f"    shutil.copy({name!r}, directory)\n"
        f"    return {name!r}\n"
    )
    (root / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    )
    (root / "constraints.txt").write_text("torch==2.0")
    subprocess.run([sys.executable, "-m", "venv", root / ".venv"], check=True)
    return root


@pytest.fixture
def installed(tiny_checkout, indexes, monkeypatch):
    """Point start.py at the tiny project, with nothing installed. Yields a package lister."""
    venv = tiny_checkout / ".venv"
    paths = {"ROOT": tiny_checkout, "VENV": venv, "PYTHON": venv / "bin/python"}
    for name, value in (paths | {"STATE_FILE": venv / "record"}).items():
        monkeypatch.setattr(start, name, value)

    def list_distributions():
        found = venv.glob("lib/*/site-packages/*.dist-info")
        return [path for path in found if not path.name.startswith(("pip", "setuptools"))]

    yield lambda: {path.stem for path in list_distributions()} - {"course-1"}
    start.STATE_FILE.unlink(missing_ok=True)
    for path in list_distributions():
        shutil.rmtree(path)


@on_linux
@pytest.mark.slow
def test_only_torch_comes_from_its_index_until_the_gpu_is_asked_for(installed, indexes):
    start.install_environment()
    assert installed() == {"torch-2.0+cpu", "sympy-1"}
    assert all(path.startswith(("/pypi/", "/cpu/torch/")) for path in indexes.requests)
    start.install_environment(gpu=True)
    assert installed() == {"torch-2.0", "sympy-1", "cuda-1"}
    indexes.requests.clear()
    start.install_environment()
    start.install_environment(gpu=True)
    assert not indexes.requests


@on_linux
@pytest.mark.slow
def test_damaged_cpu_build_falls_back_to_pypi(installed, indexes, monkeypatch, capsys):
    monkeypatch.setenv("LUNGKIT_TORCH_INDEX", f"{indexes.url}/damaged")
    start.install_environment()
    assert installed() == {"torch-2.0", "sympy-1", "cuda-1"}
    assert "several GB" in capsys.readouterr().out


@on_linux
@pytest.mark.slow
@pytest.mark.parametrize("index", ["401", "403", "404", "503", "outdated"])
def test_an_index_without_the_wheel_is_queried_once(installed, indexes, monkeypatch, index):
    monkeypatch.setenv("LUNGKIT_TORCH_INDEX", f"{indexes.url}/{index}")
    assert not start.install_cpu_torch()
    assert indexes.requests == [f"/{index}/torch/"]


@on_linux
@pytest.mark.slow
@pytest.mark.parametrize("is_silent", [False, True])
def test_refused_or_timed_out_index_is_skipped(installed, monkeypatch, is_silent):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if is_silent:
            port.listen()
            monkeypatch.setattr(start, "INDEX_TIMEOUT_SECONDS", 2)
        monkeypatch.setenv("LUNGKIT_TORCH_INDEX", f"http://127.0.0.1:{port.getsockname()[1]}")
        assert not start.install_cpu_torch()


@on_linux
@pytest.mark.slow
def test_the_index_is_reached_through_pips_proxy(installed, indexes, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("LUNGKIT_TORCH_INDEX", f"http://127.0.0.1:{closed.getsockname()[1]}/cpu")
        monkeypatch.setenv("PIP_PROXY", indexes.url)
        assert start.install_cpu_torch()
    assert installed() == {"torch-2.0+cpu"}


@pytest.mark.parametrize(
    ("build", "system", "message"),
    [
        ("linux-x86_64", {}, ""),
        ("linux-aarch64", {"libc": ("glibc", "2.28"), "python": (3, 14)}, ""),
        ("linux-x86_64", {"libc": ("glibc", "2.17")}, "glibc before 2.28. Use conda"),
        ("linux-x86_64", {"libc": ("", "")}, "Alpine"),
        ("linux-x86_64", {"libc": ("musl", "1.2.5")}, "Alpine"),
        ("linux-aarch64", {"bits": 32}, "64-bit"),
        ("freebsd-14.1-RELEASE-amd64", {}, "this system"),
        ("linux-x86_64", {"python": (3, 15)}, "Python 3.14"),
        ("linux-x86_64", {"no_gil": 1}, "free-threaded"),
        ("win-amd64", {"machine": "ARM64"}, ""),
        ("win-arm64", {"machine": "ARM64"}, "x64"),
        ("win32", {"bits": 32}, "x64"),
        ("macosx-10.9-universal2", {"machine": "arm64", "macos": "14.0"}, ""),
        ("macosx-11.0-arm64", {"machine": "arm64", "macos": "13.7.1"}, "before 14. Use conda"),
        ("macosx-10.9-universal2", {"kernel": "xnu/RELEASE_X86_64"}, "Intel Macs. Use conda"),
        ("macosx-10.9-x86_64", {"kernel": "xnu/RELEASE_ARM64_T8103"}, "Rosetta"),
    ],
)
def test_a_system_without_wheels_is_told_what_to_do(monkeypatch, build, system, message):
    fakes = {
        "sys": SimpleNamespace(
            version_info=system.get("python", (3, 11)),
            maxsize=2 ** (system.get("bits", 64) - 1) - 1,
            implementation=sys.implementation,
        ),
        "sysconfig": SimpleNamespace(
            get_platform=lambda: build, get_config_var=lambda _: system.get("no_gil")
        ),
        "platform": SimpleNamespace(
            machine=lambda: system.get("machine", "x86_64"),
            libc_ver=lambda: system.get("libc", ("glibc", "2.36")),
            mac_ver=lambda: (system["macos"],),
            version=lambda: system.get("kernel", ""),
            python_version=lambda: "3.15.0",
        ),
    }
    for name, fake in fakes.items():
        monkeypatch.setattr(start, name, fake)
    assert message in start.get_platform_error() if message else not start.get_platform_error()


def test_platform_error_blocks_only_a_new_environment(commands, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="not built for toasters"):
        patch.setattr(start, "get_platform_error", lambda: "toasters.")
        start.install_environment()
    assert not start.VENV.exists()
    start.install_environment()
    # .venv has a Python of its own.
    monkeypatch.setattr(start, "get_platform_error", lambda: "toasters.")
    start.install_environment("test")
    assert commands == ["venv", ".[lab]", ".[test]"]


def test_deep_clone_is_refused_before_installing_without_long_paths(commands, monkeypatch):
    monkeypatch.setattr(start, "are_long_paths_enabled", lambda: False)
    monkeypatch.setattr(start, "MAX_WINDOWS_ROOT_LENGTH", len(str(ROOT)) - 1)
    with pytest.raises(SystemExit, match="shorter path"):
        start.install_environment()
    assert not start.VENV.exists()
    monkeypatch.setattr(start, "MAX_WINDOWS_ROOT_LENGTH", len(str(ROOT)))
    start.install_environment()
    assert commands == ["venv", ".[lab]"]


@pytest.mark.slow
def test_windows_path_limit_admits_the_longest_file_of_torch():
    longest = max(len(str(file)) for file in metadata.files("torch"))
    local_version = metadata.version("torch").removeprefix(start.read_torch_version())
    length = len("/.venv/Lib/site-packages/") + longest - len(local_version)
    assert start.MAX_WINDOWS_ROOT_LENGTH + length <= 259


def read_pins(path):
    lines = path.read_text(encoding="utf-8").splitlines()
    requirements = [Requirement(line) for line in lines if not line.startswith("#")]
    return {
        canonicalize_name(each.name): str(each.specifier).removeprefix("==")
        for each in requirements
        if not each.marker or each.marker.evaluate()
    }


def test_lock_pins_every_direct_and_indirect_dependency():
    pins = read_pins(ROOT / "constraints.txt")
    direct = [*PROJECT["dependencies"], *chain(*PROJECT["optional-dependencies"].values())]
    indirect = [
        line
        for distribution in metadata.distributions()
        if pins.get(canonicalize_name(distribution.name)) == distribution.version
        for line in distribution.requires or []
    ]
    for each in map(Requirement, direct + indirect):
        if each.name != "lungkit" and (not each.marker or each.marker.evaluate({"extra": ""})):
            assert pins[canonicalize_name(each.name)] in each.specifier, each


def test_dependencies_admit_colabs_versions():
    versions = read_pins(ROOT / "tools" / "colab_versions.txt")
    required = {each.name: each.specifier for each in map(Requirement, PROJECT["dependencies"])}
    assert not required.keys() & {"jupyterlab", "ipykernel"}
    assert not [name for name in required.keys() & versions if versions[name] not in required[name]]


def test_lab_says_how_to_install_jupyterlab(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "jupyterlab", None)
    assert main(["lab", str(tmp_path / "copy")]) == 1
    assert 'pip install ".[lab]"' in capsys.readouterr().err


def test_an_old_python_gets_a_message(monkeypatch):
    tree = ast.parse((ROOT / "start.py").read_bytes(), feature_version=(3, 6))
    assert "__future__" not in ast.unparse(tree)
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=r"needs Python 3\.11"):
        patch.setattr(sys, "version_info", (3, 10, 0))
        runpy.run_path(start.__file__)


def test_binder_finds_the_python_version():
    assert re.search(r"- python=3\.\d+\s", (ROOT / "environment.yml").read_text())


def test_conda_gets_every_dependency():
    renamed = {
        "torch": "pytorch-cpu",
        "matplotlib": "matplotlib-base",
        "huggingface-hub": "huggingface_hub",
    }
    requirements = PROJECT["dependencies"] + PROJECT["optional-dependencies"]["lab"]
    for name in (Requirement(line).name for line in requirements):
        assert f"- {renamed.get(name, name)}>=" in (ROOT / "environment.yml").read_text()


@pytest.mark.slow
def test_wheel_works_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as archive:
        archive.extractall(site := tmp_path / "site é")
    code = (
        "import lungkit, lungkit.cli, lungkit.classroom.doctor, lungkit.teaching.own_scans;"
        "assert 'site ' in str(lungkit.data.bundled_folder('data_samples'));"
        "doctor = lungkit.classroom.doctor;"
        "assert not [*doctor._check_samples(), *doctor._check_models()];"
        "lungkit.cli.main(['init', 'copy'])"
    )
    environment = os.environ | {"PYTHONPATH": str(site)}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True)
    copied = list((tmp_path / "copy").glob("*.ipynb"))
    assert len(copied) == len(list(ROOT.glob("notebooks/*.ipynb")))


@pytest.mark.slow
def test_doctor_fails_on_missing_models_and_names_the_fix(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(models, "bundled_folder", lambda _: tmp_path)
    assert main(["doctor"]) == 1
    report = capsys.readouterr().out
    assert report.startswith("packages: ok\nkernel: ok\nwidgets: ok\nsamples: ok\nmodels: FAULT")
    assert report.count("Fix:") == len(doctor.MODEL_KINDS)
