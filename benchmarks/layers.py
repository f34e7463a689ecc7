"""`batched_qr.qr` against torch as optimizers call it, as Markdown: python -m benchmarks.layers

That is one matrix a call, often ill-conditioned, and then a model's layers as one list.
"""

import math
import random
import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from batched_qr import qr, warm_up
from harness.problems.qr.inputs import EPS, generate
from harness.problems.qr.library.judge import LAPACK_FACTOR, column_errors

SIDES = [256, 768, 1024, 3072, 4096, 8192]

Kinds = Mapping[str, Callable[[int], Tensor]]


def gaussian(m: int, n: int) -> Tensor:
    return torch.randn(m, n, device="cuda")


def orthogonal(n: int) -> Tensor:
    return qr(gaussian(n, n)).Q


def covariance(n: int) -> Tensor:
    """Its k-th eigenvalue is k⁻²."""
    root = orthogonal(n) / torch.arange(1, n + 1, device="cuda")
    return root @ root.T


def low_rank(n: int) -> Tensor:
    samples = gaussian(n, n // 8)
    return samples @ samples.T


def from_audit(kind: str, cond: int = 0) -> Callable[[int], Tensor]:
    return lambda n: generate("cuda", 1, n, cond, n, kind)[0]


OPTIMIZERS: Kinds = {
    "Gaussian": lambda n: gaussian(n, n),
    "covariance × orthogonal basis": lambda n: covariance(n) @ orthogonal(n),
    "covariance of rank n/8": low_rank,
    "covariance × Gaussian n × n/4": lambda n: covariance(n) @ gaussian(n, n // 4),
    "random walk along each row": lambda n: gaussian(n, n).cumsum(1),
}
AUDIT: Kinds = {
    "conditioned (10⁸)": from_audit("conditioned", 8),
    **{kind: from_audit(kind) for kind in ("lowrank", "nearcollinear", "hilbert", "rotatedkahan")},
    **{kind: from_audit(kind) for kind in ("pairs", "constant")},
}


def microseconds(call: Callable[[], object]) -> float:
    """From an idle card to the finished result: the median of 3 to 15 calls, as many as take 30 ms.

    The caller has made the same call once before.
    """
    times: list[float] = []
    while len(times) < 3 or (len(times) < 15 and sum(times) < 0.03):
        torch.cuda.synchronize()
        began = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return 1e6 * statistics.median(times)


class Figures(NamedTuple):
    """The errors are those of the worst column, in units of eps."""

    microseconds: float
    residual: float
    orthogonality: float


def measure(function: Callable[[Tensor], tuple[Tensor, Tensor]], a: Tensor) -> Figures:
    errors = [float(x.nan_to_num(math.inf).max()) / EPS for x in column_errors(a, *function(a))]
    return Figures(microseconds(lambda: function(a)), *errors)


def one_a_call(kinds: Kinds) -> bool:
    print("| input |", " | ".join(f"n = {n:,}" for n in SIDES), "|\n|---|" + "--:|" * len(SIDES))
    pairs = []
    for name, make in kinds.items():
        row = [(measure(torch.linalg.qr, a), measure(qr, a)) for a in map(make, SIDES)]
        cells = (f"{them.microseconds / us.microseconds:.1f} ({us.microseconds:,.0f})" for them, us in row)
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
        pairs += row
    ratios = [them.microseconds / us.microseconds for them, us in pairs]
    _, residual, orthogonality = map(max, zip(*(us for _, us in pairs), strict=True))
    excess = max(us[i] / max(them[i], 1) for them, us in pairs for i in (1, 2))
    print(f"\nThe geomean is {statistics.geometric_mean(ratios):.2f}, and the least is {min(ratios):.2f}.")
    print(f"The worst residual is {residual:.1f} eps, and the worst orthogonality {orthogonality:.1f} eps.")
    print(f"Our error is at most {excess:.1f} times that of torch on the same card.\n")
    return excess <= LAPACK_FACTOR


def as_a_list(name: str, shapes: list[tuple[int, int]]) -> None:
    matrices = [gaussian(*shape) for shape in shapes]
    ways = (
        lambda: [torch.linalg.qr(a) for a in matrices],
        lambda: [qr(a) for a in matrices],
        lambda: qr(matrices),
    )
    for way in ways:
        way()
    theirs, loop, once = map(microseconds, ways)
    times = " | ".join(f"{time / 1000:,.1f}" for time in (theirs, loop, once))
    print(f"| {name} | {times} | {theirs / once:.1f} | {loop / once:.1f} |", flush=True)


def main() -> int:
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    warm_up()
    torch.manual_seed(0)
    print("| list | torch's loop, ms | our loop, ms | one call, ms | over torch's | over our loop |")
    print("|---" + "|--:" * 5 + "|")
    sides = random.Random(0).sample(range(256, 2049), 80)
    as_a_list("84 of 768 × 768, and 12 of 3,072 × 3,072", [(768, 768)] * 84 + [(3072, 3072)] * 12)
    as_a_list("40 squares of different sizes", [(n, n) for n in sides[:40]])
    as_a_list("40 rectangles of different shapes", list(zip(sides[:40], sides[40:], strict=True)))
    print("\nTorch's time over ours, one matrix a call, with our µs in brackets:\n")
    return 0 if all([one_a_call(OPTIMIZERS), one_a_call(AUDIT)]) else 1


if __name__ == "__main__":
    raise SystemExit(main())
