"""The reading end of the event log."""

from typing import Protocol

# A stream (a segment or a partition), an offset in it, and an encoded record or any garbage.
Entry = tuple[str, int, bytes]


class LogSource(Protocol):
    """Delivers every record at least once. Its methods may raise `LogUnavailable`."""

    def poll(self, max_bytes: int, timeout: float) -> list[Entry]:
        """The next entries, up to about `max_bytes`. Waits only while there are none."""

    def commit(self) -> None:
        """Everything polled so far is durable, and need not come again."""

    def lag(self) -> int:
        """How much is not yet committed, in the log's own measure. Zero means caught up."""

    def close(self) -> None: ...
