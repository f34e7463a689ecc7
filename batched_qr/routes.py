"""Chooses a GPU route from the sizes alone. Whatever depends on the data is decided on the device."""

import functools

from batched_qr.blocked import BlockedRoute, Limits, contest_limits, factor_kernel, form_q_kernel
from batched_qr.clear import clear_kernel
from batched_qr.shapes import usual_defines
from batched_qr.sources import SOURCES
from batched_qr.tiny import TINY_SIDE, TinyRoute, tiny_kernel, tiny_q_kernel
from kernel_runtime.device import Device
from kernel_runtime.driver import Gpu
from kernel_runtime.warm_up import Planner, side_by_side


def make_route(
    device: Device, batch: int, m: int, n: int, contest: bool, spread: int = 0
) -> TinyRoute | BlockedRoute:
    if max(m, n) <= TINY_SIDE:
        return TinyRoute(device, batch, m, n)
    return BlockedRoute(device, batch, m, n, contest_limits(min(m, n)) if contest else Limits(), spread)


@functools.cache
def gpu(index: int) -> Gpu:
    return Gpu(index, SOURCES)


@functools.lru_cache(maxsize=256)
def gpu_route(
    index: int, shape: tuple[int, int, int], contest: bool, spread: int = 0
) -> TinyRoute | BlockedRoute:
    """A route holds sizes and compiled code: no memory on the device, and nothing of any input."""
    return make_route(gpu(index), *shape, contest, spread)


def ask_for_every_kernel(device: Device) -> None:
    for defines in reversed(list(usual_defines(device))):  # the largest take longest to compile
        factor_kernel(device, defines)
        form_q_kernel(device, defines)
    for side in 32, TINY_SIDE:
        tiny_kernel(device, side)
        tiny_q_kernel(device, side)
    clear_kernel(device)


def warm_up(device: Gpu) -> None:
    """Compiles every kernel that is not in the cache, side by side, and loads them all."""
    ask_for_every_kernel(planner := Planner(SOURCES, device.architecture, device))
    side_by_side(*(build.cubin for build in planner.builds))
    ask_for_every_kernel(device)
