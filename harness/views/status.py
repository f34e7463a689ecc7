"""`status`: the facts as JSON, and the same facts as text."""

import json
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict
from statistics import geometric_mean
from typing import Any

from harness.activity import Activity
from harness.records import Family
from harness.state import State
from harness.units import format_change, format_duration, format_us
from harness.views.text import one_line, say, table
from harness.workspace import Workspace

Facts = dict[str, Any]
_CLEAR = "\x1b[H\x1b[2J"
_WATCH_SECONDS = 1.0
_RECENT = 5
_CHAMPION_KEYS = ("number", "family", "note", "hash", "device", "times")
_RECENT_KEYS = ("number", "family", "note", "verdict", "score", "ratio")


def show(workspace: Workspace, as_json: bool) -> None:
    now = facts(workspace)
    say(json.dumps(now, indent=2) if as_json else render(now))


def watch(workspace: Workspace, as_json: bool) -> None:
    """Show each change, for ever. Only what was appended to the journal is read again."""
    shown = ""
    while True:
        now = facts(workspace)
        if (text := json.dumps(now) if as_json else render(now)) != shown:
            if sys.stdout.isatty() and not as_json:
                print(_CLEAR, end="")
            say(shown := text)
        time.sleep(_WATCH_SECONDS)
        workspace.refresh()


def facts(workspace: Workspace) -> Facts:
    state, doing = workspace.state, Activity(workspace.private).current()
    goal, champion, progress = state.goal, state.champion, state.progress()
    return {
        "workspace": str(workspace.root),
        "device": state.device or None,
        "goal": goal
        and {
            "text": goal.text,
            "cases": state.goal_cases,
            "now_us": progress and progress.now_us,
            "target_us": progress and progress.target_us,
            "reached": bool(progress and progress.reached),
            "progress": str(progress or "not measured yet"),
        },
        "champion": champion
        and {key: getattr(champion, key) for key in _CHAMPION_KEYS} | {"score_us": champion.score},
        "baseline": state.baseline,
        "sources_ahead": workspace.sources_ahead(),
        "families": [family_facts(state, family) for family in state.live],
        "retired": len(state.families) - len(state.live),
        "experiments": len(state.experiments),
        "verdicts": dict(state.verdicts),
        "recent": [{key: getattr(e, key) for key in _RECENT_KEYS} for e in state.experiments[-_RECENT:]],
        "running": doing is not None,
        "in_flight": doing,
        "budget": state.run and state.run.get("budget"),
        "spent": asdict(state.spent),
        "ended": state.outcome and state.outcome.get("reason"),
        "damaged_lines": workspace.journal.damaged_lines,
    }


def family_facts(state: State, family: Family) -> Facts:
    return asdict(family.spec) | {
        "tries": family.tries,
        "promotions": family.promotions,
        "best": family.best and family.best.number,
        "standing": state.standing(family),
        "wins": family.best.wins if family.best else [],
    }


def render(facts: Facts) -> str:
    return "\n".join(_lines(facts))


def family_table(families: list[Facts]) -> str:
    rows = [["family", "role", "tries", "promoted", "best", "idea"]]
    for f in families:
        best = f"#{f['best']} {format_change(f['standing'])}" if f["best"] else "-"
        role, text = (
            (f["role"], f["idea"]) if f["state"] == "live" else (f["state"], f["reason"] or f["idea"])
        )
        rows.append([f["name"], role, str(f["tries"]), str(f["promotions"]), best, one_line(text, 60)])
    return table(rows, "<<>>><")


def _lines(facts: Facts) -> Iterator[str]:
    goal, champion = facts["goal"], facts["champion"]
    yield f"Goal      {one_line(goal['text'])}: {goal['progress']}" if goal else "Goal      none set"
    if champion:
        yield f"Champion  #{champion['number']}, {format_us(champion['score_us'])} on {champion['device']}"
    else:
        yield "Champion  none yet: the first run or try measures the working sources"
    if facts["sources_ahead"]:
        yield "Sources   are ahead of the champion: `autoresearch try` puts the edits to the test"
    yield f"Run       {_activity(facts)}"
    verdicts = ", ".join(f"{count:,} {verdict}" for verdict, count in facts["verdicts"].items())
    yield f"Log       {facts['experiments']:,} experiments" + (f": {verdicts}" if verdicts else "")
    if facts["damaged_lines"]:
        yield f"Journal   damaged lines passed over: {facts['damaged_lines']}"
    if champion:
        yield "\n" + _times(champion["times"], facts["baseline"])
    if facts["families"]:
        yield "\n" + family_table(facts["families"])
    if facts["recent"]:
        rows = [
            [f"#{e['number']}", e["verdict"], format_change(e["ratio"]), e["family"], one_line(e["note"], 60)]
            for e in facts["recent"]
        ]
        yield "\n" + table([["latest", "verdict", "change", "family", "note"], *rows], "<<><<")


def _activity(facts: Facts) -> str:
    spent, limits = facts["spent"], facts["budget"] or {}
    count = f" of {limits['max_experiments']:,}" if limits.get("max_experiments") else ""
    limit = f" of {format_duration(limits['max_seconds'])}" if limits.get("max_seconds") else ""
    usage = f" ({spent['experiments']:,}{count} experiments, {format_duration(spent['seconds'])}{limit})"
    if (doing := facts["in_flight"]) is not None:
        work = ", ".join(filter(None, (doing.get(key) for key in ("family", "note", "phase"))))
        word = "stopping" if doing["stopping"] else "running"
        return f"{word}{usage if doing.get('command') == 'run' else ''}: {one_line(work, 100)}"
    if facts["budget"] is None:
        return "not running"
    return (
        f"ended: {one_line(facts['ended'], 100)}{usage}"
        if facts["ended"]
        else f"cut off{usage}: `run` resumes it"
    )


def _times(times: dict[str, float], baseline: dict[str, float]) -> str:
    items = [(case, us, baseline.get(case)) for case, us in times.items()]
    if times and times.keys() == baseline.keys():
        items.append(("geomean", geometric_mean(times.values()), geometric_mean(baseline.values())))
    rows = [
        [case, format_us(us), format_us(base), f"{base / us:.3g}×" if base else "-"]
        for case, us, base in items
    ]
    return table([["case", "champion", "baseline", "speedup"], *rows], "<>>>")
