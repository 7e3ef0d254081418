"""Torch's names for what the kernels know."""

import torch

from flashbald import _C

CPU = torch.device("cpu")
DTYPES = {getattr(torch, name): dtype for name, dtype in _C.Dtype.__members__.items()}
