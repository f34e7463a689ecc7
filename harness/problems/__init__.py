"""The problems that the harness can evaluate."""

from harness.errors import UsageError
from harness.problems.qr.problem import QRProblem
from harness.protocols import Problem
from harness.results import ProblemSpec


def load_problem(spec: str | ProblemSpec = "qr_v2") -> Problem:
    name = spec if isinstance(spec, str) else spec.name
    if name.strip().lower() != QRProblem.name:
        raise UsageError(f"Unknown problem {name!r}. The built-in one is {QRProblem.name}.")
    return QRProblem()
