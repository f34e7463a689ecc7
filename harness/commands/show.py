"""`autoresearch show`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from harness import patches
from harness.errors import UsageError
from harness.sources import write_sources
from harness.views.experiment import details
from harness.views.text import say
from harness.workspace import Workspace


def command(
    ctx: typer.Context,
    number: Annotated[str, typer.Argument(metavar="N", help="A number, `champion` or `last`.")],
    as_json: Annotated[bool, typer.Option("--json", help="The record and its diff as JSON.")] = False,
    export: Annotated[Path | None, typer.Option(help="Write its sources to this new folder.")] = None,
) -> None:
    """Show an experiment, with its diff against the champion that it was built on."""
    workspace = Workspace(ctx.obj)
    experiment = workspace.experiment(number)
    sources = workspace.snapshots.load(experiment.sources)
    if export:
        if export.exists() and (export.is_file() or any(export.iterdir())):
            raise UsageError(f"{export} is not empty. Name a new folder.")
        write_sources(export, sources)
        say(f"Wrote the sources of experiment {experiment.number} to {export}.")
        return
    diff = patches.diff(workspace.snapshots.load(experiment.base) if experiment.base else {}, sources)
    if as_json:
        say(json.dumps(asdict(experiment) | {"diff": diff}, indent=2))
    else:
        changes = diff.rstrip() if experiment.base else f"New files: {', '.join(sources)}"
        say(f"{details(experiment)}\n\n{changes}")
