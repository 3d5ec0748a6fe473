"""Where Kafka is, and the settings that an operator may pass to its clients."""

import logging
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from kafka import codec as codecs
from kafka.cluster import collect_hosts
from kafka.errors import KafkaError
from kafka.net.compat import KafkaNetClient

from tapsplit_protocol.errors import TapsplitError, UnknownName
from tapsplit_protocol.records import KAFKA_TOPIC, LogUnavailable

_VARIABLE_PREFIX = "TAPSPLIT_KAFKA_"
_TOPIC_NAME = re.compile(r"[A-Za-z0-9._-]{1,249}")
# kafka-python documents two more for TLS, but it ignores ssl_ciphers and fails on ssl_crlfile.
_FILES = ("ssl_cafile", "ssl_certfile", "ssl_keyfile")
_CHOICES = {
    "security_protocol": ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"),
    "sasl_mechanism": ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "GSSAPI"),
    "compression_type": ("gzip", "snappy", "lz4", "zstd"),
}
_TEXTS = (
    "ssl_password",
    "sasl_plain_username",
    "sasl_plain_password",
    "sasl_kerberos_service_name",
    "sasl_kerberos_domain_name",
    "proxy_url",
    "client_id",
    "client_rack",
    "group_id",
)
# Nothing here bears on acknowledgements or offsets, so no setting can make the log lose records.
_OPTION_TYPES: dict[str, type] = {
    **dict.fromkeys((*_CHOICES, *_FILES, *_TEXTS), str),
    "ssl_check_hostname": bool,
    "session_timeout_ms": int,
    "heartbeat_interval_ms": int,
}

WAIT_SECONDS = 5
# kafka-python's defaults would wait 30 s for a dead broker, and as long again to notice its return.
_COMMON = {
    "client_id": "tapsplit",
    "bootstrap_timeout_ms": WAIT_SECONDS * 1000,
    "request_timeout_ms": WAIT_SECONDS * 1000,
    "reconnect_backoff_max_ms": 1000,
}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class KafkaSettings:
    servers: str
    topic: str = KAFKA_TOPIC
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def parse(cls, servers: str, topic: str | None, given: Mapping[str, str]) -> "KafkaSettings":
        """Check settings typed as text. The environment supplies those that are not given."""
        _check_servers(servers)
        topic = topic or KAFKA_TOPIC
        if not _TOPIC_NAME.fullmatch(topic):
            raise TapsplitError(
                f"{topic!r} cannot name a Kafka topic. Use letters, digits, '.', '_' and '-'."
            )
        inherited = {name: os.environ.get(_VARIABLE_PREFIX + name.upper()) for name in _OPTION_TYPES}
        options = {name: _typed(name, text) for name, text in {**inherited, **given}.items() if text}
        _check_together(options)
        return cls(servers, topic, options)

    def connect(self, kind: Any, **ours: Any) -> Any:
        """Make one of kafka-python's three clients, or raise `LogUnavailable`."""
        config = {**_COMMON, **ours, **self.options}
        opened = []

        def open_network(**network_config: Any) -> Any:
            opened.append(KafkaNetClient(**network_config))
            return opened[0]

        try:
            return kind(
                bootstrap_servers=self.servers.replace(" ", "").split(","),
                kafka_client=open_network,
                **{name: value for name, value in config.items() if name in kind.DEFAULT_CONFIG},
            )
        except (KafkaError, OSError) as error:
            # A client that fails to start leaves its thread and sockets open.
            for network in opened:
                network.close()
            raise LogUnavailable(
                f"Cannot reach Kafka at {self.servers} ({type(error).__name__}). "
                "Check that it runs there, and that the TLS and SASL settings are right."
            ) from error

    def failure(self, error: KafkaError, topic: str | None = None) -> LogUnavailable:
        # The error's own text may quote a record.
        return LogUnavailable(
            f"Kafka at {self.servers} failed on topic {topic or self.topic} ({type(error).__name__})."
        )


def close_client(client: Any, **options: Any) -> None:
    """Takes None too. A failure is only logged, since the client is no longer needed."""
    try:
        if client is not None:
            client.close(**options)
    except KafkaError as error:
        log.warning("A Kafka client did not close cleanly (%s).", type(error).__name__)


def _check_servers(servers: str) -> None:
    try:
        valid = "/" not in servers and all(
            host and 0 < port < 2**16 for host, port, _ in collect_hosts(servers)
        )
    except ValueError:
        valid = False
    if not valid:
        raise TapsplitError(f"--kafka takes HOST:PORT, or several with commas between, but got {servers!r}.")


def _typed(name: str, text: str) -> Any:
    if name not in _OPTION_TYPES:
        raise UnknownName("Kafka setting", name, _OPTION_TYPES)
    if name in _CHOICES and text not in _CHOICES[name]:
        raise UnknownName(name, text, _CHOICES[name])
    if name in _FILES and not Path(text).is_file():
        raise TapsplitError(f"The Kafka setting {name} names {text}, which is not a file.")
    try:
        return msgspec.convert(text, _OPTION_TYPES[name], strict=False)
    except msgspec.ValidationError as error:
        raise TapsplitError(f"The Kafka setting {name} cannot be {text!r}: {error}.") from None


def _check_together(options: Mapping[str, Any]) -> None:
    """Refuse settings that kafka-python would ignore, and so connect with less protection than was meant."""
    protocol = options.get("security_protocol", "PLAINTEXT")
    for family in ("SSL", "SASL"):
        if family not in protocol and (idle := [name for name in options if name.upper().startswith(family)]):
            raise TapsplitError(
                f"The Kafka setting {idle[0]} does nothing while security_protocol is {protocol}. "
                f"Set security_protocol to one with {family} in its name."
            )
    needed = ["sasl_mechanism"] if "SASL" in protocol else []
    if options.get("sasl_mechanism", "GSSAPI") != "GSSAPI":
        needed += ["sasl_plain_username", "sasl_plain_password"]
    if missing := [name for name in needed if name not in options]:
        raise TapsplitError(f"Kafka's {protocol} also needs the setting {missing[0]}.")
    if (codec := options.get("compression_type")) and not getattr(codecs, f"has_{codec}")():
        raise TapsplitError(f"kafka-python has no library for {codec} here. Install kafka-python[{codec}].")
