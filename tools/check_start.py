"""Run `python start.py` as a student does, check that it serves the lessons, and stop it.

It needs only the standard library, since it runs before anything is installed.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, Request, build_opener

ROOT = Path(__file__).resolve().parents[1]


def wait_for_server(runtime_directory: Path, process: "subprocess.Popen[bytes]") -> dict[str, Any]:
    """Return the URL and token from the runtime file that JupyterLab writes."""
    while process.poll() is None:
        server_files = list(runtime_directory.glob("jpserver-*.json"))
        time.sleep(2)  # after the glob, so that the file is complete and the port is open
        if server_files:
            return dict(json.loads(server_files[0].read_bytes()))
    raise SystemExit(f"start.py exited with status {process.returncode}, and served nothing.")


def send_request(server: dict[str, Any], path: str, method: str = "GET") -> bytes:
    if urlsplit(server["url"]).hostname not in ("localhost", "127.0.0.1"):
        raise SystemExit(f"JupyterLab is not on loopback, but at {server['url']}.")
    headers = {"Authorization": f"token {server['token']}"}
    request = Request(server["url"] + path, headers=headers, method=method)
    with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
        return bytes(response.read())


def check_lessons_are_served(server: dict[str, Any]) -> None:
    if b"JupyterLab" not in send_request(server, "lab"):
        raise SystemExit("The server does not show JupyterLab.")
    for lesson in sorted(ROOT.glob("notebooks/*.ipynb")):
        served = json.loads(send_request(server, f"api/contents/{lesson.name}"))["content"]
        if "lungkit" not in served["metadata"]:
            raise SystemExit(f"{lesson.name} is not served as a student's copy.")


def main() -> None:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as runtime_directory:
        command = [sys.executable, "start.py", "--no-browser"]
        environment = os.environ | {"JUPYTER_RUNTIME_DIR": runtime_directory}
        process = subprocess.Popen(command, cwd=ROOT, env=environment)
        try:
            server = wait_for_server(Path(runtime_directory), process)
            try:
                check_lessons_are_served(server)
            finally:  # on Windows, terminating start.py would leave JupyterLab running
                send_request(server, "api/shutdown", "POST")
            if status := process.wait(60):
                raise SystemExit(f"start.py exited with status {status}.")
        finally:
            process.kill()
    print("start.py served every lesson, and stopped.")


if __name__ == "__main__":
    main()
