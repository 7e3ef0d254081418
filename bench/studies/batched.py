"""Many small regression networks, each with its own data and rate, trained as one model."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from flashbald import variational

Tensor = torch.Tensor
BATCH, LENGTH_SCALE = 128, 0.01


def load(data: Path, name: str) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Inputs, targets, and each split's training and test rows."""
    with np.load(data / "uci" / f"{name}.npz") as arrays:
        x, y, test = (torch.tensor(arrays[key]) for key in ("x", "y", "test_splits"))
    rest = [np.setdiff1d(np.arange(len(x)), rows) for rows in test.numpy()]
    shuffled = [torch.tensor(rows)[torch.randperm(len(rows))] for rows in rest]
    return x, y, torch.stack(shuffled), test.long()


class Affine(nn.Module):
    """Between the data's units and standard ones, in float64."""

    def __init__(self, scale: Tensor, shift: Tensor, dtype: torch.dtype) -> None:
        super().__init__()
        self.scale, self.shift, self.dtype = scale, shift, dtype

    def forward(self, x: Tensor) -> Tensor:
        return (x.double() * self.scale + self.shift).to(self.dtype)


def fit(
    x: Tensor,
    y: Tensor,
    rows: Tensor,
    rates: list[float],
    precision: float,
    steps: int,
    units: int = 50,
) -> list[nn.Module]:
    """A network for each of `rows` and `rates`, with dropout on its input and its hidden layer."""
    (count, size), data = rows.shape, torch.cat([x, y[:, None]], 1)[rows]
    spread, centre = torch.std_mean(data, 1, keepdim=True)
    spread[spread < 1e-9] = 1
    data, inputs = ((data - centre) / spread).float(), x.shape[1]
    first, second = torch.empty(count, inputs, units), torch.empty(count, 1, units)
    first.uniform_(-1, 1).mul_((6 / (inputs + units)) ** 0.5)
    second.uniform_(-1, 1).mul_((6 / (units + 1)) ** 0.5)
    biases = torch.zeros(count, 1, units), torch.zeros(count, 1, 1)
    parameters = [w.requires_grad_() for w in (first, second, *biases)]
    prior = {"length_scale": LENGTH_SCALE, "size": size, "precision": precision}
    decay = torch.tensor([variational.solve(p=p, **prior) for p in rates]).view(-1, 1, 1)
    levels, level = torch.tensor(rates).view(-1, 1, 1).unique(return_inverse=True)

    def mask(width: int) -> Tensor:
        """Networks with one rate share their masks, which spares most of the drawing."""
        p = levels.view(-1, 1, 1)
        return ((torch.rand(BATCH, width) >= p) / (1 - p)).index_select(0, level.flatten())

    optimiser = torch.optim.Adam(parameters, 0.01, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        batch = data.index_select(1, torch.randint(size, (BATCH,)))
        hidden = torch.baddbmm(biases[0], batch[..., :-1] * mask(inputs), first).relu_()
        errors = torch.baddbmm(biases[1], second, (hidden * mask(units)).mT)[:, 0] - batch[..., -1]
        optimiser.zero_grad()
        (errors.square().sum() / (2 * BATCH)).backward()
        for weight in first, second:
            weight.grad.addcmul_(weight.detach(), decay, value=2)
        optimiser.step()
        schedule.step()

    def network(i: int) -> nn.Module:
        inner, outer = nn.Linear(inputs, units), nn.Linear(units, 1)
        inner.load_state_dict({"weight": first[i].T, "bias": biases[0][i, 0]})
        outer.load_state_dict({"weight": second[i], "bias": biases[1][i, 0]})
        return nn.Sequential(
            Affine(1 / spread[i, 0, :-1], (-centre / spread)[i, 0, :-1], torch.float32),
            *(nn.Dropout(rates[i]), inner, nn.ReLU(), nn.Dropout(rates[i]), outer, nn.Flatten(0)),
            Affine(spread[i, 0, -1], centre[i, 0, -1], torch.float64),
        )

    return [network(i) for i in range(count)]
