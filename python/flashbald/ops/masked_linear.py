"""`masked_linear`, registered with torch for autograd, `torch.compile` and `vmap`."""

from typing import Any

import torch
import torch.nn.functional as F

from flashbald import checks, seeds
from flashbald.ops.kernels import has_kernels
from flashbald.ops.layers import Linear, linear_stack
from flashbald.ops.random import keep_mask, keep_scale
from flashbald.ops.tensors import DTYPES

Tensor = torch.Tensor


def masked_linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    p: float,
    samples: int,
    masks: str = "shared",
    seed: int | None = None,
) -> Tensor:
    """Dropout then Linear, fused: `[N, K]` or `[N, T, K]` to `[N, T, out]`.

    Equal to `F.linear(x * mask / (1 - p), weight, bias)`, but the mask is never stored and
    dropped inputs are never multiplied. The backward pass draws the same mask again.
    """
    p, samples = checks.rate("p", p), checks.count("samples", samples)
    if (
        seed is None
        and x.is_cuda
        and not torch.compiler.is_compiling()
        and torch.cuda.is_current_stream_capturing()
    ):
        raise RuntimeError(
            "a CUDA graph repeats the masks that it captures; pass seed= to accept that"
        )
    shared = checks.shares_masks(masks)
    if _unwatched(x, weight, bias):  # The dispatcher would take longer than a small product.
        return _forward(x, weight, bias, seeds.resolve(seed), p, samples, shared)
    key = seeds.draw() if seed is None else torch.tensor(seeds.resolve(seed), device="cpu")
    transformed = torch._C._are_functorch_transforms_active()
    operator = _Transformable.apply if transformed else torch.ops.flashbald.masked_linear.default
    out: Tensor = operator(x, weight, bias, key, p, samples, shared)
    return out


def _holds_its_values(t: Tensor) -> bool:
    ordinary = type(t) in (Tensor, torch.nn.Parameter) and t.layout == torch.strided
    return ordinary and not (t.is_meta or t.is_neg() or t._is_zerotensor())


