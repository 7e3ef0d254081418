"""MC dropout: a model's outputs under many dropout masks."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import torch
from torch import nn

from flashbald import checks, seeds
from flashbald.layers import ConcreteDropout, DropConnect
from flashbald.sampling import store
from flashbald.sampling.borrow import named_modules
from flashbald.sampling.job import Job, Models, Sampled, job
from flashbald.sampling.options import Options
from flashbald.sampling.site import Site

_MODULE_KINDS = {
    (nn.Dropout, DropConnect, ConcreteDropout): "element",
    (nn.Dropout1d, nn.Dropout2d, nn.Dropout3d): "channel",
    nn.AlphaDropout: "alpha",
    nn.FeatureAlphaDropout: "channel alpha",
}


def sample(
    model: Models,
    inputs: Any,
    samples: int = 100,
    *,
    masks: str = "shared",
    seed: int | None = None,
    out: str | os.PathLike[str] | None = None,
    dtype: torch.dtype | None = None,
    progress: bool = False,
    **options: Unpack[Options],
) -> torch.Tensor:
    """The model's outputs, `[N, T, ...]`, with its dropout on and all else as in evaluation.

    Args:
        model: a module, or a list of them. An ensemble gives ⌈samples / members⌉ samples from each
            member in turn, or one from each if none has dropout.
        inputs: a tensor or array, a dict or tuple of them, a `Dataset`, a `DataLoader`, or an
            iterable of batches.
        masks: "shared" makes sample t one function over all points, as BatchBALD needs;
            "independent" gives each point masks of its own.
        seed: `None` draws one from torch's global generator.
        out: a .npy file to write to. The result is then that file, mapped into memory.
        dtype: a floating-point type for the result, such as float16 to halve its size.
        progress: whether long work shows a bar, if standard error is a terminal.
        options: `output`, `sites`, `rates`, `add_dropout` and `chunk_size`; see `Options`.
    """
    work = job(model, samples, masks, seed, options)
    if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise TypeError(f"dtype must be a floating-point type of torch, not {dtype!r}")
    if out is not None:
        return store.write(work, work.pool(inputs), out, dtype, progress)
    return work.run(work.pool(inputs), progress, partial(store.convert, dtype)).outputs


def _call(work: Job, args: tuple[Any, ...], kwargs: dict[str, Any], start: int) -> Sampled:
    if args and kwargs:
        raise TypeError("pass the inputs all by position or all by keyword")
    return work.run(work.pool(kwargs or (args[0] if len(args) == 1 else args), start=start))


class MCDropout(nn.Module):
    """`sample` as a module. Its masks are fixed, so every call sees the same T functions."""

    def __init__(
        self,
        model: Models,
        samples: int = 100,
        *,
        masks: str = "shared",
        seed: int | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__()
        self._job = job(model, samples, masks, seed, options)
        self._sites: list[Site] | None = None
        self.model = model if isinstance(model, nn.Module) else nn.ModuleList(model)

    @property
    def sites(self) -> list[Site]:
        """The dropout that the last call found; before any call, the dropout modules."""
        if self._sites is not None:
            return self._sites
        models, rate = self._job.models, self._job.settings.rate
        found = [
            (i, Site(path, "channel" if getattr(module, "by_channel", False) else kind, p))
            for i, model in enumerate(models)
            for path, module in named_modules(model).items()
            for types, kind in _MODULE_KINDS.items()
            if isinstance(module, types) and (p := rate(path, module.p))  # type: ignore[arg-type]
        ]
        return [site.of_member(i) if len(models) > 1 else site for i, site in found]

    def draw(self, sample: int) -> Callable[..., torch.Tensor]:
        """Sample t as a function that gives `self(...)[:, t]`. It outlasts `resample`."""
        if not self._job.shared:
            raise ValueError('with masks="independent" a sample is not one function of the input')
        work = replace(self._job, only=checks.count("sample", sample, least=0))
        return lambda *args, **kwargs: _call(work, args, kwargs, 0).outputs[:, 0]

    def resample(self, seed: int | None = None) -> None:
        """Draws new masks."""
        self._job.seed = seeds.resolve(seed)

    def forward(self, *args: Any, start: int = 0, **kwargs: Any) -> torch.Tensor:
        """Takes a pool, or the model's own arguments, all positional or all by keyword.

        With independent masks, `start` is the pool position of the first point.
        """
        sampled = _call(self._job, args, kwargs, checks.count("start", start, least=0))
        self._sites = sampled.sites
        return sampled.outputs
