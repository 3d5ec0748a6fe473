"""Runs a user's SQL so that it can read the tables and change nothing."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
from duckdb import DuckDBPyConnection, StatementType

from tapsplit_pipeline.warehouse.reading import connect, explaining_failures
from tapsplit_protocol.errors import TapsplitError, UnknownName
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.tables import TABLES

# CREATE can make only temporary things, as the database is read-only. PIVOT parses as MULTI.
_HARMLESS = {
    StatementType.SELECT,
    StatementType.EXPLAIN,
    StatementType.PRAGMA,
    StatementType.MULTI,
    StatementType.CREATE,
}
_MISSING_TABLE = re.compile(r'Table with name "?(.+?)"? does not exist')


@contextmanager
def querying(folder: DataFolder, query: str) -> Iterator[DuckDBPyConnection]:
    """Yields a connection on which to run the query, and explains any mistake met while running it."""
    try:
        with explaining_failures(folder), connect(folder, confined=True) as connection:
            _refuse_writes(connection, query)
            yield connection
    except duckdb.PermissionException as error:
        raise TapsplitError(
            "`tapsplit sql` reads only the store's tables. "
            "To join other files, use `tapsplit.connect` in Python, or any DuckDB client."
        ) from error
    except duckdb.Error as error:
        if missing := _MISSING_TABLE.search(str(error)):
            raise UnknownName("table", missing[1], TABLES) from error
        raise TapsplitError(str(error)) from error


def _refuse_writes(connection: DuckDBPyConnection, query: str) -> None:
    kinds = {statement.type for statement in connection.extract_statements(query)}
    if not kinds:
        raise TapsplitError('The query is empty. Try `tapsplit sql "SHOW TABLES"`.')
    # COPY can hide in a WITH clause or an EXPLAIN. Tokens are placed by their byte.
    copies = any(
        kind == duckdb.token_type.keyword and query.encode()[start : start + 4].upper() == b"COPY"
        for start, kind in duckdb.tokenize(query)
    )
    if copies or not kinds <= _HARMLESS:
        raise TapsplitError(
            "`tapsplit sql` is read-only. Save a result with --output FILE, add rows with `tapsplit import`, "
            'and erase them with `tapsplit forget`. A column named copy needs quotes: "copy".'
        )
