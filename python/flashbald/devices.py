"""What fits on a device."""

__lazy_modules__ = ["torch"]

import torch


def resolve(device: torch.device | str) -> torch.device:
    """With its index, as a tensor's device has."""
    return torch.empty(0, device=device).device


def has_room(device: torch.device, size: int) -> bool:
    """Whether `size` more bytes would leave the device as much again to work in."""
    if device.type != "cuda":
        return True
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return 2 * size <= torch.cuda.mem_get_info(device)[0] + cached
