"""Finds which ids belong to the same person, from the rows that carry several.

An id is followed only if its kind stands for one device, installation or visit, and nothing in the store
shows it with anyone else. Many people are resolved in one pass, by the same rules as one.
"""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection
from msgspec import Struct

from tapsplit_pipeline.warehouse.manifest import Manifest
from tapsplit_pipeline.warehouse.privacy.row_ids import RowIds, is_placeholder, unit_kind
from tapsplit_pipeline.warehouse.privacy.tombstones import SCHEMA, sticky_keys
from tapsplit_pipeline.warehouse.sql import key_of, literal
from tapsplit_pipeline.warehouse.stored import STORED, read_files
from tapsplit_protocol.errors import TapsplitError
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.id_kinds import DEVICE_ID, USER_ID, id_key, is_per_visit, is_personal

Reason = Literal[
    "placeholder", "group_kind", "user", "other_user", "other_people", "shared_before", "named_but_shared"
]


class NamedId(Struct, frozen=True, gc=False):
    kind: str
    value: str
    # Whether it was given together with a user id. If not, the one user who sent it may be the person.
    has_user: bool = False


class Unfollowed(Struct, frozen=True, gc=False):
    kind: str
    value: str
    reason: Reason


def id_rows(ids: RowIds, source: str, condition: str, until: str = "NULL") -> str:
    """A query with a row for each id in each `combination` of ids that the chosen rows `r` carry."""
    combinations = f"""SELECT {ids.entries} AS entries, {ids.user} AS user_key, {ids.device} AS device_key,
        min({ids.time}) AS time, CAST(max({until}) AS TIMESTAMP) AS until
        FROM {source} AS r WHERE {condition} GROUP BY 1, 2, 3"""
    return f"""SELECT combination, id.key AS id_name, {key_of("id.value")} AS id_key, id.value AS value,
        user_key, device_key, time, until
    FROM (
        SELECT hash(entries) AS combination, unnest(list_distinct(entries)) AS id, * EXCLUDE entries
        FROM ({combinations})
    ) WHERE id.key IS NOT NULL AND id.value <> ''"""


def named_tombstones(named: Iterable[NamedId], until: datetime) -> pa.Table:
    ids = list(dict.fromkeys((each.kind, each.value) for each in named))
    values = pa.chunked_array([[value for _, value in ids]], pa.string())
    columns = [
        [kind for kind, _ in ids],
        [id_key(value) for _, value in ids],
        pa.repeat(False, len(ids)),
        pa.repeat(pa.scalar(until, pa.timestamp("us")), len(ids)),
        pa.nulls(len(ids), pa.int64()),
        sticky_keys(values),
    ]
    return pa.table(columns, schema=SCHEMA)


