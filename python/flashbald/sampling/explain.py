"""Says what dropout a model has, and how it will be run."""

from typing import Any, NamedTuple, Unpack

from flashbald.sampling.ensemble import Ensemble
from flashbald.sampling.job import Models, job
from flashbald.sampling.options import Options


class SiteReport(NamedTuple):
    name: str
    kind: str
    p: float
    level: str  # "fused", "replay" or "loop"
    reason: str  # why it is not fused; empty if it is


class Explanation(list[SiteReport]):
    """A list that prints as a table."""

    def __repr__(self) -> str:
        rows = [("site", "kind", "p", "level", "why not fused")]
        rows += [(r.name, r.kind, f"{r.p:g}", r.level, r.reason) for r in self]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def explain(
    model: Models,
    inputs: Any,
    samples: int = 100,
    *,
    masks: str = "shared",
    **options: Unpack[Options],
) -> Explanation:
    """Each dropout site, the level at which `sample` would run it, and why it is not fused.

    It runs two samples on the first chunk of `inputs`.
    """
    work = job(model, samples, masks, 0, options)
    with work.opened(work.pool(inputs)) as (source, chunks):
        several = isinstance(source, Ensemble)
        members = source.members if isinstance(source, Ensemble) else [source]
        chunk, each = next(chunks), source.samples // len(members)
        for first in range(0, source.samples, each):
            source.run(chunk, range(first, first + min(each, 2) if several else 2))
    reports = Explanation()
    for i, sampler in enumerate(members):
        for site in sampler.sites:
            reason = sampler.looping or sampler.obstacles.get(site.name, "")
            level = "loop" if sampler.looping else "replay" if reason else "fused"
            name = site.of_member(i).name if several else site.name
            reports.append(SiteReport(name, site.kind, site.p, level, reason))
    return reports
