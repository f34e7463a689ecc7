"""Seconds to import a packed kernel and call it on the seven shapes, with nothing compiled yet.

python -m benchmarks.cold_start submission.py
"""

import os
import subprocess
import sys
import tempfile
import time

PROGRAM = """
import runpy, sys, torch
kernel = runpy.run_path(sys.argv[1])["custom_kernel"]
for batch, n in (20, 32), (40, 176), (40, 352), (640, 512), (60, 1024), (8, 2048), (2, 4096):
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
