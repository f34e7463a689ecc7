"""The contest's entry point."""

import torch

from batched_qr.cpu import cpu_geqrf
from batched_qr.routes import ask_for_every_kernel, gpu_route, make_route
from batched_qr.sources import SOURCES
from kernel_runtime.device import Device
from kernel_runtime.shortcut import Shortcut, prepare_shortcut
from kernel_runtime.warm_up import fill_cache

_SHORTCUT = Shortcut()


def custom_kernel(data: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """(H, tau) of a (batch, n, n) FP32 tensor, as `torch.geqrf` defines them, on the default queue."""
    if result := _SHORTCUT.run(data):
        return result
    if data.dtype is not torch.float32 or data.ndim != 3:
        raise TypeError(f"Expected a 3-dimensional float32 tensor, not {data.dtype} {list(data.shape)}.")
    if not (data.is_cuda and data.numel()):
        return cpu_geqrf(data)
    route = gpu_route(data.get_device(), data.shape, True)
    _SHORTCUT.learn(data.device, route)
    return _SHORTCUT.run(data) or route.geqrf(data.resolve_neg(), 0)


def ask_for_contest_kernels(device: Device) -> None:
    """The contest's tests have other batch sizes than its benchmarks, but need no other kernels."""
    for batch, n in (2, 4096), (8, 2048), (60, 1024), (640, 512), (40, 352), (40, 176), (20, 32):
        make_route(device, batch, n, n, True).call()


if __name__ == "__main__":
    fill_cache(SOURCES, ask_for_contest_kernels, ask_for_every_kernel, prepare_shortcut)
