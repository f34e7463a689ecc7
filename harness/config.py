"""autoresearch.yaml. Every key is optional, and a flag overrides it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import typed
from harness.errors import UsageError
from harness.goal import Goal, parse_goal
from harness.units import parse_count, parse_duration, plain

CONFIG = "autoresearch.yaml"


@dataclass(frozen=True)
class Config:
    problem: str = "qr_v2"
    package: str = "batched_qr"
    agent: str = "auto"
    runner: str = "auto"
    goal: Goal | None = None
    max_experiments: int | None = None
    max_time: float | None = None
    profile_champions: bool = True
    leaderboard: str = "qr_v2"
    gpu: str = "B200"

    @property
    def header(self) -> str:
        return f"#!POPCORN leaderboard {self.leaderboard}\n#!POPCORN gpu {self.gpu}\n"


def load_config(root: Path) -> Config:
    path = root / CONFIG
    fields = typed.read_fields(typed.load_yaml(path), _PARSERS, path) if path.exists() else {}
    if "/" in fields.get("problem", ""):  # a folder, named from the workspace
        fields["problem"] = str(root.resolve() / Path(fields["problem"]).expanduser())
    return Config(**fields)


def _name(value: Any) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name := typed.text(value)):
        raise UsageError(f"`{name}` is not a name: use letters, digits, `_` and `-`.")
    return name


_PARSERS: dict[str, typed.Parser] = {
    "problem": lambda value: typed.text(value) if "/" in typed.text(value) else plain(_name(value)),
    "package": _name,
    "agent": typed.text,
    "runner": lambda value: plain(_name(value)),
    "goal": lambda value: parse_goal(typed.text(value)),
    "max_experiments": lambda value: parse_count(typed.text(value)),
    "max_time": lambda value: parse_duration(typed.text(value)),
    "profile_champions": typed.flag,
    "leaderboard": _name,
    "gpu": lambda value: _name(value).upper(),
}
