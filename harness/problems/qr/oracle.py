"""The half of qr_v2 that needs torch."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from harness.problems.qr.check import check
from harness.problems.qr.inputs import generate
from harness.protocols import Finding


class QROracle:
    def __init__(self, kind: str) -> None:
        self._device = kind

    def generate(self, args: Mapping[str, Any]) -> torch.Tensor:
        return generate(self._device, **args)

    def check(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Finding:
        return check(inputs, outputs)

    def baseline(self, data: torch.Tensor) -> Any:
        return torch.geqrf(data)
