"""Chooses a GPU route from the sizes alone. Whatever depends on the data is decided on the device."""

import functools

from kernel.blocked import PanelChain, blocked_chain
from kernel.chain import Chain
from kernel.small import SIDES, small_chain
from kernel.sources import SOURCES
from kernel_runtime.device import Device
from kernel_runtime.driver import Gpu

_MOST_IN_ONE_LAUNCH = 8192  # above this n, cuBLAS's faster products pay for the further launches
_PANEL_TILES = 8


def make_route(device: Device, batch: int, n: int) -> Chain:
    if n <= SIDES[-1]:
        return small_chain(device, batch, n)
    if n <= _MOST_IN_ONE_LAUNCH:
        return blocked_chain(device, batch, n)
    return PanelChain(device, batch, n, _PANEL_TILES)


@functools.cache
def gpu(index: int) -> Gpu:
    return Gpu(index, SOURCES)


@functools.lru_cache(maxsize=256)
def gpu_route(index: int, batch: int, n: int) -> Chain:
    """A route holds sizes and compiled code, and nothing of any input."""
    return make_route(gpu(index), batch, n)
