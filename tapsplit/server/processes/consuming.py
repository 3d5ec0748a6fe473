"""Runs a consumer: on its own for `tapsplit consume`, or as the server's child."""

import logging.config
import signal
import sys
import threading
from typing import TYPE_CHECKING

from tapsplit.server.monitoring.logs import log_config
from tapsplit.server.processes.garbage import collect_garbage_seldom
from tapsplit.server.processes.orphans import end_with_parent
from tapsplit_pipeline.log.file_source import FileSource
from tapsplit_pipeline.log.source import LogSource
from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.records import LogUnavailable

if TYPE_CHECKING:
    from tapsplit_pipeline.log.kafka.settings import KafkaSettings
    from tapsplit_pipeline.log.kafka.source import KafkaSource

log = logging.getLogger(__name__)


def consume(folder: DataFolder, kafka: "KafkaSettings | None", *, drain: bool) -> None:
    """A wrong address ends this at once. An outage that begins later is waited out."""
    logging.config.dictConfig(log_config())
    try:
        source: LogSource
        if kafka:
            source = _kafka_source(folder, kafka)
            source.connect()
        else:
            source = FileSource(folder.log)
        log.info(
            "Consuming %s into %s.", f"{kafka.topic} at {kafka.servers}" if kafka else "the log", folder.root
        )
        _run(
            folder,
            kafka,
            source,
            threading.Event() if drain else _set_by(signal.SIGTERM, signal.SIGINT),
            drain=drain,
        )
    except LogUnavailable as error:
        raise TapsplitError(str(error)) from None


def consume_for_server(folder: DataFolder, kafka: "KafkaSettings | None") -> None:
    # Ctrl-C reaches the whole process group, but the consumer must outlast the workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    stop = _set_by(signal.SIGTERM)
    # Whatever is not committed stays in the log, so there is nothing to wait for.
    end_with_parent(grace_seconds=0)
    collect_garbage_seldom()
    logging.config.dictConfig(log_config())
    try:
        _run(folder, kafka, _kafka_source(folder, kafka) if kafka else FileSource(folder.log), stop)
    except Exception:
        log.exception("The consumer failed.")
        sys.exit(1)


def _kafka_source(folder: DataFolder, kafka: "KafkaSettings") -> "KafkaSource":
    from tapsplit_pipeline.log.kafka.group import consumer_group
    from tapsplit_pipeline.log.kafka.source import KafkaSource

    return KafkaSource(kafka, consumer_group(folder, kafka))


def _run(
    folder: DataFolder,
    kafka: "KafkaSettings | None",
    source: LogSource,
    stop: threading.Event,
    *,
    drain: bool = False,
) -> None:
    from tapsplit.api.warehouse import keep_in_step
    from tapsplit_pipeline.consumer import Consumer

    with Consumer(folder, source, upkeep=lambda: keep_in_step(folder, kafka)) as consumer:
        if drain:
            keep_in_step(folder, kafka)
            log.info("Caught up, after %d log records.", consumer.drain())
        else:
            consumer.run(stop)


def _set_by(*signals: signal.Signals) -> threading.Event:
    stop = threading.Event()
    for each in signals:
        # From a new thread, since the handler may interrupt a wait that holds the event's own lock.
        signal.signal(each, lambda *_: threading.Thread(target=stop.set).start())
    return stop
