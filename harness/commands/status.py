"""`autoresearch status`."""

import json
import sys
import time
from contextlib import suppress
from typing import Annotated

import typer

from harness.views import status
from harness.views.text import say
from harness.workspace import Workspace

_CLEAR = "\x1b[H\x1b[2J"
_WATCH_SECONDS = 1.0


def command(
    ctx: typer.Context,
    watch: Annotated[bool, typer.Option("--watch", help="Show each change until Ctrl-C.")] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="One JSON object; with --watch, one a line.")
    ] = False,
) -> None:
    """Show the goal, the champion, the beam and the work in flight."""
    workspace, shown = Workspace(ctx.obj), None
    with suppress(KeyboardInterrupt):
        while True:
            if (facts := status.facts(workspace)) != shown:
                if watch and not as_json and sys.stdout.isatty():
                    print(_CLEAR, end="")
                say(json.dumps(facts, indent=None if watch else 2) if as_json else status.render(facts))
                shown = facts
            if not watch:
                return
            time.sleep(_WATCH_SECONDS)
            workspace.refresh()
