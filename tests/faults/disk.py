"""A disk that can be made full: a small tmpfs, or a limit on file size where nothing can be mounted."""

import os
import resource
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path


class Disk:
    def __init__(self, path, megabytes):
        self.path = path
        path.mkdir()
        mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", path]
        self.is_mounted = subprocess.run(mount, capture_output=True).returncode == 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.is_mounted:
            subprocess.run(["umount", "--lazy", self.path], check=True)

    @contextmanager
    def full(self, groups):
        """Yields a function that takes up whatever room has been freed since. `groups` are of processes."""
        filler = self.path / "filler"

        def fill():
            if not self.is_mounted:
                _limit_file_size(groups, 1)
            elif free := shutil.disk_usage(self.path).free:
                with filler.open("ab") as file, suppress(OSError):
                    os.posix_fallocate(file.fileno(), file.tell(), free)

        try:
            yield fill
        finally:
            filler.unlink(missing_ok=True)
            _limit_file_size(groups, resource.RLIM_INFINITY)


def _limit_file_size(groups, size):
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(ProcessLookupError):
            if os.getpgid(int(process.name)) in groups:
                resource.prlimit(int(process.name), resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
