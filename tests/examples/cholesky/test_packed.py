"""The file for the contest is the sources, it refuses what it cannot take, and it compiles for each card."""

import pytest
import torch

from harness.store.workspace import Workspace
from tests.examples.cholesky.workspace import ROOT, complaint, declined, draw, kernel, problem


def builds(architecture, ask):
    ask(planner := kernel.Planner(kernel.SOURCES, architecture))
    return planner.builds


def test_the_file_is_the_packed_sources():
    workspace = Workspace(ROOT)
    assert workspace.pack(workspace.working_sources()) == (ROOT / "submission.py").read_text(encoding="utf-8")


def test_the_cpu_declines_as_the_gpu_does():
    a = torch.cat([draw("dense", 2, batch=1), draw("indefinite", 2, batch=1)])
    assert declined(lower := kernel.custom_kernel(a)) == [False, True] and complaint(a, lower) == ""
    assert kernel.custom_kernel(torch.empty(0, 5, 5)).shape == (0, 5, 5)


def test_other_dtypes_and_shapes_are_refused():
    with pytest.raises(TypeError, match="float32"):
        kernel.custom_kernel(torch.eye(3).double()[None])
    for shape in (3, 3), (1, 3, 4):
        with pytest.raises(ValueError, match=r"\(batch, n, n\)"):
            kernel.custom_kernel(torch.ones(shape))


@pytest.mark.parametrize("architecture", ["sm_90", "sm_100"])
def test_the_warm_up_covers_the_cases(architecture):
    def ask_for(cases):
        shapes = {(case["batch"], case["n"]) for case in cases}
        return lambda device: [kernel.make_route(device, *shape) for shape in shapes]

    for warm_up, cases in [
        (kernel.ask_for_contest_kernels, problem.TESTS + problem.BENCHMARKS),
        (kernel.ask_for_every_kernel, problem.GATE),
    ]:
        ready = builds(architecture, warm_up)
        assert all(build in ready for build in builds(architecture, ask_for(cases)))


@pytest.mark.soak
@pytest.mark.parametrize("architecture", ["sm_80", "sm_86", "sm_90", "sm_100"])
def test_the_contests_builds_compile_without_a_warning(architecture):
    for build in builds(architecture, kernel.ask_for_contest_kernels):
        cubin, log = kernel.compile_cubin(build.file, build.options, sources=build.sources)
        assert cubin and not log
