"""Calls a candidate's library, in the candidate's process. Its results are judged elsewhere."""

import contextlib
import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from harness.problems.qr.library.cases import EXPORTS, dimensions, library_cases


class Caller:
    def __init__(self, package: str, kind: str) -> None:
        self._settings = _settings()
        self._library = importlib.import_module(package)
        if missing := [name for name in EXPORTS if not hasattr(self._library, name)]:
            raise ImportError(f"{package}/__init__.py must export {' and '.join(missing)}")
        for case in library_cases(kind) if kind == "cuda" else ():
            with contextlib.suppress(Exception):  # this only compiles, and the case itself will report
                self._function(case.args)(torch.ones(dimensions(case.args["shape"]), device=kind))

    def __call__(self, data: tuple[Tensor, dict[str, Any]]) -> tuple[Any, Any]:
        """The results of the same call, made twice."""
        a, args = data
        function = self._function(args)
        results = function(a), _replayed(function, a) if args.get("under") == "graph" else function(a)
        if changed := [name for name, value in _settings().items() if value != self._settings[name]]:
            raise RuntimeError(f"the library changed torch's global setting of {' and '.join(changed)}")
        return results

    def _function(self, args: dict[str, Any]) -> Callable[[Tensor], Any]:
        options = {key: args[key] for key in ("mode", "accuracy") if key in args}
        return functools.partial(getattr(self._library, args["function"]), **options)


def _replayed(function: Callable[[Tensor], Any], a: Tensor) -> tuple[Tensor, ...]:
    """A call that ignores the caller's stream, or asks the host about the data, cannot be captured."""
    graph, placeholder = torch.cuda.CUDAGraph(), torch.ones_like(a)
    with torch.cuda.graph(graph):
        results = function(placeholder)
    placeholder.copy_(a)
    graph.replay()
    copies = tuple(result.clone() for result in results)
    torch.cuda.synchronize()
    return copies


def _settings() -> dict[str, Any]:
    return {
        "matmul precision": torch.backends.cuda.matmul.fp32_precision,
        "the default dtype": torch.get_default_dtype(),
        "gradient mode": torch.is_grad_enabled(),
        "threads": torch.get_num_threads(),
    }
