"""Write outcomes to files that line up with the original. Its header and path are not copied."""

import ast
import inspect
import linecache
import sys
from collections.abc import Sequence
from functools import partial
from itertools import count
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import dedent
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame
from skimage.draw import disk

from lungkit.cohorts.failures import call_or_default, is_library_file
from lungkit.data import write_nifti, write_table
from lungkit.rendering import rasterize_frame, render_frame
from lungkit.running.outcomes import Outcome


def save_outcomes(outcomes: Sequence[Outcome], directory: str | PathLike[str]) -> Path:
    """Write the outcomes of one slice to `directory`/run_001, or the next free number.

    The new directory appears only when it is complete. Returns its path.
    """
    outcomes = [outcome for outcome in outcomes if not outcome.error]
    if not outcomes:
        raise ValueError("There is no result to save. First run a method that accepts this scan.")
    parent = Path(directory).expanduser()
    parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=parent) as temporary_directory:
        staged = Path(temporary_directory, "run")
        staged.mkdir()
        rows = []
        for number, outcome in enumerate(outcomes, 1):
            rows += write_outcome(outcome, staged, f"result{number}")
        write_table(DataFrame(rows).convert_dtypes(), staged / "measurements.csv")
        np.save(staged / "image.npy", outcomes[0].scan.image)
        (staged / "repeat.py").write_text(_build_repeat_script(outcomes), encoding="utf-8")
        paths = (parent / f"run_{number:03}" for number in count(1))
        return staged.rename(next(path for path in paths if not path.exists()))


def write_outcome(
    outcome: Outcome, directory: Path, stem: str, all_slices: NDArray[Any] | None = None
) -> list[dict[str, Any]]:
    """Write `stem`.nii.gz and the preview `stem`.png, and return the rows of measurements.

    If the array `all_slices` is given, it is written in place of the outcome's one slice.
    """
    scan, result = outcome.scan, restore_result(outcome) if all_slices is None else all_slices
    write_nifti(directory / f"{stem}.nii.gz", result, scan.volume, scan.slice, scan.plane)
    before = [scan.create_picture("before")] if outcome.image is not None else []
    preview = render_frame([before, outcome.create_pictures(), outcome.format_summary()])
    rasterize_frame(preview).save(directory / f"{stem}.png")

    row: dict[str, Any] = {"file": f"{stem}.nii.gz", "method": outcome.name}
    if result.ndim == 2 and scan.volume.count() > 1:
        row |= {"plane": scan.plane, "slice": scan.index}
    row |= outcome.measure()
    if note := outcome.spacing_note:
        row["note"] = note
    rows = [
        row | {"mark": number} | _describe_detection(outcome, detection)
        for number, detection in enumerate(outcome.detections or [], 1)
    ]
    return rows or [row]


def restore_result(outcome: Outcome) -> NDArray[Any]:
    """Return the result in the file's orientation. Detections become disks, numbered from 1."""
    result: Any = outcome.mask if outcome.image is None else outcome.image
    if outcome.detections is not None:
        result = np.zeros(outcome.scan.image.shape, np.uint16)
        for number, (*center, radius) in reversed(list(enumerate(outcome.circles, 1))):
            result[disk(center, max(radius, 1), shape=result.shape)] = number
    return np.asarray(result) if result.ndim == 3 else outcome.scan.restore_array(result)


def _describe_detection(outcome: Outcome, detection: dict[str, float]) -> dict[str, float]:
    """Return a detection's columns: its position in the original slice and in the NIfTI file."""
    scan, columns = outcome.scan, dict(detection)
    point = detection["row"], detection["col"]
    columns["row"], columns["col"] = scan.restore_point(*point)
    pixel = np.clip(np.rint(point), 0, np.subtract(scan.image.shape, 1)).astype(int)
    grid, voxel = scan.volume.grid, scan.get_voxel(tuple(pixel))
    position = grid.get_view_affine(scan.volume.values.shape) @ [*voxel, 1]
    stored_index = np.rint(np.linalg.solve(grid.affine, position)).astype(int)
    columns |= zip(("voxel_i", "voxel_j", "voxel_k"), stored_index[:3], strict=True)
    if outcome.estimated_spacing_mm:
        columns["estimated_diameter_mm"] = columns.pop("diameter_mm")
    return columns


