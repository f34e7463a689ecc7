"""The places where a file can be evaluated."""

from collections.abc import Sequence
from pathlib import Path

from harness.errors import UsageError
from harness.protocols import Runner

RUNNERS = ("auto", "local", "cpu")


def make_runner(name: str = "auto", *, cache: Path | None = None, wrapper: Sequence[str] = ()) -> Runner:
    """`local` is this machine's GPU, `cpu` its processor, and `auto` the GPU if there is one.

    `cache` holds compiled code across candidates. `wrapper` is a command to put in front of the
    process from which candidates are forked; it must pass descriptors on, and let `cache` be written.
    Nothing starts until the runner is first used.
    """
    from harness.runners.local import LocalRunner

    kinds = {"auto": "auto", "local": "cuda", "cpu": "cpu"}
    kind = kinds.get(name.strip().lower())
    if kind is None:
        raise UsageError(f"Unknown runner {name!r}. Choose one of {', '.join(RUNNERS)}.")
    return LocalRunner(kind, cache=cache, wrapper=wrapper)
