import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from harness.problems import load_problem
from harness.problems.qr.cases import CONTEST_FAMILIES, FAMILIES, LAYOUTS, NOT_FINITE_FAMILIES
from harness.problems.qr.check import check, form_q
from harness.problems.qr.inputs import EPS, generate

PROBLEM = load_problem()


def test_the_contests_counts():
    assert (len(PROBLEM.tests("cuda")), len(PROBLEM.benchmarks("cuda")), len(CONTEST_FAMILIES)) == (
        22,
        12,
        10,
    )
    assert [PROBLEM.calls_per_repeat(c, "cuda") for c in PROBLEM.benchmarks("cuda")[:7]] == [
        50,
        50,
        13,
        1,
        1,
        2,
        2,
    ]


def test_the_gate_follows_its_seed_and_covers_every_family_and_layout():
    gate = PROBLEM.gate("cuda", 1)
    assert gate == PROBLEM.gate("cuda", 1) != PROBLEM.gate("cuda", 2)
    assert {case.args["case"] for case in gate} == set(FAMILIES) - set(NOT_FINITE_FAMILIES)
    assert {case.args.get("layout", "contiguous") for case in gate} == set(LAYOUTS)
    assert max(case.args["batch"] for case in gate) > 65_535


@pytest.mark.parametrize("seed", range(10))
def test_lapack_passes_the_gate_with_room(seed):
    for case in PROBLEM.gate("cpu", seed):
        a = generate("cpu", **case.args)
        finding = check([a], [torch.geqrf(a)])
        assert finding.ok and max(finding.shares.values()) < 0.5, case


@given(st.integers(1, 300), st.integers(0, 99))
def test_q_is_the_product_of_any_reflectors(n, seed):
    h = generate("cpu", 2, n, 0, seed).double() / n**0.5
    tau = h[:, 0].clamp(min=0)  # half are zero, and none makes a true reflector
    torch.testing.assert_close(form_q(h, tau), torch.linalg.householder_product(h, tau))


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
@pytest.mark.parametrize("share", [0.9, 1.1])
def test_each_matrix_is_held_to_its_own_tolerance(scale, share):
    a = generate("cpu", 3, 40, 0, 0)
    a[1] *= scale
    h, tau = torch.geqrf(a)
    h[1, 0, -1] += share * 20 * 40 * EPS * a[1].abs().sum(0).max()
    finding = check([a], [(h, tau)])
    assert finding.shares["residual"] == pytest.approx(share, abs=0.01)
    assert finding.ok == (share < 1) and ("matrix 1 uses 1.1" in finding.message) == (share > 1)


def test_a_zero_matrix_allows_no_residual_but_still_needs_an_orthogonal_q():
    a, tau = torch.zeros(1, 4, 4), torch.zeros(1, 4)
    assert check([a], [(a, tau)]).ok
    assert "residual" in check([a], [(a + 1e-30, tau)]).message
    assert check([a], [(a, tau + 0.5)]).message.startswith("orthogonality")


def test_overflow_in_q_fails_with_finite_shares():
    a = generate("cpu", 1, 40, 0, 0)
    finding = check([a], [(a * 1e30, a[:, 0] * 1e30)])
    assert not finding.ok and set(finding.shares.values()) == {1e30}


def test_the_last_matrix_of_a_large_batch_is_checked():
    a = generate("cpu", 40_000, 2, 0, 0)
    h, tau = torch.geqrf(a)
    h[-1, 0, 0] *= 2
    assert "1 of 40000 matrices, first in matrix 39999" in check([a], [(h, tau)]).message
