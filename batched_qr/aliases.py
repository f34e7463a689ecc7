"""Keeps the import paths of earlier releases working. Not part of submission.py."""

import ctypes
import importlib
import struct
import sys
from collections.abc import Sequence
from functools import cache, partial
from types import ModuleType
from typing import Any, Protocol

from batched_qr import shapes
from batched_qr.sources import SOURCES
from kernel_runtime.compiler import cached_cubin, compile_cubin, compiler_options
from kernel_runtime.device import Defines, Device, Kernel
from kernel_runtime.driver import Gpu
from kernel_runtime.shortcut import Shortcut


def _cached_cubin(file: str, options: Sequence[str], others: object = ()) -> bytes:
    return cached_cubin(file, options, sources=SOURCES)


class _Device(Device, Protocol):
    def kernel(self, file: str, name: str, defines: Defines, fields: Any, others: object = ()) -> Kernel: ...


class _Gpu(Gpu):
    """Also takes a kernel's argument as a format for `struct`, with its values at the launch."""

    def __init__(self, index: int) -> None:
        super().__init__(index, SOURCES)

    def kernel(
        self,
        file: str,
        name: str,
        defines: Defines,
        fields: str | type[ctypes.Structure],
        others: object = (),
    ) -> Kernel:
        if not isinstance(fields, str):
            return super().kernel(file, name, defines, fields)
        kernel = self.load(_cached_cubin(file, compiler_options(self.architecture, defines)), name, defines)

        def launch(blocks: int, queue: int, *values: float) -> None:
            kernel.launch(blocks, queue, ctypes.create_string_buffer(struct.pack(f"{fields}8x", *values)))

        return kernel._replace(launch=launch)


class _Shortcut(Shortcut):
    def geqrf(self, a: Any) -> Any:
        return self.run(a)


def _wave_size(batch: int, blocks: int, teams_at_once: int) -> int:
    return shapes.wave_sizes(batch, blocks, teams_at_once)[1]


vars(shapes)["wave_size"] = _wave_size

# Each old module, with the one that took its place and the names that mean something else there.
MODULES: dict[str, tuple[str, dict[str, object]]] = {
    "cache": ("kernel_runtime.cache", {}),
    "compiler": (
        "kernel_runtime.compiler",
        {"compile_cubin": partial(compile_cubin, sources=SOURCES), "cached_cubin": _cached_cubin},
    ),
    "driver": ("kernel_runtime.device", {"Device": _Device, "Gpu": _Gpu, "gpu": cache(_Gpu)}),
    "shortcut": ("kernel_runtime.shortcut", {"Shortcut": _Shortcut}),
}

for old, (present, changed) in MODULES.items():
    module = sys.modules[f"batched_qr.{old}"] = ModuleType(f"batched_qr.{old}")
    names = vars(importlib.import_module(present))
    vars(module).update({name: names[name] for name in names if not name.startswith("__")} | changed)
    setattr(sys.modules["batched_qr"], old, module)
