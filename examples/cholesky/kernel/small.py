"""The route for n up to 128: one launch, of cuda/small_rows.cu up to 32 and of cuda/small_tiles.cu above."""

import ctypes

from kernel.chain import Chain
from kernel_runtime.device import Device, fields_of

SIDES = 32, 64, 128

# For each side: a thread block's warps, the blocks on an SM, and the tiles that a warp updates together.
_TILE_SHAPES = {64: (2, 8, 2), 128: (8, 2, 4)}


class SmallJob(ctypes.Structure):
    """See cuda/small_panel.cuh."""

    _fields_ = (*fields_of(ctypes.c_void_p, "a l scratch"), *fields_of(ctypes.c_int, "batch n"))


def small_chain(device: Device, batch: int, n: int) -> Chain:
    side = min(side for side in SIDES if side >= n)
    defines = {"SIDE": side, "WHOLE": int(n == side)}
    if side in _TILE_SHAPES:
        warps, resident, group = _TILE_SHAPES[side]
        defines |= {"WARPS": warps, "RESIDENT": resident, "GROUP": group}
        defines["SHARED_BYTES"] = 32 * side + 128 * (side + 8 * group + 2)
        link = device.kernel("small_tiles.cu", "small_tiles", defines, SmallJob), batch
    else:
        defines |= {"WARPS": 1, "SHARED_BYTES": 16 * (side * (side + 4) + 4)}
        link = device.kernel("small_rows.cu", "small_rows", defines, SmallJob), -(-batch // 4)
    return Chain(device, SmallJob(batch=batch, n=n), [link])
