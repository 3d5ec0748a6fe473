"""What runs in each of granian's worker processes."""

import gc
import logging
import sys
import threading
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
