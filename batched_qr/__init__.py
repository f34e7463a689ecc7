"""Batched Householder QR: `geqrf` and `qr` replace `torch.geqrf` and `torch.linalg.qr` for FP32."""

from batched_qr.library import geqrf, qr

__all__ = ["geqrf", "qr"]
