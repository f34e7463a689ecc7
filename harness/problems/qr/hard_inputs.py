"""Input families beyond the contest's. Each makes a batch from a Gaussian one, which it may overwrite."""

import math
from collections.abc import Callable

import torch
from torch import Generator, Tensor

from harness.problems.qr.reflectors import orthogonal


def _uniform(rng: Generator, *shape: int) -> Tensor:
    return torch.rand(shape, generator=rng, device=rng.device)


def _another(a: Tensor, rng: Generator) -> Tensor:
    return torch.randn(a.shape, generator=rng, device=a.device)


def _index(a: Tensor) -> Tensor:
    return torch.arange(a.shape[-1], device=a.device)


def _ramp(a: Tensor) -> Tensor:
    return torch.linspace(0, 1, a.shape[-1], dtype=torch.float64, device=a.device)


def _per_line(a: Tensor, rng: Generator) -> Tensor:
    """A uniform number for each column of each matrix, or with `.mT` for each row."""
    return _uniform(rng, len(a), 1, a.shape[-1])


def _with_spectrum(a: Tensor, depths: Tensor, rng: Generator) -> Tensor:
    """The singular values are 10^-depths."""
    return orthogonal(a).mul_(10.0 ** -depths.double()) @ orthogonal(_another(a, rng))


def _gram(x: Tensor) -> Tensor:
    return x @ x.mT


def _thin(a: Tensor, rng: Generator) -> Tensor:
    """Each matrix keeps its first r columns, with r log-uniform from 1 to n/2."""
    ranks = max(1, a.shape[-1] / 2) ** _uniform(rng, len(a), 1, 1)
    return a * (_index(a) < ranks.round())


def _sparse(a: Tensor, density: float, rng: Generator) -> Tensor:
    return a * (_uniform(rng, *a.shape) < density)


def _one_entry(a: Tensor, value: float, rng: Generator) -> Tensor:
    place = torch.randint(a[0].numel(), (len(a), 1), generator=rng, device=a.device)
    return a.flatten(1).scatter_(1, place, value).view_as(a)


def _repeated(a: Tensor, rng: Generator) -> Tensor:
    """The columns are drawn with replacement, so over a third repeat an earlier one."""
    picks = torch.randint(a.shape[-1], (len(a), 1, a.shape[-1]), generator=rng, device=a.device)
    return a.gather(2, picks.expand_as(a))


def _kahan(a: Tensor, rng: Generator) -> Tensor:
    """The first matrix has the usual angle of 1.2, and the others lie between 1 and π/2."""
    angle = 1 + (math.pi / 2 - 1) * _uniform(rng, len(a), 1, 1).double()
    angle[0] = 1.2
    upper = (-angle.cos()).expand_as(a).triu(1)
    upper.diagonal(0, 1, 2).fill_(1)
    return upper.mul_(angle.sin() ** _index(a)[:, None])


def _hilbert(a: Tensor, rng: Generator) -> Tensor:
    return 1 / (_index(a) + _index(a)[:, None] + 1 + _uniform(rng, len(a), 1, 1))


def _wild(a: Tensor, rng: Generator) -> Tensor:
    return 10 ** (60 * _per_line(a, rng) - 30)


SPECTRA: dict[str, Callable[[Tensor, int, Generator], Tensor]] = {
    "conditioned": lambda a, cond, rng: _with_spectrum(a, cond * _ramp(a), rng),
    "onesmall": lambda a, cond, rng: _with_spectrum(a, cond * (_index(a) == a.shape[-1] - 1), rng),
    "onelarge": lambda a, cond, rng: _with_spectrum(a, cond * (_index(a) > 0), rng),
    "covariance": lambda a, cond, rng: _gram(orthogonal(a).mul_(10 ** (-cond / 2 * _ramp(a)))),
}

HARD: dict[str, Callable[[Tensor, Generator], Tensor]] = {
    "nearorthogonal": lambda a, rng: orthogonal(a) + _another(a, rng) * (1e-3 / math.sqrt(a.shape[-1])),
    "gram": lambda a, rng: _gram(a.double()),
    "gramlow": lambda a, rng: _gram(_thin(a, rng).double()),
    "lowrank": lambda a, rng: _thin(a, rng).double() @ _another(a, rng).double(),
    "sparse": lambda a, rng: _sparse(a, max(0.01, 1 / a.shape[-1]), rng),
    "scattered": lambda a, rng: _sparse(a, 2 / a.shape[-1], rng),
    "cauchy": lambda a, rng: torch.tan(math.pi * (_uniform(rng, *a.shape) - 0.5)),
    "lognormal": lambda a, rng: (3 * a).exp(),
    "spike": lambda a, rng: _one_entry(a, 1e6, rng),
    "uniform": lambda a, rng: _uniform(rng, *a.shape),
    "signs": lambda a, rng: a.sign(),
    "repeated": _repeated,
    "pairs": lambda a, rng: a[..., _index(a) // 2],
    "zerocols": lambda a, rng: a * (_per_line(a, rng) < 0.7),
    "zerorows": lambda a, rng: a * (_per_line(a, rng).mT < 0.7),
    "zero": lambda a, rng: a.zero_(),
    "constant": lambda a, rng: a.copy_(a[:, :1, :1].clone()),
    "identity": lambda a, rng: a.new_ones(a.shape[:2]).diag_embed(),
    "permutation": lambda a, rng: a.zero_().scatter_(1, _per_line(a, rng).argsort(stable=True), 1),
    "lower": lambda a, rng: a.tril(),
    "kahan": _kahan,
    "rotatedkahan": lambda a, rng: orthogonal(a) @ _kahan(a, rng),
    "hilbert": _hilbert,
    "growing": lambda a, rng: a * 10 ** (12 * _ramp(a) - 12),
    "wildcols": lambda a, rng: a * _wild(a, rng),
    "wildrows": lambda a, rng: a * _wild(a, rng).mT,
    "huge": lambda a, rng: a * 1e30,
    "tiny": lambda a, rng: a * 1e-30,
    "nan": lambda a, rng: _one_entry(a, math.nan, rng),
    "inf": lambda a, rng: _one_entry(a, math.inf, rng),
}
