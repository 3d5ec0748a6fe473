"""The reading end of the event log."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

from tapsplit_pipeline.warehouse.manifest import Manifest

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


Checkpoint = Callable[[Manifest], None]


@runtime_checkable
class CheckpointedSource(LogSource, Protocol):
    """A log outside the store. The manifest holds its offsets, so that they are restored with the rows."""

    def checkpoint(self) -> Checkpoint:
        """Notes in a manifest that everything polled so far is stored."""
