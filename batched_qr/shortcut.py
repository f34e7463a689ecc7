"""Makes the entry's calls from C++. Python takes longer than a small kernel, and delays a large one.

The extension, cuda/shortcut.cpp, is built at first use. Where that fails, the calls stay in Python.
"""

import ctypes
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Protocol

import torch

from batched_qr.call import Call, Launch
from batched_qr.sources import SOURCES
from kernel_runtime.device import fields_of
from kernel_runtime.extension import build_extension, load_extension
from kernel_runtime.layout import layout_assertions

_MOST_PLANS, _MOST_STEPS, _MOST_WORDS = 32, 2, 28


class Route(Protocol):
    def call(self) -> Call: ...


class Step(ctypes.Structure):
    """See cuda/shortcut.cpp, as for Plan."""

    _fields_ = (
        *fields_of(ctypes.c_void_p, "launch function"),
        *fields_of(ctypes.c_uint, "blocks threads shared_bytes starts_early words"),
        ("bases", ctypes.c_ubyte * _MOST_WORDS),
        ("job", ctypes.c_ulonglong * _MOST_WORDS),
    )


class Plan(ctypes.Structure):
    _fields_ = (
        *fields_of(ctypes.c_longlong, "batch m n pitch scratch_bytes"),
        *fields_of(ctypes.c_int, "device is_only_device step_count"),
        ("steps", Step * _MOST_STEPS),
    )


def _step(launch: Launch) -> Step:
    kernel, job = launch.kernel, memoryview(bytes(launch.job)).cast("Q")
    step = Step(*kernel.addresses, launch.blocks, kernel.threads, kernel.shared_bytes, kernel.starts_early)
    step.words, step.job[: len(job)] = len(job), job
    for name, base in launch.bases.items():
        step.bases[getattr(type(launch.job), name).offset // 8] = base
    return step


def _plan(call: Call, index: int) -> Plan:
    steps = tuple(map(_step, call.launches))
    return Plan(
        *call.shape, call.pitch, call.scratch_bytes, index, call.device.is_only_gpu, len(steps), steps
    )


def prepare_shortcut(kind: str = "cuda") -> ModuleType | None:
    sources = {"shortcut.cpp": SOURCES["shortcut.cpp"] + layout_assertions(Step, Plan)}
    try:
        code = build_extension("shortcut.cpp", sources, [f"-DDEVICE_TYPE=k{kind.upper()}"])
        return load_extension("batched_qr_shortcut", code)
    except (OSError, ImportError, ValueError) as error:
        warnings.warn(f"Calls will be slower, without their C++ caller: {error}", stacklevel=2)
        return None


class Shortcut:
    """`geqrf(a)` launches on the default queue. It gives None if it has not learnt the shape of `a`."""

    def __init__(self) -> None:
        self.geqrf: Callable[[torch.Tensor], tuple[torch.Tensor, torch.Tensor] | None] = lambda a: None
        self._extension: ModuleType | None = None
        self._failed = False
        self._plans: dict[tuple[torch.device, Route], bytes] = {}  # the newest first

    def learn(self, where: torch.device, route: Route) -> None:
        if self._failed or (where, route) in self._plans:
            return
        self._extension = self._extension or prepare_shortcut(where.type)
        if not self._extension:
            self._failed = True
            return
        plan = bytes(_plan(route.call(), -1 if where.index is None else where.index))
        self._plans = dict([((where, route), plan), *self._plans.items()][:_MOST_PLANS])
        self.geqrf = self._extension.bind(b"".join(self._plans.values()))
