"""`serve`, `consume` and `status`."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from tapsplit.cli.control import print_json
from tapsplit.cli.options import Data, Json, name_value_pairs
from tapsplit_protocol.errors import TapsplitError

if TYPE_CHECKING:
    from tapsplit_pipeline.log.kafka.settings import KafkaSettings

commands = typer.Typer()

Kafka = Annotated[
    str | None,
    Option(
        metavar="SERVERS",
        envvar="TAPSPLIT_KAFKA",
        help="Keep the event log on these brokers (HOST:PORT,...).",
    ),
]
KafkaTopic = Annotated[
    str | None, Option(metavar="NAME", envvar="TAPSPLIT_KAFKA_TOPIC", help="Default: tapsplit-events.")
]
KafkaOptions = Annotated[
    list[str] | None,
    Option(
        "--kafka-option",
        metavar="NAME=VALUE",
        help="A TLS or SASL setting of kafka-python. Give secrets as $TAPSPLIT_KAFKA_<NAME>. Repeats.",
    ),
]


@commands.command()
def serve(
    host: Annotated[str, Option(help="Use 0.0.0.0 to be reached from other machines.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    workers: Annotated[int, Option(min=1, max=256, help="Processes that answer requests.")] = 1,
    redis: Annotated[
        str | None,
        Option(metavar="URL", envvar="TAPSPLIT_REDIS", help="Share experiments with replicas through Redis."),
    ] = None,
    kafka: Kafka = None,
    kafka_topic: KafkaTopic = None,
    kafka_options: KafkaOptions = None,
    consumer: Annotated[bool, Option(help="Also move events from the log to the warehouse.")] = True,
    rate_limits: Annotated[bool, Option(help="Slow down a unit that sends far too much.")] = True,
    data: Data = None,
) -> None:
    """Serve assignments, collect events, and run the console."""
    from tapsplit.server.processes import serving
    from tapsplit.server.processes.options import ServeOptions
    from tapsplit_protocol.folder import DataFolder

    options = ServeOptions(
        kafka=_kafka_settings(kafka, kafka_topic, kafka_options),
        folder=DataFolder.open(data, create=True),
        host=host,
        port=port,
        workers=workers,
        redis=redis,
        consumer=consumer,
        rate_limits=rate_limits,
    )
    serving.serve(options)


@commands.command()
def consume(
    kafka: Kafka = None,
    kafka_topic: KafkaTopic = None,
    kafka_options: KafkaOptions = None,
    drain: Annotated[bool, Option("--drain", help="Stop once the log is empty.")] = False,
    data: Data = None,
) -> None:
    """Move events from the log to the warehouse. On Kafka, several can share the work."""
    from tapsplit.server.processes import consuming
    from tapsplit_protocol.folder import DataFolder

    settings = _kafka_settings(kafka, kafka_topic, kafka_options)
    consuming.consume(DataFolder.open(data, create=settings is not None), settings, drain=drain)


@commands.command()
def status(
    kafka: Kafka = None,
    kafka_topic: KafkaTopic = None,
    kafka_options: KafkaOptions = None,
    check: Annotated[bool, Option("--check", help="Exit with status 1 if there is any problem.")] = False,
    as_json: Json = False,
    data: Data = None,
) -> None:
    """Show a store's servers, lag, rows, rejects and problems."""
    from tapsplit.server.monitoring.status import store_status
    from tapsplit.server.monitoring.summary import summary
    from tapsplit_protocol.folder import DataFolder

    found = store_status(DataFolder.open(data), _kafka_settings(kafka, kafka_topic, kafka_options))
    if as_json:
        print_json(found)
    else:
        print(summary(found))
    if check and found.problems:
        raise typer.Exit(1)


def _kafka_settings(
    servers: str | None, topic: str | None, options: list[str] | None
) -> "KafkaSettings | None":
    if not servers:
        if topic or options:
            raise TapsplitError("--kafka-topic and --kafka-option need --kafka, which names the brokers.")
        return None
    from tapsplit_pipeline.log.kafka.settings import KafkaSettings

    return KafkaSettings.parse(servers, topic, name_value_pairs("--kafka-option", options))
