"""Time each topic's jobs: lungkit beside the fastest peer, with quality and peak memory."""

import ctypes
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.harness import Row, read_memory_mb

TOPICS = (
    *("reading", "denoising", "kmeans", "tumors", "lungs"),
    *("optimizers", "tissues", "ribs", "nodules"),
)
SECONDS_PER_FUNCTION = 1.0
MAX_RUN_COUNT = 25


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mb: float
    result: Any


def build_method_table(topics: Sequence[str], sizes: Sequence[int]) -> Iterator[dict[str, str]]:
    """Yield one table row per job. A cell lists its value at each size that the job has."""
    for topic in topics:
        jobs = defaultdict(list)
        for size in sizes:
            for row in import_module(f"benchmarks.{topic}").build_rows(size):
                jobs[row.name].append(measure_job(row, size))
        for name, measurements in jobs.items():
            cells = {key: [each[key] for each in measurements] for key in measurements[0]}
            cells["Fastest peer"] = list(dict.fromkeys(cells["Fastest peer"]))
            yield {"Job": name} | {key: "; ".join(filter(None, cells[key])) for key in cells}


def measure_job(row: Row, size: int) -> dict[str, str]:
    ours = time_function(row.ours)
    peers = {name: time_function(peer) for name, peer in row.peers.items()}
    fastest = min(peers, key=lambda name: peers[name].seconds, default="")
    timings = [ours, peers[fastest]] if peers else [ours]
    scores = [f"{row.quality(timing.result):.3g}" for timing in timings] if row.quality else []
    return {
        "px": str(size),
        "ms": f"{ours.seconds * 1000:,.{1 if ours.seconds < 0.01 else 0}f}",
        "Peak MB": f"{max(ours.peak_mb, 0):.0f}",
        "Fastest peer": fastest,
        "Speed-up": f"{peers[fastest].seconds / ours.seconds:.1f}×" if peers else "",
        "Quality, ours / peer": f"{row.measure} {' / '.join(scores)}".strip(),
    }


def time_function(function: Callable[[], Any]) -> Timing:
    """Return the median of several runs after a first, unless the first is too slow to repeat."""
    first_seconds, result = time_one_call(function)
    if first_seconds > 10 * SECONDS_PER_FUNCTION:
        return Timing(first_seconds, float("nan"), result)
    ctypes.CDLL("libc.so.6").malloc_trim(0)  # memory kept from earlier runs would hide the peak
    Path("/proc/self/clear_refs").write_text("5")  # resets the kernel's record of the peak
    baseline_mb = read_memory_mb("self", "VmRSS")
    durations = [time_one_call(function)[0]]
    peak_mb = read_memory_mb("self", "VmHWM") - baseline_mb
    while sum(durations) < SECONDS_PER_FUNCTION and len(durations) < MAX_RUN_COUNT:
        durations.append(time_one_call(function)[0])
    return Timing(median(durations), peak_mb, result)


def time_one_call(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result
