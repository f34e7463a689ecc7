"""Describes a whole call to the C++ caller: one FP32 tensor in, some launches, and one or two tensors out."""

import ctypes
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from kernel_runtime.device import Device, Kernel


class Base(IntEnum):
    """What only the call knows: four addresses, and the input's strides. cpp/shortcut.cpp has this order."""

    INPUT = 1
    FIRST_OUTPUT = 2
    SECOND_OUTPUT = 3
    SCRATCH = 4
    STRIDE_0 = 5
    STRIDE_1 = 6
    STRIDE_2 = 7


class Launch(NamedTuple):
    """The kernel may be started early, so it must begin with `await_kernel_ahead()`."""

    kernel: Kernel
    blocks: int
    job: ctypes.Structure
    bases: Mapping[str, Base]  # what the caller adds to each of these 64-bit fields of the job


class Output(NamedTuple):
    """Up to three axes, the first with the largest stride. A second output lies just behind the first."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Call(NamedTuple):
    """It follows from the input's shape alone, which has three axes."""

    device: Device
    launches: Sequence[Launch]
    shape: tuple[int, int, int]
    outputs: Sequence[Output]
    scratch_bytes: int = 0
    takes_views: bool = True  # or else only a contiguous input that is aligned to 16 bytes
