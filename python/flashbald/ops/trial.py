"""The first use of a GPU in a process runs each operator on tiny inputs, there and on the CPU."""

from collections.abc import Iterator

import torch

from flashbald.ops.joint import gains, groups, posteriors
from flashbald.ops.layers import Linear, Slide, Step, conv_stack, linear_stack
from flashbald.ops.points import Points
from flashbald.ops.random import keep_mask, uniforms
from flashbald.ops.regression import centred, pivots
from flashbald.ops.scoring import scores, survey
from flashbald.ops.tensors import CPU

Tensor = torch.Tensor


def _results(device: torch.device) -> Iterator[tuple[str, Tensor]]:
    def numbers(*shape: int) -> Tensor:
        """Eighths, which every type holds exactly."""
        whole: Tensor = (uniforms(len(shape), torch.Size(shape).numel()) * 16).floor()
        return (whole / 8 - 1).view(shape).float().to(device)

    yield "uniforms", uniforms(1, 5, device)
    keep = keep_mask(2, 0.5, range(64), None, [5], device)
    yield "mask", keep

    points = Points(numbers(3, 9, 5) * 4, torch.arange(3).to(device), probabilities=False)
    mass = posteriors(points.values.cpu().double().softmax(-1).to(device), 2, 3).mass
    yield "groups", groups(mass, 4)[0].cpu().sum(0)
    for precise in False, True:
        yield "scores", scores(points, "bald", precise)
        yield "gains", gains(points, mass, 0.0, precise)
    _, odd = survey(points._replace(probabilities=True), "bald", False, 0.1)
    yield "scores", torch.tensor(odd, device="cpu")

    yield "moments", (rows := centred(points, torch.float64))
    single = Points(points.values[..., :1])
    yield "pivots", torch.cat(pivots(single, rows.new_ones(1), rows[0, 1:3], 2, 0))

    x, weight, bias = numbers(3, 1, 20), numbers(72, 20), numbers(72)
    for dtype in torch.float32, torch.float16, torch.bfloat16:
        working = torch.float32 if device == CPU else dtype
        layer = Linear(4, 0.5, 2.0, weight.to(working), bias)
        yield (
            f"masked_linear in {dtype}",
            linear_stack(x.to(working), [layer], range(2), None).to(dtype),
        )

    before, after, slides = (5, 4, 4), (3, 2, 2), (Slide(3), Slide(3))
    mask = Step("mask", before, before, keep=keep, by_channel=True)
    convolve = Step("convolve", before, after, slides, numbers(3, 45), numbers(3), input_mask=0)
    for samples in range(2), range(64):  # Many samples are sums of contributions.
        yield "masked_conv", conv_stack(numbers(2, 1, 80), [mask, convolve], samples)


def trial(device: torch.device) -> None:
    for (name, found), (_, expected) in zip(_results(device), _results(CPU), strict=True):
        if not torch.allclose(found.cpu().double(), expected.double(), atol=1e-4):
            raise RuntimeError(
                f"flashbald's {name} kernel gives wrong results on {device}. "
                "Run `flashbald check` for details, and use the CPU meanwhile"
            )
