"""JupyterHub for a class on one Linux machine. docs/hosting.md has the steps."""

import sys
from pathlib import Path

c = get_config()  # noqa: F821 (JupyterHub provides it)
bin_directory = Path(sys.executable).parent

# Only this machine can connect. Put a web server with HTTPS in front for the class.
c.JupyterHub.bind_url = "http://127.0.0.1:8000"

# Students log in with their accounts on this machine, if they are in this Unix group.
c.PAMAuthenticator.allowed_groups = {"lungkit"}

# Each start adds missing lessons and updates the others, keeping the student's work.
c.Spawner.cmd = [
    "/bin/sh",
    "-c",
    f'"{bin_directory}/lungkit" init ~/lungkit; exec "{bin_directory}/jupyterhub-singleuser" "$@"',
    "sh",
]
# Kernels use Unix sockets: any user of the machine could connect to a TCP port.
c.Spawner.args = ["--KernelManager.transport=ipc"]
c.Spawner.default_url = "/lab/tree/lungkit"
c.Spawner.http_timeout = c.Spawner.start_timeout = 180  # a whole class logs in at once

# One thread per kernel: by default, each library of each kernel would start one per core.
c.Spawner.environment = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "LOKY_MAX_CPU_COUNT": "1",
}
