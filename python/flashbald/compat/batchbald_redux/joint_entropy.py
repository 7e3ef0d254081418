"""The entropy of a growing set of labels. M counts configurations, and K samples."""

import math
from abc import ABC, abstractmethod
from typing import Any, Self

import torch

from flashbald.compat.hosted import read

Tensor = torch.Tensor


class JointEntropy(ABC):
    @abstractmethod
    def compute(self) -> Tensor:
        """The entropy of the labels added so far."""

    @abstractmethod
    def compute_batch(
        self, log_probs_B_K_C: Tensor, output_entropies_B: Tensor | None = None
    ) -> Tensor:
        """For each point, the entropy of those labels and its own."""


class _Table(JointEntropy):
    """Holds log P(configuration | sample), as the products themselves would underflow."""

    def __init__(self, probs_M_K: Tensor) -> None:
        self._dtype, self._logs = probs_M_K.dtype, probs_M_K.double().log()

    @classmethod
    def empty(cls, K: int, device: Any = None, dtype: torch.dtype | None = None) -> Self:
        return cls(torch.ones(1, K, device=device, dtype=dtype))

    def _probabilities(self) -> Tensor:
        return self._logs.exp().to(self._dtype)

    @abstractmethod
    def _weights(self, marginal: Tensor) -> Tensor:
        """Each configuration's, from log P(configuration)."""

    def _measure(self) -> tuple[Tensor, Tensor]:
        """The entropy, and each configuration's weight times its posterior."""
        marginal = self._logs.logsumexp(1) - math.log(self._logs.shape[1])
        possible = marginal > -math.inf
        weights = self._weights(marginal[possible])
        return -weights @ marginal[possible], weights[:, None] * self._logs[possible].softmax(1)

    def _checked(self, log_probs: Tensor) -> Tensor:
        if log_probs.ndim != 3 or log_probs.shape[1] != self._logs.shape[1]:
            raise ValueError(
                f"expected [points, {self._logs.shape[1]} samples, classes], "
                f"not {list(log_probs.shape)}"
            )
        return log_probs

    def compute(self) -> Tensor:
        return self._measure()[0].to(self._dtype)

    def compute_batch(
        self, log_probs_B_K_C: Tensor, output_entropies_B: Tensor | None = None
    ) -> Tensor:
        out = output_entropies_B
        out = log_probs_B_K_C.new_empty(len(log_probs_B_K_C)) if out is None else out
        if len(self._checked(log_probs_B_K_C)) == 0:
            return out
        pool, (entropy, mass) = (
            read(log_probs_B_K_C, "log_probs", self._logs.device),
            self._measure(),
        )
        mass = (mass if mass.shape[1] > 1 else mass.repeat(1, 2) / 2).to(pool.home)
        noise = pool.survey("expected_entropy", pool.precise)
        return out.copy_(pool.gains(pool.everyone(), mass) + noise + float(entropy))


class ExactJointEntropy(_Table):
    def __init__(self, joint_probs_M_K: Tensor) -> None:
        super().__init__(joint_probs_M_K)

    joint_probs_M_K = property(_Table._probabilities)

    def _weights(self, marginal: Tensor) -> Tensor:
        return marginal.exp()

    def add_variables(self, log_probs_N_K_C: Tensor) -> Self:
        for point in self._checked(log_probs_N_K_C).to(self._logs):
            self._logs = (self._logs[:, None] + point.T).flatten(0, 1)
        return self


class SampledJointEntropy(_Table):
    def __init__(self, sampled_joint_probs_M_K: Tensor) -> None:
        super().__init__(sampled_joint_probs_M_K)

    sampled_joint_probs_M_K = property(_Table._probabilities)

    def _weights(self, marginal: Tensor) -> Tensor:
        return torch.full_like(marginal, 1 / len(marginal))

    @classmethod
    def sample(cls, probs_N_K_C: Tensor, M: int) -> Self:
        """Draws the same number of configurations from each sample."""
        K, device = probs_N_K_C.shape[1], probs_N_K_C.device
        joint = cls(probs_N_K_C.new_ones(K * max(1, M // K), K))
        joint._draw(probs_N_K_C.double().log(), torch.arange(len(joint._logs), device=device) % K)
        return joint

    def add_variables(self, log_probs_N_K_C: Tensor, M2: int) -> Self:
        """Leaves `M2` configurations, each extended by labels from a sample of its posterior."""
        added = self._checked(log_probs_N_K_C).to(self._logs)
        order = torch.randperm(len(self._logs), device=self._logs.device)
        self._logs = self._logs[order.repeat(-(-M2 // len(order)))[:M2]]
        self._draw(added, self._logs.softmax(1).multinomial(1)[:, 0])
        return self

    def _draw(self, log_probs: Tensor, sources: Tensor) -> None:
        for point in log_probs:
            below = point.exp().cumsum(1)[sources]
            labels = (below <= torch.rand_like(below[:, :1]) * below[:, -1:]).sum(1)
            self._logs += point.T[labels]


class DynamicJointEntropy(JointEntropy):
    """Exact while there are at most M configurations, and sampled after that."""

    def __init__(
        self,
        M: int,
        max_N: int,
        K: int,
        C: int,
        dtype: torch.dtype | None = None,
        device: Any = None,
    ) -> None:
        self.M, self.N, self.max_N = M, 0, max_N
        self.inner: _Table = ExactJointEntropy.empty(K, device, dtype)
        self.log_probs_max_N_K_C = torch.empty(max_N, K, C, dtype=dtype, device=device)

    def add_variables(self, log_probs_N_K_C: Tensor) -> Self:
        count = self.N + len(self.inner._checked(log_probs_N_K_C))
        if count > self.max_N:
            raise ValueError(f"that makes {count} variables, but max_N is {self.max_N}")
        added = self.log_probs_max_N_K_C[:count]
        added[self.N :], self.N = log_probs_N_K_C, count
        if isinstance(self.inner, ExactJointEntropy) and added.shape[2] ** count <= self.M:
            self.inner.add_variables(log_probs_N_K_C)
        else:
            self.inner = SampledJointEntropy.sample(added.exp(), self.M)
        return self

    def compute(self) -> Tensor:
        return self.inner.compute()

    def compute_batch(
        self, log_probs_B_K_C: Tensor, output_entropies_B: Tensor | None = None
    ) -> Tensor:
        return self.inner.compute_batch(log_probs_B_K_C, output_entropies_B)
