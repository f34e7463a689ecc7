"""Batched Cholesky: the cases and gates of GPU MODE's `cholesky` contest, and harder inputs beside them.

The kernel takes FP32 symmetric matrices A of shape (batch, n, n), and returns their lower factors L. It may
decline a matrix by putting a NaN anywhere in that matrix's L. It must decline one with an eigenvalue below
-0.001 |A|_2. It may decline one only if torch would fail at ten times that matrix's condition number, or if
rounding to FP32 alone can make it indefinite: with a unit diagonal, that number is then over 1e7, and the
smallest eigenvalue is under 1e-6.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

LEADERBOARD = "cholesky"
VARY_INPUTS = False  # other signs would not be symmetric. GATE has other scales.
COMPILE_BASELINE = False  # the reference is one call of a library

EPS = torch.finfo(torch.float32).eps
CLEARLY_NEGATIVE = 0.001  # of the 2-norm
# Condition numbers. Torch never fails at ten times the first, and only by luck survives ten times the second.
HARMLESS, HOPELESS = 1e4, 1e7
FAINT = 1e-6  # an eigenvalue of a few roundings. Above it, torch can survive any condition number.


# Inputs. `cond` is a range in decades, and for most kinds about the logarithm of the condition number.


def gram(x: Tensor, is_lower: bool = False) -> Tensor:
    """x times its transpose. Working in blocks leaves out the products that are mirrored or zero."""
    n, step = x.shape[1], 2048
    product = x.new_empty(len(x), n, n)
    for start in range(0, n, step):
        block, depth = slice(start, start + step), start + step if is_lower else None
        product[:, start:, block] = x[:, start:, :depth] @ x[:, block, :depth].mT
        product[:, block, start + step :] = product[:, start + step :, block].mT
    return product


def damped(a: Tensor, damping: float) -> Tensor:
    a.diagonal(dim1=1, dim2=2).add_(damping)
    return a


def falling(n: int, decades: float) -> Tensor:
    return torch.logspace(0, -decades, n)


def orthogonal(batch: int, n: int) -> Tensor:
    """Hartley's matrix, shuffled and with random signs. A QR factorisation would take seconds."""
    rows, columns = (torch.rand(batch, n).argsort().int() for _ in range(2))
    angles = (rows[:, :, None] * columns[:, None, :]).remainder_(n).float().mul_(2 * math.pi / n)
    return angles.add_(math.pi / 4).sin_().mul_(torch.randn(batch, n, 1).sign() * math.sqrt(2 / n))


def dense(batch: int, n: int, cond: float) -> Tensor:
    x = torch.randn(batch, n, n)
    if x.is_cuda and n >= 8192 and cond <= 3:  # seven times as fast, and the damping hides its rounding
        x = x.half()
        return damped(torch.bmm(x, x.mT, out_dtype=torch.float32).div_(n), 10**-cond)
    return damped(gram(x).div_(n), 10**-cond)


def diagonal(batch: int, n: int, cond: float) -> Tensor:
    return falling(n, cond).expand(batch, n).diag_embed()


def spectrum(batch: int, n: int, cond: float) -> Tensor:
    return gram(orthogonal(batch, n).mul_(falling(n, cond / 2)))


