"""Shows long work: a live line on a terminal, and elsewhere a plain line now and then."""

import sys
import time
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from harness.activity import Activity
from harness.records import Experiment
from harness.results import Step
from harness.views import experiment as view
from harness.views.text import one_line, say, warn

_QUIET_SECONDS = 10  # between progress lines in a log


class Terminal:
    """An `Observer` that also tells `activity`, if given, what is in flight."""

    def __init__(self, activity: Activity | None = None, per_case: bool = False) -> None:
        self.activity, self.per_case = activity, per_case
        self._title = ""
        self._spoke = time.monotonic()
        self._spinner = Spinner("dots")
        self._live = Live(
            self._spinner, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
        )

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def begin(self, family: str, what: str) -> None:
        self._title = one_line(f"{family}: {what}" if family else what, 70)
        if self.activity:
            self.activity.update(family=family, note=one_line(what, 200), phase="")
        self._show(self._title)

    def step(self, step: Step) -> None:
        if self.activity:
            self.activity.update(phase=step.phase)
        count = f" {min(step.done + 1, step.total)}/{step.total}" if step.total else ""
        self._show(one_line(f"{self._title} | {step.phase}{count} {step.case}"))

    def finish(self, experiment: Experiment) -> None:
        self.tell(view.summary(experiment))
        if self.per_case:
            self.tell(view.measurements(experiment) + "\n")

    def tell(self, message: str) -> None:
        self._spoke = time.monotonic()
        say(message)

    def _show(self, line: str) -> None:
        if self._live.is_started:
            self._spinner.update(text=Text(line))
        elif time.monotonic() - self._spoke > _QUIET_SECONDS:
            self._spoke = time.monotonic()
            warn(f"... {line}")
