"""Read the labeled nodules of a directory from `nodules.csv` or JSRT's `CLNDAT_EN.txt`."""

import math
import re
import sys
from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

import numpy as np
from numpy.typing import NDArray

from lungkit.data.cases import Case, build_name_matcher, find_cases
from lungkit.data.files import find_file
from lungkit.data.formats.arrays import JSRT_SIDE
from lungkit.data.images import Floats
from lungkit.data.pairing import get_case_name
from lungkit.data.tables import read_table

# Name, subtlety, diameter, age, sex, x, y, separated by any run of tabs and spaces.
_JSRT_LINE = re.compile(r"(\S+?)\.IMG\s+(\d)\s+([\d.]+)\s+\S+\s+\S+\s+(\d+)\s+(\d+)\b", re.I)
_COLUMNS = ("row", "col", "diameter_mm", "subtlety", "in_lung_fields", "box_rows", "box_cols")
_MIN_DUPLICATE_IOU = 0.3  # boxes that overlap this much are several readers' boxes of one nodule


@dataclass(frozen=True)
class TrueNodule:
    """A labeled nodule.

    Attributes
    ----------
    row, col : float
        Its center in pixels.
    diameter_mm, subtlety : float
        NaN if unknown. Subtlety runs from 1 (hardest) to 5 (obvious).
    in_lung_fields : bool or None
        False behind the heart or the diaphragm; None if the list does not say.
    grid : int or None
        The side of the image that `row` and `col` refer to, if not the case's own.
    box : (rows, cols) or None
        The size of its bounding box in pixels.
    kind : str
        Such as "nodule" or "mass".
    """

    row: float
    col: float
    diameter_mm: float = math.nan
    subtlety: float = math.nan
    in_lung_fields: bool | None = None
    grid: int | None = None
    box: tuple[float, float] | None = None
    kind: str = "nodule"

    def center(self, shape: tuple[int, ...]) -> tuple[float, float]:
        """Return the center in the pixels of the case's image, whose shape is `shape`."""
        row, col = self.row, self.col
        if self.grid:
            row, col = row * shape[0] / self.grid, col * shape[1] / self.grid
        if not (0 <= row <= shape[0] and 0 <= col <= shape[1]):
            raise ValueError(f"The nodule at row {row:g}, col {col:g} lies outside the image.")
        return row, col


def read_nodules(folder: Path, cases: Sequence[Case]) -> dict[str, list[TrueNodule]]:
    """Return the nodules of `cases`, by case name. A case that is not listed has none.

    Several readers' boxes of one nodule are merged. A name that matches no radiograph raises
    ValueError, or is reported on standard error if the list is that of a larger set.
    """
    if path := find_file(folder, "nodules.csv"):
        listed = read_nodule_table(path)
    elif path := find_file(folder, "CLNDAT_EN.txt"):
        listed = read_jsrt_list(path)
    else:
        raise ValueError(
            f"{folder} has neither nodules.csv (columns case, row, col, diameter_mm) "
            "nor JSRT's CLNDAT_EN.txt."
        )
    known = {case.name: case for case in (*cases, *find_cases(folder.expanduser()))}
    match_name = build_name_matcher(known.values())
    found: dict[str, list[TrueNodule]] = defaultdict(list)
    for text, nodules in listed.items():
        for case in match_name(text):
            found[case.name] += nodules
    if listed and not found:
        raise ValueError(f"{path} names none of the directory's cases, such as {cases[0].name}.")
    unmatched = [text for text, nodules in listed.items() if nodules and not match_name(text)]
    if unmatched and path.suffix.lower() == ".csv":
        _report_unmatched(path, unmatched, found.keys(), known.keys())
    merged = {c.name: _merge_duplicates(found[c.name], f"{path}, case {c.name}") for c in cases}
    if count := sum(len(found[name]) - len(nodules) for name, nodules in merged.items()):
        print(f"{path}: merged {count} duplicate row(s) whose boxes overlap.", file=sys.stderr)
    return merged


def _report_unmatched(path: Path, unmatched: list[str], matched: Set[str], known: Set[str]) -> None:
    """Raise if an unmatched name may be a typo for a radiograph that would count as normal."""
    patterns = {re.sub(r"\d", "0", name) for name in known}
    atypical = [t for t in unmatched if re.sub(r"\d", "0", PureWindowsPath(t).name) not in patterns]
    names = ", ".join([*dict.fromkeys(atypical + unmatched)][:5])
    message = f"{path}: {len(unmatched)} name(s) match no radiograph: {names}."
    is_larger_set = len(unmatched) > len(matched) and len(atypical) < len(unmatched) / 2
    if known - matched and not is_larger_set:
        raise ValueError(f"{message} Correct or remove their rows, or a case may count as normal.")
    print(message, "Their nodules are omitted.", file=sys.stderr)


