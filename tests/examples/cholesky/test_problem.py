"""The Cholesky problem's inputs are what they are said to be, and its check refuses what it must."""

import os
import runpy
import sys
from pathlib import Path

import pytest
import torch
import yaml

from tests.examples.cholesky.workspace import complaint, draw, problem

CONTEST = Path(os.environ.get("REFERENCE_KERNELS", os.devnull), "problems/linalg/cholesky_py")
needs_contest = pytest.mark.skipif(not CONTEST.is_dir(), reason="needs a checkout in REFERENCE_KERNELS")


def honest(a):
    lower, info = torch.linalg.cholesky_ex(a)
    return lower.masked_fill(info[:, None, None] != 0, torch.nan)


@pytest.mark.parametrize("case", problem.KINDS)
def test_torch_passes_on_every_kind_if_it_declines_where_it_fails(case):
    for n, cond, scale in [(1, 3, 1), (33, 1, 1), (96, 6.5, 1), (96, 8, 1), (64, 1, 1e-20), (64, 1, 1e20)]:
        a = draw(case, cond, n=n, scale=scale)
        assert a.is_contiguous() and torch.equal(a.nan_to_num(), a.mT.nan_to_num())
        assert complaint(a, honest(a)) == ""


def test_planted_eigenvalues_are_there():
    values = torch.linalg.eigvalsh(draw("spectrum", 3).double())
    assert torch.allclose(values, torch.logspace(-3, 0, 96).double(), rtol=0.01)
    values = torch.linalg.eigvalsh(draw("indefinite", 3).double())
    assert (values[:, 0] / values[:, -1]).tolist() == pytest.approx([-0.0011] * 4, rel=0.01)


def test_the_product_in_blocks_is_the_whole_product():
    x = torch.randn(1, 2100, 8)
    assert torch.allclose(problem.gram(x), x @ x.mT, atol=1e-5)


@pytest.mark.parametrize(
    ("at", "value", "expected"),
    [
        ((2, 5, 3), torch.nan, "matrix 2 has a NaN"),
        ((2, 5, 3), torch.inf, "matrix 2 has an infinity"),
        ((2, 5, 3), 0.5, "matrix 2 does not give A back"),
        ((2, 3, 5), 0.01, "matrix 2 is not lower triangular"),
        ((2, 95, 95), 0.0, "matrix 2 has a diagonal that is not positive"),
    ],
)
def test_one_wrong_entry_is_found(at, value, expected):
    lower = honest(a := draw("dense", 2))
    lower[at] = value
    assert expected in complaint(a, lower)


def test_a_nan_is_excused_only_within_a_factor_of_ten_of_torchs_failure():
    excused = [problem.may_decline(draw("lowrank", cond, batch=16)) for cond in (3, 4, 6)]
    assert [int(found.sum()) for found in excused] == [0, 0, 16]
    assert not problem.may_decline(draw("graded", 6)).any()
    assert not problem.may_decline(draw("lowrank", 3.5, batch=512, n=32)).any()  # its eigenvalues are close


def test_equal_correlations_are_not_excused_by_their_condition_number_alone():
    a = draw("constant", 5.05, n=128)
    assert (torch.linalg.cond(a.double()) > problem.HOPELESS).all() and not problem.may_decline(a).any()


def test_a_finite_factor_of_an_indefinite_matrix_fails_even_within_the_tolerance():
    a = draw("indefinite", 1, batch=1, n=1024)
    lifted = honest(a + 0.0012 * torch.eye(1024))
    _, message, share = problem.check_implementation(a, lifted)
    assert share < 1 and "though A is indefinite" in message


def test_the_audit_has_every_kind_at_every_benchmark_shape():
    found = {(case["batch"], case["n"], case["case"]) for case in problem.GATE}
    assert len(problem.GATE) >= 1000
    assert found >= {(*shape, kind) for shape in problem.SHAPES for kind in problem.KINDS}


@needs_contest
def test_the_cases_and_the_gate_are_the_contests(monkeypatch):
    def listed(cases):
        return sorted((case["batch"], case["n"], case["cond"], case.get("case", "dense")) for case in cases)

    task = yaml.safe_load((CONTEST / "task.yml").read_text())
    assert (listed(problem.TESTS), listed(problem.BENCHMARKS)) == (
        listed(task["tests"]),
        listed(task["benchmarks"]),
    )
    monkeypatch.syspath_prepend(CONTEST)
    theirs = runpy.run_path(str(CONTEST / "reference.py"))
    del sys.modules["task"]
    for case in task["tests"][7:]:
        a = theirs["generate_input"](**case)
        near = honest(a) * (1 + 1e-5)
        excess = 1e-5 / problem.check_implementation(a, near)[2]
        for factor, passes in (0.8, True), (1.2, False):
            lower = honest(a) * (1 + factor * excess)
            assert (
                problem.check_implementation(a, lower)[0]
                == theirs["check_implementation"](a, lower)[0]
                == passes
            )
