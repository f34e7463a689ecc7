"""The far end of the spool runner: answers a folder's requests with one warm evaluator."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from harness.base.errors import UsageError
from harness.base.files import is_locked, try_lock
from harness.base.text import one_line
from harness.base.units import format_count
from harness.evaluation.processes.environment import default_cache
from harness.results import Request, Step, from_json
from harness.runners import carried, service
from harness.runners.remote import Message, unwrap
from harness.store import spool
from harness.store.spool import ANY_GPU, DEVICE, Damaged, Spool

_POLL_S = 0.25


class Worker:
    """Reads `source` and writes `out`, which may be one folder. Several workers may share them."""

    def __init__(
        self,
        source: Spool,
        out: Spool,
        kind: str,
        sandbox: str,
        tell: Callable[[str], None],
        all_scripts: bool = False,
    ) -> None:
        self._source, self._out, self._tell, self._all_scripts = source, out, tell, all_scripts
        self._host = {"kind": kind, "cache": "", "sandbox": sandbox}
        self._device, self._names = "", {""}  # and those by which a request may ask for it
        self._in_hand: dict[str, threading.Thread] = {}
        self._passed_over: dict[str, float] = {}  # when each such file was last changed
        self._wake, self._ended = threading.Event(), threading.Event()
        self._error: OSError | None = None
        self.answered = 0

    def work(self, jobs: int, until_empty: bool, max_time: float = math.inf) -> None:
        deadline = time.monotonic() + max_time
        self._out.results.mkdir(parents=True, exist_ok=True)
        try:
            device = unwrap(service.serve(self._host | {"request": None}), "this host")
            spool.write(self._out.result(DEVICE), device)
            self._device = device["name"]
            self._names |= {self._device, ANY_GPU} if device["kind"] == "cuda" else {self._device}
            self._tell(f"On {self._device}, {format_count(len(self.waiting()), 'request')} to answer.")
            while time.monotonic() < deadline:
                self._wake.clear()
                self._start(jobs)
                if self._error:
                    raise self._error
                if until_empty and not self._in_hand:
                    break
                self._wake.wait(_POLL_S)
        finally:
            self._ended.set()
            service.release()

    def waiting(self) -> list[str]:
        return [name for name in self._source.waiting() if not self._out.is_answered(name)]

    def _start(self, jobs: int) -> None:
        self._in_hand = {name: thread for name, thread in self._in_hand.items() if thread.is_alive()}
        for name in self.waiting() if len(self._in_hand) < jobs else ():
            if len(self._in_hand) < jobs and name not in self._in_hand and (order := self._read(name)):
                self._in_hand[name] = threading.Thread(target=self._take, args=(name, order), daemon=True)
                self._in_hand[name].start()

    def _read(self, name: str) -> Message | None:
        """The order, if it is whole, is for this device, and no other worker has it."""
        path = self._source.request(name)
        with suppress(FileNotFoundError):
            if self._passed_over.get(name) == (changed := path.stat().st_ctime):
                return None
            try:
                order = spool.read(path)
                if order and not self._is_for_this_host(order):
                    wanted = "a GPU" if order["device"] == ANY_GPU else order["device"]
                    raise UsageError(f"it is for {wanted}, and this host has {self._device}.")
            except (Damaged, UsageError) as error:
                self._passed_over[name] = changed
                self._tell(f"{name}  left waiting: {one_line(str(error))}")
                return None
            return None if is_locked(self._out.folder / "working" / name) else order
        return None

    def _is_for_this_host(self, order: Message) -> bool:
        may_stand_in = self._all_scripts and ANY_GPU in self._names
        is_script = "script" in (order.get("request") or {})
        return order.get("device", "") in self._names or (may_stand_in and is_script)

    def _take(self, name: str, order: Message) -> None:
        began, claim = time.monotonic(), self._out.folder / "working" / name
        try:
            with try_lock(claim) as held:
                if held and not self._out.is_answered(name):
                    brought = self._unpack(name, order)
                    answer = self._answer(order)
                    spool.write(self._out.result(name), answer)
                    self.answered += 1
                    self._tell(f"{name}  {time.monotonic() - began:5.1f} s  {_summary(answer)}{brought}")
                    claim.unlink(missing_ok=True)
        except OSError as error:
            self._error = error
        except service.Cancelled:
            pass  # the request stays in the folder
        finally:
            self._wake.set()

    def _unpack(self, name: str, order: Message) -> str:
        if not (order.get("version") == service.VERSION and carried.read_list(self._source, name)):
            return ""
        request = from_json(Request, order["request"])
        count = carried.unpack(self._source, name, request, default_cache().resolve())
        return f", with {format_count(count, 'kernel')} compiled ahead" if count else ""

    def _answer(self, order: Message) -> Message:
        """A failure of the host is tried once more here, which is far cheaper than another trip."""

        def go_on(step: Step | None = None) -> None:
            if self._ended.is_set():
                raise service.Cancelled

        strict = {"sandbox": "yes"} if order.get("sandbox") == "yes" else {}
        for _ in range(2):
            answer = service.serve(order | self._host | strict, go_on)
            go_on()  # an interrupt also reaches the candidate, and that is no verdict on it
            if answer.get("final", True):
                break
        return answer


def _summary(answer: Message) -> str:
    if "error" in answer:
        return f"no verdict: {one_line(answer['error'], 300)}"
    value = answer["value"]
    phases = ", ".join(f"{phase} {s:.1f}" for phase, s in value.get("seconds", {}).items() if s >= 0.05)
    return f"{value['outcome']} ({phases})" if "outcome" in value else "told the device"
