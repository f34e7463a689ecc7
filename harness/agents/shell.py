"""What an agent's commands find around them: no keys and no GPU."""

import os
import sys
from pathlib import Path

from harness.evaluation.processes.environment import child_environment, default_cache


def cache() -> Path:
    """Apart from the evaluator's, so that a command cannot plant compiled code there."""
    return default_cache().absolute() / "agents"


def environment() -> dict[str, str]:
    variables = child_environment(cache())
    del variables["PYTHONPATH"]
    path = os.pathsep.join([str(Path(sys.executable).parent), variables["PATH"]])
    return variables | {"PATH": path, "CUDA_VISIBLE_DEVICES": ""}
