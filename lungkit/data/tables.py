"""CSV tables, as spreadsheets save them and as spreadsheets can safely open them."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lungkit.data.files import write_atomically

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_TABLE_BYTES = 20_000_000
_NAME_COLUMNS = ("case", "patient")  # "007" is a name, not the number 7
# Other headers for a column, without their punctuation, in order of preference.
_SYNONYMS = {
    "case": "caseid casename filename file imageid imageindex imagename image imagepath path",
    "patient": "patientid patientno patientnumber subject subjectid participantid",
    "spacing_mm": "spacing pixelspacing pixelspacingmm pixelsize pixelsizemm",
}
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_PIXEL_COLUMNS = ("row", "col", "box_rows", "box_cols", "slice")
_THOUSANDS = re.compile(r"[1-9][.,]\d{3}")
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def read_table(
    path: str | PathLike[str],
    required: Sequence[str] = ("case",),
    numeric: Sequence[str] = (),
    *,
    synonyms: bool = False,
) -> "DataFrame":
    """Read a user's table. Column names come back in lower case, and empty cells as missing.

    Commas, semicolons or tabs may separate the cells, and numbers may have a decimal comma.
    A `required` column must be there; a `numeric` one, if it is there, must hold only numbers.
    With `synonyms`, a header such as "Patient ID" or "Spacing (mm)" gets lungkit's name for it.
    """
    import pandas

    path = Path(path)
    header, rows = _parse_rows(path, required, [*_SYNONYMS, *numeric] if synonyms else [])
    columns: dict[str, list[Any]] = {}
    for index, name in enumerate(header):
        if not name:
            continue
        if name in columns:
            raise ValueError(f"{path}: two columns are named {name!r}. Keep one.")
        cells = {line: row[index] if index < len(row) else "" for line, row in rows.items()}
        texts = {line: cell for line, cell in cells.items() if cell and not _NUMBER.fullmatch(cell)}
        if texts and name in numeric:
            line, text = next(iter(texts.items()))
            raise ValueError(f"{path}, line {line}: {name} is {text!r}. Write a plain number.")
        if name in numeric and name in _PIXEL_COLUMNS:
            _reject_thousands_separators(path, name, cells, rows.values())
        convert = str if texts or name in _NAME_COLUMNS else _parse_number
        columns[name] = [convert(cell) if cell else None for cell in cells.values()]
    return pandas.DataFrame(columns)


def write_table(table: "DataFrame", path: str | PathLike[str]) -> None:
    """Write a table as CSV in which no spreadsheet interprets text as a formula."""
    escaped = table.rename(columns=_escape_formula)
    for column in escaped.select_dtypes(exclude=["number", "bool"]):
        escaped[column] = escaped[column].map(_escape_formula)
    with write_atomically(path) as temporary_path:
        # Without the byte order mark, Excel does not decode UTF-8.
        escaped.to_csv(
            temporary_path,
            index=False,
            float_format="%.6g",
            lineterminator="\n",
            encoding="utf-8-sig",
        )


def _parse_rows(
    path: Path, required: Sequence[str], known: list[str]
) -> tuple[list[str], dict[int, list[str]]]:
    """Return the header, and the rows below it by line number."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_TABLE_BYTES:,} bytes for a table.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    for delimiter in ";\t,":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        header: list[str] = []
        rows = {}
        try:
            for row in ([cell.strip() for cell in row] for row in reader):
                names = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in row]
                if not header:
                    typed_names, names = names, _rename_synonyms(names, known)
                    header = names if set(required) <= set(names) else []
                elif any(row[len(header) :]):
                    raise csv.Error("it has more cells than the header (an unquoted comma?)")
                elif any(row) and names != typed_names:
                    rows[reader.line_num] = row
        except csv.Error as error:
            raise ValueError(f"{path}, line {reader.line_num}: {error}.") from error
        if header:
            return header, rows
    raise ValueError(f"{path} has no header row with the columns: {', '.join(required)}.")


def _rename_synonyms(names: list[str], known: list[str]) -> list[str]:
    names, stripped = list(names), [re.sub(r"[\W_]", "", name) for name in names]
    for column in known:
        spellings = [column.replace("_", ""), *_SYNONYMS.get(column, "").split()]
        if column not in names and (found := [word for word in spellings if word in stripped]):
            names[stripped.index(found[0])] = column
    return names


def _reject_thousands_separators(
    path: Path, name: str, cells: dict[int, str], rows: Iterable[list[str]]
) -> None:
    """Accept 1,200 or 1.200 pixels as 1.2 only if other cells use that decimal separator."""
    ambiguous = {line: cell for line, cell in cells.items() if _THOUSANDS.fullmatch(cell)}
    unambiguous = (
        c for row in rows for c in row if _NUMBER.fullmatch(c) and not _THOUSANDS.fullmatch(c)
    )
    characters = set("".join(unambiguous)) if ambiguous else set()
    for line, cell in ambiguous.items():
        if cell[1] not in characters:
            raise ValueError(
                f"{path}, line {line}: {name} is {cell!r}, which may be {cell[0]}{cell[2:]} or "
                "a fraction. Write it without a thousands separator, or with other decimals."
            )


def _parse_number(cell: str) -> float:
    return int(cell) if cell.lstrip("+-").isdigit() else float(cell.replace(",", "."))


def _escape_formula(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell
