"""The agents that propose changes. An agent never measures, judges or writes the journal."""

from harness import typed
from harness.agents.protocol import Agent
from harness.agents.tuner import Tuner
from harness.errors import UsageError

AGENTS = ("auto", "tuner")


def make_agent(name: str) -> Agent:
    if name.strip().lower() not in AGENTS:
        raise UsageError(f"Unknown agent `{name}`. {typed.suggest(name.lower(), AGENTS)}")
    return Tuner()
