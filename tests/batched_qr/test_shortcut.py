"""The C++ caller, built against this torch, with the emulator in the driver's place."""

import ctypes
import importlib
import sys
import weakref

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from batched_qr.routes import make_route
from kernel_runtime.shortcut import Shortcut
from tests.batched_qr.emulator import Emulator
from tests.batched_qr.matrices import KINDS, draw, tolerance_share

pytestmark = pytest.mark.filterwarnings("error:Calls will be slower")

CPU = torch.device("cpu")


def route(*shape):
    return make_route(Emulator(), *shape, True)


def taught(*routes):
    shortcut = Shortcut()
    for each in routes:
        shortcut.learn(CPU, each)
    return shortcut


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def shortcut():
    return taught(route(1, 64, 64), route(2, 4, 4))


VIEWS = [lambda a: a, lambda a: a.mT, lambda a: a[1:, ::2], lambda a: a[-1:].expand(2, -1, -1)]


@settings(max_examples=25)
@given(st.integers(2, 3), st.integers(1, 64), st.integers(1, 64), st.sampled_from(VIEWS))
def test_it_gives_the_bits_of_the_python_caller(batch, m, n, view):
    a = view(torch.randn(batch, m, n, generator=torch.Generator().manual_seed(m * n)))
    result = taught(route(*a.shape)).run(a)
    assert type(result) is tuple and all(type(x) is torch.Tensor and x.is_contiguous() for x in result)
    torch.testing.assert_close(result, route(*a.shape).geqrf(a, 0), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("m", "n", "pitch"), [(65, 65, 96), (72, 72, 72), (96, 96, 96), (80, 68, 96), (100, 72, 72), (70, 88, 88)]
)
def test_a_blocked_call_gives_lapacks_factors(m, n, pitch):
    a = torch.randn(3, n, m, generator=torch.Generator().manual_seed(n)).mT
    shortcut = taught(route(3, m, n))
    for _ in range(2):  # the second call is likely to get the first one's scratch memory
        h, tau = shortcut.run(a)
        torch.testing.assert_close((h, tau), tuple(torch.geqrf(a)), atol=1e-3, rtol=0)
    assert h.stride(1) == pitch


@pytest.mark.parametrize(("kind", "n"), [("gaussian", 300), *((kind, 90) for kind in KINDS)])
def test_one_warp_finishes_a_blocked_call_within_the_tolerance(kind, n):
    a = draw(kind, n)
    with_teams = make_route(Emulator(shared_kib=68), *a.shape, True)
    assert tolerance_share(a, *taught(with_teams).run(a)) < 0.8


@pytest.mark.parametrize("n", [129, 132, 136])  # ragged rows, aligned ones, and an H with no padding
@pytest.mark.parametrize("view", VIEWS[:2])
def test_a_border_stays_out_of_the_factors(n, view):
    torch.manual_seed(n)
    among_nans = torch.full((4, n, n), torch.nan)
    a = view(among_nans[1:3].normal_())
    h, tau = taught(route(*a.shape)).run(a)
    torch.testing.assert_close((h, tau), tuple(torch.geqrf(a)), atol=1e-3, rtol=0)
    assert route(*a.shape).call().launches[-1].job.border and tau.is_contiguous()


@pytest.mark.soak
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_keeps_the_tolerance_behind_a_border(kind):
    a = draw(kind, 130)
    assert tolerance_share(a, *taught(route(*a.shape)).run(a)) < 0.8


@pytest.mark.filterwarnings("ignore:.*(nested|Sparse)")
@pytest.mark.parametrize(
    "make",
    [
        lambda a: a.double(),
        lambda a: a.int(),
        lambda a: a[0],
        lambda a: a[None],
        lambda a: a[:0],
        lambda a: a.repeat(1, 17, 1),
        lambda a: a[:1].expand(2**31, -1, -1),
        lambda a: a.to("meta"),
        lambda a: a.to_sparse(),
        lambda a: a.to_sparse_csr(),
        lambda a: torch.nested.nested_tensor(list(a)),
        lambda a: a._neg_view(),
        lambda a: torch.nn.Parameter(a),
        lambda a: torch.from_dlpack(a),
        lambda a: a.tolist(),
    ],
)
def test_it_leaves_all_else_to_python(shortcut, make):
    assert shortcut.run(make(torch.ones(2, 4, 4))) is None


def test_it_uses_only_the_plan_for_that_shape_and_device():
    large, small = torch.ones(1, 64, 64), torch.ones(1, 32, 32)
    shortcut = taught(route(1, 64, 64))
    shortcut.learn(torch.device("cpu", 1), route(1, 32, 32))
    assert shortcut.run(large) and shortcut.run(small) is None


def test_the_released_name_of_the_call_still_works():
    shortcut, a = importlib.import_module("batched_qr.shortcut").Shortcut(), torch.randn(1, 4, 4)
    shortcut.learn(CPU, route(1, 4, 4))
    torch.testing.assert_close(shortcut.geqrf(a), tuple(torch.geqrf(a)))


def test_a_refused_launch_is_left_to_python():
    refuse, broken = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 201), route(1, 4, 4)
    broken.factor = broken.factor._replace(addresses=(ctypes.cast(refuse, ctypes.c_void_p).value, 0))
    assert taught(broken).run(torch.ones(1, 4, 4)) is None


def test_outputs_are_new_and_nothing_is_kept(shortcut):
    a = torch.randn(2, 4, 4)
    before = sys.getrefcount(a)
    first, second = shortcut.run(a), shortcut.run(a)
    expected = [x.clone() for x in first]
    first[0].zero_()
    assert torch.equal(first[1], expected[1]) and all(map(torch.equal, second, expected))
    watched = [weakref.ref(x) for x in first] + [weakref.ref(x.untyped_storage()) for x in first]
    del first
    assert sys.getrefcount(a) == before and all(ref() is None for ref in watched)


@pytest.mark.parametrize(
    ("compiler", "cause"), [("no-such-compiler", "no-such-compiler"), ("c++ -bad", "-bad")]
)
def test_without_a_compiler_it_warns_once_and_stands_aside(monkeypatch, compiler, cause):
    monkeypatch.setenv("CXX", compiler)
    with pytest.warns(UserWarning, match=f"will be slower.*{cause}") as caught:
        shortcut = taught(route(1, 4, 4), route(1, 40, 40))
    assert len(caught) == 1 and shortcut.run(torch.ones(1, 4, 4)) is None


def test_once_it_is_cached_it_needs_no_compiler(shortcut, monkeypatch):
    small = route(1, 4, 4)
    monkeypatch.setenv("PATH", "")
    assert taught(small).run(torch.ones(1, 4, 4))
