"""Names the consumer group that fills one store."""

import secrets
from pathlib import Path

from tapsplit_pipeline.log.kafka.settings import KafkaSettings
from tapsplit_protocol.disk import locked
from tapsplit_protocol.folder import DataFolder

_MARK = "kafka-group"


def consumer_group(folder: DataFolder, settings: KafkaSettings) -> str:
    """Each store has its own group, since two that shared one would each get only part of the events.

    The mark's inode is part of the name, so that a copy takes no partitions from its original.
    """
    if "group_id" in settings.options:
        return str(settings.options["group_id"])
    mark = folder.root / _MARK
    if not _is_written(mark):
        with locked(mark):
            if not _is_written(mark):
                mark.write_text(secrets.token_hex(6))
    return f"tapsplit-{mark.read_text().strip()}-{mark.stat().st_ino:x}"


def is_consumed_into(folder: DataFolder, settings: KafkaSettings) -> bool:
    """Whether the store has a group."""
    return "group_id" in settings.options or _is_written(folder.root / _MARK)


def _is_written(mark: Path) -> bool:
    return mark.exists() and mark.stat().st_size > 0
