"""Seconds to import a packed kernel and call it on the seven shapes, with nothing compiled yet.

python -m benchmarks.cold_start submission.py
"""

import os
import subprocess
import sys
import tempfile
import time

from harness.problems.qr.cases import benchmark_shapes

PROGRAM = f"""
import runpy, sys, torch
kernel = runpy.run_path(sys.argv[1])["custom_kernel"]
for batch, n in {benchmark_shapes("cuda")}:
    kernel(torch.randn(batch, n, n, device="cuda"))
torch.cuda.synchronize()
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as empty:
        caches = {name: empty for name in ("XDG_CACHE_HOME", "CUDA_CACHE_PATH", "TRITON_CACHE_DIR")}
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", PROGRAM, sys.argv[1]], env=os.environ | caches, check=True)
        print(f"{time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
