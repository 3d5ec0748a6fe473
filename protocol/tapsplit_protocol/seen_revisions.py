"""The part of the warehouse's manifest that the definitions store reads: the revisions that it knows of."""

import msgspec

from tapsplit_protocol.folder import DataFolder


class SeenRevisions(msgspec.Struct, frozen=True):
    # Those whose index has arrived through the log, from any server.
    indexed_revisions: frozenset[int] = frozenset()
    # The last that was published from this folder's own definitions.
    definitions_revision: int = 0

    @property
    def highest(self) -> int:
        return max([self.definitions_revision, *self.indexed_revisions])


def seen_revisions(folder: DataFolder) -> SeenRevisions:
    """A missing or damaged manifest gives none, since it must not stand in the way of a pause."""
    try:
        return msgspec.json.decode((folder.parquet / "manifest.json").read_bytes(), type=SeenRevisions)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError):
        return SeenRevisions()