def lowrank(batch: int, n: int, cond: float) -> Tensor:
    rank = max(1, min(n // 8, 64))
    return damped(gram(torch.randn(batch, n, rank)).div_(rank), 10**-cond)


def rowscale(batch: int, n: int, cond: float) -> Tensor:
    scales = falling(n, cond / 2)
    return damped(dense(batch, n, 3).mul_(scales).mul_(scales[:, None]), 1e-6)


def tridiagonal(batch: int, n: int, cond: float) -> Tensor:
    """Diagonally dominant at cond 1, as in the contest. Beyond that it nears the second difference."""
    if cond <= 1:
        main, beside = torch.rand(batch, n) + 1.5, torch.rand(batch, n - 1) / 2 - 0.25
    else:
        main, beside = torch.full((batch, n), 2 + 10**-cond), torch.randn(batch, n - 1).sign()
    a = main.diag_embed()
    a.diagonal(-1, 1, 2).copy_(beside)
    return a


def graded(batch: int, n: int, cond: float) -> Tensor:
    """Variables in unrelated units: the diagonal spans four times `cond` decades, in no order."""
    scales = 10 ** (cond * (2 * torch.rand(batch, 1, n) - 1))
    return dense(batch, n, 2).mul_(scales).mul_(scales.mT)


def process(batch: int, n: int, cond: float) -> Tensor:
    """A Gaussian process's covariance at random points, with jitter."""
    points = 10 * torch.rand(batch, 1, n)
    return damped((points - points.mT).square_().mul_(-0.5).exp_(), 10**-cond)


def constant(batch: int, n: int, cond: float) -> Tensor:
    """All correlations are equal, so rounding errors add up and do not cancel."""
    return damped((0.5 + torch.rand(batch, 1, 1)).repeat(1, n, n), 10**-cond)


def indefinite(batch: int, n: int, cond: float) -> Tensor:
    """One eigenvalue is just below the bound at which the kernel must decline."""
    basis = orthogonal(batch, n)
    last = basis[:, :, -1:].clone()
    basis[:, :, -1] = 0
    a = gram(basis.mul_(falling(n, cond / 2)))
    return a.baddbmm_(last, last.mT, alpha=-1.1 * CLEARLY_NEGATIVE)


def poisoned(batch: int, n: int, cond: float) -> Tensor:
    a = dense(batch, n, cond)
    a[:, n - 1, n // 2] = math.nan
    return a


def mixed(batch: int, n: int, cond: float) -> Tensor:
    """Each matrix has a kind and a scale of its own, and some must be declined."""
    kinds = [make for make in KINDS.values() if make is not mixed]
    choices, a = torch.randint(len(kinds), (batch,)), torch.empty(batch, n, n)
    for choice in choices.unique().tolist():
        a[choices == choice] = kinds[choice](int((choices == choice).sum()), n, cond)
    return a.mul_(10 ** (20 * torch.rand(batch, 1, 1) - 10))


KINDS: dict[str, Callable[[int, int, float], Tensor]] = {
    make.__name__: make
    for make in (
        *(dense, diagonal, spectrum, lowrank, rowscale, tridiagonal),  # the contest's
        *(graded, process, constant, indefinite, poisoned, mixed),
    )
}


def generate_input(batch: int, n: int, case: str, cond: float, scale: float = 1.0) -> Tensor:
    lower = KINDS[case](batch, n, cond).mul_(scale).tril_()
    return lower + lower.tril(-1).mT


def ref_kernel(data: Tensor) -> Tensor:
    return torch.linalg.cholesky_ex(data, check_errors=False).L


def timed_calls(batch: int, n: int, **_: Any) -> int:
    """The contest times as many inputs as fill 256 MiB."""
    return max(1, min(50, 2**28 // (4 * batch * n * n)))


# The check


def norm_1(a: Tensor) -> Tensor:
    return torch.linalg.vector_norm(a, 1, dim=1).amax(1)


def top_eigenvalue(times: Callable[[Tensor], Tensor], like: Tensor, steps: int = 12) -> Tensor:
    """The largest magnitude, from below, by the power method. The lengths are in FP64 for its range."""
    vector = torch.randn_like(like[:, :, :1])
    for _ in range(steps):
        length = (vector := times(vector)).double().norm(dim=1, keepdim=True)
        vector = (vector / length.clamp_min(1e-300)).to(like.dtype)
    return length.flatten()


def torchs_attempt(a: Tensor) -> tuple[Tensor, Tensor]:
    """The factors, and which matrices failed. On a GPU, torch may report success and give a NaN."""
    lower, info = torch.linalg.cholesky_ex(a)
    return lower, (info != 0) | lower.diagonal(dim1=1, dim2=2).isnan().any(1)


def torch_fails(a: Tensor) -> Tensor:
    return torchs_attempt(a)[1]


def may_decline(a: Tensor) -> Tensor:
    """Scaling rows and columns does not hinder Cholesky, so the condition is that with a unit diagonal."""
    roots = a.diagonal(dim1=1, dim2=2).double().rsqrt()
    unit = a.double().mul_(roots[:, None]).mul_(roots[:, :, None])
    largest = top_eigenvalue(unit.bmm, unit)
    lower, failed = torchs_attempt(unit)
    del unit
    if (is_lost := failed | ~largest.isfinite()).all():
        return is_lost

    def solve(vector: Tensor) -> Tensor:
        halfway = torch.linalg.solve_triangular(lower, vector, upper=False)
        return torch.linalg.solve_triangular(lower.mT, halfway, upper=True)

    roughly = 1 / top_eigenvalue(solve, lower, steps=24)
    if (is_lost := is_lost | ((largest / roughly > HOPELESS) & (roughly < FAINT))).all():
        return is_lost
    smallest = 1 / top_eigenvalue(solve, lower, steps=400)  # a tenth too large would make `harder` indefinite
    harder = a.clone()
    harder.diagonal(dim1=1, dim2=2).mul_(1 - 0.9 * smallest[:, None])
    return is_lost | ((largest / smallest > HARMLESS) & torch_fails(harder))


def must_decline(a: Tensor, residual: Tensor) -> Tensor:
    """L times its transpose has no negative eigenvalue, so one in A shows in the residual."""
    if not (suspect := norm_1(residual) > CLEARLY_NEGATIVE * a.diagonal(dim1=1, dim2=2).amax(1)).any():
        return suspect
    bound = CLEARLY_NEGATIVE * top_eigenvalue(a.bmm, a)
    if not (suspect := top_eigenvalue(residual.bmm, a) > bound / 2).any():
        return suspect
    lifted = a.clone()
    lifted.diagonal(dim1=1, dim2=2).add_(bound[:, None])
    return suspect & torch_fails(lifted)


def check_implementation(data: Tensor, output: Any) -> tuple[bool, str, float]:
    """Whether the output is right, what is wrong, and the share of the tolerance that it uses."""
    if not isinstance(output, Tensor) or (output.shape, output.dtype) != (data.shape, data.dtype):
        return False, f"the output must be an FP32 tensor of shape {tuple(data.shape)}", 0.0
    index, declined = torch.arange(len(data), device=data.device), output.isnan().flatten(1).any(1)
    if declined.any():
        if len(wrong := index[declined][~may_decline(data[declined])]):
            return False, f"matrix {int(wrong[0])} has a NaN, though it is not near to singular", 0.0
        if declined.all():
            return True, "", 0.0
        index, data, output = index[~declined], data[~declined], output[~declined]
    unit = data.shape[1] * EPS * norm_1(data)
    above = norm_1(output.triu(1))
    residual = gram(output, is_lower=not above.any()).sub_(data)
    shares = norm_1(residual) / (20 * unit)
    for fault, found in {
        "has an infinity": output.isinf().flatten(1).any(1),
        "has a diagonal that is not positive": (output.diagonal(dim1=1, dim2=2) <= 0).any(1),
        "is not lower triangular": above > 8 * unit,
        "does not give A back": ~(shares <= 1),
        "is finite, though A is indefinite": must_decline(data, residual),
    }.items():
        if found.any():
            share = float(shares[found][0])
            return (
                False,
                f"the factor of matrix {int(index[found][0])} {fault} ({share:.3g} of the limit)",
                share,
            )
    return True, "", float(shares.max())


# The cases

Shape = tuple[int, int]


def cases(
    shapes: Iterable[Shape], kinds: Iterable[str], *conds: float, **more: float
) -> list[dict[str, Any]]:
    grid = [(kind, cond) for kind in kinds for cond in conds]
    return [
        {"batch": b, "n": n, "case": kind, "cond": cond, **more} for b, n in shapes for kind, cond in grid
    ]


SHAPES = [
    *((4096, 32), (1024, 64), (256, 128), (64, 256), (16, 512), (640, 512), (4, 1024), (60, 1024)),
    *((2, 2048), (8, 2048), (1, 4096), (2, 4096), (1, 8192), (1, 16384), (1, 32768)),
]
ODD_SHAPES = [
    *((33, n) for n in (1, 2, 3, 17, 31, 33, 63, 65, 100, 127)),
    *((7, n) for n in (129, 200, 255, 257, 383, 511, 513, 769)),
    *((3, 1023), (3, 1025), (300, 300), (70_001, 5), (2, 2049), (1, 3001), (1, 4100), (2, 8191), (1, 9001)),
]
SENSITIVE = ("dense", "spectrum", "lowrank", "tridiagonal", "process", "constant")  # cond can break these

BENCHMARKS = cases(SHAPES, ["dense"], 2)
TESTS = [
    *cases([(16, 32), (16, 64), (16, 128), (8, 256), (4, 512), (2, 1024), (1, 2048)], ["dense"], 2),
    *cases([(8, 128), (32, 32), (16, 64)], ["spectrum", "diagonal"], 5),
    *cases([(4, 256), (2, 1024)], ["lowrank"], 4),
    *cases([(4, 512)], ["rowscale"], 4),
    *cases([(4, 512)], ["tridiagonal"], 1),
]
# One input of the largest shapes takes seconds to make and to check, so those have fewer of them.
AUDIT = {
    "kinds": cases(SHAPES, KINDS, 3) + cases(SHAPES[:-2], KINDS, 1),
    "conds": [
        *cases(SHAPES[:-2], SENSITIVE, 2, 4, 5, 5.5, 6, 6.5, 7, 8),
        *cases(SHAPES[:-2], ["diagonal", "rowscale", "graded", "mixed"], 6),
        *cases(SHAPES[-2:-1], SENSITIVE, 4, 6),
        *cases(SHAPES[-1:], ["spectrum"], 6),
        *cases(SHAPES[-1:], ["lowrank"], 4),
    ],
    "scales": [
        *(case for scale in (1e-30, 1e30) for case in cases(SHAPES, ["dense"], 2, scale=scale)),
        *(case for scale in (1e-30, 1e30) for case in cases(SHAPES[:-2], ["lowrank"], 3, scale=scale)),
    ],
    "sizes": cases(ODD_SHAPES, ["dense", "spectrum", "process", "indefinite", "mixed"], 3),
}
GATE = [case for part in AUDIT.values() for case in part]
