"""What a campaign knows, and its file. docs/campaigns.md describes the format."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flashbald import atomic

type Id = int | str

FORMAT, VERSION = "flashbald campaign", 1
# JSON's keys are only ever text, so these are stored as lists of pairs.
_BY_ID = ("labels", "witnesses")


@dataclass(frozen=True)
class State:
    """
    Attributes:
        labels: in the order that they were accepted.
        pending: the ids that are out for labelling.
        batches: the ids of every batch that was asked for.
        curve: for each record, the number of `"labels"` and the user's measures.
        witnesses: some points of the pool, each with a fingerprint of its input.
    """

    seed: int
    labels: dict[Id, Any] = field(default_factory=dict)
    pending: list[Id] = field(default_factory=list)
    skipped: list[Id] = field(default_factory=list)
    batches: list[list[Id]] = field(default_factory=list)
    curve: list[dict[str, Any]] = field(default_factory=list)
    witnesses: dict[Id, list[float] | None] = field(default_factory=dict)


def storable(name: str, value: Any) -> Any:
    """The value as it will come back from the file. Arrays and tuples become lists."""

    def convert(other: Any) -> Any:
        if not hasattr(other, "tolist"):
            raise TypeError(f"a {type(other).__name__} is not text, a number or a list of them")
        return other.tolist()

    try:
        return json.loads(json.dumps(value, default=convert, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} cannot be stored: {error}") from None


def _digest(body: Any) -> str:
    text = json.dumps(body, separators=(",", ":"), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def save(path: Path, state: State) -> None:
    body = vars(state) | {name: list(getattr(state, name).items()) for name in _BY_ID}
    # Other readers of JSON would round a 64-bit number.
    body["seed"] = str(state.seed)
    document = {"format": FORMAT, "version": VERSION, "sha256": _digest(body), "state": body}
    with atomic.replacing(path) as file:
        file.write(json.dumps(document).encode() + b"\n")


def load(path: Path) -> State:
    try:
        with path.open("rb") as file:
            head = file.read(64)  # A large file of another kind is not read whole.
            document = json.loads(head + file.read() if b"{" in head else head)
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ValueError("it does not name the format")
        if (version := document["version"]) == VERSION:
            body = document["state"]
            if _digest(body) != document["sha256"]:
                raise ValueError("its checksum does not match")
            keyed = {name: dict(body[name]) for name in _BY_ID}
            return State(**body | keyed | {"seed": int(body["seed"])})
        if not version > VERSION:
            raise ValueError(f"there is no version {version!r}")
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise ValueError(f"{path} is damaged, or is no campaign file ({error})") from None
    raise ValueError(
        f"{path} has format version {version}, and this flashbald reads up to {VERSION}; upgrade it"
    )
