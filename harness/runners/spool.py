"""Evaluating on a host with no network: a request waits as a file until `autoresearch work` answers it."""

import hashlib
import json
import math
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from harness.base.errors import StartAgain
from harness.base.files import is_locked, try_lock
from harness.base.text import warn
from harness.results import Device, Step, from_json
from harness.runners import carried
from harness.runners.remote import Message, Waiting
from harness.store import spool
from harness.store.spool import ANY_GPU, DEVICE, Damaged, Spool

POLL_S = 0.25
GRACE_S = 30.0  # a caller that lives so long after a result has recorded it, and after a cancel has moved on
ABANDONED_S = 15 * 60.0  # with nobody waiting, after which a request is withdrawn
FORGOTTEN_S = 30 * 86400.0
_SWEEP_S = 5.0


def expected_device(folder: Path, target: Device | None, named: str = "") -> Device | None:
    """The host's device, as far as it is known without a trip. `target` is the workspace's."""
    seen = last_device(Spool(folder))
    if named:
        target = target if target and target.name == named else Device("cuda", named)
    elif target and target.kind == "cpu":
        target = Device("cuda", ANY_GPU)
    return seen if target is None or (seen and target.name in (seen.name, ANY_GPU)) else target


def last_device(folder: Spool) -> Device | None:
    with suppress(Damaged):
        if found := spool.read(folder.result(DEVICE)):
            return from_json(Device, found)
    return None


class SpoolTransport:
    """A request belongs to whoever has its ticket locked. An equal request adopts one that nobody has."""

    name = "spool"

    def __init__(self, folder: Path) -> None:
        self._spool = Spool(folder)
        self._lock = threading.RLock()
        self._held: dict[str, ExitStack] = {}
        self._delivered: set[str] = set()
        self._told: set[str] = set()
        self._swept = self._cancelled = -math.inf

    def call(self, order: Message, seconds: float, waiting: Waiting) -> Message:
        """A trip may take days, so only the host keeps the time limit."""
        name = self._take_ticket(order)
        try:
            answer = self._await(name, order, waiting)
        except BaseException:
            self._cancelled = time.monotonic()
            self._release(name)
            _later(self._withdraw, name)  # unless this process is ending, and the next one may adopt it
            raise
        self._delivered.add(name)
        _later(self._use_up, name)
        return answer

    def close(self) -> None:
        """After an interrupt, the latest results may not be recorded yet, so they stay for the next start."""
        interrupted = not isinstance(sys.exception(), Exception | None)
        settle = (
            self._release if interrupted or time.monotonic() - self._cancelled < GRACE_S else self._use_up
        )
        for name in list(self._delivered):
            settle(name)

    def _take_ticket(self, order: Message) -> str:
        key, before_first_trip = _key(order), _key(order | {"device": ANY_GPU})
        with self._lock:
            for name in spool.names(self._spool.tickets):
                if name.endswith((key, before_first_trip)) and self._hold(name):
                    return name
            while not self._hold(name := spool.new_name(key)):
                pass
            return name

    def _hold(self, name: str) -> bool:
        with ExitStack() as stack:
            if name in self._held or not stack.enter_context(try_lock(self._spool.tickets / name, 0.05)):
                return False
            if self._spool.is_used(name):
                return False
            self._held[name] = stack.pop_all()
            return True

    def _await(self, name: str, order: Message, waiting: Waiting) -> Message:
        request, written, damaged_looks = self._spool.request(name), None, 0
        while True:
            (self._spool.tickets / name).touch()
            try:
                answer, damaged_looks = spool.read(self._spool.result(name)), 0
            except Damaged as error:
                answer, damaged_looks = None, damaged_looks + 1
                if damaged_looks > 4:  # a copy may be under way
                    self._tell(f"{error} That is no verdict. Copy it again, or the next `work` answers anew.")
            if answer is None:
                if written is None or written != _changed(request):  # so a damaged file is mended
                    spool.write(request, order)
                    written = _changed(request)
                self._tell(f"Requests wait for `autoresearch work {self._spool.folder}` on the GPU host.")
            elif order["device"] == ANY_GPU and "value" in answer:
                spool.write(
                    self._spool.result(DEVICE), answer["value"]["device"]
                )  # in case it is still to come
            if answer is None or order["device"] == ANY_GPU:
                self._check_host(name, order["device"])
            self._sweep()
            waiting(Step("waiting for `work`"))
            if answer is not None:
                return answer
            time.sleep(POLL_S)

    def _check_host(self, name: str, wanted: str) -> None:
        if wanted and (seen := last_device(self._spool)) and seen.name != wanted:
            if wanted == ANY_GPU:
                self._spool.request(name).unlink(missing_ok=True)  # a result stays, to be adopted
                raise StartAgain(f"The spool's host has {seen.name}. The command starts again with that.")
            self._tell(
                f"The latest `work` ran on {seen.name}, and these requests wait for {wanted}. "
                f"To move the workspace there, set `spool_device: {seen.name}` and start again."
            )

    def _sweep(self) -> None:
        """Withdraw what nobody waits for, and clear away what came twice."""
        with self._lock:
            if time.monotonic() - self._swept < _SWEEP_S:
                return
            self._swept, folder = time.monotonic(), self._spool
            for name in spool.names(folder.results, ".json"):
                if folder.is_used(name):
                    self._tell(f"{folder.result(name)} came again after it was used, and is passed over.")
            for name in {*spool.names(folder.tickets), *spool.names(folder.results, ".json")}:
                idle = _idle(
                    folder.tickets / name if (folder.tickets / name).exists() else folder.result(name)
                )
                if folder.is_used(name) or idle > FORGOTTEN_S:
                    self._remove(name)
                elif idle > ABANDONED_S:
                    self._withdraw(name)
            carried.remove_unlisted(folder)
            for name in spool.names(folder.used):
                if spool.age(name) > FORGOTTEN_S:
                    (folder.used / name).unlink(missing_ok=True)

    def _withdraw(self, name: str) -> None:
        """The ticket stays, so a result that is already on its way can still be adopted."""
        if not is_locked(self._spool.tickets / name):
            self._spool.request(name).unlink(missing_ok=True)

    def _use_up(self, name: str) -> None:
        with self._lock:
            if name in self._delivered:
                self._spool.used.mkdir(exist_ok=True)
                (self._spool.used / name).touch()
                self._remove(name)
                self._release(name)

    def _remove(self, name: str) -> None:
        folder = self._spool
        for path in (
            folder.request(name),
            folder.result(name),
            folder.kernel_list(name),
            folder.tickets / name,
        ):
            path.unlink(missing_ok=True)

    def _release(self, name: str) -> None:
        with self._lock:
            self._delivered.discard(name)
            self._held.pop(name, ExitStack()).close()

    def _tell(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            warn(message)


def _key(order: Message) -> str:
    return hashlib.sha256(json.dumps(order, sort_keys=True).encode()).hexdigest()[:16]


def _changed(path: Path) -> tuple[int, int] | None:
    with suppress(FileNotFoundError):
        return (status := path.stat()).st_ctime_ns, status.st_size
    return None


def _idle(path: Path) -> float:
    with suppress(FileNotFoundError):
        return time.time() - path.stat().st_mtime
    return 0.0


def _later(action: Callable[[str], None], name: str) -> None:
    def act() -> None:
        with suppress(OSError):  # the folder may be gone
            action(name)

    timer = threading.Timer(GRACE_S, act)
    timer.daemon = True
    timer.start()
