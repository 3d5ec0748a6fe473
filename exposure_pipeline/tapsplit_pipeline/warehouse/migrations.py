"""The warehouse's formats. A migration is a change like any other, so it is published whole or not at all.

A new column needs none, since older files read it as null.
"""

from contextlib import suppress

import duckdb

from tapsplit_pipeline.warehouse.files import describe_file
from tapsplit_pipeline.warehouse.integrity.recovery import rebuild_index
from tapsplit_pipeline.warehouse.retired import retire, unlisted_files
from tapsplit_pipeline.warehouse.transaction import Transaction
from tapsplit_protocol.migrations import Format


def _add_checksums_and_rekey(transaction: Transaction) -> Transaction:
    """Format 2 has each file's checksum and days, and knows a repeat by its id, person and name."""
    folder, manifest = transaction.folder, transaction.manifest
    rebuild_index(transaction)
    for table, files in manifest.files.items():
        for place, file in enumerate(files):
            if file.name not in transaction.damaged:
                with suppress(duckdb.Error):
                    path = folder.parquet / file.name
                    files[place] = describe_file(
                        transaction.database, table, path, file.weight, is_slice=file.is_slice
                    )
    # Format 1 did not mark the files that it had replaced.
    if manifest.published_at is not None:
        retire(folder, (path.name for path in unlisted_files(folder, manifest)), transaction.now)
    return transaction


WAREHOUSE_FORMAT = Format[Transaction]([_add_checksums_and_rekey])
