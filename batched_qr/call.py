"""How a route describes the contest's call to the C++ caller."""

from kernel_runtime.calls import Base, Call, Launch, Output
from kernel_runtime.device import Device

OUTPUTS = {"out": Base.FIRST_OUTPUT, "tau": Base.SECOND_OUTPUT}
INPUT = {"a": Base.INPUT, "a_matrix": Base.STRIDE_0, "a_row": Base.STRIDE_1, "a_column": Base.STRIDE_2}


def geqrf_call(
    device: Device, launches: list[Launch], shape: tuple[int, int, int], pitch: int, scratch_bytes: int = 0
) -> Call:
    """H's rows lie `pitch` apart."""
    batch, m, n = shape
    h, tau = Output(shape, (m * pitch, pitch, 1)), Output((batch, min(m, n)), (min(m, n), 1))
    return Call(device, launches, shape, [h, tau], scratch_bytes)
