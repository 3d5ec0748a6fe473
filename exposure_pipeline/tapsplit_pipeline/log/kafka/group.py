"""Names the consumer group that fills one store."""

import secrets

from tapsplit_pipeline.log.kafka.settings import KafkaSettings
from tapsplit_protocol.disk import locked
from tapsplit_protocol.folder import DataFolder

_MARK = "kafka-group"


def consumer_group(folder: DataFolder, settings: KafkaSettings) -> str:
    """Each store has its own group, since two that shared one would each get only part of the events.

    The mark's inode is part of the name, so that a copy or a restored backup reads the topic afresh.
    """
    if "group_id" in settings.options:
        return str(settings.options["group_id"])
    mark = folder.root / _MARK
    with locked(mark):
        if not mark.stat().st_size:
            mark.write_text(secrets.token_hex(6))
        return f"tapsplit-{mark.read_text().strip()}-{mark.stat().st_ino:x}"


def is_consumed_into(folder: DataFolder, settings: KafkaSettings) -> bool:
    """Whether the store has a group, and so a lag."""
    return "group_id" in settings.options or (folder.root / _MARK).exists()
