"""Reads one column of a text or CSV file, as editors and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Collection
from pathlib import Path

# Headers that are known without --column.
_IDS, _INDICES, _LONE = ("id", "ids"), ("index", "indices"), ("name", "file", "filename", "path")
# How far down a header may be, below a title.
_TOP = 10

type Rows = list[tuple[int, list[str]]]


def _split(text: str, delimiter: str) -> Rows:
    """The rows that are not empty, with their line numbers."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return [(line, row) for line, row in rows if any(row)]


def _delimiter(path: Path, text: str) -> str:
    if path.suffix.lower() != ".csv":
        return "\t"
    # A comma may be a decimal one, so it goes last. Spreadsheets give every row every delimiter.
    lines = [line for line in re.sub('"[^"]*"', "x", text[:65536]).splitlines() if line.strip()]
    return next((d for d in "\t;" if 2 * sum(d in line for line in lines) > len(lines)), ",")


def _rows(path: Path) -> Rows:
    try:
        text = path.read_bytes().decode("utf-8-sig")
        if "\0" in text:
            raise UnicodeError("it has zero bytes")
        text = re.sub(r"\Asep=.", "", text)
        return _split(text, _delimiter(path, text))
    except UnicodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8 ({error})") from None
    except csv.Error as error:
        raise ValueError(f"{path} is no table ({error})") from None


def _named(rows: Rows, name: str, values: Collection[str]) -> tuple[int, int] | None:
    """The first row below the header `name`, and its column."""
    for i, (_, row) in enumerate(rows[:_TOP]):
        for j, cell in enumerate(row):
            if cell.casefold() == name.casefold() and cell not in values:
                return i + 1, j
        if any(cell in values for cell in row):
            break
    return None


def _locate(
    path: Path, rows: Rows, column: str | None, ids: bool, values: Collection[str]
) -> tuple[int, int]:
    strict = not values  # Otherwise --column is meant for the file that they came from.
    if column is not None and strict and column.isdecimal() and int(column):
        return 0, int(column) - 1
    if column is not None and (found := _named(rows, column, values)):
        return found
    if column is not None and strict:
        raise ValueError(f"{path} has no column {column!r}; it starts with {rows[0][1]}")
    used = {j for _, row in rows for j, cell in enumerate(row) if cell}
    for name in _IDS if ids else _INDICES + _IDS:
        if found := _named(rows, name, values):
            return found
    if values and any(_named(rows, name, values) for name in _INDICES):
        raise ValueError(f"{path} has indices, but with --ids it needs a column of ids")
    if len(used) > 1:
        raise ValueError(
            f"{path} has several columns and none is called id; it starts with {rows[0][1]}. "
            "Pass --column with a header, or with a number from 1 if there are no headers"
        )
    j = used.pop()
    first, *others = (row[j] for _, row in rows)
    worded = not re.search(r"\d", first) and others and all(re.search(r"\d", x) for x in others)
    return int(first not in values and bool(worded or first.casefold() in _LONE)), j


def read(
    path: Path, column: str | None, ids: bool, values: Collection[str] = ()
) -> list[tuple[int, str]]:
    """Each line's number and cell, which is an id or an index. `values` are the ids known so far,
    and never a header."""
    if not (rows := _rows(path)):
        return []
    first, j = _locate(path, rows, column, ids, values)
    return [(line, row[j] if j < len(row) else "") for line, row in rows[first:]]
