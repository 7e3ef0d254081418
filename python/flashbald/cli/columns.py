"""Reads one column of a text or CSV file, as editors and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Container
from pathlib import Path

# Headers that are known without --column. Of several columns, the earliest here is read.
HEADERS = ("id", "ids", "index", "indices", "name", "file", "filename", "path")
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


def _named(rows: Rows, name: str, values: Container[str]) -> tuple[int, int] | None:
    """The first row below the header `name`, and its column."""
    for i, (_, row) in enumerate(rows[:_TOP]):
        for j, cell in enumerate(row):
            if cell.casefold() == name.casefold() and cell not in values:
                return i + 1, j
        if any(cell in values for cell in row):
            break
    return None


def _locate(
    path: Path, rows: Rows, column: str | None, strict: bool, values: Container[str]
) -> tuple[int, int]:
    if column is not None and strict and column.isdecimal() and int(column):
        return 0, int(column) - 1
    if column is not None and (found := _named(rows, column, values)):
        return found
    if column is not None and strict:
        raise ValueError(f"{path} has no column {column!r}; it starts with {rows[0][1]}")
    used = {j for _, row in rows for j, cell in enumerate(row) if cell}
    # In a lone column, a word further down is more likely an id than a header.
    for name in HEADERS if len(used) == 1 else HEADERS[:4]:
        if found := _named(rows if len(used) > 1 or name == "id" else rows[:1], name, values):
            return found
    if len(used) > 1:
        raise ValueError(
            f"{path} has several columns and none is called id; it starts with {rows[0][1]}. "
            "Pass --column with a header, or with a number from 1 if there are no headers"
        )
    j = used.pop()
    first, *numbered = (bool(re.search(r"\d", row[j])) for _, row in rows)
    return int(not first and bool(numbered) and all(numbered) and rows[0][1][j] not in values), j


def read(
    path: Path, column: str | None, strict: bool, values: Container[str] = ()
) -> list[tuple[int, str]]:
    """Each line's number and cell. `strict` requires `column`, and `values` are never a header."""
    if not (rows := _rows(path)):
        return []
    first, j = _locate(path, rows, column, strict, values)
    return [(line, row[j] if j < len(row) else "") for line, row in rows[first:]]
