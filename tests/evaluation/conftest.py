import os
import subprocess
import sys
import textwrap
from contextlib import closing
from pathlib import Path

import pytest

from harness.problems import load_problem
from harness.results import Request
from harness.runners import make_runner


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def runner(cache):
    """It starts with a secret in the harness's environment."""
    with closing(make_runner("cpu", cache=cache)) as opened:
        with pytest.MonkeyPatch.context() as patch:
            for name in ("OPENAI_API_KEY", "CUDA_REGISTRY_TOKEN", "POPCORN_SEED"):
                patch.setenv(name, "hunter2")
            opened.device()
        yield opened


@pytest.fixture(scope="session")
def kernel():
    """A file whose custom_kernel(a) runs `body`, and then returns the right answer."""

    def source(body="", top=""):
        lines = textwrap.indent(textwrap.dedent(body), "    ")
        imports = "import os, sys, time, torch"
        return (
            f"{imports}\n{textwrap.dedent(top)}\ndef custom_kernel(a):\n{lines}\n    return torch.geqrf(a)\n"
        )

    return source


@pytest.fixture(scope="session")
def case():
    return lambda **args: load_problem().case({"batch": 3, "n": 12} | args)


@pytest.fixture
def evaluate(runner):
    return lambda source, **fields: runner.evaluate(Request(load_problem().spec, source, **fields))


@pytest.fixture
def autoresearch(tmp_path, cache):
    """The command, run in `tmp_path`."""

    def command(*arguments):
        settings = {"AUTORESEARCH_CACHE": str(cache), "PYTHONPATH": str(Path(__file__).parents[2])}
        line = [sys.executable, "-m", "harness", *arguments]
        return subprocess.run(line, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True)

    return command
