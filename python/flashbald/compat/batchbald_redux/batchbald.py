"""Entropies and batches from `[N, K, C]` log-probabilities, where K counts the samples."""

from dataclasses import dataclass
from typing import Any

import torch

from flashbald.compat.hosted import GREEDY, TOP_K, Selection, read

Tensor = torch.Tensor


@dataclass
class CandidateBatch:
    scores: list[float]
    indices: list[int]


def _score(name: str, log_probs: Tensor) -> Tensor:
    if len(log_probs) == 0:
        return torch.empty(0, dtype=torch.float64, device="cpu")
    pool = read(log_probs, "log_probs")
    scores: torch.Tensor = pool.survey(name, pool.precise).cpu().double()
    return scores


def compute_entropy(log_probs_N_K_C: Tensor) -> Tensor:
    return _score("entropy", log_probs_N_K_C)


def compute_conditional_entropy(log_probs_N_K_C: Tensor) -> Tensor:
    return _score("expected_entropy", log_probs_N_K_C)


def get_batchbald_batch(
    log_probs_N_K_C: Tensor,
    batch_size: int,
    num_samples: int,
    dtype: torch.dtype | None = None,
    device: Any = None,
) -> CandidateBatch:
    """`num_samples` is the number of configurations. Any `dtype` gives float64's picks."""
    if batch_size == 0 or len(log_probs_N_K_C) == 0:
        return CandidateBatch([], [])
    chosen = Selection(read(log_probs_N_K_C, "log_probs", device), batch_size, GREEDY, num_samples)
    return CandidateBatch(chosen.totals.tolist(), chosen.batch.indices.tolist())


def get_bald_batch(
    log_probs_N_K_C: Tensor, batch_size: int, dtype: torch.dtype | None = None, device: Any = None
) -> CandidateBatch:
    if batch_size == 0 or len(log_probs_N_K_C) == 0:
        return CandidateBatch([], [])
    batch = Selection(read(log_probs_N_K_C, "log_probs", device), batch_size, TOP_K).batch
    return CandidateBatch(batch.gains.tolist(), batch.indices.tolist())
