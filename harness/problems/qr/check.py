"""The contest's two gates for a whole batch at once, each as a share of its tolerance."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from harness.problems.qr.inputs import EPS
from harness.problems.qr.reflectors import MAX_MATRICES, form_q
from harness.protocols import Finding

TOLERANCES = {"residual": 20, "orthogonality": 100}  # times n·eps
_MEANINGS = {"residual": "‖triu(H) − QᵀA‖₁ / ‖A‖₁", "orthogonality": "‖QᵀQ − I‖₁"}
HUGE = 1e30  # stands for NaN and infinity, which JSON cannot hold
# A chunk takes about five FP64 copies of itself.
_CHUNK_ELEMENTS = 1 << 26


def check(inputs: Sequence[Tensor], outputs: Sequence[Any]) -> Finding:
    """A matrix with NaN or inf must give an H that shows it. The others are held to both gates."""
    for a, output in zip(inputs, outputs, strict=True):
        if complaint := _malformed(a, output):
            return Finding(False, complaint, {})
    a, h, tau = _join(inputs), _join([h for h, _ in outputs]), _join([tau for _, tau in outputs])
    legal = _finite(a)
    if not legal.all():
        if (hidden := _finite(h) & ~legal).any():
            return Finding(False, f"H is finite though the input has NaN or inf, in {_which(hidden)}", {})
        a, h, tau = (
            a.where(legal[:, None, None], 0),
            h.where(legal[:, None, None], 0),
            tau.where(legal[:, None], 0),
        )
    for name, values in (("H", h), ("tau", tau)):
        if (spoilt := ~_finite(values)).any():
            where = (~values[int(spoilt.int().argmax())].isfinite()).nonzero()[0].tolist()
            return Finding(False, f"{name} has NaN or inf in {_which(spoilt)}, at {where}", {})

    size = max(1, min(MAX_MATRICES, _CHUNK_ELEMENTS // a[0].numel()))
    chunks = zip(a.split(size), h.split(size), tau.split(size), strict=True)
    used = torch.cat([shares(*chunk) for chunk in chunks], dim=1).cpu()
    worst = dict(zip(TOLERANCES, used.amax(1).tolist(), strict=True))
    complaints = [
        f"{gate} {_MEANINGS[gate]} is over {TOLERANCES[gate]}·n·eps in {_which(row > 1)}; "
        f"matrix {int(row.argmax())} uses {worst[gate]:.3g} times the tolerance"
        for gate, row in zip(TOLERANCES, used, strict=True)
        if worst[gate] > 1
    ]
    return Finding(not complaints, "; ".join(complaints), worst)


def shares(a: Tensor, h: Tensor, tau: Tensor) -> Tensor:
    """A row for each gate and a column for each matrix. Q is rounded to FP32, as the contest's is."""
    a, h = a.double(), h.double()
    q = form_q(h, tau.double()).float().double()
    residual = _norm1(h.triu().baddbmm_(q.mT, a, alpha=-1))
    gram = q.mT @ q
    gram.diagonal(0, 1, 2).sub_(1)
    errors = torch.where(residual == 0, 0, residual / _norm1(a)), _norm1(gram)
    allowed = [factor * a.shape[-1] * EPS for factor in TOLERANCES.values()]
    used = torch.stack([error / limit for error, limit in zip(errors, allowed, strict=True)])
    return used.nan_to_num(HUGE).clamp(max=HUGE)


def _finite(batch: Tensor) -> Tensor:
    return torch.stack(batch.flatten(1).aminmax(dim=1)).isfinite().all(0)


def _norm1(matrices: Tensor) -> Tensor:
    return torch.linalg.vector_norm(matrices, ord=1, dim=1).amax(1)


def _join(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))


def _which(failed: Tensor) -> str:
    return f"{int(failed.sum())} of {len(failed)} matrices, first in matrix {int(failed.int().argmax())}"


def _malformed(a: Tensor, output: Any) -> str:
    if not isinstance(output, tuple) or len(output) != 2:
        found = f"a tuple of {len(output)}" if isinstance(output, tuple) else type(output).__name__
        return f"custom_kernel must return the tuple (H, tau), not {found}"
    for name, value, shape in zip(("H", "tau"), output, (a.shape, a.shape[:2]), strict=True):
        if not isinstance(value, Tensor):
            return f"{name} must be a tensor, not {type(value).__name__}"
        for aspect, wanted, found_instead in (
            ("shape", tuple(shape), tuple(value.shape)),
            ("dtype", torch.float32, value.dtype),
            ("device", a.device, value.device),
        ):
            if found_instead != wanted:
                return f"{name} must have {aspect} {wanted}, not {found_instead}"
    return ""
