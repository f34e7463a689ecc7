"""Matrices that are hard on a QR, and how wrong a factorisation is, in FP64."""

import math

import torch

EPS = 2.0**-23


def orthogonal(n):
    return torch.linalg.qr(torch.randn(n, n, dtype=torch.float64)).Q


def kahan(n):
    upper = torch.eye(n, dtype=torch.float64) - math.cos(1.2) * torch.ones(n, n, dtype=torch.float64).triu(1)
    return math.sin(1.2) ** torch.arange(n, dtype=torch.float64)[:, None] * upper


def conditioned(n, decades):
    return orthogonal(n) * torch.logspace(0, -decades, n, dtype=torch.float64) @ orthogonal(n)


def gram(n, rank):
    x = torch.randn(n, rank)
    return x @ x.T


def damped(n, rows, decades, last=8):
    """Hard on FP16: every panel meets the last columns in the same few rows, and leaves them their norm."""
    a = torch.zeros(n, n, dtype=torch.float64)
    large, small = orthogonal(rows).split([last, rows - last], 1)
    a[-rows:, -last:] = large
    a[-rows:, :-last] = small @ torch.randn(rows - last, n - last, dtype=torch.float64) * (1e-3 / rows**0.5)
    a.diagonal()[:-rows] = torch.logspace(-3, -3 - decades, n - rows)
    return a.float()[None]


def neighbours(n, noise=0.0, decades=0):
    """Every third column is a sum of the two before it."""
    a, thirds = torch.randn(n, n), torch.arange(2, n, 3)
    a[:, thirds] = a[:, thirds - 1] - 0.7 * a[:, thirds - 2] + noise * a[:, thirds]
    return a * 10 ** (-decades * torch.rand(n))


KINDS = {
    "gaussian": lambda n: torch.randn(n, n),
    "uniform": lambda n: torch.rand(n, n),
    "zero": lambda n: torch.zeros(n, n),
    "ones": lambda n: torch.ones(n, n),
    "identity": torch.eye,
    "permutation": lambda n: torch.eye(n)[torch.randperm(n)],
    "upper": lambda n: torch.randn(n, n).triu(),
    "lower": lambda n: torch.randn(n, n).tril(),
    "band": lambda n: torch.randn(n, n).triu(-8).tril(8),
    "orthogonal": orthogonal,
    "kahan": kahan,
    "rotated kahan": lambda n: orthogonal(n) @ kahan(n),
    "condition 1e4": lambda n: conditioned(n, 4),
    "condition 1e12": lambda n: conditioned(n, 12),
    "gram": lambda n: gram(n, n),
    "low rank": lambda n: gram(n, 5),
    "nearly collinear": lambda n: torch.randn(n, 1) + 1e-4 * torch.randn(n, n),
    "repeated columns": lambda n: torch.randn(n, n).repeat_interleave(2, 1)[:, :n],
    "sums of neighbours": neighbours,
    "scaled sums of neighbours, nearly": lambda n: neighbours(n, 1e-3, 6),
    "random walk": lambda n: torch.randn(n, n).cumsum(1),
    "zero columns": lambda n: torch.randn(n, n) * (torch.rand(n) < 0.7),
    "sparse": lambda n: torch.randn(n, n) * (torch.rand(n, n) < 0.02),
    "cauchy": lambda n: torch.empty(n, n).cauchy_(),
    "graded rows": lambda n: torch.randn(n, n) * torch.logspace(0, -12, n)[:, None],
    "graded columns": lambda n: torch.randn(n, n) * torch.logspace(30, -30, n),
    "growing columns": lambda n: torch.randn(n, n) * torch.logspace(-30, 30, n),
    "huge": lambda n: torch.randn(n, n) * 1e36,
    "minute": lambda n: torch.randn(n, n) * 1e-36,
}


def draw(kind, n, seed=0):
    torch.manual_seed(seed)
    return KINDS[kind](n).float()[None]


def full_q(h, tau):
    batch, m, _ = h.shape
    square = h.new_zeros(batch, m, m, dtype=torch.float64)
    square[:, :, : tau.shape[1]] = h[:, :, : tau.shape[1]]
    return torch.linalg.householder_product(square, tau.double())


def errors(a, q, r):
    """The worst column's backward error and loss of orthogonality, in units of eps."""
    a, q, r = a.double(), q.double(), r.double()
    backward = (q @ r - a).norm(dim=-2) / a.norm(dim=-2).clamp_min(1e-300)
    loss = (q.mT @ q - torch.eye(q.shape[-1], device=q.device)).norm(dim=-2)
    return backward.max().item() / EPS, loss.max().item() / EPS


def tolerance_share(a, h, tau):
    """The larger share of the contest's two tolerances that any matrix uses."""

    def norm(x):
        return x.abs().sum(1).amax(1)

    q, unit = full_q(h, tau), tau.shape[1] * EPS
    residual = norm(h.double().triu() - q.mT @ a.double()) / norm(a.double()).clamp_min(1e-300)
    loss = norm(q.mT @ q - torch.eye(q.shape[1], device=q.device))
    return torch.maximum(residual / (20 * unit), loss / (100 * unit)).max().item()
