"""`autoresearch work`: on a GPU host, answer the requests of the spool runner."""

import math
import os
import re
import time
from importlib import metadata
from pathlib import Path
from typing import Annotated

import typer

from harness.base import typed
from harness.base.errors import UsageError
from harness.base.text import say, warn
from harness.base.units import format_count
from harness.runners.precompile import Precompiler
from harness.runners.spool import last_device
from harness.runners.work import Worker
from harness.store.config import parse_option
from harness.store.spool import Spool

_MOST_JOBS = 8
_NVRTC = "nvidia-cuda-nvrtc"


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The spool folder, or a copy of it.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the results here, to be copied into the spool.")
    ] = None,
    until_empty: Annotated[bool, typer.Option("--until-empty", help="End when no request waits.")] = False,
    max_time: Annotated[
        str | None, typer.Option(help="End after 90s or 45m. Unfinished requests go on waiting.")
    ] = None,
    jobs: Annotated[
        str | None, typer.Option(metavar="N", help="Requests in hand at once. Only one has a GPU at a time.")
    ] = None,
    runner: Annotated[str, typer.Option(help="auto, local (the GPUs) or cpu.")] = "auto",
    sandbox: Annotated[str, typer.Option(help="Confine candidates: auto, yes or no.")] = "auto",
    all_scripts: Annotated[
        bool, typer.Option("--all-scripts", help="Also run the scripts that wait for another model of GPU.")
    ] = False,
    compile_only: Annotated[
        bool,
        typer.Option("--compile-only", help="Answer nothing, but put the compiled kernels in the folder."),
    ] = False,
    capability: Annotated[
        str | None,
        typer.Option("--for", metavar="9.0", help="The GPU to compile for. The last host's by default."),
    ] = None,
) -> None:
    """On a GPU host, answer the requests in a spool folder, oldest first."""
    source, began = Spool(folder), time.monotonic()
    if not folder.is_dir():
        raise UsageError(f"There is no folder {folder}. Name the workspace's `spool_dir`, or a copy of it.")
    if not (source.requests.is_dir() or source.results.is_dir()) and any(folder.iterdir()):
        raise UsageError(f"{folder} is not a spool folder: it has other files, and no `requests` folder.")
    kind = typed.one_of("auto", "local", "cpu")(runner).replace("local", "cuda")
    count = parse_option("jobs", jobs) if jobs else min(_MOST_JOBS, max(2, (os.cpu_count() or 1) // 2))
    seconds = parse_option("max_time", max_time) if max_time else math.inf
    results, sandbox = Spool(out or folder), parse_option("sandbox", sandbox)
    if compile_only:
        _warn_of_another_compiler(source)
        compiler = Precompiler(source, results, _capability(source, capability), sandbox, say)
        compiler.work(until_empty, seconds)
        compiled, left = format_count(compiler.compiled, "request"), len(compiler.waiting())
        say(f"Compiled for {compiled} in {time.monotonic() - began:.1f} s. Still to compile: {left}.")
        return
    if capability:
        raise UsageError("--for goes with --compile-only.")
    worker = Worker(source, results, kind, sandbox, say, all_scripts)
    worker.work(count, until_empty, seconds)
    answered, left = format_count(worker.answered, "request"), len(worker.waiting())
    say(f"Answered {answered} in {time.monotonic() - began:.1f} s. Still waiting: {left}.")


def _warn_of_another_compiler(folder: Spool) -> None:
    """The last host's NVRTC is that of its build of torch."""
    host, ours = last_device(folder), next(iter(metadata.distributions(name=_NVRTC)), None)
    if host and ours and (build := re.search(r"\+cu(\d+)(\d)", host.toolchain)):
        theirs = f"{build[1]}.{build[2]}"
        if not ours.version.startswith(f"{theirs}."):
            warn(f"The host has NVRTC {theirs}, and will not use kernels from this machine's {ours.version}.")


def _capability(folder: Spool, given: str | None) -> str:
    if given is None:
        if (device := last_device(folder)) and device.capability:
            return device.capability
        raise UsageError(
            "No GPU has worked on this folder yet. Name its compute capability, as in --for 9.0."
        )
    if not (found := re.fullmatch(r"(?:sm_?)?(\d\d?)\.?(\d)", given.strip().lower())):
        raise UsageError(
            f"--for: `{given}` is not a compute capability. Write 9.0 for an H100, 10.0 for a B200."
        )
    return f"{found[1]}.{found[2]}"
