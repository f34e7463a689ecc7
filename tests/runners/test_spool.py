"""The spool runner and `work`, with real files and locks. Most tests script the evaluator behind them."""

import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from harness.base.errors import RunnerError, UsageError
from harness.results import Device, Evaluation, ProblemSpec, Request, Script, Step
from harness.runners import make_runner, service
from harness.runners import spool as near
from harness.runners import work as far
from harness.store.config import Config
from harness.store.spool import Spool, names
from harness.store.workspace import Workspace
from tests.conftest import REPOSITORY
from tests.loop.scripted import CPU, GPU, ScriptedRunner
from tests.processes import wait_for

H100 = Device("cuda", "H100", "torch 2.11")


class Host:
    """Stands in for the pool. Each evaluation prints its source, and how many there have been."""

    def __init__(self):
        self.card, self.sources, self.during = H100, [], lambda request, progress: None

    def device(self):
        return self.card

    def evaluate(self, request, progress):
        self.sources.append(request.source)
        number = len(self.sources)
        self.during(request, progress)
        return Evaluation(self.card, output=f"{request.source} {number}")


class Cancelled(Exception):
    pass


@pytest.fixture(autouse=True)
def host(monkeypatch):
    monkeypatch.setattr(service, "_pool", lambda *_: scripted)
    monkeypatch.setattr(near, "POLL_S", 0.01)
    monkeypatch.setattr(near, "_SWEEP_S", 0)
    monkeypatch.setattr(far, "_POLL_S", 0.01)
    return (scripted := Host())


@pytest.fixture
def folder(tmp_path):
    return Spool(tmp_path / "the spool")


@pytest.fixture
def work(command_line, folder):
    return lambda *flags, source=folder.folder, **options: command_line(
        "work", source, "--until-empty", "--sandbox", "no", *flags, **options
    )


@pytest.fixture
def threads():
    with ThreadPoolExecutor(4) as pool:
        yield pool


def opened(folder, target=H100, **settings):
    return closing(
        make_runner("spool", config=Config(spool_dir=str(folder.folder), **settings), target=target)
    )


def ask(runner, source="a"):
    deadline = time.monotonic() + 60

    def bounded(step):
        assert time.monotonic() < deadline

    return runner.evaluate(Request(ProblemSpec(), source), bounded).output


def queue(folder, *sources):
    """Ask, and give up waiting."""

    def cancel(step):
        raise Cancelled

    with opened(folder) as runner:
        for source in sources:
            with pytest.raises(Cancelled):
                runner.evaluate(Request(ProblemSpec(), source), cancel)


def test_a_trip_with_a_copy_of_the_folder_answers_oldest_first(folder, work, host, tmp_path):
    queue(folder, "c", "a", "b")
    shutil.copytree(folder.folder, tmp_path / "carried")
    printed = work("--out", tmp_path / "out", "--jobs", "1", source=tmp_path / "carried")
    assert host.sources == ["c", "a", "b"] and printed.count(" s  passed") == 3
    shutil.copytree(tmp_path / "out", folder.folder, dirs_exist_ok=True)
    assert "Answered 0 requests" in work()
    with opened(folder) as runner:
        assert [ask(runner, source) for source in "abc"] == ["a 2", "b 3", "c 1"]
    assert not names(folder.requests, ".json") + names(folder.results, ".json") + names(folder.tickets)


def test_what_is_asked_twice_is_measured_twice(folder, work, threads):
    with opened(folder) as one, opened(folder) as other:
        asked = [threads.submit(ask, runner) for runner in (one, one, other)]
        wait_for(lambda: len(folder.waiting()) == 3)
        work()
        assert sorted(answer.result() for answer in asked) == ["a 1", "a 2", "a 3"]
        again = threads.submit(ask, one)
        wait_for(folder.waiting)
        work()
        assert again.result() == "a 4"
    queue(folder, "a")
    assert len(folder.waiting()) == 1


ASKER = """
import sys, time
from harness.results import *
from harness.runners import make_runner
from harness.store.config import Config
runner = make_runner("spool", config=Config(spool_dir=sys.argv[1]), target=Device("cuda", "H100"))
print(runner.evaluate(Request(ProblemSpec(), "a")).output, flush=True)
time.sleep(60)
"""


