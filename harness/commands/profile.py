"""`autoresearch profile`."""

from pathlib import Path
from typing import Annotated

import typer

from harness.commands.shared import CasesOption, RunnerOption, open_runner
from harness.evaluation.plan import select_cases
from harness.problems import load_problem
from harness.profiling import profile
from harness.sources import read_text
from harness.views.profile import text_digest
from harness.views.progress import Terminal
from harness.views.text import say
from harness.workspace import Workspace


def command(
    ctx: typer.Context,
    what: Annotated[
        str, typer.Argument(help="`champion`, `working`, an experiment's number or a file.")
    ] = "champion",
    cases: CasesOption = None,
    runner: RunnerOption = None,
) -> None:
    """Show where the time goes: kernels, launches and idle gaps. The digest is kept in profiles/."""
    workspace = Workspace(ctx.obj)
    source, problem = _source(workspace, what), load_problem(workspace.config.problem)
    with open_runner(workspace, runner) as opened, Terminal() as terminal:
        terminal.begin("", f"profiling {what}")
        chosen = select_cases(problem, problem.benchmarks(opened.device().kind), cases or ())
        evaluation, path = profile(workspace, opened, source, chosen, terminal.step)
    say(text_digest(evaluation))
    say(f"\nKept as {path}" if path else f"\nNot kept: this workspace's device is {workspace.state.device}.")


def _source(workspace: Workspace, what: str) -> str:
    if what == "champion":
        return workspace.pack(workspace.champion_sources())
    if what == "working":
        return workspace.pack(workspace.working_sources())
    if what == "last" or what.removeprefix("#").isdecimal():
        return workspace.pack(workspace.snapshots.load(workspace.experiment(what).sources))
    return read_text(Path(what))