class Linker:
    """Starts from some ids and follows their links. The caller keeps the manifest's files from being deleted.

    Its temporary tables are `owned`, the tombstones of the people's ids; `seen`, the `id_rows` of every row
    that carries an id under consideration; and `judged`, each id considered, with any reason to leave it.
    """

    def __init__(
        self,
        database: DuckDBPyConnection,
        folder: DataFolder,
        manifest: Manifest,
        follow: Collection[str] = (),
    ) -> None:
        self._database, self._folder, self._manifest, self._follow = database, folder, manifest, follow
        self._unit_kind = unit_kind(database, folder, manifest)
        self._earlier = read_files(folder, "forgotten", manifest.files.get("forgotten", ()))
        database.execute(
            """CREATE OR REPLACE TEMP TABLE owned (
                id_name VARCHAR, id_key BIGINT, linked BOOLEAN, until TIMESTAMP, on_device BIGINT,
                sticky_key BIGINT, value VARCHAR, is_followed BOOLEAN DEFAULT false
            );
            CREATE OR REPLACE TEMP TABLE seen (
                combination UBIGINT, id_name VARCHAR, id_key BIGINT, value VARCHAR, user_key BIGINT,
                device_key BIGINT, time TIMESTAMP, until TIMESTAMP, sticky_key BIGINT
            );
            CREATE OR REPLACE TEMP TABLE judged (
                id_name VARCHAR, id_key BIGINT, value VARCHAR, reason VARCHAR
            );
            CREATE OR REPLACE TEMP TABLE gathered_users (user_key BIGINT)"""
        )

    def start_from_names(self, named: Collection[NamedId], until: datetime) -> None:
        self.start_from_tombstones(named_tombstones(named, until))
        if others := [each for each in named if each.kind != USER_ID]:
            self._restrict_shared(others)

    def start_from_tombstones(self, tombstones: pa.Table, skipping: Collection[str] = ()) -> None:
        """The links in the files named in `skipping` have been followed already."""
        self._database.register("given", tombstones)
        self._database.execute(
            """INSERT INTO owned BY NAME FROM given WHERE until IS NOT NULL;
            INSERT INTO judged SELECT DISTINCT id_name, id_key, NULL, NULL FROM given"""
        )
        self._gather("owned", skipping)
        if not skipping:
            self._database.execute(
                f"INSERT INTO gathered_users SELECT id_key FROM owned WHERE id_name = '{USER_ID}'"
            )

    def add_late_links(self, links: pa.Table) -> None:
        """Takes the `id_rows` of rows that were dropped on arrival."""
        self._database.register("late", links)
        self._database.execute("INSERT INTO seen BY NAME FROM late")

    def follow(self) -> None:
        self._database.execute(
            f"""CREATE OR REPLACE TEMP TABLE theirs AS
            SELECT DISTINCT id_name, id_key FROM seen SEMI JOIN {self._claimed} USING (combination)"""
        )
        while self._find_candidates():
            self._gather("candidates")
            self._judge_candidates()

    def tombstones(self, *, only_new: bool = False) -> pa.Table:
        """For the people's ids, and for those found to be shared. `only_new` leaves out the starting ones."""
        found = self._database.sql(
            f"""SELECT * EXCLUDE is_followed FROM owned WHERE is_followed OR NOT {only_new}
            UNION ALL BY NAME SELECT id_name, id_key, true AS linked FROM judged
            WHERE reason IN ('other_user', 'other_people', 'named_but_shared')"""
        ).to_arrow_table()
        keys = pc.coalesce(found["sticky_key"], sticky_keys(found["value"]))
        return (
            found.drop_columns("sticky_key")
            .append_column("sticky_key", keys)
            .select(SCHEMA.names)
            .cast(SCHEMA)
        )

    def followed(self) -> list[tuple[str, str]]:
        query = (
            "SELECT DISTINCT id_name, value FROM owned WHERE is_followed AND value IS NOT NULL ORDER BY ALL"
        )
        return self._database.execute(query).fetchall()

    def unfollowed(self) -> list[Unfollowed]:
        query = "SELECT id_name, value, reason FROM judged WHERE reason IS NOT NULL AND value IS NOT NULL"
        return [Unfollowed(*row) for row in self._database.execute(f"{query} ORDER BY ALL").fetchall()]

    def found(self) -> set[tuple[str, str]]:
        """The kind and value of each of the people's ids that some row carries."""
        query = "SELECT DISTINCT id_name, seen.value FROM seen SEMI JOIN owned USING (id_name, id_key)"
        return set(self._database.execute(query).fetchall())

    def is_stored(self, kind: str, value: str) -> bool:
        return any(
            self._database.execute(
                f"SELECT 1 FROM {source} AS r WHERE {ids.key(kind)} = {key_of(literal(value))} LIMIT 1"
            ).fetchall()
            for ids, source in self._tables()
        )

    @property
    def _claimed(self) -> str:
        """The combinations that are the people's own, each with the time up to which it is."""
        return """(SELECT combination, max(until) AS until FROM (
            SELECT combination, f.until FROM seen AS s JOIN owned AS f USING (id_name, id_key)
            WHERE s.time <= f.until
                AND (NOT f.linked OR s.user_key IS NULL AND coalesce(f.on_device = s.device_key, true))
            UNION ALL SELECT combination, until FROM seen WHERE until IS NOT NULL
        ) GROUP BY combination) AS claimed"""

    def _tables(self, skipping: Collection[str] = ()) -> Iterator[tuple[RowIds, str]]:
        for table, files in self._manifest.files.items():
            if STORED[table].holds_activity and (chosen := [f for f in files if f.name not in skipping]):
                yield RowIds(table, self._unit_kind), read_files(self._folder, table, chosen)

    def _kinds(self, relation: str) -> list[str]:
        found = self._database.execute(f"SELECT DISTINCT id_name FROM {relation}").fetchall()
        return [kind for (kind,) in found]

    def _gather(self, wanted: str, skipping: Collection[str] = ()) -> None:
        """Adds to `seen` the rows that carry one of the ids in a relation."""
        if not (kinds := self._kinds(wanted)):
            return
        for ids, source in self._tables(skipping):
            carries = " OR ".join(
                f"{ids.key(kind)} IN (SELECT id_key FROM {wanted} WHERE id_name = {literal(kind)})"
                for kind in kinds
            )
            is_new = f"NOT coalesce({ids.key(USER_ID)} IN (FROM gathered_users), false)"
            self._database.execute(
                f"INSERT INTO seen BY NAME {id_rows(ids, source, f'({carries}) AND {is_new}')}"
            )

    def _restrict_shared(self, named: Collection[NamedId]) -> None:
        """A named id that another user has sent claims only signed-out rows. A group's id names nobody."""
        columns = {name: [getattr(each, name) for each in named] for name in NamedId.__struct_fields__}
        self._database.register("named", pa.table(columns))
        found = self._database.execute(
            f"""WITH by_device AS (
                SELECT kind, named.value, id_key, bool_or(has_user) AS has_user, device_key,
                    list(DISTINCT user_key) FILTER (user_key IS NOT NULL) AS users,
                    bool_or(user_key NOT IN (SELECT id_key FROM owned WHERE id_name = '{USER_ID}')
                        AND user_key IS NOT NULL) AS has_other_user
                FROM named JOIN seen ON id_name = kind AND id_key = {key_of("named.value")}
                GROUP BY kind, named.value, id_key, device_key
            )
            SELECT kind, value, id_key, len(list_distinct(flatten(list(coalesce(users, []))))) AS user_count,
                count(device_key) FILTER (users IS NULL), bool_or(has_user AND has_other_user)
            FROM by_device GROUP BY kind, value, id_key"""
        ).fetchall()
        for kind, value, key, users, signed_out_devices, is_of_another_user in found:
            is_shared = users > 1 or is_of_another_user
            if not is_personal(kind) and (is_shared or users + signed_out_devices > 1):
                raise TapsplitError(
                    f"Several people have sent {kind}={value}, so it does not name one person. "
                    "Name each by their user id or device id. Nothing was changed."
                )
            if is_shared:
                where = f"WHERE id_name = {literal(kind)} AND id_key = {key}"
                self._database.execute(
                    f"""UPDATE owned SET linked = true {where};
                    UPDATE judged SET reason = 'named_but_shared', value = {literal(value)} {where}"""
                )

    def _listed(self, kinds: Iterable[str]) -> str:
        return f"[{', '.join(map(literal, kinds))}]::VARCHAR[]"

    def _find_candidates(self) -> bool:
        """Judges the new ids that need no evidence, and leaves the others in the table `candidates`."""
        followable = [kind for kind in self._kinds("seen") if is_personal(kind) or kind in self._follow]
        self._database.execute(
            f"""CREATE OR REPLACE TEMP TABLE candidates AS
            WITH found AS (
                SELECT id_name, id_key, any_value(value) AS value, any_value(sticky_key) AS sticky_key,
                    max(claimed.until) AS until
                FROM seen JOIN {self._claimed} USING (combination) ANTI JOIN judged USING (id_name, id_key)
                GROUP BY id_name, id_key
            ), earlier AS (
                SELECT id_name, id_key, bool_or(e.until IS NULL) AS is_shared, max(e.until) AS erased_until
                FROM {self._earlier} AS e SEMI JOIN found USING (id_name, id_key) GROUP BY id_name, id_key
            )
            SELECT found.*, CASE
                WHEN {is_placeholder("id_key")} THEN 'placeholder'
                WHEN id_name = '{USER_ID}' THEN 'user'
                WHEN NOT list_contains({self._listed(followable)}, id_name) THEN 'group_kind'
                WHEN is_shared THEN 'shared_before'
            END AS reason
            FROM found LEFT JOIN earlier USING (id_name, id_key)
            WHERE value IS NOT NULL OR NOT coalesce(erased_until >= until, false);
            INSERT INTO judged SELECT id_name, id_key, value, reason FROM candidates WHERE reason IS NOT NULL;
            DELETE FROM candidates WHERE reason IS NOT NULL"""
        )
        return bool(self._kinds("candidates"))

    def _judge_candidates(self) -> None:
        """An id is shared if it was sent with a second user, or with ids that are not known as the person's.

        One unknown id of a kind is allowed, since an app makes a new anonymous id at each log-out.
        """
        lasting = [k for k in self._kinds("seen") if k == USER_ID or (is_personal(k) and not is_per_visit(k))]
        self._database.execute(
            f"""CREATE OR REPLACE TEMP TABLE sent AS
            SELECT DISTINCT id_name, id_key, combination, device_key
            FROM seen SEMI JOIN candidates USING (id_name, id_key);
            INSERT INTO judged
            WITH beside AS (
                SELECT DISTINCT sent.id_name, sent.id_key, o.id_name AS other_name, o.id_key AS other_key
                FROM sent JOIN seen AS o USING (combination)
                WHERE o.id_name <> sent.id_name AND list_contains({self._listed(lasting)}, o.id_name)
                    AND NOT {is_placeholder("o.id_key")}
            ), counted AS (
                SELECT b.id_name, b.id_key, other_name, count(*) AS total,
                    count(*) - count(t.id_key) AS unknown
                FROM beside AS b LEFT JOIN theirs AS t ON t.id_name = other_name AND t.id_key = other_key
                GROUP BY ALL
            )
            SELECT id_name, id_key, any_value(value), CASE
                WHEN bool_or(other_name = '{USER_ID}' AND (total > 1 OR unknown > 0)) THEN 'other_user'
                WHEN bool_or(unknown > 1 OR other_name = '{DEVICE_ID}' AND unknown > 0 AND total > 1)
                    THEN 'other_people'
            END FROM candidates LEFT JOIN counted USING (id_name, id_key) GROUP BY id_name, id_key;
            INSERT INTO owned
            SELECT id_name, id_key, true, until, device_key, sticky_key, value, true FROM candidates
            SEMI JOIN (FROM judged WHERE reason IS NULL) USING (id_name, id_key)
            LEFT JOIN (
                SELECT DISTINCT id_name, id_key, device_key FROM sent
                WHERE device_key IS NOT NULL AND id_name <> '{DEVICE_ID}'
            ) USING (id_name, id_key)"""
        )
