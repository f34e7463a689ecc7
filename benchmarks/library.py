"""`batched_qr.qr` against `torch.linalg.qr` on Gaussian input, as Markdown: python -m benchmarks.library"""

import statistics

import torch

from batched_qr import qr
from benchmarks.stopwatch import microseconds
from harness.problems.qr.cases import benchmark_shapes

CONTEST = benchmark_shapes("cuda")
OBLONG = [(256, 64, 8), (1024, 256, 16), (64, 1024, 64), (8, 4096, 256), (1, 8192, 16), (1, 100_000, 32)]
OBLONG += [(8, 128, 2048)]
SIDES = [8, 16, 32, 64, 65, 128, 256, 512, 1024, 2048, 4096]
BATCHES = [1, 4, 32, 256, 1024]
MOST_ELEMENTS = 2**29


def compare(shapes: list[tuple[int, int, int]]) -> None:
    print(
        '| batch × m × n | torch, µs | ours, µs | ratio | `accuracy="contest"`, µs |\n|---|--:|--:|--:|--:|'
    )
    ratios = []
    for shape in shapes:
        a = torch.randn(shape, device="cuda")
        theirs, ours = microseconds(torch.linalg.qr, a, slow=True), microseconds(qr, a)
        fast = microseconds(lambda x: qr(x, accuracy="contest"), a)
        ratios.append(theirs / ours)
        name = " × ".join(f"{size:,}" for size in shape)
        print(f"| {name} | {theirs:,.0f} | {ours:,.0f} | {ratios[-1]:.1f} | {fast:,.0f} |")
    print(f"| geomean | | | {statistics.geometric_mean(ratios):.1f} | |\n")


def ratio(batch: int, n: int) -> str:
    if batch * n * n > MOST_ELEMENTS:
        return ""
    a = torch.randn(batch, n, n, device="cuda")
    return f"{microseconds(torch.linalg.qr, a, slow=True) / microseconds(qr, a):.1f}"


def main() -> None:
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    compare([(batch, n, n) for batch, n in CONTEST])
    compare(OBLONG)
    print("| n |", " | ".join(f"batch {batch:,}" for batch in BATCHES), "|\n|---|" + "--:|" * len(BATCHES))
    for n in SIDES:
        print(f"| {n} |", " | ".join(ratio(batch, n) for batch in BATCHES), "|")


if __name__ == "__main__":
    main()
