"""Keeps the `experiments` table, and where each run begins, in step with the definitions."""

from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec

from tapsplit_pipeline.warehouse.publisher import Clock, publishing
from tapsplit_pipeline.warehouse.sql import literal
from tapsplit_protocol.folder import DataFolder
from tapsplit_protocol.runs import Run
from tapsplit_protocol.tables import EXPERIMENTS


def publish_runs(folder: DataFolder, revision: int, runs: Sequence[Run], clock: Clock) -> None:
    """`runs` is every run of every experiment, as of that revision of the definitions."""
    latest = {run.experiment.key: run.number for run in sorted(runs, key=lambda run: run.number)}
    rows = msgspec.json.encode(
        [_row(run, is_latest=run.number == latest[run.experiment.key]) for run in runs]
    )
    structure = msgspec.json.encode([EXPERIMENTS])
    with publishing(folder, clock) as change:
        change.manifest.definitions_revision = revision
        change.overwrite(
            "experiments",
            f"SELECT unnest(from_json({literal(rows.decode())}, {literal(structure.decode())}), max_depth := 2)",
        )
        for run in runs:
            first = run.phases[0]
            change.manifest.note_restart(
                run.experiment.key, run.number, first.first_revision, _utc(first.opened_at)
            )


def _row(run: Run, *, is_latest: bool) -> dict[str, object]:
    experiment = run.experiment
    variants = [variant.key for variant in experiment.variants]
    opened_at = None if experiment.status == "draft" else run.phases[0].opened_at
    return {
        "experiment": experiment.key,
        "run": run.number,
        "status": experiment.status if is_latest else "restarted",
        "hypothesis": experiment.hypothesis,
        "unit": experiment.unit,
        "control": variants[0],
        "variants": variants,
        "started_at": _utc(experiment.start or opened_at),
        "ended_at": _utc(run.phases[-1].measured_until or experiment.end),
        # Overrides and allow-lists name people, whom erasure could not find in here.
        "definition": {
            name: value
            for name, value in msgspec.to_builtins(experiment).items()
            if name not in ("overrides", "targeting")
        },
    }


def _utc(time: datetime | None) -> datetime | None:
    return time and time.astimezone(UTC).replace(tzinfo=None)
