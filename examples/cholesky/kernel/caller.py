"""Runs a `Chain` from C++. With cold caches, Python takes longer than most of these kernels.

The extension, cuda/caller.cpp, is built at first use. Where that fails, the calls stay in Python.
"""

import ctypes
import functools
import warnings
from collections.abc import Callable
from types import ModuleType

import torch

from kernel.chain import Chain
from kernel.sources import SOURCES
from kernel_runtime.device import fields_of
from kernel_runtime.driver import LaunchConfig
from kernel_runtime.extension import build_extension, load_extension
from kernel_runtime.layout import layout_assertions

_MOST_PLANS, _MOST_LAUNCHES, _JOB_BYTES = 32, 3, 128


class Plan(ctypes.Structure):
    """See cuda/caller.cpp."""

    _fields_ = (
        *fields_of(ctypes.c_longlong, "batch n scratch_bytes"),
        *fields_of(ctypes.c_int, "device count"),
        ("senders", ctypes.c_void_p * _MOST_LAUNCHES),
        ("functions", ctypes.c_void_p * _MOST_LAUNCHES),
        ("configs", LaunchConfig * _MOST_LAUNCHES),
        ("job", ctypes.c_ubyte * _JOB_BYTES),
    )


def _plan_of(chain: Chain, index: int) -> bytes:
    plan = Plan(chain.job.batch, chain.job.n, 4 * chain.scratch_words, index, len(chain.launches))
    plan.job[: ctypes.sizeof(chain.job)] = bytes(chain.job)
    for i, launch in enumerate(chain.launches):
        plan.senders[i], plan.functions[i] = launch.kernel.addresses
        plan.configs[i] = launch.config
    return bytes(plan)


@functools.cache
def caller_extension(kind: str = "cuda") -> ModuleType | None:
    sources = {"caller.cpp": SOURCES["caller.cpp"] + layout_assertions(LaunchConfig, Plan)}
    try:
        code = build_extension("caller.cpp", sources, [f"-DDEVICE_TYPE=k{kind.upper()}"])
        return load_extension("cholesky_caller", code)
    except (OSError, ImportError, ValueError) as error:
        warnings.warn(f"Calls will be slower, without their C++ caller: {error}", stacklevel=2)
        return None


class Caller:
    """`factor(a)` gives None unless `a` is a plain contiguous tensor of a shape that it has learnt."""

    def __init__(self) -> None:
        self.factor: Callable[[torch.Tensor], torch.Tensor | None] = lambda a: None
        self._plans: dict[Chain, bytes] = {}  # the newest first

    def learn(self, where: torch.device, chain: Chain) -> None:
        if chain not in self._plans and (extension := caller_extension(where.type)):
            plan = _plan_of(chain, -1 if where.index is None else where.index)
            self._plans = dict([(chain, plan), *self._plans.items()][:_MOST_PLANS])
            self.factor = extension.bind(b"".join(self._plans.values()))
