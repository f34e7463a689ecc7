"""`autoresearch run`."""

from typing import Annotated

import typer

from harness.activity import Activity
from harness.agents import make_agent
from harness.budgets import Budget
from harness.commands.shared import RunnerOption, open_lab
from harness.errors import UsageError
from harness.goal import parse_goal
from harness.knobs import find_knobs
from harness.loop import EXHAUSTED, Loop
from harness.units import parse_count, parse_duration
from harness.views import status
from harness.views.text import say
from harness.workspace import Workspace


def command(
    ctx: typer.Context,
    goal: Annotated[str | None, typer.Option(help="1200us, 1.2ms, 10%, 2x, or n=512:2ms.")] = None,
    agent: Annotated[str | None, typer.Option(help="Who proposes changes: tuner.")] = None,
    runner: RunnerOption = None,
    max_experiments: Annotated[str | None, typer.Option(metavar="N", help="End after N experiments.")] = None,
    max_time: Annotated[str | None, typer.Option(help="Start no experiment after 90s, 45m or 14d.")] = None,
) -> None:
    """Run the loop until the goal or a budget is reached. Run again, it resumes."""
    workspace = Workspace(ctx.obj)
    config, state = workspace.config, workspace.state
    wanted = parse_goal(goal) if goal is not None else config.goal
    budget = Budget(
        config.max_experiments if max_experiments is None else parse_count(max_experiments),
        config.max_time if max_time is None else parse_duration(max_time),
    )
    if not (wanted or state.goal or state.unfinished_budget()) and budget == Budget():
        raise UsageError("Say when to end: a goal such as --goal 10%, or a budget such as --max-time 1h.")
    proposer = make_agent(agent or config.agent)
    with open_lab(workspace, "run", runner) as lab:
        say(f"The {proposer.name} works on {config.problem}, measured on {lab.device.name}.")
        if lab.device.kind == "cpu":
            say("No GPU is in use: this tunes the kernel's CPU route, on small cases.")
        if workspace.sources_ahead():
            say("The working sources hold edits. They are kept, and the loop starts from the champion.")
        cause, words = Loop(lab, proposer, Activity(workspace.private).stop_requested).run(wanted, budget)
    say(f"\nThe run ended: {words}.")
    if cause == EXHAUSTED and not find_knobs(workspace.champion_sources()):
        say(
            "The kernel declares no knobs. Mark one like this: BLOCK = 32  # knob: group=tile values=16,32,64"
        )
    say(f"\n{status.render(status.facts(workspace))}\n\nThe log: {workspace.root / 'log.md'}")
