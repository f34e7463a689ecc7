"""Limits on a run. What was spent comes from the journal, so a resumed run keeps its count."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from harness.units import format_duration


@dataclass
class Spent:
    experiments: int = 0
    seconds: float = 0.0


@dataclass(frozen=True)
class Budget:
    max_experiments: int | None = None
    max_seconds: float | None = None

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Budget":
        return cls(**{field.name: data.get(field.name) for field in fields(cls)})

    def exhausted(self, spent: Spent) -> str | None:
        """Which limit was reached, in words, if any."""
        if self.max_experiments is not None and spent.experiments >= self.max_experiments:
            return f"the budget of {self.max_experiments:,} experiments is spent"
        if self.max_seconds is not None and spent.seconds >= self.max_seconds:
            return f"the time budget of {format_duration(self.max_seconds)} is spent"
        return None
