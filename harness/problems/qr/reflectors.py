"""Products of Householder reflectors for a whole batch, where torch would loop over its matrices."""

import torch
from torch import Tensor

MAX_MATRICES = 1 << 15  # in one call of a batched library routine, whose grid may hold only 65,535


def form_q(h: Tensor, tau: Tensor) -> Tensor:
    """The product of the reflectors, a panel at a time from the last. Any tau is taken as it is."""
    batch, n, _ = h.shape
    width = 256 if n > 1024 else 128 if n > 256 else 64
    q = torch.eye(n, dtype=h.dtype, device=h.device).repeat(batch, 1, 1)
    for start in reversed(range(0, n, width)):
        v = h[:, start:, start : start + width].tril(-1)
        v.diagonal(0, 1, 2).fill_(1)
        taus = tau[:, start : start + width]
        # T = (I + diag(tau)·triu(VᵀV, 1))⁻¹·diag(tau) needs no division by tau.
        coupling = (taus[:, :, None] * (v.mT @ v)).triu_(1)
        t = torch.linalg.solve_triangular(coupling, taus.diag_embed(), upper=True, unitriangular=True)
        trailing = q[:, start:, start:]
        trailing.baddbmm_(v, t @ (v.mT @ trailing), alpha=-1)
    return q


def orthogonal(draw: Tensor) -> Tensor:
    """Uniformly random orthogonal matrices in FP64, from Gaussian ones (Stewart's method)."""
    if len(draw) > MAX_MATRICES:
        return torch.cat([orthogonal(part) for part in draw.split(MAX_MATRICES)])
    v = draw.double().tril()
    v[:, -1, -1] = torch.where(v[:, -1, -1] < 0, -1, 1)  # only its sign counts, and it must not be zero
    head, length = v.diagonal(0, 1, 2), torch.linalg.vector_norm(v, dim=1)
    pivot = head + length.copysign(head)
    tau, signs = pivot.abs() / length, -pivot.sign()
    return form_q(v / pivot[:, None], tau).mul_(signs[:, None])
