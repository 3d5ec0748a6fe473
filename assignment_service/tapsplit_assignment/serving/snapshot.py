"""All that a server needs in order to serve, as one value that can be sent to replicas."""

import msgspec

from tapsplit_assignment.keys import Grant, stored_grants
from tapsplit_assignment.safety.diff import is_same
from tapsplit_assignment.store import DefinitionStore, Reading
from tapsplit_protocol.definitions import Definitions
from tapsplit_protocol.errors import TapsplitError

FORMAT = 1


class Snapshot(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    store_id: str
    # Goes up with every change, to keys too.
    serial: int
    revision: int
    definitions: Definitions
    # By experiment, the name under which its units' variants are remembered. A new name forgets them.
    sticky_scopes: dict[str, str]
    grants: list[Grant]
    # Units to drop from sticky assignments: a number that only goes up, and the hash of the id.
    erasures: list[tuple[int, int]] = []

    @property
    def stamp(self) -> tuple[str, int]:
        return self.store_id, self.serial

    def sticky_kinds(self) -> dict[str, str]:
        """By scope, the kind of id that its units have."""
        experiments = self.definitions.by_key("experiments")
        return {scope: experiments[key].unit for key, scope in self.sticky_scopes.items()}

    def differs_only_in_keys(self, other: "Snapshot") -> bool:
        # The definitions are compared too, as a store restored from a backup uses a number again.
        return self.revision == other.revision and is_same(
            (self.sticky_scopes, self.definitions), (other.sticky_scopes, other.definitions)
        )


def take_snapshot(store: Reading) -> Snapshot:
    (store_id, serial), definitions = store.stamp(), store.definitions()
    scopes = {}
    for experiment in definitions.experiments:
        if experiment.sticky:
            history = store.histories(experiment.key)[experiment.run_number]
            if history.sticky_since is not None:
                scopes[experiment.key] = f"{store_id}:{experiment.key}:{history.run}:{history.sticky_since}"
    return Snapshot(
        store_id=store_id,
        serial=serial,
        revision=store.revision(),
        definitions=definitions,
        sticky_scopes=scopes,
        grants=stored_grants(store.connection),
        erasures=store.connection.execute("SELECT id, unit FROM erasures ORDER BY id").fetchall(),
    )


def decode_snapshot(encoded: bytes, source: object) -> Snapshot:
    try:
        snapshot = msgspec.json.decode(encoded, type=Snapshot)
    except msgspec.DecodeError as error:
        raise TapsplitError(
            f"The definitions in {source} cannot be read: {error}. Upgrade replicas first."
        ) from None
    if snapshot.format > FORMAT:
        raise TapsplitError(f"The definitions in {source} come from a newer release. Upgrade this server.")
    return snapshot


def stored_snapshot(store: DefinitionStore) -> Snapshot:
    """What a replica last received, or else the store's own."""
    if store.replica_file.exists():
        return decode_snapshot(store.replica_file.read_bytes(), store.replica_file)
    with store.reading() as reading:
        return take_snapshot(reading)
