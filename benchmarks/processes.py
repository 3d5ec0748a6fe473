"""Times `tapsplit` commands as whole processes, with their peak memory."""

import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks.harness import duration


def in_a_fresh_process(work, *arguments):
    """A child's peak memory starts at its parent's, so large data must be made elsewhere."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def run_command(arguments, folder):
    """Its time and memory as cells of a table. What it printed is left in the folder's file `printed`."""
    with (folder / "printed").open("wb") as printed, (folder / "remarks").open("wb") as remarks:
        started = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "tapsplit", *arguments], stdout=printed, stderr=remarks, cwd=folder
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    assert process.returncode == 0, (arguments, (folder / "remarks").read_text())
    return [duration(seconds), f"{usage.ru_maxrss * 1024 / 1e9:.2f} GB"]
