"""Operators with dropout inside them, spelled out so that it is a call of its own."""

import math
from typing import Any

import torch

from flashbald.ops.nests import map_leaves

Tensor = torch.Tensor
aten = torch.ops.aten

ATTENTION = aten.scaled_dot_product_attention.default
RECURRENT = {
    getattr(getattr(aten, cell), form)
    for cell in ("lstm", "gru", "rnn_tanh", "rnn_relu")
    for form in ("input", "data")
}


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    dtype, wide = query.dtype, torch.promote_types(query.dtype, torch.float32)
    if enable_gqa:
        key, value = (t.repeat_interleave(query.shape[-3] // t.shape[-3], -3) for t in (key, value))
    with torch.autocast(query.device.type, enabled=False):
        query, key, value = (t if dtype == wide else t.to(wide) for t in (query, key, value))
        logits = query @ key.transpose(-2, -1)
        logits *= query.shape[-1] ** -0.5 if scale is None else scale
        if is_causal:
            attn_mask = torch.ones(logits.shape[-2:], dtype=torch.bool, device=key.device).tril()
        if attn_mask is None:
            weights = logits.softmax(-1)
        else:
            if attn_mask.dtype == torch.bool:
                attn_mask = torch.where(attn_mask, 0.0, -math.inf)
            # A query that may attend to nothing gives zeros.
            blind = attn_mask.isneginf().all(-1, keepdim=True)
            weights = (logits + attn_mask.masked_fill(blind, 0)).softmax(-1) * ~blind
        result: Tensor = (aten.dropout(weights, dropout_p, True) @ value).to(dtype)
    return result


def cast_like_input(arguments: dict[str, Any]) -> dict[str, Any]:
    """An RNN's weights and state. Autocast would cast them further in, where it is off for us."""
    x = arguments["data" if "batch_sizes" in arguments else "input"]
    given = {name: arguments[name] for name in ("params", "hx")}
    if given["params"][0].dtype == x.dtype or x.itemsize > 2:
        return given
    cast: dict[str, Any] = map_leaves(lambda part: part.to(x.dtype), given, Tensor)
    return cast


def _compact(parameters: list[Tensor]) -> list[Tensor]:
    """One layer's weights in a buffer of their own, matrices first, or cuDNN would warn."""
    if not parameters[0].is_cuda:
        return parameters
    order = sorted(range(len(parameters)), key=lambda i: -parameters[i].ndim)
    flat = [parameters[i].flatten() for i in order]
    parts = dict(zip(order, torch.cat(flat).split([len(x) for x in flat]), strict=True))
    return [parts[i].view(x.shape) for i, x in enumerate(parameters)]


def recurrent(operator: Any, arguments: dict[str, Any]) -> tuple[Tensor, ...]:
    """A stacked RNN, one layer at a time."""
    layers, parameters, state = (arguments[name] for name in ("num_layers", "params", "hx"))
    packed = "batch_sizes" in arguments
    name = "data" if packed else "input"
    x, each, directions = arguments[name], len(parameters) // layers, 1 + arguments["bidirectional"]
    finals = []
    for layer in range(layers):
        if layer and packed:  # Padded, so that a unit is a time step's and not a row's.
            x, lengths = aten._pad_packed_sequence(x, arguments["batch_sizes"], False, 0.0, -1)
            x = aten._pack_padded_sequence(
                aten.dropout(x, arguments["dropout"], True), lengths, False
            )[0]
        elif layer:
            x = aten.dropout(x, arguments["dropout"], True)
        own = slice(layer * directions, (layer + 1) * directions)
        one_layer = {
            name: x,
            "hx": state[own] if isinstance(state, Tensor) else [part[own] for part in state],
            "params": _compact(parameters[layer * each : (layer + 1) * each]),
            "num_layers": 1,
            "dropout": 0.0,
            "train": False,
        }
        x, *final = operator(*(arguments | one_layer).values())
        finals.append(final)
    return x, *(torch.cat(parts) for parts in zip(*finals, strict=True))
