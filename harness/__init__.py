"""An autoresearch loop for GPU kernels. docs/architecture.md is its map."""
