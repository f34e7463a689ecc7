"""The routes above n = 128: an FP16 attempt that measures its residual, and a redo where it is large."""

import ctypes
from functools import partial
from itertools import accumulate

import torch

from kernel.chain import Chain, Link
from kernel_runtime.device import Device, Kernel, fields_of

_TILE, _BLOCK_BYTES, _STAGE_BYTES = 128, 512, 16384
_MOST_STAGES = 4  # more would take from L1, which holds the loads in flight
_GROUP = 24  # matrices that advance together, if there are more tasks than SMs


class BlockedJob(ctypes.Structure):
    """See cuda/tile_job.cuh."""

    _fields_ = (
        *fields_of(ctypes.c_void_p, "a l scratch halves products"),
        *fields_of(ctypes.c_longlong, "redo_at sums_at verdicts_at packets_at slabs_at"),
        *fields_of(ctypes.c_int, "batch n tiles group first last"),
        ("residual_unit", ctypes.c_float),
    )


def residual_limit(n: int) -> float:
    """The contest's tolerance, less a tenth. The cap keeps a clearly indefinite matrix from passing."""
    return min(0.9 * 20 * n * 2.0**-23, 1e-3)


def _blocked_kernel(device: Device, n: int, split: bool, panels: bool) -> Kernel:
    fixed = (67 if split else 72) * 1024
    stages = min((device.shared_per_block - fixed) // _STAGE_BYTES, _MOST_STAGES)
    defines = {"SPLIT": split, "WHOLE": n % _TILE == 0, "ALIGNED": n % 4 == 0, "PANELS": panels}
    sizes = {"WARPS": 10, "STAGES": stages, "SHARED_BYTES": fixed + stages * _STAGE_BYTES}
    return device.kernel("blocked.cu", "blocked", {k: int(v) for k, v in defines.items()} | sizes, BlockedJob)


def _job_and_links(device: Device, batch: int, n: int, panels: bool) -> tuple[BlockedJob, list[Link], int]:
    """The argument, the launches that clear, attempt and redo, and the words of scratch."""
    tiles = -(-n // _TILE)
    under = tiles * (tiles - 1) // 2
    tasks = batch * (under + 1)
    job = BlockedJob(batch=batch, n=n, tiles=tiles, last=tiles, residual_unit=4 / residual_limit(n))
    job.group = batch if tasks <= device.sm_count else min(batch, _GROUP)
    counters = 4 * (tiles + 32 + batch * tiles)
    sizes = [counters, counters, 8 * batch * tiles * _TILE, 8 * batch]
    sizes += [batch * tiles * 8 * 18 * _BLOCK_BYTES, batch * under * 8 * 16 * _BLOCK_BYTES]
    *starts, end = accumulate(size + -size % 512 for size in sizes)
    job.redo_at, job.sums_at, job.verdicts_at, job.packets_at, job.slabs_at = starts
    clear = device.kernel("blocked_clear.cu", "blocked_clear", {"WARPS": 16}, BlockedJob)
    links = [
        (clear, min(-(-job.packets_at // 32768), device.sm_count)),
        (_blocked_kernel(device, n, False, panels), min(tasks, device.sm_count)),
        (_blocked_kernel(device, n, True, False), min(tasks, device.sm_count)),
    ]
    return job, links, end // 4


def blocked_chain(device: Device, batch: int, n: int) -> Chain:
    return Chain(device, *_job_and_links(device, batch, n, panels=False))


class PanelChain(Chain):
    """The attempt is a launch for each panel of `width` tiles, after a library product of those before."""

    def __init__(self, device: Device, batch: int, n: int, width: int) -> None:
        super().__init__(device, *_job_and_links(device, batch, n, panels=True))
        self._width = width

    def _enqueue(self, a: torch.Tensor, job: BlockedJob) -> None:
        clear, attempt, redo = (partial(kernel.launch, blocks, 0) for kernel, blocks in self._links)
        halves = a.new_empty((job.batch, _TILE * job.tiles, _TILE * job.tiles), dtype=torch.float16)
        job.halves = halves.data_ptr()
        clear(job)
        for first in range(0, job.tiles, self._width):
            job.first, job.last = first, min(first + self._width, job.tiles)
            if first:
                left = halves[:, _TILE * first :, : _TILE * first]
                products = torch.bmm(left, left[:, : _TILE * self._width].mT, out_dtype=torch.float32)
                job.products = products.data_ptr()
            attempt(job)
        job.first = 0
        redo(job)
