"""Keeps granian's network thread from interrupting the thread that answers requests.

That thread wakes it twice for each fetch. Where cores are few, Linux then lets it take the same core at once.
Under SCHED_BATCH it keeps its share of the processor, but waits for its turn and handles several together.
"""

import os
import sys
from contextlib import suppress


def give_way() -> bool:
    """Holds for this thread and those that it starts later. Says whether the policy was changed."""
    return _change(to_batch=True)


def stop_giving_way() -> None:
    _change(to_batch=False)


def _change(to_batch: bool) -> bool:
    if sys.platform == "linux":
        old, new = (os.SCHED_OTHER, os.SCHED_BATCH) if to_batch else (os.SCHED_BATCH, os.SCHED_OTHER)
        # A sandbox may forbid it. A policy that the operator chose is left alone.
        with suppress(OSError):
            if os.sched_getscheduler(0) == old:
                os.sched_setscheduler(0, new, os.sched_param(0))
                return True
    return False
