"""Prints batches and scores as lines, CSV or JSON."""

import csv
import json
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from flashbald.cli.names import Names, guarded
from flashbald.either import Array, split
from flashbald.selection.batch import Batch


def _table(ids: list[str] | None, fields: Mapping[str, Iterable[Any]]) -> None:
    fields = fields if ids is None else {"id": map(guarded, ids), **fields}
    print(*fields, sep=",")
    rows = zip(*fields.values(), strict=True)
    csv.writer(sys.stdout, quoting=csv.QUOTE_STRINGS, lineterminator="\n").writerows(rows)


def _json(ids: list[str] | None, fields: dict[str, Any]) -> None:
    print(json.dumps(fields if ids is None else {"ids": ids, **fields}))


def batch(picks: Batch, names: Names, form: str) -> None:
    indices, gains = picks.indices.tolist(), picks.gains.tolist()
    ids = names.ids(indices)
    if form == "json":
        more = {"information": picks.information, "saturated_at": picks.saturated_at}
        _json(ids, {"indices": indices, "gains": gains} | more)
    elif form == "csv":
        _table(ids, {"index": indices, "gain": gains})
    else:
        print(*ids or indices, sep="\n")


def scores(values: Array, names: Names, form: str) -> None:
    if form == "lines":
        for some in split(values, 65536):
            sys.stdout.write("%.9g\n" * len(some) % tuple(some.tolist()))
        return
    indices = list(range(len(values)))
    if form == "json":
        _json(names.ids(indices), {"scores": values.tolist()})
    else:
        _table(names.ids(indices), {"index": indices, "score": values.tolist()})
