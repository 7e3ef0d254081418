"""The keyword arguments that `sample`, `MCDropout`, `acquire` and `explain` share."""

from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, TypedDict

import torch

from flashbald import checks

type OutputChoice = int | str | Callable[[Any], torch.Tensor] | None


class Options(TypedDict, total=False):
    """A name is a site's or a module's, and may have shell wildcards."""

    output: OutputChoice  # which of the model's outputs: an index, a key or a function
    sites: str | Iterable[str] | None  # the only sites to switch on
    rates: Mapping[str, float] | None  # rates that replace the model's own
    add_dropout: Mapping[str, float] | None  # dropout to put before these modules
    chunk_size: int | None  # points in one forward pass


def matches(pattern: str, name: str) -> bool:
    """Whether `name` is the site or module `pattern`, or lies inside it."""
    return name == pattern or any(fnmatchcase(name, pattern + end) for end in ("", ".*", "#*"))


def _rates(argument: str, given: Mapping[str, float] | None) -> dict[str, float]:
    if given is not None and not isinstance(given, Mapping):
        raise TypeError(f'{argument} maps names to rates, as in {{"fc": 0.5}}; got {given!r}')
    return {name: checks.rate(f"{argument}[{name!r}]", p) for name, p in (given or {}).items()}


class Settings:
    """`Options`, checked."""

    def __init__(self, options: Options) -> None:
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        sites, size = options.get("sites"), options.get("chunk_size")
        self.output = options.get("output")
        self.sites = [sites] if isinstance(sites, str) else None if sites is None else list(sites)
        self.rates = _rates("rates", options.get("rates"))
        self.added = _rates("add_dropout", options.get("add_dropout"))
        self.chunk_size = None if size is None else checks.count("chunk_size", size)

    def rate(self, site: str, own: float) -> float:
        """The rate of a site whose model gives it `own`. The last matching name wins."""
        if self.sites is not None and not any(matches(name, site) for name in self.sites):
            return 0.0
        return next((p for name, p in reversed(self.rates.items()) if matches(name, site)), own)

    def check_names(self, found: list[str]) -> None:
        for argument, names in ("sites", self.sites or []), ("rates", self.rates):
            for name in names:
                if not any(matches(name, site) for site in found):
                    raise ValueError(
                        f"{argument} names {name!r}, which matches no dropout that runs. "
                        f"The model has: {', '.join(found) or 'none'}"
                    )

    def pick_output(self, result: Any) -> torch.Tensor:
        choice = self.output
        if callable(choice):
            result = choice(result)
        elif choice is not None:
            if isinstance(result, torch.Tensor):
                raise TypeError(f"output={choice!r}, but the model returns a single tensor")
            by_name = isinstance(choice, str) and not isinstance(result, Mapping)
            try:
                result = getattr(result, str(choice)) if by_name else result[choice]
            except (AttributeError, LookupError):
                raise ValueError(f"the model's {_describe(result)} has no {choice!r}") from None
        elif getattr(result, "logits", None) is not None:
            result = result.logits
        elif isinstance(result, Mapping) and ("logits" in result or len(result) == 1):
            result = result.get("logits", next(iter(result.values())))
        elif isinstance(result, (tuple, list)) and result:
            result = result[0]
        if not isinstance(result, torch.Tensor):
            raise TypeError(
                f"the model's output is a {_describe(result)}; "
                "pass output= an index, a key or a function that gives a tensor"
            )
        return result


def _describe(result: Any) -> str:
    keys = f" with keys {list(result)}" if isinstance(result, Mapping) else ""
    return type(result).__name__ + keys
