"""Many tensors in one call. Those of one shape become a batch, and the batches share the card."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from batched_qr.library import cards
from batched_qr.library.operators import Pair, factor
from batched_qr.library.single import factor_tensor, goes_direct

STREAMS = 8  # the hardware queues that CUDA opens by default


def factor_list(tensors: Sequence[Tensor], mode: str, contest: bool) -> list[Pair]:
    results: dict[int, Pair] = {}
    groups: dict[torch.device, dict[torch.Size, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, a in enumerate(tensors):
        if goes_direct(a) and cards.row_limit(a.device):
            groups[a.device][a.shape].append(index)
        else:
            results[index] = factor_tensor(a, mode, contest)

    def factor_group(indices: list[int]) -> Pair:
        members = [tensors[index] for index in indices]
        first, second = factor(members[0][None] if len(members) == 1 else torch.stack(members), mode, contest)
        firsts = [first] * len(members) if mode == "r" else first.unbind()
        results.update(zip(indices, zip(firsts, second.unbind(), strict=True), strict=True))
        return first, second

    for device, shapes in groups.items():
        # The thread blocks of a tall matrix wait for each other. If several launches each got only a part of
        # theirs on the card, none could go on. So a matrix shares the card only if it needs a small part.
        most_rows = cards.row_limit(device) // STREAMS
        shared = {shape: indices for shape, indices in shapes.items() if shape[-2] <= most_rows}
        if device.type == "cuda" and len(shared) > 1:
            work = [(_cost(shape), functools.partial(factor_group, shapes.pop(shape))) for shape in shared]
            _share_card(device, work)
        for indices in shapes.values():
            factor_group(indices)
    return [results[index] for index in range(len(tensors))]


def _cost(shape: torch.Size) -> int:
    """A launch that leaves room for others takes as long as its chain of panels."""
    return min(shape[-2:]) * math.isqrt(shape[-2])


def _share_card(device: torch.device, work: Sequence[tuple[int, Callable[[], Pair]]]) -> None:
    """Run the longest piece first, each on the least busy side stream. The caller's stream waits."""
    callers = torch.cuda.current_stream(device)
    loads = dict.fromkeys(_side_streams(device)[: len(work)], 0)
    ready = callers.record_event()
    for stream in loads:
        stream.wait_event(ready)
    try:
        for cost, run in sorted(work, key=lambda piece: -piece[0]):
            stream = min(loads, key=loads.__getitem__)
            loads[stream] += cost
            with torch.cuda.stream(stream), cards.sharing():
                for result in run():
                    result.record_stream(callers)
    finally:
        for stream in loads:
            callers.wait_stream(stream)


@functools.cache
def _side_streams(device: torch.device) -> list[torch.cuda.Stream]:
    return [torch.cuda.Stream(device) for _ in range(STREAMS)]
