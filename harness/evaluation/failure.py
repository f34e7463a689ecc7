"""How a case that went wrong travels up to the verdict."""

from harness.results import Argument, Outcome


class Failure(Exception):
    """The fault of the file being run. `arguments` are those of the input, where one is to blame."""

    def __init__(
        self,
        outcome: Outcome,
        message: str,
        shares: dict[str, float] | None = None,
        arguments: dict[str, Argument] | None = None,
    ) -> None:
        super().__init__(message)
        self.outcome = outcome
        self.message = message
        self.shares = shares or {}
        self.arguments = arguments
