"""What the library asks of a GPU. Tests put the emulator in the place of `row_limit`, `route` and `queue`."""

import contextlib
import functools
from collections.abc import Iterator
from contextvars import ContextVar

import torch

from batched_qr import routes
from batched_qr.blocked import BlockedRoute
from batched_qr.shapes import most_rows
from batched_qr.tiny import TinyRoute

_ALONE, _SHARING = 8, 2  # the SMs that a task may spread over
_SPREAD = ContextVar("spread", default=_ALONE)


@functools.cache
def row_limit(device: torch.device) -> int:
    """The most rows that one launch takes. It is 0 for a device that we have no kernels for."""
    if device.type != "cuda" or torch.version.hip or torch.cuda.get_device_capability(device)[0] < 8:
        return 0
    return most_rows(routes.gpu(device.index))


def route(a: torch.Tensor, contest: bool) -> TinyRoute | BlockedRoute:
    return routes.gpu_route(a.get_device(), a.shape, contest, _SPREAD.get())


@contextlib.contextmanager
def sharing() -> Iterator[None]:
    """For calls that run side by side. Each then keeps fewer SMs waiting."""
    before = _SPREAD.set(_SHARING)
    try:
        yield
    finally:
        _SPREAD.reset(before)


def queue(a: torch.Tensor) -> int:
    """The driver's handle of the current stream. Triton gets it in this way, with no `Stream` object."""
    return torch._C._cuda_getCurrentRawStream(a.get_device())


def warm_up(device: torch.device | str | int | None = None) -> None:
    """Compile and load every kernel for a GPU, by default the current one, so that no later call has to.

    It does nothing where the calls would go to torch.
    """
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    place = torch.empty(0, device=device).device
    if row_limit(place):
        routes.warm_up(routes.gpu(place.index))
