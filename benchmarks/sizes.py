"""The kernel away from the contest's benchmarks, as Markdown: python -m benchmarks.sizes

For each dense benchmark it gives the cost per flop of Gaussian input, and of the dearest size within 10%.
"""

import math

import torch

from batched_qr.entry import custom_kernel
from benchmarks.stopwatch import microseconds
from harness.problems.qr.cases import BENCHMARKS
from harness.problems.qr.inputs import generate

DENSE = [(batch, n, cond) for batch, n, family, cond, _ in BENCHMARKS["cuda"] if family == "dense"]
OTHERS = [(100, 500), (48, 768), (1, 8192), (8192, 16)]


def cost(batch: int, n: int, cond: int) -> float:
    return microseconds(custom_kernel, generate("cuda", batch, n, cond, 1), 2e4) / n**3


def neighbours(n: int) -> list[int]:
    """Every size in the range, or above 1024 its ends and the sizes that just start a new panel."""
    least, most = math.ceil(0.9 * n), int(1.1 * n)
    return [
        size for size in range(least, most + 1) if n <= 1024 or size in (least, most) or size % 32 in (1, 4)
    ]


def main() -> None:
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print("| benchmark | Gaussian | dearest size within 10% |\n|---|--:|--:|")
    for batch, n, cond in DENSE:
        base = cost(batch, n, cond)
        worst, size = max((cost(batch, size, cond) / base, size) for size in neighbours(n))
        print(f"| {batch} × {n} | {cost(batch, n, 0) / base:.2f} | {worst:.2f} at {size} |")
    print("\n| Gaussian | `torch.geqrf`, µs | ours, µs |\n|---|--:|--:|")
    for batch, n in OTHERS:
        a = generate("cuda", batch, n, 0, 1)
        theirs, ours = microseconds(torch.geqrf, a, slow=True), microseconds(custom_kernel, a)
        print(f"| {batch} × {n} | {theirs:,.0f} | {ours:,.0f} |")


if __name__ == "__main__":
    main()
