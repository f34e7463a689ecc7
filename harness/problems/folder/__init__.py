"""Any problem of GPU MODE's reference-kernels, from its folder as it is."""
