"""`lungkit run`: one method on unlabeled files, with results that line up with the originals."""

import sys
from argparse import ArgumentParser
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from lungkit.cli.options import add_jobs

_CLICK_OPTIONS = ("point", "positive_points", "negative_points")
#: Each task's function as module:name, and the options that it takes.
METHODS = {
    "denoise": ("lungkit.denoising:remove_impulses", ()),
    "tumor": ("lungkit.tumors:segment_tumor", ("method", "model", *_CLICK_OPTIONS)),
    "lungs": ("lungkit.lungs:segment_lungs", ("method", "model")),
    "tissues": ("lungkit.tissues:cluster_tissues", ("n_clusters",)),
    "ribs": ("lungkit.ribs:suppress_ribs", ("model",)),
    "nodules": ("lungkit.nodules:detect_nodules", ("model", "threshold")),
}


def add_options(parser: ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("task", choices=METHODS)
    parser.add_argument("inputs", type=Path, nargs="+", metavar="INPUT", help="file or directory")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--overwrite", action="store_true", help="replace earlier results")
    group = parser.add_argument_group("positions; all indexes count from 0")
    point: dict[str, Any] = {"type": int, "nargs": "+", "action": "append", "metavar": "N"}
    group.add_argument("--point", **point, help="[SLICE] ROW COL of a tumor")
    group.add_argument("--positive-points", **point, help="a point to include; repeat for more")
    group.add_argument("--negative-points", **point, help="a point to exclude; repeat for more")
    group.add_argument("--slice", type=int, help="process only this axial slice")
    group.add_argument("--series", type=int, help="which of several DICOM series")
    group.add_argument("--volume", type=int, help="which volume of a 4-D file")
    group = parser.add_argument_group("the method's options, as in the API reference")
    group.add_argument("--method", help="tumor, lungs: such as unet")
    group.add_argument("--model", type=Path, help="a file from `lungkit train`")
    group.add_argument("--n-clusters", type=int, help="tissues")
    group.add_argument("--threshold", type=float, help="nodules")
    add_jobs(parser)


def run(
    task: str,
    inputs: list[Path],
    out: Path,
    overwrite: bool,
    slice: int | None,
    series: int | None,
    volume: int | None,
    jobs: int | None,
    **options: Any,
) -> int:
    """Process each input, and return 0 only if every scan's result was written."""
    from lungkit.running.batch import Batch, list_input_cases

    function_name, allowed_options = METHODS[task]
    options = {name: value for name, value in options.items() if value is not None}
    for name in options.keys() - allowed_options:
        raise ValueError(f"--{name.replace('_', '-')} is not for the task {task}.")
    clicks = {name: options.pop(name) for name in _CLICK_OPTIONS if name in options}
    for point in (point for points in clicks.values() for point in points):
        if len(point) not in (2, 3):
            raise ValueError(f"A point is ROW COL, or SLICE ROW COL in a volume; got {point}.")
    if len(clicks.get("point", [])) > 1:
        raise ValueError("Give --point once. Further points go to --positive-points.")

    out = out.expanduser().absolute()
    selection = {"slice": slice, "series_index": series, "volume_index": volume}
    info = {key: value for key, value in selection.items() if value is not None}
    cases, skipped = list_input_cases(inputs, out, info)
    for path, reason in skipped.items():
        print(f"Skipped {path}: {reason}", file=sys.stderr)
    if clicks and len(cases) > 1:
        raise ValueError(f"A --point is for one scan, but the input holds {len(cases)}.")

    batch = Batch(task, partial(resolve_name(function_name), **options), out, overwrite, clicks)
    try:
        batch.run(cases, jobs)
    finally:
        for name, (row, *_) in batch.rows.items():
            message = row.get("error") or row.get("note")
            if name not in batch.written and "error" not in row:
                message = "Not written. Any earlier result is unchanged."
            if message:
                print(f"{name}: {message}", file=sys.stderr)
        errors = " ".join(row.get("error", "") for row, *_ in batch.rows.values())
        if task == "tumor" and not clicks and "point" in errors:
            print("To click in a scan, run it alone with --point [SLICE] ROW COL.", file=sys.stderr)
        table = f", with {batch.table_path.name}" if batch.written else ""
        print(f"Wrote {len(batch.written)} of {len(cases)} results to {out}{table}")
    return 0 if len(batch.written) == len(cases) else 1
