"""Takes batches of events from clients, and answers once they are durable."""

import time
from collections.abc import Callable

from tapsplit_pipeline.batches import check_batch
from tapsplit_protocol.records import BatchRecord, EventSink
from tapsplit_protocol.wire import BatchReceipt, main_id


class Collector:
    def __init__(self, sink: EventSink, clock: Callable[[], float] = time.time) -> None:
        self._sink, self._clock = sink, clock

    def collect(self, body: bytes, admit: Callable[[str, int], None] | None = None) -> BatchReceipt:
        """Raises `InvalidBatch` or `LogUnavailable`.

        `admit` is given the sender's unit id and its number of events, and refuses the batch by raising.
        """
        received_at = self._clock()
        batch = check_batch(body, received_at)
        unit_id = main_id(batch.ids)
        count = len(batch.events) + len(batch.rejected)
        if admit:
            admit(unit_id, count)
        if count:
            # Bad events go along, so that the consumer can show them in `rejects`.
            self._sink.commit(BatchRecord(received_at, body), unit_id)
        return BatchReceipt(len(batch.events), batch.rejected)
