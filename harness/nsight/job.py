"""Runs a command as a candidate is run: under a keeper, with a time limit, bounded output and no secrets."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.errors import RunnerError
from harness.evaluation.failure import Failure
from harness.evaluation.processes.child import Child
from harness.evaluation.processes.keeper import keep
from harness.results import Limits


def run_job(
    command: Sequence[str],
    folder: Path,
    environment: Mapping[str, str],
    wrapper: Sequence[str],
    limits: Limits,
) -> tuple[int, str]:
    """The command's exit status, and the end of what it printed."""
    (lifeline, their_lifeline), (channel, their_channel) = socket.socketpair(), socket.socketpair()
    output, their_output = os.pipe()
    child, theirs = Child(lifeline, channel, output), [their_lifeline.detach(), their_channel.detach()]
    try:
        keeper = subprocess.Popen(
            [*wrapper, sys.executable, "-P", "-m", __name__, *map(str, theirs), str(folder), *command],
            stdin=subprocess.DEVNULL,
            stdout=their_output,
            stderr=their_output,
            pass_fds=theirs,
            cwd=folder,
            env=environment,
        )
    finally:
        for descriptor in (*theirs, their_output):
            os.close(descriptor)
    try:
        child.limit(limits.output_bytes, 0)
        status = int(child.receive(limits.load_s + limits.call_s))
    except Failure as failure:
        raise RunnerError(
            f"{Path(command[0]).name} failed: {failure.message}\n{child.output[-1000:]}"
        ) from None
    finally:
        child.close()
        keeper.wait()
    return status, child.output


def _main(lifeline: int, channel: int, folder: Path, command: Sequence[str]) -> None:
    def run() -> None:
        # ncu keeps a lock in the temporary folder, and nsys a socket, whose path must be short.
        status = subprocess.call(command, cwd=folder, env=os.environ | {"TMPDIR": short_temporary})
        os.write(channel, json.dumps({"value": status}).encode() + b"\n")
        os._exit(0)

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as short_temporary:
        keep(socket.socket(fileno=lifeline), folder, run)


if __name__ == "__main__":
    _main(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:])
