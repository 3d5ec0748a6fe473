"""The only code that touches granian's private parts. Other versions than those tested run without it."""

import logging
import signal
from asyncio import AbstractEventLoop
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from granian.rsgi import Scope

from tapsplit.server.http.exchanges import Exchange

# Add a version only after reading what is replaced below, and running tests/server on it.
TESTED_VERSIONS = ("3.0.0",)

log = logging.getLogger(__name__)


def patch_granian(on_request: Callable[[Exchange, Scope], None]) -> None:
    """Call it in a worker process, before granian starts to serve."""
    if (installed := version("granian")) not in TESTED_VERSIONS:
        log.warning(
            "Tapsplit has not been tested with granian %s, so it serves requests by a slower path. "
            "Install granian %s for full speed.",
            installed,
            TESTED_VERSIONS[-1],
        )
        return
    from granian import _signals
    from granian.rsgi.impl import AsyncIORSGIApp

    # granian would hand each request to an asyncio task on another thread, which costs 40% of the rate.
    AsyncIORSGIApp.on_request = staticmethod(on_request)  # type: ignore[method-assign, assignment]
    _signals.set_loop_signals = _stop_at_first_signal


def _stop_at_first_signal(loop: AbstractEventLoop) -> Any:
    """At a second signal granian would drop the requests in progress.

    A worker gets two when its whole process group is signalled, since the main process passes one on.
    """
    from granian._granian import WorkerSignal

    stop = WorkerSignal()
    unused = iter([stop.set])
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, lambda: next(unused, lambda: None)())
    return stop