def test_a_kill_before_the_result_or_just_after_it_loses_nothing(folder, work, host):
    command = [sys.executable, "-c", ASKER, folder.folder]
    with subprocess.Popen(command, cwd=REPOSITORY) as asker:
        wait_for(folder.waiting)
        asker.kill()
    work()
    with subprocess.Popen(command, cwd=REPOSITORY, stdout=subprocess.PIPE, text=True) as asker:
        assert asker.stdout.readline() == "a 1\n"
        asker.kill()
    with opened(folder) as runner:
        assert ask(runner) == "a 1" and host.sources == ["a"]


def test_an_interrupt_just_after_the_result_keeps_it(folder, work):
    queue(folder, "a")
    work()
    with pytest.raises(KeyboardInterrupt), opened(folder) as runner:
        ask(runner)
        raise KeyboardInterrupt
    with opened(folder) as runner:
        assert ask(runner) == "a 1"


def test_a_result_that_comes_twice_is_not_used_twice(folder, work, tmp_path, capsys):
    queue(folder, "a")
    work()
    shutil.copytree(folder.folder, tmp_path / "old")
    with opened(folder) as runner:
        assert ask(runner) == "a 1"
    shutil.copytree(tmp_path / "old", folder.folder, dirs_exist_ok=True)
    queue(folder, "a")
    assert "came again" in capsys.readouterr().err
    work()
    with opened(folder) as runner:
        assert ask(runner) == "a 2"


