"""A program written against a release finds every module and name that the release had."""

import importlib
from pathlib import Path

import pytest

from harness import aliases

LINES = Path(__file__).with_name("released_names.txt").read_text().splitlines()
RELEASED = {module: names for module, *names in map(str.split, LINES) if module != "#"}


@pytest.mark.parametrize("path", RELEASED)
def test_a_released_module_imports_with_its_names(path):
    module = importlib.import_module(path)
    assert [name for name in RELEASED[path] if not hasattr(module, name)] == []


@pytest.mark.parametrize("old", aliases.MODULES)
def test_an_old_path_gives_the_module_itself(old):
    assert importlib.import_module(old) is importlib.import_module(aliases.MODULES[old])


def test_the_released_wave_size_counts_matrices():
    from batched_qr.shapes import wave_size

    assert (wave_size(640, 16, 264), wave_size(8, 64, 66)) == (165, 8)
