"""Samples in another type, or in a file."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from flashbald import atomic
from flashbald.arrays import refuse
from flashbald.sampling.job import Job
from flashbald.sampling.pool import Pool

Tensor = torch.Tensor


def convert(dtype: torch.dtype | None, part: Tensor, positions: Tensor) -> Tensor:
    if dtype is None or dtype == part.dtype:
        return part
    converted = part.to(dtype)
    if not converted.sum(dtype=torch.float32).isfinite():
        overflows = converted.isinf() & part.isfinite()
        refuse(overflows, f"the model's output is too large for {dtype}", positions)
    return converted


def write(
    work: Job, pool: Pool, out: str | os.PathLike[str], dtype: torch.dtype | None, progress: bool
) -> Tensor:
    """Streams the samples into a .npy file, and maps that into memory."""
    if Path(out).suffix.lower() != ".npy":
        raise ValueError(f"out must be a path that ends in .npy, not {str(out)!r}")
    if dtype == torch.bfloat16:
        raise ValueError("a .npy file cannot hold bfloat16; use float16 or float32")
    path, header = Path(out).resolve(), dict[str, Any]()
    with atomic.exclusive(path), atomic.replacing(path) as file:

        def append(part: Tensor, positions: Tensor) -> Tensor:
            wide = torch.float32 if part.dtype == torch.bfloat16 else None
            array = convert(dtype or wide, part, positions).contiguous().numpy(force=True)
            if not header:
                header.update(descr=array.dtype.str, fortran_order=False, shape=array.shape)
                np.lib.format.write_array_header_1_0(file, header)
            file.write(array)
            return part[:, :0]

        points = len(work.run(pool, progress, append).positions)
        file.seek(0)  # NumPy leaves room in a header for the first axis to grow.
        np.lib.format.write_array_header_1_0(
            file, header | {"shape": (points, *header["shape"][1:])}
        )
    return torch.from_numpy(np.lib.format.open_memmap(path, "r+"))
