"""Says what the warehouse lacks. It is cheap enough to ask for every query, scrape or page."""

from datetime import date, timedelta

from tapsplit_pipeline.warehouse.manifest import Manifest
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.losses import Loss


def damaged_files(folder: DataFolder, manifest: Manifest) -> dict[str, str]:
    """The listed files that cannot be used, each with its problem, such as "is missing"."""
    problems = {}
    for file in (file for files in manifest.files.values() for file in files):
        try:
            if (size := (folder.parquet / file.name).stat().st_size) != file.bytes:
                problems[file.name] = f"has {size:,} bytes and should have {file.bytes:,}"
        except FileNotFoundError:
            problems[file.name] = "is missing"
    return problems


def losses(folder: DataFolder, manifest: Manifest) -> list[Loss]:
    """All rows that queries do not see: those of damaged files, of gaps in Kafka, and past retention."""
    found = list(manifest.losses)
    if manifest.expired_before:
        last = manifest.expired_before.date() - timedelta(1)
        message = f"Retention has deleted the rows from before {manifest.expired_before.date()}."
        found.append(Loss(cause="retention", message=message, days=((date.min, last),)))
    return found
