"""Makes a kernel's calls from C++. Python takes longer than a small kernel, and delays a large one.

The extension, cpp/shortcut.cpp, is built at first use. Where that fails, the calls stay in Python.
"""

import ctypes
import warnings
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

import torch

from kernel_runtime.calls import Call, Launch
from kernel_runtime.device import fields_of
from kernel_runtime.extension import build_extension, load_extension
from kernel_runtime.headers import read_folder
from kernel_runtime.layout import layout_assertions

_MOST_PLANS, _MOST_STEPS, _MOST_WORDS = 32, 3, 28
_CPP = read_folder(Path(__file__).with_name("cpp"))  # pack: embed cpp


class Route(Protocol):
    def call(self) -> Call: ...


class Step(ctypes.Structure):
    """See cpp/shortcut.cpp, as for the next two."""

    _fields_ = (
        *fields_of(ctypes.c_void_p, "launch function"),
        *fields_of(ctypes.c_uint, "blocks threads shared_bytes starts_early words"),
        ("bases", ctypes.c_ubyte * _MOST_WORDS),
        ("job", ctypes.c_ulonglong * _MOST_WORDS),
    )


class Layout(ctypes.Structure):
    _fields_ = (*fields_of(ctypes.c_int64 * 3, "sizes strides"), *fields_of(ctypes.c_longlong, "axes floats"))


class Plan(ctypes.Structure):
    _fields_ = (
        ("sizes", ctypes.c_int64 * 3),
        ("scratch_bytes", ctypes.c_longlong),
        *fields_of(ctypes.c_int, "device is_only_device takes_views step_count"),
        ("outputs", Layout * 2),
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
    outputs = tuple(Layout(*out, len(out.shape), out.shape[0] * out.strides[0]) for out in call.outputs)
    settings = index, call.device.is_only_gpu, call.takes_views, len(steps)
    return Plan(call.shape, call.scratch_bytes, *settings, outputs, steps)


def prepare_shortcut(kind: str = "cuda") -> ModuleType | None:
    sources = {"shortcut.cpp": _CPP["shortcut.cpp"] + layout_assertions(Step, Layout, Plan)}
    try:
        code = build_extension("shortcut.cpp", sources, [f"-DDEVICE_TYPE=k{kind.upper()}"])
        return load_extension("kernel_shortcut", code)
    except (OSError, ImportError, ValueError) as error:
        warnings.warn(f"Calls will be slower, without their C++ caller: {error}", stacklevel=2)
        return None


class Shortcut:
    """`run(a)` launches on the default queue, and gives the outputs, or None if it has no plan for `a`."""

    def __init__(self) -> None:
        self.run: Callable[[torch.Tensor], Any] = lambda a: None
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
        self.run = self._extension.bind(b"".join(self._plans.values()))
