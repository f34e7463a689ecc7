"""Batched Householder QR, as the qr_v2 contest defines it."""
