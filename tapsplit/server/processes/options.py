"""What `tapsplit serve` was asked for."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tapsplit_protocol.folder import DataFolder

if TYPE_CHECKING:
    from tapsplit_pipeline.log.kafka.settings import KafkaSettings


@dataclass(frozen=True, kw_only=True)
class ServeOptions:
    folder: DataFolder
    host: str
    port: int
    workers: int
    # The URL may hold a password.
    redis: str | None = field(repr=False)
    kafka: "KafkaSettings | None"
    consumer: bool
    rate_limits: bool
