"""Drive real JupyterLab in Chromium, for the browser test, the benchmarks and the screenshots.

LUNGKIT_FRONT_END=notebook6 or notebook7 selects that version of Jupyter Notebook, if installed.
"""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from playwright.sync_api import Locator, Page, ViewportSize, expect, sync_playwright

from lungkit.data import bundled_folder

LAPTOP_VIEWPORT: ViewportSize = {"width": 1366, "height": 768}
TIMEOUT_MS = 180_000
SHUTDOWN_TIMEOUT_SECONDS = 30
FRONT_END = os.environ.get("LUNGKIT_FRONT_END", "lab")
_LAB_OPTIONS = [
    "--expose-app-in-browser",
    "--LabApp.extension_manager=readonly",
    "--ServerApp.tornado_settings={'page_config_data': {'buildCheck': False}}",
]
_SERVER_ARGUMENTS = {
    "lab": ["jupyterlab", *_LAB_OPTIONS],
    "notebook7": ["notebook", *_LAB_OPTIONS],
    "notebook6": ["notebook"],
}
# Notebook 6 gives up on its widgets after 30 s, which a long lesson exceeds on a busy machine.
_DISABLE_MODULE_TIMEOUT = (
    "addEventListener('DOMContentLoaded', () => window.requirejs?.config({waitSeconds: 0}))"
)
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}


def find_chromium() -> str | None:
    """Return the browser that LUNGKIT_CHROMIUM names, or the one on the PATH."""
    names = [os.environ.get("LUNGKIT_CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def open_page(**options: Any) -> Iterator[Page]:
    """Open a blank page, by default as large as a laptop's screen."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium())
        page = browser.new_page(**{"viewport": LAPTOP_VIEWPORT, **options})
        page.set_default_timeout(TIMEOUT_MS)
        expect.set_options(timeout=TIMEOUT_MS)
        yield page
        browser.close()


@contextmanager
def open_notebook(notebook: Path, theme: str = "JupyterLab Light") -> Iterator[Page]:
    """Open a scratch copy of a notebook in a server of its own on this machine."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        directory = Path(scratch)
        shutil.copy(notebook, directory)
        if FRONT_END != "notebook6":  # which stands in for Colab, where a notebook is alone
            shutil.copytree(bundled_folder("notebooks") / "diagrams", directory / "diagrams")
        with _run_server(directory, theme) as (url, token), open_page() as page:
            if FRONT_END == "notebook6":
                page.add_init_script(_DISABLE_MODULE_TIMEOUT)
            route = "lab/tree" if FRONT_END == "lab" else "notebooks"
            page.goto(f"{url}{route}/{quote(notebook.name)}?token={token}")
            wait_until_idle(page)
            yield page


def start_command(page: Page, name: str) -> None:
    """Start one of JupyterLab's commands, as its menus do."""
    page.evaluate("name => { window.jupyterapp.commands.execute(name) }", name)


def run_command(page: Page, name: str) -> None:
    """Run one of JupyterLab's commands to its end."""
    page.evaluate("name => window.jupyterapp.commands.execute(name).then(() => {})", name)


def run_all(page: Page) -> None:
    """Run every cell and wait for the last."""
    if FRONT_END == "notebook6":
        page.evaluate("Jupyter.notebook.execute_all_cells()")
        page.wait_for_function("!document.querySelector('.cell.running')")
    else:
        run_command(page, "notebook:run-all-cells")
    wait_until_idle(page)


def wait_until_idle(page: Page) -> None:
    kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
    condition = f"{kernel}?.status === 'idle'"
    if FRONT_END == "notebook6":
        condition = "window.Jupyter?.WidgetManager && document.querySelector('.kernel_idle_icon')"
    page.wait_for_function(condition)


def get_explorers(page: Page) -> Locator:
    """Return the notebook's explorers, each with its controls and its screen."""
    return page.locator(".widget-vbox:has(> .lk-screen)")


@contextmanager
def expect_new_frame(explorer: Locator) -> Iterator[None]:
    """Wait, after the block, until the explorer has drawn again."""
    screen = explorer.locator(".lk-screen[data-frames]")
    count = screen.get_attribute("data-frames") or ""
    yield
    expect(screen).not_to_have_attribute("data-frames", count)


@contextmanager
def _run_server(directory: Path, theme: str) -> Iterator[tuple[str, str]]:
    for plugin, values in {**_SETTINGS, "apputils-extension/themes": {"theme": theme}}.items():
        path = directory / ".settings" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    token = secrets.token_hex(16)
    environment = os.environ | {
        "JUPYTER_TOKEN": token,
        "JUPYTER_CONFIG_DIR": str(directory / ".config"),
        # Where the signatures of trusted notebooks go.
        "JUPYTER_DATA_DIR": str(directory / ".data"),
        "JUPYTER_RUNTIME_DIR": str(directory / ".runtime"),
        "JUPYTERLAB_SETTINGS_DIR": str(directory / ".settings"),
        "JUPYTERLAB_WORKSPACES_DIR": str(directory / ".workspaces"),
    }
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--log-level=ERROR"]
    options += [f"--port={_find_free_port()}"]  # servers that start together would both try 8888
    command = [sys.executable, "-m", *_SERVER_ARGUMENTS[FRONT_END], *options]
    with subprocess.Popen(command, cwd=directory, env=environment) as server:
        try:
            yield _wait_for_server_url(directory / ".runtime", server), token
        finally:
            server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(SHUTDOWN_TIMEOUT_SECONDS)
            server.kill()


def _find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _wait_for_server_url(runtime_directory: Path, server: "subprocess.Popen[bytes]") -> str:
    deadline = time.monotonic() + TIMEOUT_MS / 1000
    while server.poll() is None and time.monotonic() < deadline:
        info_files = list(runtime_directory.glob("??server-*.json"))
        time.sleep(0.3)
        if info_files:
            return str(json.loads(info_files[0].read_text())["url"])
    raise RuntimeError("The Jupyter server did not start.")
