"""Ends a child process when its parent dies, even by SIGKILL."""

import multiprocessing
import os
import signal
import threading
import time


def end_with_parent(grace_seconds: float) -> None:
    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(grace_seconds)
        os._exit(1)

    # A terminal that closes signals the whole process group, and the parent then stops us in order.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    threading.Thread(target=watch, name="parent-watch", daemon=True).start()
