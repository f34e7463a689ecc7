"""`autoresearch [-C WORKSPACE] COMMAND`. Each command is a module of `harness.commands`."""

import errno
import importlib
import io
import os
import signal
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import typer

from harness.errors import HarnessError
from harness.views.text import warn

# A module's `command` is a function, or a Typer of subcommands.
COMMANDS = {
    "run": "run",
    "status": "status",
    "stop": "stop",
    "init": "init",
    "doctor": "doctor",
    "eval": "eval",
    "family": "family",
    "try": "try_",
    "profile": "profile",
    "show": "show",
    "restore": "restore",
    "pack": "pack",
}


def _options(
    ctx: typer.Context,
    workspace: Annotated[Path, typer.Option("-C", "--workspace", help="The workspace's folder.")] = Path(),
) -> None:
    """Improve a GPU kernel in a loop: propose, test, time, profile, log."""
    ctx.obj = workspace


def build(names: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback(context_settings={"help_option_names": ["-h", "--help"]})(_options)
    for name in names:
        command = importlib.import_module(f"harness.commands.{COMMANDS[name]}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    for output in (sys.stdout, sys.stderr):
        if isinstance(output, io.TextIOWrapper):
            output.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind, so that runners are closed
    # Only the command that was asked for is imported, so that `status` answers at once.
    asked = arguments[2:3] if arguments[:1] in (["-C"], ["--workspace"]) else arguments[:1]
    try:
        build([name for name in asked if name in COMMANDS] or COMMANDS)(arguments, prog_name="autoresearch")
    except HarnessError as error:
        warn(str(error))
        sys.exit(error.exit_code)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = " Free some space and run again: every finished experiment is kept." if full else ""
        where = f": {os.fsdecode(error.filename)}" if isinstance(error.filename, str | bytes) else ""
        warn(f"{error.strerror or error}{where}.{remedy}")
        sys.exit(2)
