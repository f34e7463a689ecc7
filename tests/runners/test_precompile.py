"""`work --compile-only`, and the kernels that it sends along. The real evaluator runs at both ends."""

import os
import shutil
from contextlib import suppress

import pytest

from harness.evaluation.caches import file_cache
from harness.results import Device, Request, Script, to_json
from harness.runners import carried, service
from harness.store import spool
from harness.store.spool import Spool
from tests.runners.requests import PROBLEM, request
from tests.runners.test_spool import Cancelled, opened

KERNEL = """
from kernel_runtime.cache import cached_code
def kernel():
    target = os.environ.get("TORCH_CUDA_ARCH_LIST", "the host")
    return cached_code("one name for all", lambda: f"{NAME} for {target}".encode(), "").decode()
if __name__ == "__main__":
    kernel()
"""


def candidate(name):
    return request("print(kernel())", top=f"NAME = {name!r}{KERNEL}", whole_output=True)


def queue(folder, *requests):
    def cancel(step):
        raise Cancelled

    with opened(folder, Device("cpu", ""), sandbox="no") as runner:
        for asked in requests:
            with suppress(Cancelled):
                runner.evaluate(asked, cancel)


def test_the_host_uses_the_kernels_that_each_file_compiled_ahead(command_line, tmp_path, monkeypatch):
    def work(machine, *flags):
        monkeypatch.setenv("AUTORESEARCH_CACHE", str(tmp_path / machine))
        return command_line("work", folder.folder, "--until-empty", *flags)

    monkeypatch.setattr(service, "_pools", {})
    monkeypatch.setattr("harness.runners.spool.GRACE_S", 600)  # after which the queued requests are withdrawn
    (folder := Spool(tmp_path / "spool")).requests.mkdir(parents=True)
    work("host", "--runner", "cpu", "--sandbox", "no")
    text = f"import os\nNAME = 'script'{KERNEL}    print(kernel())\ndef prepare():\n    kernel()\n"
    requests = (
        candidate("a"),
        candidate("b"),
        Request(PROBLEM.spec, "", script=Script({"s.py": text}, "s.py")),
    )
    queue(folder, *requests)
    assert work("laptop", "--compile-only", "--for", "sm_90").count(" s  1 kernel\n") == 3
    assert len(folder.waiting()) == 3
    shutil.rmtree(tmp_path / "laptop")
    assert work("host", "--runner", "cpu", "--sandbox", "no").count("with 1 kernel compiled ahead") == 3
    with opened(folder, Device("cpu", ""), sandbox="no") as runner:
        printed = [runner.evaluate(asked).output.splitlines()[-1] for asked in requests]
    assert printed == ["a for 9.0+PTX", "b for 9.0+PTX", "script for 9.0+PTX"]
    assert not list(folder.kernels.glob("*.json"))


def test_a_script_that_fails_to_prepare_says_why(command_line, tmp_path, monkeypatch):
    monkeypatch.setattr(service, "_pools", {})
    monkeypatch.setattr("harness.runners.spool.GRACE_S", 600)
    script = Script({"s.py": "def prepare():\n    raise RuntimeError('no such ' + 'intrinsic')"}, "s.py")
    (folder := Spool(tmp_path / "spool")).requests.mkdir(parents=True)
    command_line("work", folder.folder, "--until-empty", "--runner", "cpu", "--sandbox", "no")
    queue(folder, Request(PROBLEM.spec, "", script=script))
    printed = command_line("work", folder.folder, "--until-empty", "--compile-only", "--for", "9.0")
    assert "RuntimeError: no such intrinsic" in " ".join(printed.split())


NAME, PLACE = f"{'1' * 19}-{'a' * 16}", "xdg/kernel_runtime/k.bin"


@pytest.fixture
def packed(tmp_path):
    """A spool with one kernel. The file that made it also left a link to a private file."""
    (path := file_cache(tmp_path / "laptop", "a") / PLACE).parent.mkdir(parents=True)
    path.write_bytes(b"code")
    (tmp_path / "private").write_text("private")
    path.with_name("link.bin").symlink_to(tmp_path / "private")
    folder = Spool(tmp_path / "spool")
    assert carried.pack(folder, NAME, Request(PROBLEM.spec, "a"), tmp_path / "laptop") == 1
    return folder


def test_a_kernel_reaches_only_its_own_files_cache_and_follows_no_link(packed, tmp_path):
    assert carried.unpack(packed, NAME, Request(PROBLEM.spec, "b"), tmp_path / "host") == 0
    (own := file_cache(tmp_path / "host", "a")).mkdir(parents=True)
    (own / "xdg").symlink_to(tmp_path)
    assert carried.unpack(packed, NAME, Request(PROBLEM.spec, "a"), tmp_path / "host") == 0
    (own / "xdg").unlink()
    assert carried.unpack(packed, NAME, Request(PROBLEM.spec, "a"), tmp_path / "host") == 1
    assert (own / PLACE).read_bytes() == b"code"


@pytest.mark.parametrize("pattern", ["*.gz", "*.json"])
def test_what_is_half_copied_is_left_for_the_host_to_compile(packed, tmp_path, pattern):
    (path,) = packed.kernels.glob(pattern)
    path.write_bytes(path.read_bytes()[:15])
    assert carried.unpack(packed, NAME, Request(PROBLEM.spec, "a"), tmp_path / "host") == 0


def test_an_old_kernel_stays_only_while_a_request_lists_it(packed):
    (kernel,) = packed.kernels.glob("*.gz")
    os.utime(kernel, (0, 0))
    for stays in (True, False):
        carried.remove_unlisted(packed)
        assert kernel.exists() is stays
        packed.kernel_list(NAME).unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--compile-only"], "as in --for 9.0"),
        (["--compile-only", "--for", "H100"], "Write 9.0 for an H100"),
        (["--for", "9.0"], "goes with --compile-only"),
    ],
)
def test_the_gpu_to_compile_for_must_be_known(command_line, tmp_path, flags, words):
    (tmp_path / "spool").mkdir()
    assert words in command_line("work", tmp_path / "spool", *flags, code=2)


@pytest.mark.parametrize(("build", "warns"), [("+cu130", False), ("+cu131", True), ("", False)])
def test_another_compiler_than_the_hosts_is_named(command_line, tmp_path, monkeypatch, build, warns):
    (installed := tmp_path / "nvidia_cuda_nvrtc-13.0.88.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: nvidia-cuda-nvrtc\nVersion: 13.0.88\n")
    monkeypatch.syspath_prepend(tmp_path)
    host = Device("cuda", "H100", f"torch 2.11.0{build}", "9.0")
    spool.write((folder := Spool(tmp_path / "spool")).result(spool.DEVICE), to_json(host))
    printed = command_line("work", folder.folder, "--compile-only", "--until-empty")
    assert ("The host has NVRTC 13.1" in printed) is warns and ("NVRTC" in printed) is warns
