"""Run a command under a memory limit and a timeout, then kill all the processes that it started.

    python -m lungkit.classroom.supervisor MEMORY_BYTES TIMEOUT_SECONDS COMMAND...

The end of standard input stops the command too. The caller holds the other end of that pipe, and
the operating system closes it even when the caller is killed.
"""

import ctypes
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from threading import Thread

import psutil

MEMORY_LIMIT_STATUS, TIMEOUT_STATUS = 123, 124
_POLL_SECONDS = 0.05
_SCAN_SECONDS = 0.5  # between searches for descendants, which read the whole process table
_PR_SET_CHILD_SUBREAPER = 36


def supervise_command(command: list[str], memory_bytes: float, timeout: float) -> int:
    """Return the exit status of `command`, or the status of the limit that stopped it."""
    if sys.platform == "linux":  # orphaned descendants become children of this process
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    input_reader = Thread(target=os.read, args=(0, 1), daemon=True)
    input_reader.start()
    next_scan_time, deadline = time.monotonic(), time.monotonic() + timeout
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    descendants: set[psutil.Process] = set()  # accumulated, to keep the orphans of other systems
    try:
        while input_reader.is_alive() and time.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                return process.wait(_POLL_SECONDS)
            if time.monotonic() >= next_scan_time:
                descendants = _find_descendants(descendants)
                next_scan_time = time.monotonic() + _SCAN_SECONDS
            if sum(map(_get_resident_bytes, descendants)) > memory_bytes:
                return MEMORY_LIMIT_STATUS
        return TIMEOUT_STATUS
    finally:
        if sys.platform != "win32":
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
        descendants = _find_descendants(descendants)
        for descendant in descendants:
            with suppress(psutil.Error):
                descendant.kill()
        psutil.wait_procs(descendants, timeout=1)


def _find_descendants(known: set[psutil.Process]) -> set[psutil.Process]:
    return {*filter(psutil.Process.is_running, known), *psutil.Process().children(recursive=True)}


def _get_resident_bytes(process: psutil.Process) -> int:
    try:
        return int(process.memory_info().rss)
    except psutil.Error:  # it has just exited
        return 0


if __name__ == "__main__":
    # Not sys.exit, because the thread that reads standard input may still be blocked.
    os._exit(supervise_command(sys.argv[3:], float(sys.argv[1]), float(sys.argv[2])))
