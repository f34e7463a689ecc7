"""Batched Householder QR."""
