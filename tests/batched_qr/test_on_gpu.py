"""What only a GPU can show: queues, graphs, memory, and sizes past 32 bits."""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from batched_qr import geqrf, qr
from batched_qr.entry import custom_kernel
from batched_qr.routes import gpu_route, make_route
from batched_qr.sources import SOURCES
from kernel_runtime.driver import Gpu
from tests.batched_qr.matrices import KINDS, damped, draw, errors, tolerance_share

pytestmark = pytest.mark.gpu

SHAPES = [(20, 32, 32), (40, 176, 176), (300, 512, 512), (2, 2048, 2048)]


def gaussian(*shape):
    return torch.randn(shape, device="cuda")


def same(first, second):
    return all(map(torch.equal, first, second))


@pytest.mark.parametrize("n", [176, 352, 512, 1024])
def test_the_contests_accuracy_keeps_its_tolerance(n):
    a = torch.cat([draw(kind, n) for kind in KINDS]).cuda()
    assert tolerance_share(a, *geqrf(a, accuracy="contest")) < 0.8


@pytest.mark.parametrize("n", [176, 1100])
def test_the_route_of_an_sm_80_card_keeps_the_tolerance(n):
    card = Gpu(0, SOURCES | {"task.cuh": "#define BULK 0\n" + SOURCES["task.cuh"]})
    card.shared_per_sm = min(card.shared_per_sm, 164 * 1024)
    card.shared_per_block = card.shared_per_sm - 1024
    a = torch.cat([draw(kind, n) for kind in KINDS]).cuda()
    assert tolerance_share(a, *make_route(card, *a.shape, True).geqrf(a, 0)) < 0.8


@pytest.mark.parametrize("n", [1024, 2048, 4096])
def test_columns_in_a_few_rows_keep_the_tolerance(n):
    torch.manual_seed(0)
    for rows in 48, 64, 100, 140, 200, 280, 400:
        a = damped(n, rows, 6).cuda()
        assert tolerance_share(a, *geqrf(a, accuracy="contest")) < 0.8, rows


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("accuracy", ["full", "contest"])
def test_the_same_call_gives_the_same_bits(shape, accuracy):
    a = gaussian(*shape)
    first = qr(a, accuracy=accuracy)
    assert all(same(qr(a, accuracy=accuracy), first) for _ in range(20))


@pytest.mark.parametrize("shape", SHAPES)
def test_work_waits_its_turn_on_the_callers_stream(shape):
    source, a = gaussian(*shape), gaussian(*shape)
    expected = qr(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        a.copy_(source)
        assert same(qr(a), expected)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_graph_replays_on_new_values(shape):
    a, graph = gaussian(*shape), torch.cuda.CUDAGraph()
    gpu_route.cache_clear()
    with torch.cuda.graph(graph):
        captured = qr(a)
    for _ in range(2):
        a.normal_()
        graph.replay()
        assert same(captured, qr(a))


def test_threads_share_a_route():
    inputs = [gaussian(4, 1500, 100) for _ in range(32)]
    torch.cuda.synchronize()

    def on_own_stream(a):
        with torch.cuda.stream(torch.cuda.Stream()):
            return [x.cpu() for x in qr(a)]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(on_own_stream, inputs))
    assert all(same(result, [x.cpu() for x in qr(a)]) for a, result in zip(inputs, results, strict=True))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n", [1, 32, 33, 64])
def test_the_entry_points_caller_in_cpp_gives_the_librarys_bits(n):
    inputs = [gaussian(7, n, n), gaussian(9, n, 2 * n)[2:, :, ::2].mT, gaussian(7, n, n)._neg_view()]
    custom_kernel(inputs[0])
    calls = gpu_route.cache_info().hits
    with ThreadPoolExecutor(1) as pool:
        results = [custom_kernel(a) for a in inputs[:2]]
        assert gpu_route.cache_info().hits == calls
        results += [custom_kernel(inputs[2]), pool.submit(custom_kernel, inputs[0]).result()]
    assert all(same(result, geqrf(a)) for a, result in zip([*inputs, inputs[0]], results, strict=True))


@pytest.mark.parametrize("shape", [(20, 32, 32), (5000, 64, 64), (40, 176, 176), (2, 1200, 1200)])
def test_a_kernel_that_starts_early_waits_for_its_input(shape):
    ours = theirs = gaussian(*shape)
    custom_kernel(ours)
    torch.cuda._sleep(50_000_000)  # so that the launches queue up
    for _ in range(30):
        ours = custom_kernel(ours.mT)[0]
    for _ in range(30):
        theirs = custom_kernel(theirs.mT)[0]
        torch.cuda.synchronize()
    assert torch.equal(ours, theirs)


def test_the_entry_point_reports_a_lack_of_memory():
    a = gaussian(1, 64, 64)
    custom_kernel(a)
    with pytest.raises(torch.OutOfMemoryError):
        custom_kernel(a.expand(2**30, -1, -1))


def test_many_shapes_leave_a_bounded_cache_and_no_memory():
    before = torch.cuda.memory_allocated()
    for batch in range(1, 400):
        qr(gaussian(batch, 40, 40))
    assert gpu_route.cache_info().currsize <= 256 and torch.cuda.memory_allocated() == before


@pytest.mark.parametrize("shape", [(640, 512, 512), (60, 1024, 1024), (8, 2048, 2048)])
def test_extra_memory_is_under_twice_the_input(shape):
    a = gaussian(*shape)
    torch.cuda.reset_peak_memory_stats()
    result = geqrf(a, accuracy="contest")
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < 2 * a.nbytes
    assert result.a.shape == shape


@pytest.mark.parametrize(
    "shape", [(1, 8192, 8192), (8192, 16, 16), (1, 8192, 16), (1, 100_000, 40), (2, 40, 9000)]
)
def test_extreme_shapes(shape):
    a = gaussian(*shape)
    assert max(errors(a, *qr(a))) < 40


@pytest.mark.parametrize("shape", [(70_000, 65, 65), (2**21 + 9, 32, 32), (8200, 512, 512)])
def test_batches_past_16_and_31_bits(shape):
    if torch.cuda.mem_get_info()[1] < 7 * 4 * torch.Size(shape).numel():
        pytest.skip("needs more memory")
    a = gaussian(*shape)
    q, r = qr(a)
    assert all(max(errors(*part)) < 40 for part in zip(a.chunk(64), q.chunk(64), r.chunk(64), strict=True))
    del a, q, r
    torch.cuda.empty_cache()


def sanitizer_year():
    """Before 2026.1, racecheck on Hopper reports false races beside a barrier of 128 threads."""
    if not shutil.which("compute-sanitizer"):
        return 0
    version = subprocess.check_output(["compute-sanitizer", "--version"], text=True)
    return int(re.search(r"Version (\d+)", version)[1])


@pytest.mark.skipif(sanitizer_year() < 2026, reason="needs compute-sanitizer 2026.1 (CUDA 13.2) or later")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_the_sanitizer_is_clean(tool):
    command = f"compute-sanitizer --tool {tool} --error-exitcode 1 --print-limit 10".split()
    command += [sys.executable, "-m", "tests.batched_qr.sanitized"]
    own_allocations = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=own_allocations, capture_output=True, text=True
    )
    assert done.returncode == 0 and "SUMMARY: 0 " in done.stdout, done.stdout + done.stderr
