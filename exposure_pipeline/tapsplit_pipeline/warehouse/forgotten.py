"""Says which rows belong to someone who was erased."""

from duckdb import DuckDBPyConnection

from tapsplit_pipeline.warehouse.sql import key_of, literal
from tapsplit_pipeline.warehouse.stored import STORED
from tapsplit_protocol.tables import KEY_COLUMNS


def is_forgotten(database: DuckDBPyConnection, table: str, forgotten: str) -> str:
    """A condition on the rows `r` of a stored table, given a relation like the table `forgotten`.

    A linked id, such as a device, claims only rows without a user id: others may be of someone who shares it.
    """

    def claims(key: str, which: str = "true") -> str:
        return f"""coalesce(r.time <= (
            SELECT max(f.until) FROM {forgotten} AS f WHERE f.id_key = {key} AND {which}
        ), false)"""

    columns, id_map = STORED[table].columns, STORED[table].id_map
    if id_map is None:
        return claims("r.unit_key")
    # An imported row does not say what kind of id its unit has.
    conditions = [f"r.other_ids IS NULL AND {claims('r.unit_key')}"] if "unit_key" in columns else []
    for name, linked in database.execute(f"SELECT DISTINCT id_name, linked FROM {forgotten}").fetchall():
        key = f"r.{KEY_COLUMNS[name]}" if name in KEY_COLUMNS else key_of(f"{id_map}[{literal(name)}]")
        if linked:
            key = f"CASE WHEN r.user_id IS NULL THEN {key} END"
        conditions.append(claims(key, f"f.id_name = {literal(name)} AND f.linked = {linked}"))
    return f"({' OR '.join(conditions)})"
