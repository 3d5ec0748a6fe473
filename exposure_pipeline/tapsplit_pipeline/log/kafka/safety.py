"""The settings that keep a topic from losing messages that it has acknowledged."""

from collections.abc import Mapping

MAX_REPLICAS = 3
# The largest batch of events fits in this, with its key.
MESSAGE_BYTES = 1_000_000
_KAFKA_DEFAULT_MESSAGE_BYTES = 1_048_588


def safe_configs(replicas: int) -> dict[str, str]:
    """For a new topic. Each is stated, since the brokers' defaults may differ."""
    return {
        # Kafka acknowledges from memory, so that must be two machines' memory, or else be synced first.
        **(
            {"min.insync.replicas": "2"}
            if replicas > 2
            else {"min.insync.replicas": "1", "flush.messages": "1"}
        ),
        "unclean.leader.election.enable": "false",
        "cleanup.policy": "delete",
        "max.message.bytes": str(_KAFKA_DEFAULT_MESSAGE_BYTES),
    }


def safety_faults(configs: Mapping[str, str], replicas: int, brokers: int, policy: str) -> list[str]:
    """`policy` is the `cleanup.policy` that the topic should have. The sentences name no host."""
    faults = []
    if replicas < (wanted := min(MAX_REPLICAS, brokers)):
        faults.append(
            f"Its replication factor is {replicas} on a cluster of {brokers} brokers. "
            f"Raise it to {wanted} with kafka-reassign-partitions."
        )
    if not configs:
        return [*faults, "Its settings cannot be read. Grant the right DescribeConfigs on it."]
    if min(replicas, int(configs.get("min.insync.replicas", 1))) < 2 and configs.get("flush.messages") != "1":
        remedy = "min.insync.replicas=2" if replicas > 2 else "flush.messages=1"
        faults.append(f"It acknowledges messages that are only in one broker's memory. Set {remedy}.")
    if replicas > 1 and configs.get("unclean.leader.election.enable") == "true":
        faults.append(
            "A replica that lacks messages can become its leader. Set unclean.leader.election.enable=false."
        )
    if (found := configs.get("cleanup.policy")) and set(found.replace(" ", "").split(",")) != set(
        policy.split(",")
    ):
        faults.append(
            f"Its cleanup.policy is {found}, which removes messages that are needed. Set it to {policy}."
        )
    if (limit := int(configs.get("max.message.bytes", MESSAGE_BYTES))) < MESSAGE_BYTES:
        faults.append(
            f"It refuses messages over {limit:,} bytes. Set max.message.bytes={MESSAGE_BYTES} or more."
        )
    return faults
