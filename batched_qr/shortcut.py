"""Calls the tiny kernel from C++, because the same steps in Python take longer than the kernel.

The extension, cuda/shortcut.cpp, is built at first use. Where that fails, the calls stay in Python.
"""

import importlib.util
import os
import shlex
import struct
import subprocess
import sysconfig
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import torch

from batched_qr.cache import load_code, store_code
from batched_qr.sources import SOURCES
from batched_qr.tiny import TinyRoute

_BUILD_SECONDS = 60
_LIBRARY = "batched_qr_shortcut.so"


def _build_command(kind: str) -> list[str]:
    root = Path(torch.__file__).parent
    return [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *("-std=c++20", "-O2", "-DNDEBUG", "-shared", "-fPIC", "shortcut.cpp", "-o", _LIBRARY),
        f"-DDEVICE_TYPE=k{kind.upper()}",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(f"-I{folder}" for folder in (root / "include", sysconfig.get_path("include"))),
        f"-L{root / 'lib'}",
        *(f"-l{name}" for name in ("c10", "torch_cpu", "torch_python")),
    ]


def _load_extension(kind: str) -> ModuleType:
    command = _build_command(kind)
    recipe = command, torch.__version__, torch.version.git_version, sysconfig.get_config_var("SOABI")
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, _LIBRARY)
        if code := load_code(recipe):
            library.write_bytes(code)
        else:
            for name, text in SOURCES.items():
                Path(folder, name).write_text(text, encoding="utf-8")
            done = subprocess.run(command, cwd=folder, capture_output=True, timeout=_BUILD_SECONDS)
            if done.returncode:
                raise OSError(f"{command[0]} failed: {done.stderr.decode(errors='replace')[:500]}")
            store_code(recipe, library.read_bytes())
        spec = importlib.util.spec_from_file_location(library.stem, library)
        assert spec
        return importlib.util.module_from_spec(spec)


class Shortcut:
    """`geqrf(a)` launches on the default queue. It gives None if it has not learnt a kernel for `a`."""

    def __init__(self) -> None:
        self.geqrf: Callable[[torch.Tensor], tuple[torch.Tensor, torch.Tensor] | None] = lambda a: None
        self._extension: ModuleType | None = None
        self._failed = False
        self._kernels: dict[tuple[torch.device, int], bytes] = {}

    def learn(self, where: torch.device, route: TinyRoute) -> None:
        if self._failed or (where, route.side) in self._kernels:
            return
        try:
            self._extension = self._extension or _load_extension(where.type)
        except (OSError, ImportError, ValueError, subprocess.TimeoutExpired) as error:
            self._failed = True
            warnings.warn(f"Small matrices will be slower, without their C++ caller: {error}", stacklevel=2)
            return
        kernel, index = route.factor, -1 if where.index is None else where.index
        is_only_device = where.type == "cuda" and torch.cuda.device_count() == 1
        settings = route.side, kernel.shared_bytes, kernel.starts_early, is_only_device
        self._kernels[where, route.side] = struct.pack("2Pi4I4x", *kernel.addresses, index, *settings)
        self.geqrf = self._extension.bind(b"".join(self._kernels.values()))