def _unwatched(*operands: Tensor | None) -> bool:
    """Whether nothing traces, transforms or differentiates a call on these."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        return False
    given, learning = [t for t in operands if t is not None], torch.is_grad_enabled()
    return not (
        torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch.autograd.forward_ad._current_level >= 0
        or torch.overrides.has_torch_function(given)
        or not all(map(_holds_its_values, given))
        or (learning and any(t.requires_grad for t in given))
    )


def check_operands(x: Tensor, weight: Tensor, bias: Tensor | None, samples: int) -> None:
    if x.ndim not in (2, 3) or weight.ndim != 2 or x.shape[-1] != weight.shape[1]:
        raise ValueError(
            "masked_linear takes x [N, K] or [N, T, K] and weight [out, K], "
            f"not {list(x.shape)} and {list(weight.shape)}"
        )
    if x.ndim == 3 and x.shape[1] != samples:
        raise ValueError(f"x has {x.shape[1]} samples on its second axis, but samples={samples}")
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"bias must have shape [{weight.shape[0]}], not {list(bias.shape)}")
    given = [t for t in (x, weight, bias) if t is not None]
    if not x.is_floating_point() or any((t.dtype, t.device) != (x.dtype, x.device) for t in given):
        found = ", ".join(f"{t.dtype} on {t.device}" for t in given)
        raise TypeError(f"x, weight and bias need one floating type and one device, not {found}")


def _positions(points: int, shared: bool, device: torch.device) -> Tensor | None:
    return None if shared else torch.arange(points, device=device)


def _by_sample(x: Tensor) -> Tensor:
    return x if x.ndim == 3 else x.unsqueeze(1)


def _keep(
    key: Tensor | int, p: float, shape: list[int], shared: bool, device: torch.device
) -> Tensor:
    points, samples, width = shape
    positions = _positions(points, shared, device)
    keep = keep_mask(int(key), p, range(samples), positions, [width], device)
    return keep.transpose(0, 1).contiguous()


def _keep_fake(
    key: Tensor, p: float, shape: list[int], shared: bool, device: torch.device
) -> Tensor:
    return key.new_empty(1 if shared else shape[0], *shape[1:], dtype=torch.bool, device=device)


def _multiplier(x: Tensor, key: Tensor, p: float, samples: int, shared: bool) -> Tensor:
    shape = x.shape[0], samples, x.shape[-1]
    keep: Tensor = torch.ops.flashbald.keep(key, p, shape, shared, x.device)
    return keep.to(x.dtype) * keep_scale(p)


def _pays_natively(x: Tensor, weight: Tensor) -> bool:
    """Torch has bfloat16 instructions on some CPUs, where our kernel widens to float32."""
    return min(len(x), *weight.shape) >= 128 and torch.cpu._is_avx512_bf16_supported()


def _by_torch(x: Tensor, weight: Tensor, bias: Tensor | None, keep: Tensor, scale: float) -> Tensor:
    """One product for each sample, over its kept inputs."""
    out, rows = x.new_empty(len(x), len(keep), len(weight)), weight.T.contiguous()
    inputs, bias = x.expand(-1, len(keep), -1), x.new_zeros(()) if bias is None else bias
    with torch.autocast("cpu", enabled=False):
        for t, mask in enumerate(keep):
            kept = mask.nonzero()[:, 0]
            some = inputs[:, t].gather(1, kept.expand(len(x), -1))
            out[:, t] = torch.addmm(bias, some, rows.index_select(0, kept), alpha=scale)
    return out


def _forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    key: Tensor | int,
    p: float,
    samples: int,
    shared: bool,
) -> Tensor:
    check_operands(x, weight, bias, samples)
    if not has_kernels(x.device) or x.dtype == torch.float64:
        with torch.autocast(x.device.type, enabled=False):
            multiplier = _multiplier(x, torch.as_tensor(key, device="cpu"), p, samples, shared)
            return F.linear(_by_sample(x) * multiplier, weight, bias)
    if shared and x.is_cpu and x.dtype == torch.bfloat16 and _pays_natively(x, weight):
        keep = _keep(key, p, [1, samples, x.shape[-1]], shared, x.device)[0]
        return _by_torch(_by_sample(x), weight, bias, keep, keep_scale(p))
    working = torch.float32 if x.is_cpu or x.dtype not in DTYPES else x.dtype
    if (given := x.dtype) != working:
        x, weight = x.to(working), weight.to(working)
    bias = None if bias is None else bias.float().contiguous()
    layer = Linear(int(key), p, keep_scale(p), weight.contiguous(), bias)
    out = linear_stack(x, [layer], range(samples), _positions(x.shape[0], shared, x.device))
    return out if given == working else out.to(given)


def _forward_fake(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    key: Tensor,
    p: float,
    samples: int,
    shared: bool,
) -> Tensor:
    check_operands(x, weight, bias, samples)
    return x.new_empty(x.shape[0], samples, weight.shape[0])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, _, key, *ctx.settings = inputs
    ctx.save_for_backward(x, weight, key)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, key = ctx.saved_tensors
    multiplier = _multiplier(x, key, *ctx.settings)
    for_x = for_weight = for_bias = None
    if ctx.needs_input_grad[0]:
        for_x = grad @ weight * multiplier
        for_x = for_x if x.ndim == 3 else for_x.sum(1)
    if ctx.needs_input_grad[1]:
        for_weight = grad.flatten(0, 1).T @ (_by_sample(x) * multiplier).flatten(0, 1)
    if ctx.needs_input_grad[2]:
        for_bias = grad.sum((0, 1))
    return for_x, for_weight, for_bias, None, None, None, None


class _Transformable(torch.autograd.Function):
    """`torch.func.grad` cannot use the formula that is registered with the operator."""

    generate_vmap_rule = True
    setup_context = staticmethod(_save)
    backward = staticmethod(_backward)

    @staticmethod
    def forward(
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        key: Tensor,
        p: float,
        samples: int,
        shared: bool,
    ) -> Any:
        return torch.ops.flashbald.masked_linear(x, weight, bias, key, p, samples, shared)


def _vmap(info: Any, axes: tuple[int | None, ...], *arguments: Any) -> tuple[Tensor, int]:
    operator = torch.ops.flashbald.masked_linear
    x, *others = arguments
    shared = others[-1]
    if shared and all(axis is None for axis in axes[1:]):  # More inputs are just more points.
        x = x.movedim(axes[0], 0)
        return operator(x.flatten(0, 1), *others).unflatten(0, x.shape[:2]), 0
    slices = [
        [a if axis is None else a.select(axis, i) for a, axis in zip(arguments, axes, strict=True)]
        for i in range(info.batch_size)
    ]
    return torch.stack([operator(*one) for one in slices]), 0


torch.library.define(
    "flashbald::keep",
    "(Tensor key, float p, SymInt[] shape, bool shared, Device device) -> Tensor",
)
torch.library.impl("flashbald::keep", "default", _keep)
torch.library.register_fake("flashbald::keep", _keep_fake)

torch.library.define(
    "flashbald::masked_linear",
    "(Tensor x, Tensor weight, Tensor? bias, Tensor key, float p, int samples, bool shared)"
    " -> Tensor",
)
torch.library.impl("flashbald::masked_linear", "default", _forward)
torch.library.register_fake("flashbald::masked_linear", _forward_fake)
torch.library.register_autograd("flashbald::masked_linear", _backward, setup_context=_save)
torch.library.register_vmap("flashbald::masked_linear", _vmap)
