"""The contest's entry point."""

import torch

from batched_qr.cpu import cpu_geqrf


def custom_kernel(data: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """(H, tau) of a (batch, n, n) FP32 tensor, as `torch.geqrf` lays them out."""
    return cpu_geqrf(data)
