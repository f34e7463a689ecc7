"""Times a GPU function as its caller sees it, the host's share included."""

import statistics
from collections.abc import Callable

import torch


def microseconds(
    function: Callable[[torch.Tensor], object], a: torch.Tensor, budget_us: float = 1e5, slow: bool = False
) -> float:
    """The median over bursts of calls. A burst takes copies of `a`: up to 50, or 256 MiB.

    A call over the budget is timed once. A `slow` function warms up on one matrix only.
    """

    def burst(inputs: list[torch.Tensor]) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda.synchronize()
        start.record()
        outputs = [function(x) for x in inputs]
        end.record()
        end.synchronize()
        return 1000 * start.elapsed_time(end) / len(outputs)

    function(a[:1] if slow else a)  # compiles, and loads libraries
    once = burst([a])
    if once > budget_us:
        return once
    calls = max(1, min(50, 2**28 // a.nbytes, int(budget_us / 5 / once)))
    copies = [a.clone() for _ in range(calls)]
    return statistics.median(burst(copies) for _ in range(5))
