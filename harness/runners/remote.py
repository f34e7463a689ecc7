"""The near end of a remote runner. The runners differ only in how an order reaches `service.serve`."""

import threading
from collections.abc import Callable
from typing import Any, Protocol

from harness.base.errors import RunnerError, UsageError
from harness.protocols import Progress
from harness.results import Device, Evaluation, Request, Step, from_json, to_json
from harness.runners.service import VERSION

Message = dict[str, Any]
Waiting = Callable[[str | Step], None]  # told what a call waits for, or the far end's own step
_DEEP_RUNS = 3  # of a profiler, for each case


class Transport(Protocol):
    name: str

    def call(self, order: Message, seconds: float, waiting: Waiting) -> Message:
        """`serve(order)`, which needs at most `seconds`. `waiting` may raise to cancel it."""

    def close(self) -> None: ...


class RemoteRunner:
    """`kind`, `cache` and `sandbox` are settings of the far end. A known `device` saves asking for it."""

    def __init__(
        self,
        transport: Transport,
        kind: str,
        cache: str = "",
        *,
        sandbox: str = "",
        device: Device | None = None,
    ) -> None:
        self._transport, self._device = transport, device
        self._settings = {"version": VERSION, "kind": kind, "cache": cache}
        self._settings |= {"sandbox": sandbox} if sandbox else {}
        self._lock = threading.Lock()

    def device(self) -> Device:
        with self._lock:
            self._device = self._device or from_json(Device, self._ask(None, "", 0.0, None))
            return self._device

    def evaluate(self, request: Request, progress: Progress | None = None) -> Evaluation:
        expected, limits = self.device().name, request.limits
        deep_s = _DEEP_RUNS * len(request.profile) * (limits.load_s + limits.call_s) if request.tool else 0
        answer = self._ask(_without_defaults(request), expected, limits.total_s + deep_s, progress)
        evaluation = from_json(Evaluation, answer)
        if evaluation.device.name != expected and not request.script:  # no verdict rests on a script
            raise RunnerError(
                f"{self._transport.name} ran this on {evaluation.device.name}, and the rest on {expected}. "
                "Times compare only on one model of GPU, so offer the runner no other."
            )
        return evaluation

    def close(self) -> None:
        self._transport.close()

    def _ask(self, request: Message | None, device: str, seconds: float, progress: Progress | None) -> Any:
        def waiting(what: str | Step) -> None:
            if progress:
                progress(what if isinstance(what, Step) else Step(self._transport.name.lower(), case=what))

        order = self._settings | {"device": device, "request": request}
        return unwrap(self._transport.call(order, seconds, waiting), self._transport.name)


def unwrap(answer: Message, where: str) -> Any:
    if "error" in answer:
        raise (UsageError if answer["final"] else RunnerError)(f"On {where}: {answer['error']}")
    return answer["value"]


def _without_defaults(request: Request) -> Message:
    """So that a request is still the same when `Request` has gained a field that it does not use."""
    defaults = to_json(Request(request.problem, request.source))
    fields = to_json(request).items()
    return {key: value for key, value in fields if key in ("problem", "source") or value != defaults[key]}