@pytest.mark.parametrize(
    "damage",
    [lambda text: text[: len(text) // 2], lambda text: text.replace("a 1", "a 7"), lambda text: "[]"],
)
def test_a_damaged_result_is_no_verdict_and_the_request_still_waits(folder, work, threads, capsys, damage):
    queue(folder, "a")
    (name,) = folder.waiting()
    work()
    folder.result(name).write_text(damage(folder.result(name).read_text()))
    with opened(folder) as runner:
        answer = threads.submit(ask, runner)
        wait_for(lambda: f"{name}.json is damaged" in capsys.readouterr().err)
        assert folder.waiting() == [name]
        work()
        assert answer.result() == "a 2"


def test_a_damaged_request_is_named_and_its_asker_mends_it(folder, work, host):
    queue(folder, "a", "b")
    folder.request(folder.waiting()[0]).write_bytes(b"\xff\x00")
    (folder.requests / "._litter.json").write_text("")
    printed = work()
    assert "is damaged or half copied" in printed and "Still waiting: 1" in printed and host.sources == ["b"]
    queue(folder, "a")
    assert "Still waiting: 0" in work()


@pytest.mark.parametrize("harm", [lambda path: path.write_text("{"), lambda path: path.unlink()])
def test_a_request_that_is_harmed_while_it_waits_is_written_again(folder, work, threads, harm, capsys):
    with opened(folder) as runner:
        answer = threads.submit(ask, runner)
        wait_for(lambda: "Requests wait" in capsys.readouterr().err)
        whole = (path := folder.request(folder.waiting()[0])).read_text()
        harm(path)
        wait_for(lambda: path.exists() and path.read_text() == whole)
        work()
        assert answer.result() == "a 1"


def test_an_abandoned_request_is_withdrawn_and_its_late_result_still_counts(folder, work, tmp_path):
    queue(folder, "a")
    (name,) = folder.waiting()
    work("--out", tmp_path / "out")
    os.utime(folder.tickets / name, (time.time() - near.ABANDONED_S - 1,) * 2)
    queue(folder, "b")
    assert len(folder.waiting()) == 1 and name not in folder.waiting()
    shutil.copytree(tmp_path / "out", folder.folder, dirs_exist_ok=True)
    with opened(folder) as runner:
        assert ask(runner) == "a 1"


def test_a_run_that_goes_on_withdraws_what_it_cancelled(folder, monkeypatch):
    monkeypatch.setattr(near, "GRACE_S", 0.01)
    queue(folder, "a")
    wait_for(lambda: not folder.waiting(), 20)


def test_requests_overlap_and_the_time_limit_loses_only_those_in_hand(folder, work, host):
    meeting = threading.Barrier(3, timeout=20)

    def during(request, progress):
        meeting.wait()
        while request.source == "slow":
            progress(Step("test"))
            time.sleep(0.01)

    host.during = during
    queue(folder, "slow", "a", "b")
    slow = folder.waiting()[0]
    assert "Answered 2 requests" in work("--jobs", "3", "--max-time", "1.5s")
    assert folder.waiting() == [slow]


def test_a_failure_of_the_host_is_tried_again_there_and_then_reported(folder, work, host):
    host.during = lambda request, progress: 1 / (request.source == "a" and len(host.sources) - 1)
    queue(folder, "a", "b")
    work("--jobs", "1")
    with opened(folder) as runner:
        assert ask(runner) == "a 2"
        with pytest.raises(RunnerError, match="ZeroDivisionError"):
            ask(runner, "b")


def test_work_refuses_another_version(folder, work, host, monkeypatch):
    queue(folder, "a")
    monkeypatch.setattr(service, "VERSION", 0)
    assert "this is version 0" in work() and not host.sources
    with opened(folder) as runner, pytest.raises(UsageError, match="same qr-autoresearch at both ends"):
        ask(runner)


def test_a_request_waits_for_its_own_model_of_gpu(folder, work, host, capsys):
    queue(folder, "a")
    host.card = replace(H100, name="H200")
    assert "it is for H100, and this host has H200" in work() and not host.sources
    queue(folder, "a")
    assert "spool_device: H200" in capsys.readouterr().err
    with opened(folder, spool_device="H200") as runner:
        assert runner.device() == host.card


def test_another_gpu_runs_a_script_only_when_told_to_and_never_a_verdict(folder, work, host, threads):
    queue(folder, "verdict")
    with opened(folder) as runner:
        script = Request(ProblemSpec(), "script", script=Script({"a.py": ""}, "a.py"))
        asked = threads.submit(runner.evaluate, script)
        wait_for(lambda: len(folder.waiting()) == 2)
        host.card = CPU
        assert "Still waiting: 2" in work("--all-scripts")
        host.card = replace(H100, name="H200")
        assert "Still waiting: 2" in work()
        assert "Still waiting: 1" in work("--all-scripts")
        assert asked.result().device == host.card and host.sources == ["script"]


def test_a_program_that_names_no_target_asks_for_the_device_once(folder, work, threads):
    with opened(folder, target=None) as runner:
        device = threads.submit(runner.device)
        wait_for(folder.waiting)
        work()
        assert device.result() == H100
    for target in (None, Device("cpu", "Xeon"), Device("cuda", "H100")):
        with opened(folder, target) as runner:
            assert runner.device() == H100


@pytest.mark.parametrize(("device", "trips"), [(GPU, 1), (CPU, 2)])
def test_a_new_workspace_sends_real_work_on_its_first_trip(
    command_line, root, threads, monkeypatch, device, trips
):
    """It takes the host for a GPU. A host without one costs a second trip."""
    host, folder = ScriptedRunner(device), Spool(root / ".autoresearch/spool")
    out = Spool(root.parent / "out")
    monkeypatch.setattr(service, "_pool", lambda *_: host)

    def travel():
        for _ in range(trips):
            wait_for(folder.waiting)
            asked = folder.waiting()
            far.Worker(folder, out, "auto", "no", print).work(1, until_empty=True)
            shutil.copytree(out.folder, folder.folder, dirs_exist_ok=True)
            wait_for(lambda: not set(asked) & set(folder.waiting()))  # noqa: B023

    travelled = threads.submit(travel)
    command_line("run", "--runner", "spool", "--agent", "tuner", "--max-experiments", 0)
    travelled.result()
    state = Workspace(root).state
    assert len(host.requests) == 1 and not folder.waiting()
    assert state.device == state.champion.device == device.name


def test_work_names_a_folder_that_is_no_spool(work, root):
    assert "no folder" in work(source=root / "missing", code=2)
    assert "not a spool folder" in work(source=root, code=2)
