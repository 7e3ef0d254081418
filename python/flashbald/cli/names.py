"""What the user calls the points: ids from a file, or else indices."""

import re
from pathlib import Path

from flashbald.cli import columns

# As typed, as a table with gaps writes whole numbers, or as `numpy.savetxt` does.
_INDEX = re.compile(r"\d+(\.00?)?|\d\.\d{18}e\+\d\d")


def guarded(name: str) -> str:
    """So that a spreadsheet does not run it as a formula."""
    return "'" + name if name.startswith(("=", "+", "-", "@")) else name


class Names:
    def __init__(self, size: int, path: Path | None, column: str | None) -> None:
        self._size, self._path, self._column = size, path, column
        self._points: dict[str, int] = {}
        if path is None:
            return
        cells = columns.read(path, column, ids=True)
        for point, (line, name) in enumerate(cells):
            if not name:
                raise ValueError(f"{path}, line {line}: the id is missing")
            if (first := self._points.setdefault(name, point)) != point:
                raise ValueError(f"{path}: lines {cells[first][0]} and {line} both have {name!r}")
        if len(cells) != size:
            span = f", from {cells[0][1]!r} to {cells[-1][1]!r}" if cells else ""
            raise ValueError(
                f"{path} has {len(cells):,} ids for {size:,} points{span}. If a header is to "
                "blame, pass it as --column, or --column 1 if there is none"
            )

    def ids(self, points: list[int]) -> list[str] | None:
        names = list(self._points)
        return None if self._path is None else [names[point] for point in points]

    def points(self, typed: str | None, path: Path | None) -> list[int]:
        """Those in a list with commas, and those in a file."""
        names = re.split(r"," if self._path else r"[,\s]", typed or "")
        found = [self._point(name.strip(), "") for name in names if name.strip()]
        if path is not None:
            cells = columns.read(path, self._column, self._path is not None, self._points)
            found += [self._point(name, f"{path}, line {line}: ") for line, name in cells if name]
        return found

    def _point(self, name: str, where: str) -> int:
        if self._path is not None:
            plain = name[1:] if name not in self._points and guarded(name[1:]) == name else name
            if plain not in self._points:
                raise ValueError(f"{where}{name!r} is not an id in {self._path}")
            return self._points[plain]
        if not _INDEX.fullmatch(name) or not float(name).is_integer():
            raise ValueError(f"{where}{name!r} is not an index such as 17; for ids, pass --ids")
        if float(name) >= self._size:
            raise ValueError(f"{where}index {name} is outside the pool of {self._size:,}")
        return int(float(name))
