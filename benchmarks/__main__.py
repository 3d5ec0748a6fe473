"""Runs the named benchmarks, or all that time something, each in a process of its own."""

import os
import platform
import subprocess
import sys
from pathlib import Path

# Simulations that judge the statistics live in the `validation` folder, and are run apart.
names = sys.argv[1:] or sorted(
    path.stem for path in Path(__file__).parent.glob("[a-z]*.py") if "__main__" in path.read_text()
)
print(f"Python {platform.python_version()} on {platform.machine()}, {os.cpu_count()} cores\n")
failed = []
for name in names:
    print(f"## {name}\n", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
