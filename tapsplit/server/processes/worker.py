"""What runs in each of granian's worker processes."""

import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from wsgiref.types import WSGIApplication

from tapsplit.server.monitoring.roster import Roster
from tapsplit.server.monitoring.status import spool_of
from tapsplit.server.processes.options import ServeOptions
from tapsplit.server.processes.orphans import end_with_parent
from tapsplit.server.processes.stalls import watch_for_stalls
from tapsplit_pipeline.log.file_sink import FileSink
from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.limits import MAX_REQUEST_SECONDS
from tapsplit_protocol.records import EventSink

log = logging.getLogger(__name__)


def load_app(options: ServeOptions, roster: Roster) -> WSGIApplication:
    from tapsplit.server.app import create_app, services

    end_with_parent(grace_seconds=5)
    _wake_main_on_signal()
    _heed_only_the_first_signal()
    opened = ExitStack()
    _close_at_exit(opened)
    try:
        sink = _open_sink(options, opened)
        app = create_app(
            options.folder, sink, redis=options.redis, rate_limits=options.rate_limits, roster=roster
        )
    except (TapsplitError, OSError) as error:
        log.error("The server cannot start: %s", error)
        sys.exit(1)
    opened.callback(services(app).close)
    threading.Thread(target=watch_for_stalls, args=(options.port, MAX_REQUEST_SECONDS), daemon=True).start()
    # Otherwise each full collection would walk all imported modules, while fetches wait.
    gc.freeze()
    return app.wsgi_app


def _wake_main_on_signal() -> None:
    """Python runs signal handlers in the main thread, which granian puts to sleep with no time limit.

    Ctrl-C brings two signals at once, the terminal's and the parent's, and another thread may take both.
    """
    heard, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    main = threading.get_ident()

    def pass_on() -> None:
        [number] = os.read(heard, 1)
        signal.pthread_kill(main, number)

    threading.Thread(target=pass_on, name="signal-watch", daemon=True).start()


def _heed_only_the_first_signal() -> None:
    """granian's worker deadlocks if a second signal interrupts its handler, and it has no hook for this.

    Ctrl-C and systemd signal the whole group, and the main process then passes the signal on as well.
    """
    from granian import _signals

    install = _signals.set_main_signals

    def install_once_only(handler: Callable[..., None]) -> None:
        unused = iter([handler])
        install(lambda *caught: next(unused, lambda *_: None)(*caught))  # type: ignore[no-untyped-call]

    _signals.set_main_signals = install_once_only  # type: ignore[assignment]


def _open_sink(options: ServeOptions, opened: ExitStack) -> EventSink:
    if options.kafka is None:
        return opened.enter_context(FileSink(options.folder.log))
    from tapsplit_pipeline.log.kafka.sink import KafkaSink

    return opened.enter_context(KafkaSink(options.kafka, spool_of(options.folder)))


def _close_at_exit(opened: ExitStack) -> None:
    """granian's main thread ends once the last request is answered, and WSGI has no hook for that.

    `atexit` would be too late: kafka-python closes its producer there.
    """

    def close_after_main() -> None:
        threading.main_thread().join()
        opened.close()

    threading.Thread(target=close_after_main, name="closer").start()
