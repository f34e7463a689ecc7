"""The CUDA and C++ sources, by file name."""

from pathlib import Path

SOURCES = {p.name: p.read_text() for p in Path(__file__).with_name("cuda").glob("*.c*")}  # pack: embed cuda
