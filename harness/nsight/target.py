"""The program that a profiler watches: one call of submission.py, as order.json beside it says."""

import importlib
import json
import sys
from pathlib import Path

import torch

from harness.problems import load_problem
from harness.results import ProblemSpec, from_json


def main(folder: Path) -> None:
    order = json.loads((folder / "order.json").read_text("utf-8"))
    oracle = load_problem(from_json(ProblemSpec, order["problem"])).oracle(order["kind"])
    sys.path.insert(0, str(folder))
    kernel = importlib.import_module("submission").custom_kernel
    kernel(oracle.generate(order["case"]))  # compiles and tunes, unwatched
    data = oracle.generate(order["case"])
    if order["kind"] == "cpu":
        kernel(data)
        return
    torch.cuda.synchronize()
    with torch.cuda.profiler.profile():
        kernel(data)
        torch.cuda.synchronize()


if __name__ == "__main__":
    main(Path.cwd())
