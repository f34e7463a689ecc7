"""Running someone's own script on the device, with a candidate's containment and limits."""

import re
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import PurePosixPath

from harness.base.errors import UsageError
from harness.evaluation.caches import file_cache
from harness.evaluation.failure import Failure
from harness.evaluation.processes.child import Child
from harness.evaluation.processes.compilers import COMPILERS
from harness.evaluation.programs import NO_GPU, Programs
from harness.results import Evaluation, Outcome, Script

_PREPARE = re.compile(r"^def prepare\(", re.MULTILINE)
_LAST_WORDS = 400  # characters


def has_prepare(script: Script) -> bool:
    return bool(_PREPARE.search(script.files.get(script.name, "")))


def owner_of(script: Script) -> str:
    """The text that names the script's caches."""
    return repr(sorted(script.files.items()))


class ScriptRun:
    """`prepare()` and the script run in two processes, which share a folder and caches."""

    def __init__(self, programs: Programs, script: Script, earlier: Sequence[str]) -> None:
        for name in script.files:
            if (path := PurePosixPath(name)).is_absolute() or ".." in path.parts or not path.parts:
                raise UsageError(f"A script's files must lie in its folder, and {name!r} does not.")
        if script.name not in script.files:
            raise UsageError(f"The script {script.name!r} is not among the files that came with it.")
        self._programs, self._script, self._earlier = programs, script, earlier
        self._order = {"name": script.name, "arguments": list(script.args)}
        self._printed = ""
        self._status: int | None = None
        self._seconds: dict[str, float] = {}

    def run(self, card: Callable[[], AbstractContextManager[object]]) -> Evaluation:
        bench, outcome, message = self._programs.bench, Outcome.PASSED, ""
        with self._folder() as folder:
            try:
                if has_prepare(self._script):
                    self._timed("compile", lambda: self._prepare(folder))
                with card():
                    self._timed("script", lambda: self._main(folder))
            except Failure as failure:
                outcome, message = failure.outcome, failure.message
        return Evaluation(
            bench.device,
            outcome,
            message,
            output=self._printed,
            seconds=self._seconds,
            exit_status=self._status,
        )

    def prepare(self) -> None:
        """Only `prepare()`, for what it leaves in the caches. A failure ends with its last words."""
        with self._folder() as folder:
            try:
                self._timed("compile", lambda: self._prepare(folder))
            except Failure as failure:
                raise Failure(failure.outcome, f"{failure.message}. {self._printed[-_LAST_WORDS:]}") from None

    def _folder(self) -> AbstractContextManager[str]:
        own = file_cache(self._programs.bench.cache, owner_of(self._script))
        own.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(dir=own, ignore_cleanup_errors=True)

    def _timed(self, phase: str, job: Callable[[], None]) -> None:
        began = time.monotonic()
        try:
            self._programs.side_by_side(phase, job)
        finally:
            self._seconds[phase] = time.monotonic() - began

    def _prepare(self, folder: str) -> None:
        def call(child: Child) -> object:
            return self._programs.compile(child, "prepare_script", **self._order)

        with self._programs.holding(COMPILERS.slots):
            self._process("prepare()", folder, NO_GPU, call)

    def _main(self, folder: str) -> None:
        seconds = min(self._script.seconds, self._programs.request.limits.total_s)
        self._process(
            "the script", folder, {}, lambda child: child.call("run_script", seconds, **self._order)
        )

    def _process(
        self, what: str, folder: str, variables: Mapping[str, str], call: Callable[[Child], object]
    ) -> None:
        files = self._script.files
        with self._programs.started(owner_of(self._script), files, self._earlier, variables, folder) as child:
            try:
                answer = call(child)
                self._status = answer if isinstance(answer, int) else 1
            except Failure as failure:
                self._status = child.status
                if failure.outcome is not Outcome.EXITED:
                    raise Failure(failure.outcome, f"{what} was ended: {failure.message}") from None
            finally:
                child.close()
                self._printed += child.output
        if self._status:
            raise Failure(Outcome.EXITED, f"{what} exited with status {self._status}")
