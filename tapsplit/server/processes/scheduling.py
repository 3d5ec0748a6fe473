"""Keeps granian's network thread from interrupting the thread that answers requests.

That thread wakes it twice for each fetch. Where cores are few, Linux then lets it take the same core at once.
Under SCHED_BATCH it keeps its share of the processor, but waits for its turn and handles several together.
"""

import os
import sys
from contextlib import suppress


def interrupt_others(may: bool) -> None:
    """Holds for this thread, and for those that it starts later."""
    if sys.platform == "linux":
        # A sandbox may forbid it. A policy that the operator chose is left alone.
        with suppress(OSError):
            if os.sched_getscheduler(0) in (os.SCHED_OTHER, os.SCHED_BATCH):
                os.sched_setscheduler(0, os.SCHED_OTHER if may else os.SCHED_BATCH, os.sched_param(0))
