"""The main process of `tapsplit serve`."""

import os
import shutil
import signal
import socket
import threading
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

from granian.constants import HTTPModes, Interfaces, Loops
from granian.http import HTTP1Settings
from granian.log import LogLevels
from granian.server import MPServer

from tapsplit.server.http.threads import WAITING_REQUESTS
from tapsplit.server.monitoring.logs import log_config
from tapsplit.server.monitoring.worker_registry import ServerState, WorkerRegistry
from tapsplit.server.processes.address import claimable, url_of
from tapsplit.server.processes.banner import banner
from tapsplit.server.processes.options import ServeOptions
from tapsplit.server.processes.startup import prepare_store
from tapsplit.server.processes.supervisor import Supervisor
from tapsplit.server.processes.worker import Worker
from tapsplit_assignment.keys import FirstStart, first_start
from tapsplit_protocol.errors import TapsplitError

_DRAIN_SECONDS = 20
_HEADER_BYTES = 64 * 1024
_STATE_BYTES = 64 * 1024


def serve(options: ServeOptions) -> None:
    """Serve until SIGTERM or Ctrl-C. Then answer the requests in hand, and store what they brought."""
    host, port = claimable(options.host, options.port)
    options = replace(options, host=host, port=port)
    if options.redis:
        _check_redis_url(options.redis)
        if not options.kafka:
            raise TapsplitError(
                "--redis needs --kafka. Without it, a replica would accept events that no report ever sees. "
                "Add --kafka, or leave --redis and TAPSPLIT_REDIS out to run one server."
            )
    prepare_store(options.folder, has_kafka=options.kafka is not None)
    keys = first_start(options.folder)
    state = ServerState(
        url=url_of(host, port),
        pid=os.getpid(),
        started_at=time.time(),
        kafka=options.kafka.servers if options.kafka else None,
    )
    server = _granian(options)
    # granian takes SIGHUP for a reload, and so would outlive the terminal that started it.
    on_hangup = signal.getsignal(signal.SIGHUP) or (lambda *_: signal.raise_signal(signal.SIGTERM))
    server.on_startup(lambda: signal.signal(signal.SIGHUP, on_hangup))
    with WorkerRegistry.enter(options.folder) as registry, Supervisor(options, registry, state):
        threading.Thread(target=_greet, args=(options, registry, state.url, keys), daemon=True).start()
        server.serve(target_loader=partial(Worker, options, registry), wrap_loader=False)  # type: ignore[arg-type]


def _check_redis_url(url: str) -> None:
    from tapsplit_assignment.serving.redis_channel import RedisChannel

    RedisChannel(url).close()


def _granian(options: ServeOptions) -> MPServer:
    return MPServer(
        "tapsplit",
        address=options.host,
        port=options.port,
        interface=Interfaces.RSGI,
        loop=Loops.asyncio,
        workers=options.workers,
        backlog=WAITING_REQUESTS,
        backpressure=WAITING_REQUESTS,
        # Clients reach HTTP/2 through TLS, which ends at a proxy.
        http=HTTPModes.http1,
        http1_settings=HTTP1Settings(max_buffer_size=_HEADER_BYTES),
        websockets=False,
        respawn_failed_workers=True,
        workers_kill_timeout=_DRAIN_SECONDS,
        # Its warnings are advice on the settings above.
        log_level=LogLevels.error,
        log_dictconfig=log_config(),
    )


def _greet(options: ServeOptions, registry: WorkerRegistry, url: str, keys: FirstStart) -> None:
    """Waits until requests can be answered, so that a script may start on seeing the greeting."""
    where = urlsplit(url)
    while True:
        with suppress(OSError):
            # On a full disk the workers serve, but cannot write the state files that say so.
            is_full = shutil.disk_usage(options.folder.root).free < _STATE_BYTES
            if len(workers := registry.workers()) >= options.workers or is_full:
                socket.create_connection((where.hostname, where.port or 0)).close()
                break
        time.sleep(0.02)
    print(banner(options, url, keys, workers[0] if workers else None), flush=True)
