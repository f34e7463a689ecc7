"""The launch of cuda/clear.cu, which zeroes part of a call's scratch memory."""

import ctypes

from kernel_runtime.calls import Base, Launch
from kernel_runtime.device import Device, Kernel

_CLEAR_WARPS = 16


class ClearJob(ctypes.Structure):
    _fields_ = ("begin", ctypes.c_void_p), ("count", ctypes.c_longlong)


def clear_kernel(device: Device) -> Kernel:
    return device.kernel("clear.cu", "clear", {"WARPS": _CLEAR_WARPS}, ClearJob)


def clear_launch(device: Device, begin: int, end: int) -> Launch:
    """Both offsets are multiples of 16 bytes."""
    job = ClearJob(begin, (end - begin) // 16)
    blocks = min(-(-job.count // (32 * _CLEAR_WARPS)), device.sm_count)
    return Launch(clear_kernel(device), blocks, job, {"begin": Base.SCRATCH})
