"""NVRTC needs no GPU, so the kernels are compiled here, from the builds that the driver would make."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from batched_qr.entry import ask_for_contest_kernels
from batched_qr.routes import ask_for_every_kernel, make_route
from batched_qr.shapes import TEAM_SHAPES, choose_shape, most_rows, quick_team, usual_defines
from batched_qr.sources import SOURCES
from harness.kernel.pack import pack
from harness.problems.qr.cases import BENCHMARKS, TESTS
from kernel_runtime.compiler import compile_cubin
from kernel_runtime.warm_up import Planner

CARDS = ["sm_80", "sm_86", "sm_90", "sm_100"]


def builds(architecture, ask):
    ask(planner := Planner(SOURCES, architecture))
    return planner.builds


def assert_compiles(build):
    cubin, log = compile_cubin(build.file, build.options, sources=build.sources)
    assert f".text.{Path(build.file).stem}".encode() in cubin and not log


@pytest.mark.parametrize("architecture", ["sm_90", pytest.param("sm_100", marks=pytest.mark.soak)])
def test_the_smallest_build_of_every_file_compiles(architecture):
    smallest = {build.file: build for build in builds(architecture, ask_for_every_kernel)}
    assert smallest.keys() == {name for name in SOURCES if name.endswith(".cu")}
    for build in smallest.values():
        assert_compiles(build)


@pytest.mark.soak
@pytest.mark.parametrize("architecture", ["sm_80", "sm_86", "sm_100"])
def test_the_other_builds_compile(architecture):
    every = builds(architecture, ask_for_every_kernel)
    for build in every if architecture == "sm_100" else every[:2]:
        assert_compiles(build)


@pytest.mark.parametrize("architecture", CARDS)
def test_every_card_has_room_for_every_height(architecture):
    card = Planner(SOURCES, architecture)
    for m in range(33, 5000, 31):
        shape = choose_shape(card, m % 5, m)
        assert shape.resident(card) >= 1 and (shape.rows >= m or shape in TEAM_SHAPES)
    with pytest.raises(ValueError, match=f"up to {most_rows(card):,} rows"):
        make_route(card, 1, most_rows(card) + 1, 8, True)


@pytest.mark.parametrize(
    ("batch", "m", "blocks", "spread", "rows"),
    [
        (1, 1024, 32, 8, 384),
        (1, 1024, 32, 2, 768),
        (1, 3072, 96, 8, 768),
        (1, 384, 12, 8, None),
        (1, 8192, 256, 8, None),
        (1, 100_000, 1, 8, None),
        (64, 1024, 2, 8, None),
        (1, 1024, 32, 0, None),
    ],
)
def test_only_few_tasks_spread_over_more_sms(batch, m, blocks, spread, rows):
    shape = quick_team(Planner(SOURCES, "sm_90"), batch, m, blocks, spread)
    assert (shape and shape.rows) == rows


@pytest.mark.parametrize("architecture", CARDS)
def test_the_usual_defines_are_those_of_every_route(architecture):
    card = Planner(SOURCES, architecture)
    needed = {
        tuple((quick_team(card, b, m, 1, spread) or choose_shape(card, b, m)).defines(card, m).items())
        for b, spread in [(1, 0), (1, 8), (99, 0)]
        for m in range(65, 5000)
    }
    assert sorted(tuple(defines.items()) for defines in usual_defines(card)) == sorted(needed)


@pytest.mark.parametrize("architecture", ["sm_90", "sm_100"])
def test_the_warm_up_covers_the_contests_tests_and_benchmarks(architecture):
    def ask_for_each_case(device):
        for batch, n, *_ in TESTS["cuda"] + BENCHMARKS["cuda"]:
            make_route(device, batch, n, n, True).call()

    needed, warmed = builds(architecture, ask_for_each_case), builds(architecture, ask_for_contest_kernels)
    assert len(needed) == len(warmed) and all(build in warmed for build in needed)


def test_running_the_submission_without_a_gpu_checks_its_cuda(tmp_path):
    def run(text):
        (tmp_path / "submission.py").write_text(text)
        settings = {"CUDA_VISIBLE_DEVICES": "", "TORCH_CUDA_ARCH_LIST": "", "XDG_CACHE_HOME": str(tmp_path)}
        command = [sys.executable, "submission.py"]
        return subprocess.run(
            command, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True
        )

    text = pack(Path(__file__).parents[2] / "batched_qr")
    assert (done := run(text)).returncode == 0 and not done.stdout, done.stderr
    done = run(text.replace("const i64 matrix = blockIdx.x;", "this is not C++;"))
    assert done.returncode == 1 and "could not compile tiny.cu" in done.stderr
