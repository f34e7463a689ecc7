"""Each family is what its name says, and LAPACK passes it."""

import pytest
import torch

from harness.problems.qr.cases import HARD_FAMILIES, NOT_FINITE_FAMILIES, SPECTRUM_FAMILIES
from harness.problems.qr.check import check
from harness.problems.qr.hard_inputs import HARD, SPECTRA
from harness.problems.qr.inputs import generate


def draw(family, cond=0, batch=6, n=70, **extras):
    return generate("cpu", batch, n, cond, 1, family, **extras)


def test_the_names_are_those_of_the_generators():
    assert (tuple(SPECTRA), tuple(HARD)) == (SPECTRUM_FAMILIES, HARD_FAMILIES + NOT_FINITE_FAMILIES)


@pytest.mark.parametrize("family", SPECTRUM_FAMILIES + HARD_FAMILIES)
def test_a_family_is_finite_repeatable_and_fair(family):
    for n in (1, 2, 70):
        a = draw(family, n=n)
        assert a.shape == (6, n, n) and a.dtype == torch.float32 and a.isfinite().all()
        assert torch.equal(a, draw(family, n=n))
        assert max(check([a], [torch.geqrf(a)]).shares.values()) < 0.5


@pytest.mark.parametrize("family", SPECTRUM_FAMILIES)
@pytest.mark.parametrize("cond", [0, 2, 5])
def test_the_condition_number_is_as_set(family, cond):
    found = torch.linalg.cond(draw(family, cond).double())
    torch.testing.assert_close(found, torch.full_like(found, 10**cond), rtol=0.02, atol=0)


def test_orthogonal_matrices_have_no_bias():
    q = draw("conditioned", batch=40_000, n=3)
    assert q.mean(0).abs().max() < 0.02 and q.det().mean().abs() < 0.02


def distinct_columns(a):
    return a[0].unique(dim=1).shape[1]


PROPERTIES = {
    "gram": lambda a: torch.linalg.eigvalsh(a.double()).min() > -1e-4 and torch.equal(a, a.mT),
    "gramlow": lambda a: torch.linalg.matrix_rank(a).max() <= 35 and torch.equal(a, a.mT),
    "lowrank": lambda a: 1 <= torch.linalg.matrix_rank(a).min() < torch.linalg.matrix_rank(a).max() <= 35,
    "sparse": lambda a: 0.005 < (a != 0).float().mean() < 0.02,
    "cauchy": lambda a: a.abs().max() > 1000 * a.abs().median(),
    "repeated": lambda a: 35 < distinct_columns(a) < 55,
    "pairs": lambda a: distinct_columns(a) == 35,
    "zerocols": lambda a: 10 < (a[0] == 0).all(0).sum() < 35,
    "constant": lambda a: len(a.unique()) == len(a),
    "permutation": lambda a: (a @ a.mT == torch.eye(70)).all() and a.min() == 0 and a[0].trace() < 9,
    "kahan": lambda a: torch.allclose(a.norm(dim=1), torch.ones(1)) and not a.tril(-1).any(),
    "wildcols": lambda a: a.abs().max() > 1e28 and a.abs().amax(1).min() < 1e-28,
}


@pytest.mark.parametrize("family", PROPERTIES)
def test_a_family_is_what_its_name_says(family):
    assert PROPERTIES[family](draw(family))


def test_one_odd_matrix_may_be_anywhere():
    zero = [~generate("cpu", 4, 5, 0, seed, odd="zero").flatten(1).any(1) for seed in range(20)]
    assert all(marks.sum() == 1 for marks in zero) and sum(zero).all()


@pytest.mark.parametrize("odd", NOT_FINITE_FAMILIES)
def test_nan_must_show_in_its_own_matrix_and_in_no_other(odd):
    a = draw("dense", odd=odd)
    h, tau = torch.geqrf(a)
    assert check([a], [(h, tau)]).ok
    assert "H is finite though" in check([a], [(h.nan_to_num(), tau)]).message
    assert "H has NaN or inf in 5 of 6" in check([a], [(h + h.sum(0) * 0, tau)]).message
    assert "residual" in check([a], [(h * 2, tau)]).message