def _build_repeat_script(outcomes: Sequence[Outcome]) -> str:
    """Return a script that computes `result1`, `result2`, ... again from image.npy."""
    scan = outcomes[0].scan.to_scan()
    definitions = {
        "Path": "from pathlib import Path",
        "np": "import numpy as np",
        "lk": "import lungkit as lk",
    }
    calls = [
        'image = np.load(Path(__file__).with_name("image.npy"))',
        f"scan = lk.Scan(image, {scan.spacing_mm}, {scan.value_range}, modality={scan.modality!r})",
    ]
    for number, outcome in enumerate(outcomes, 1):
        argument = "scan" if outcome.is_builtin else "image.copy()"
        keywords = "".join(f", {name}={value}" for name, value in outcome.keywords.items())
        function = _to_expression(outcome.function, definitions)
        calls.append(f"result{number} = {function}({argument}{keywords})")
    return "\n\n".join([*definitions.values(), "\n".join(calls)]) + "\n"


def _to_expression(value: Any, definitions: dict[str, str]) -> str:
    """Return source code for `value`, and add the statements that it needs to `definitions`."""
    if isinstance(value, partial):
        definitions["partial"] = "from functools import partial"
        parts = [_to_expression(each, definitions) for each in (value.func, *value.args)]
        parts += [
            f"{key}={_to_expression(each, definitions)}" for key, each in value.keywords.items()
        ]
        return f"partial({', '.join(parts)})"
    if isinstance(value, FunctionType) and not is_library_file(value.__code__.co_filename):
        return _define_function(value, definitions)
    if (name := getattr(value, "__name__", "")) and (module := inspect.getmodule(value)):
        if getattr(sys.modules["lungkit"], name, None) is value:
            return f"lk.{name}"
        definitions[f"import {module.__name__}"] = f"import {module.__name__}"
        return name if value is module else f"{module.__name__}.{name}"
    is_literal = call_or_default(Ellipsis, ast.literal_eval, repr(value)) is not Ellipsis
    return repr(value) if is_literal else f"'put your {type(value).__name__} here'"


def _define_function(function: FunctionType, definitions: dict[str, str]) -> str:
    """Add the globals that a user's function reads to `definitions`, and then the function."""
    name, source = function.__name__, _get_source(function)
    key = f"def {name}"
    if key in definitions:
        return name
    definitions[key] = ""  # a placeholder, since the function may be recursive
    namespace = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
    names = {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
    names -= {*function.__code__.co_varnames, *function.__code__.co_cellvars, *definitions}
    for variable in sorted(names & namespace.keys()):
        if isinstance(value := namespace[variable], ModuleType):
            definitions[variable] = f"import {value.__name__} as {variable}"
        elif (expression := _to_expression(value, definitions)) != variable:
            definitions[variable] = f"{variable} = {expression}"
    del definitions[key]  # the function must come after the globals that its defaults read
    if name == "<lambda>":
        return f"({source})"
    definitions[key] = source
    return name


def _get_source(function: FunctionType) -> str:
    if function.__name__ != "<lambda>":
        return dedent(inspect.getsource(function)).strip()
    # inspect would return the whole line, which may be a part of a dict or hold two lambdas.
    code = function.__code__
    tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    ends = {(line, column) for _, line, _, column in code.co_positions()}
    lambdas = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno
    ]
    # Of several on the line, it is the one whose body ends where one of its instructions does.
    return ast.unparse(
        max(lambdas, key=lambda node: (node.body.end_lineno, node.body.end_col_offset) in ends)
    )
