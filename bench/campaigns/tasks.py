"""Pools with their labels and test sets, and how a network is trained on some of their points."""

import csv
import gzip
import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from bench import models
from bench.data import read_mnist

Tensor = torch.Tensor
IMAGES = 20_000
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


class Task(NamedTuple):
    x: Tensor
    y: Tensor
    test: tuple[Tensor, Tensor]
    first: list[int] | int  # the first labelled points, or how many random ones
    samples: int = 100


def published(data: Path) -> dict:
    return json.loads((data / "published/batchbald_author_curves.json").read_bytes())


def _mnist(data: Path, copies: int) -> Task:
    x, y = read_mnist(data, "train")
    first = torch.tensor(published(data)["initial_samples"])
    rows = torch.arange(len(x))
    rows = torch.cat([first, rows[~torch.isin(rows, first)]])[:IMAGES].repeat(copies)
    x, y = x[rows], y[rows]
    if copies > 1:
        x.add_(torch.randn(x.shape, generator=torch.Generator().manual_seed(0)), alpha=0.1)
    samples = 100 if copies == 1 else 10
    return Task(x, y, read_mnist(data, "t10k"), list(range(len(first))), samples)


def _letter(data: Path) -> Task:
    with np.load(data / "letter/letter.npz") as arrays:
        x, y = (torch.tensor(arrays["x"]) - 7.0) / 3, torch.tensor(arrays["y"]).long()
    return Task(x[:10_000], y[:10_000], (x[-4000:], y[-4000:]), 100)


@torch.no_grad()
def _embedded(texts: list[str]) -> Tensor:
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(ENCODER), AutoModel.from_pretrained(ENCODER)
    out = torch.empty(len(texts), model.config.hidden_size)
    for rows in torch.tensor([len(text) for text in texts]).argsort(stable=True).split(64):
        tokens = tokenizer([texts[i] for i in rows], padding=True, return_tensors="pt")
        out[rows] = (model(**tokens).last_hidden_state * tokens.attention_mask[..., None]).sum(1)
    return F.normalize(out) * out.shape[1] ** 0.5


def _banking(data: Path, work: Path) -> Task:
    parts = []
    for part in "train", "test":
        with gzip.open(data / f"banking77/{part}.csv.gz", "rt", encoding="utf-8-sig") as file:
            rows = list(csv.DictReader(file))
        if not (stored := work / f"banking77-{part}.npy").exists():
            np.save(stored, _embedded([row["text"] for row in rows]))
        _, y = np.unique([row["category"] for row in rows], return_inverse=True)
        parts.append((torch.tensor(np.load(stored)), torch.tensor(y)))
    return Task(*parts[0], parts[1], 100)


@cache
def load(name: str, data: Path, work: Path) -> Task:
    if name == "banking77":
        return _banking(data, work)
    return _letter(data) if name == "letter" else _mnist(data, 1 if name == "mnist" else 3)


def trained(task: Task, p: float, ids: list[int], labels: list[int]) -> nn.Module:
    """From scratch, with no validation set."""
    x, y, classes = task.x[ids], torch.tensor(labels), int(task.y.max()) + 1
    if images := x.ndim == 4:
        model = models.mnist_cnn(p).to(memory_format=torch.channels_last)
    else:
        model = models.mlp([16, 256, 256, classes] if classes == 26 else [384, 256, classes], p)
    size, (steps, rate) = 64, (500, 2e-3) if images else (400, 5e-3)
    optimiser = torch.optim.Adam(model.parameters(), rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    order = torch.cat([torch.randperm(len(x)) for _ in range(steps * size // len(x) + 1)])
    for rows in order.split(size)[:steps]:
        optimiser.zero_grad()
        with torch.autocast("cpu", enabled=images):
            loss = F.cross_entropy(model(x[rows]), y[rows])
        loss.backward()
        optimiser.step()
        schedule.step()
    return model
