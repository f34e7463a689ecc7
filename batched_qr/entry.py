"""The contest's entry point."""

import torch

from batched_qr.cpu import cpu_geqrf
from batched_qr.routes import gpu_route


def custom_kernel(data: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """(H, tau) of a (batch, n, n) FP32 tensor, as `torch.geqrf` defines them, on the default queue."""
    if data.dtype is not torch.float32 or data.ndim != 3:
        raise TypeError(f"Expected a 3-dimensional float32 tensor, not {data.dtype} {list(data.shape)}.")
    if data.is_cuda and data.numel():
        return gpu_route(data.get_device(), data.shape, True).geqrf(data, 0)
    return cpu_geqrf(data)
