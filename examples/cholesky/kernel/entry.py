"""The contest's entry point."""

import torch

from kernel.chain import Chain
from kernel.routes import gpu_route, make_route
from kernel.sources import SOURCES
from kernel_runtime.device import Device
from kernel_runtime.shortcut import Shortcut, prepare_shortcut
from kernel_runtime.warm_up import fill_cache

_CONTEST_SIZES = 16384, 256, 128, 64, 32  # one n for each build that the contest's cases use
_OTHER_SIZES = 9001, 9000, 201, 200, 100, 50, 20
_SHORTCUT = Shortcut()


def custom_kernel(data: torch.Tensor) -> torch.Tensor:
    """The lower factors of a (batch, n, n) FP32 tensor. One that cannot be factored comes back with NaN."""
    if (lower := _SHORTCUT.run(data)) is not None:
        return lower
    if data.dtype is not torch.float32:
        raise TypeError(f"Expected a float32 tensor, not {data.dtype}.")
    if data.ndim != 3 or data.shape[1] != data.shape[2]:
        raise ValueError(f"Expected a tensor of shape (batch, n, n), not {list(data.shape)}.")
    if not (data.is_cuda and data.numel()):
        return _cpu_cholesky(data)
    if not data.is_contiguous() or data.data_ptr() % 16 or data.is_neg():
        data = data.clone(memory_format=torch.contiguous_format)
    route = gpu_route(data.get_device(), *data.shape[:2])
    if type(route) is Chain:  # others do more than launch
        _SHORTCUT.learn(data.device, route)
    return route.factor(data)


def _cpu_cholesky(data: torch.Tensor) -> torch.Tensor:
    factors, failed_at = torch.linalg.cholesky_ex(data.cpu())
    return factors.masked_fill(failed_at[..., None, None] > 0, torch.nan).to(data.device)


def ask_for_contest_kernels(device: Device) -> None:
    for n in _CONTEST_SIZES:
        make_route(device, 1, n)


def ask_for_every_kernel(device: Device) -> None:
    for n in _OTHER_SIZES + _CONTEST_SIZES:
        make_route(device, 1, n)


if __name__ == "__main__":
    fill_cache(SOURCES, ask_for_contest_kernels, ask_for_every_kernel, prepare_shortcut)
