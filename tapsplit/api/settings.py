"""Changes a store's time zone and retention, and applies them at once."""

import time
from contextlib import suppress
from functools import partial
from zoneinfo import available_timezones

import duckdb
from msgspec.structs import replace

from tapsplit.api.final_results import runs_reached_by, save_final_results
from tapsplit.api.warehouse import consume_log
from tapsplit_pipeline.warehouse.files import STORAGE_ERRORS
from tapsplit_pipeline.warehouse.maintenance import Maintenance, rows_before
from tapsplit_pipeline.warehouse.publisher import Clock, publish_settings
from tapsplit_pipeline.warehouse.transaction import retention_cutoff
from tapsplit_protocol.errors import TapsplitError, UnknownName
from tapsplit_protocol.folder import MAX_RETENTION_DAYS, DataFolder, Settings
from tapsplit_protocol.records import LogUnavailable
from tapsplit_protocol.reserve import with_reserve


def change_settings(
    folder: DataFolder,
    time_zone: str | None = None,
    retention_days: str | None = None,
    *,
    confirmed: bool = False,
    clock: Clock = time.time,
) -> tuple[Settings, list[str]]:
    """None leaves a setting as it is. `retention_days` is a number, or "off".

    It also says what retention does to each experiment that it reaches.
    """
    settings, notes = folder.settings(), list[str]()
    if time_zone is None and retention_days is None:
        return settings, notes
    if time_zone is not None:
        settings = replace(settings, time_zone=_known_zone(time_zone))
    if retention_days is not None:
        settings = replace(settings, retention_days=_days(retention_days))
        # On a full disk the log has to wait, since retention is what will make room for it.
        with suppress(*STORAGE_ERRORS, LogUnavailable):
            consume_log(folder, clock)
        cutoff = retention_cutoff(settings, clock())
        if cutoff and (doomed := rows_before(folder, cutoff)):
            notes = runs_reached_by(folder, cutoff, clock)
            if not confirmed:
                deletes = f"Keeping {retention_days} days deletes {doomed:,} rows from before {cutoff.date()}"
                raise TapsplitError(
                    " ".join([f"{deletes}, for good.", *notes, "Add --yes to go ahead. Nothing was changed."])
                )
    with_reserve(folder.root, folder.upgrade)
    # The format is read again, since the store may have been upgraded meanwhile.
    settings = replace(settings, format=folder.settings().format)
    with_reserve(folder.root, partial(folder.save_settings, settings))
    Maintenance(folder, clock, partial(save_final_results, folder, clock=clock)).run_once()
    with_reserve(folder.root, partial(publish_settings, folder, clock))
    return settings, notes


def _known_zone(name: str) -> str:
    """Python and DuckDB both count days, so both must know it."""
    in_duckdb = {zone for (zone,) in duckdb.execute("SELECT name FROM pg_timezone_names()").fetchall()}
    zones = {zone.lower(): zone for zone in sorted(available_timezones() & in_duckdb)}
    if name.lower() not in zones:
        raise UnknownName("time zone", name, zones.values())
    return zones[name.lower()]


def _days(text: str) -> int | None:
    if text == "off":
        return None
    if not (text.isdecimal() and 1 <= float(text) <= MAX_RETENTION_DAYS):
        raise TapsplitError(f"--retention-days takes 1 to {MAX_RETENTION_DAYS}, or off, but got {text!r}.")
    return int(text)
