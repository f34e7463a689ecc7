"""The real CUDA sources on the CPU. Each build takes g++ a few seconds, so most of them are for the soak."""

import pytest
import torch

from tests.batched_qr.emulator import Emulator
from tests.examples.cholesky.workspace import complaint, declined, draw, kernel, problem

soak = pytest.mark.soak


class Card(Emulator):
    """New memory is full of NaN, so what is not written shows."""

    def __init__(self, **sizes):
        super().__init__(sources=kernel.SOURCES, **sizes)

    def empty(self, shape, strides, dtype):
        return super().empty(shape, strides, dtype).fill_(torch.nan)


def factor(a, **sizes):
    return kernel.make_route(Card(**sizes), *a.shape[:2]).factor(a)


def share(a, lower):
    passed, message, used = problem.check_implementation(a, lower)
    assert passed, message
    return used


def with_bad_neighbours(n):
    kinds = [("dense", 2), ("indefinite", 3), ("graded", 6), ("poisoned", 2), ("process", 4)]
    return torch.cat([draw(kind, cond, batch=1, n=n) for kind, cond in kinds])


@pytest.mark.parametrize(
    "n", [32, 100, 256, *(pytest.param(n, marks=soak) for n in (2, 17, 33, 64, 128, 129, 300, 512))]
)
def test_only_the_bad_matrices_of_a_batch_are_declined(n):
    lower = factor(a := with_bad_neighbours(n))
    assert declined(lower) == [False, True, False, True, False]
    assert complaint(a, lower) == "" and not lower[::2].triu(1).any()


def test_precision_follows_each_matrix_and_not_its_neighbours():
    easy, hard = draw("dense", 2, batch=1, n=256), draw("lowrank", 5, batch=1, n=256)
    lower = factor(torch.cat([easy, hard]))
    assert share(easy, lower[:1]) > 0.1 > 0.01 > share(hard, lower[1:])
    assert torch.equal(lower[:1], factor(easy, sm_count=1))


def test_equal_correlations_survive_with_a_jitter_near_the_rounding():
    assert not any(declined(factor(draw("constant", 6.5, batch=3, n=256))))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_an_extreme_scale_needs_no_redo(scale):
    a = draw("dense", 2, batch=1, n=256, scale=scale)
    assert share(a, factor(a)) > 0.1


@soak
def test_groups_of_matrices_take_turns_on_a_card_with_one_stage(monkeypatch):
    monkeypatch.setattr(kernel, "_GROUP", 2)
    a = with_bad_neighbours(384)
    assert torch.equal(factor(a, shared_kib=100).nan_to_num(), factor(a).nan_to_num())


@soak
@pytest.mark.parametrize(("n", "width"), [(640, 2), (601, 1)])
def test_panels_take_the_librarys_products(monkeypatch, n, width):
    monkeypatch.setattr(torch, "bmm", lambda a, b, out_dtype: a.to(out_dtype) @ b.to(out_dtype))  # GPU only
    a = torch.cat([draw("dense", 2, batch=1, n=n), draw("lowrank", 5, batch=1, n=n)])
    lower = kernel.PanelChain(Card(), 2, n, width).factor(a)
    assert share(a[:1], lower[:1]) > 0.1 > share(a[1:], lower[1:]) and not any(declined(lower))


@soak
def test_the_caller_in_cpp_makes_the_same_calls_and_leaves_other_tensors_to_python():
    caller, inputs = kernel.Shortcut(), [draw("dense", 2, batch=2, n=n) for n in (32, 256)]
    for a in inputs:
        assert caller.run(a) is None
        caller.learn(a.device, kernel.make_route(Card(), *a.shape[:2]))
    for a in inputs:
        assert torch.equal(caller.run(a), factor(a))
        offset = torch.empty(a.numel() + 1)[1:].view_as(a)
        for other in a.mT, a[:1], a[0], a.double(), offset, torch._neg_view(a), a.to_sparse(), None:
            assert caller.run(other) is None
