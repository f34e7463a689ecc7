"""Batched Cholesky factorisation. ../kernel_notes.md explains the design."""
