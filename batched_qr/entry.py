"""The contest's entry point."""

import torch

from batched_qr.cpu import cpu_geqrf
from batched_qr.routes import gpu_route
from batched_qr.shortcut import Shortcut
from batched_qr.tiny import TinyRoute

_SECTOR = 8  # floats; L2 is slow to write half of one
_SHORTCUT = Shortcut()


def custom_kernel(data: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """(H, tau) of a (batch, n, n) FP32 tensor, as `torch.geqrf` defines them, on the default queue."""
    if result := _SHORTCUT.geqrf(data):
        return result
    if data.dtype is not torch.float32 or data.ndim != 3:
        raise TypeError(f"Expected a 3-dimensional float32 tensor, not {data.dtype} {list(data.shape)}.")
    if not (data.is_cuda and data.numel()):
        return cpu_geqrf(data)
    route = gpu_route(data.get_device(), data.shape, True)
    if isinstance(route, TinyRoute):
        _SHORTCUT.learn(data.device, route)
        return route.geqrf(data.resolve_neg(), 0)
    return route.geqrf(data.resolve_neg(), 0, _SECTOR)
