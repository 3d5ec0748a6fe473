"""Does fetches' sticky look-ups off the answering thread, many at a time.

One thread reads SQLite, which takes no lock. Only what it cannot settle goes to a second, which asks Redis
and writes. A thread for each fetch would spend most of its time handing over the GIL.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from tapsplit.server.http.batch_worker import BatchWorker
from tapsplit.server.http.calls import Call
from tapsplit.server.http.http_errors import too_busy
from tapsplit_assignment.sticky import StickyAssignments
from tapsplit_assignment.sticky.lookup import Lookup

MAX_WAITING = 2048


class _Waiting(NamedTuple):
    lookup: Lookup
    call: Call
    resume: Callable[[], None]


class StickyLookups:
    def __init__(self, sticky: StickyAssignments) -> None:
        self._reads = BatchWorker("sticky-reads", partial(self._take, sticky.recall))
        self._writes = BatchWorker("sticky-writes", partial(self._take, sticky.complete))

    def settle(self, lookup: Lookup, call: Call, resume: Callable[[], None]) -> None:
        """Returns at once. Another thread then calls `resume`, or fails the call."""
        _queue(self._reads, _Waiting(lookup, call, resume))

    def close(self) -> None:
        self._reads.close()
        self._writes.close()

    def _take(self, step: Callable[[list[Lookup]], None], arrivals: Iterator[_Waiting]) -> None:
        fetches = list(arrivals)
        try:
            step([fetch.lookup for fetch in fetches])
        except Exception as error:
            for fetch in fetches:
                fetch.call.fail(error)
            return
        for fetch in fetches:
            if fetch.lookup.unsettled:
                _queue(self._writes, fetch)
            else:
                fetch.resume()


def _queue(batch_worker: BatchWorker[_Waiting], fetch: _Waiting) -> None:
    if len(batch_worker) < MAX_WAITING:
        batch_worker.add(fetch)
    else:
        fetch.call.fail(too_busy())