def _merge_duplicates(nodules: list[TrueNodule], source: str) -> list[TrueNodule]:
    """Replace each group of strongly overlapping boxes with their mean."""
    if len(nodules) < 2:
        return nodules
    from scipy.sparse.csgraph import connected_components

    centers = np.array([(nodule.row, nodule.col) for nodule in nodules])
    # Without a box, take a pixel for 1 mm. Most are smaller, so this underestimates the overlap.
    sizes = np.nan_to_num([n.box or (n.diameter_mm,) * 2 for n in nodules], nan=1)
    group_count, groups = connected_components(_compute_iou(centers, sizes) >= _MIN_DUPLICATE_IOU)
    contains_center = (np.abs(centers[:, None] - centers) < sizes / 2).all(axis=-1)
    for i, j in np.argwhere(contains_center):
        if groups[i] != groups[j] and nodules[i].kind == nodules[j].kind:
            raise ValueError(
                f"{source}: the nodules at {centers[i].tolist()} and {centers[j].tolist()} "
                "overlap in part. Keep one row if they are one nodule, or else give them "
                "different values in the column `kind`."
            )
    merged = []
    for members in (groups == group for group in range(group_count)):
        first, (row, col) = nodules[members.argmax()], centers[members].mean(axis=0).tolist()
        box = tuple(sizes[members].mean(axis=0).tolist()) if first.box else None
        merged.append(replace(first, row=row, col=col, box=box))
    return merged


def _compute_iou(centers: Floats, sizes: Floats) -> NDArray[np.float64]:
    """Return the intersection over union of each pair of boxes."""
    low, high, areas = centers - sizes / 2, centers + sizes / 2, sizes.prod(axis=1)
    sides = np.minimum(high[:, None], high) - np.maximum(low[:, None], low)
    intersections = sides.clip(min=0).prod(axis=-1)
    return intersections / (areas[:, None] + areas - intersections)


def read_nodule_table(path: Path) -> dict[str, list[TrueNodule]]:
    """Read a CSV with a row per nodule. No position, or a 0 x 0 box, means a normal radiograph."""
    table = read_table(path, required=("case", "row", "col"), numeric=_COLUMNS, synonyms=True)
    numbers = table.reindex(columns=_COLUMNS).astype(float).to_numpy().tolist()
    kinds = table.reindex(columns=["kind"])["kind"].astype(object).fillna("nodule")
    nodules: dict[str, list[TrueNodule]] = defaultdict(list)
    for case, kind, values in zip(table["case"], kinds, numbers, strict=True):
        row, col, diameter, subtlety, in_fields, box_rows, box_cols = values
        if (math.isnan(row) and math.isnan(col)) or box_rows == box_cols == 0:
            if isinstance(case, str):
                nodules.setdefault(get_case_name(case), [])
            continue
        has_bad_size = any(size <= 0 for size in (diameter, box_rows, box_cols))
        if not isinstance(case, str) or math.isnan(row + col) or has_bad_size:
            raise ValueError(
                f"{path}: the nodule of case {case} needs a name, a row and a col, "
                "and a box and a diameter above 0 if any."
            )
        box = None if math.isnan(box_rows + box_cols) else (box_rows, box_cols)
        in_fields = None if math.isnan(in_fields) else bool(in_fields)
        nodule = TrueNodule(row, col, diameter, subtlety, in_fields, box=box, kind=str(kind))
        nodules[get_case_name(case)].append(nodule)
    return dict(nodules)


def read_jsrt_list(path: Path) -> dict[str, list[TrueNodule]]:
    """Read JSRT's list, which gives x before y on the original 2048-pixel grid."""
    nodules = defaultdict(list)
    for number, line in enumerate(path.read_text(encoding="latin-1").splitlines(), start=1):
        if not line.strip("\x1a \t"):
            continue
        if not (match := _JSRT_LINE.match(line.strip())):
            raise ValueError(f"{path}, line {number}: expected a JSRT nodule, got {line[:60]!r}.")
        subtlety, diameter, x, y = map(float, match.groups()[1:])
        nodules[match[1]].append(TrueNodule(y, x, diameter, subtlety, grid=JSRT_SIDE))
    return dict(nodules)
