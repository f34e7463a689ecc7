"""The checks of `geqrf` and `qr`, the functions that a kernel's package offers as a library."""
