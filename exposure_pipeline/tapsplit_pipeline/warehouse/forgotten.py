"""Says which rows belong to someone who was erased."""

from duckdb import DuckDBPyConnection

from tapsplit_pipeline.warehouse.manifest import Manifest
from tapsplit_pipeline.warehouse.sql import key_of, literal
from tapsplit_pipeline.warehouse.stored import STORED, read_files
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.tables import KEY_COLUMNS


def without_erased(
    database: DuckDBPyConnection, folder: DataFolder, manifest: Manifest, table: str, query: str
) -> str:
    """Takes a query that gives a stored table's columns, and leaves out the past of erased people."""
    if not (STORED[table].holds_activity and (files := manifest.files.get("forgotten"))):
        return query
    marks = read_files(folder, "forgotten", files)
    return f"SELECT * FROM ({query}) AS r WHERE NOT {is_forgotten(database, table, marks)}"


def is_forgotten(database: DuckDBPyConnection, table: str, forgotten: str) -> str:
    """A condition on the rows `r` of a stored table, given a relation like the table `forgotten`.

    A linked id, such as a device, claims only rows without a user id: others may be of someone who shares it.
    """

    def claims(condition: str, source: str = "") -> str:
        latest = f"SELECT max(f.until) FROM {forgotten} AS f {source} WHERE {condition}"
        return f"coalesce(r.time <= ({latest}), false)"

    columns, id_map = STORED[table].columns, STORED[table].id_map
    # An imported row does not say what kind of id its unit has.
    as_unit = claims("f.id_key = r.unit_key")
    if id_map is None:
        return as_unit
    conditions = [f"r.other_ids IS NULL AND {as_unit}"] if "unit_key" in columns else []
    # Phones choose the names of further ids, so those share one condition.
    own = ", ".join(map(literal, KEY_COLUMNS))
    kinds = f"SELECT DISTINCT if(id_name IN ({own}), id_name, NULL), linked FROM {forgotten}"
    for name, linked in database.execute(kinds).fetchall():
        if name:
            claimed = claims(
                f"f.linked = {linked} AND f.id_name = '{name}' AND f.id_key = r.{KEY_COLUMNS[name]}"
            )
        else:
            claimed = claims(
                f"f.linked = {linked} AND f.id_name = id.key AND f.id_key = {key_of('id.value')}",
                f", (SELECT unnest(map_entries({id_map})) AS id)",
            )
        conditions.append(f"r.user_id IS NULL AND {claimed}" if linked else claimed)
    return f"({' OR '.join(conditions)})"
