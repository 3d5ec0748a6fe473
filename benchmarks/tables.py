"""Times the commands that read a user's tables or work through a store, and `analyze` on data frames.

python -m benchmarks.tables [--rows 2000 1000000 10000000] [--only TEXT]
"""

import argparse
import json
import math
import shlex
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import duration, print_table, side_by_side
from benchmarks.processes import in_a_fresh_process, run_command

WIDE = [f"m{index}" for index in range(50)]
# These are slow to write, so larger ones are left out.
MAX_ROWS = dict.fromkeys(["units.csv.gz", "units.jsonl", "wide.csv"], 1_000_000)
SHEET_ROWS = 50_000
ARMS = "--variant variant --control control"
USUAL = "--metric views --metric revenue --metric clicks/views --covariate views_before --segment platform"
BY_UNIT = f"analyze sessions.parquet {ARMS} --unit user_id --segment platform"
CAUSAL = "--metric views --metric revenue --covariate views_before --covariate platform"
FORMATS = {"Parquet": "parquet", "CSV": "csv", "gzipped CSV": "csv.gz", "JSON lines": "jsonl"}
FILE_WORK = {
    **{f"`analyze` from {name}": f"analyze units.{end} {ARMS} {USUAL}" for name, end in FORMATS.items()},
    f"`analyze` from Excel, at most {SHEET_ROWS:,} rows": f"analyze units.xlsx {ARMS} {USUAL}",
    "`analyze`, 50 metrics from CSV": f"analyze wide.csv {ARMS} --metric {' --metric '.join(WIDE)}",
    "`analyze`, 16 variants and 50,000 cities": f"analyze units.parquet --variant many --control v0 {USUAL} "
    "--segment city",
    "`analyze --unit --day`": f"{BY_UNIT} --metric sum(views) --metric clicks/views --day day",
    "`analyze --unit`, two quantiles": f"{BY_UNIT} --metric median(latency) --metric p95(latency)",
    "`compliance`": f"compliance units.parquet --assigned offered --received took {CAUSAL}",
    "`observe`, every method": f"observe units.parquet --treated keen {CAUSAL} --method all",
    "`aa`, a mean and a ratio": "aa units.parquet --metric views --metric clicks/views",
    "`aa`, a median": "aa units.parquet --metric median(latency)",
}
# In this order, on one store.
STORE_WORK = {
    "`import` of events from CSV": "import events events.csv",
    "`plan` from history": "plan --metric revenue --lift 5",
    "`aa` from the store": "aa",
    "`sql`, every event to CSV": "sql 'FROM events' --output out.csv",
    "`sql`, every event to Parquet": "sql 'FROM events' --output out.parquet",
    "`status`": "status",
    "`verify`": "verify",
    "`backup`": "backup copy",
    "`forget`": "forget user-5",
    "Retention that deletes half": "settings --retention-days 21 --yes",
}
DEFINED = [
    {"key": "views", "type": "count", "event": "view"},
    {"key": "revenue", "type": "sum", "event": "purchase"},
]


def write_files(rows, folder):
    import duckdb
    import openpyxl

    from tapsplit_assignment.admin import Admin
    from tapsplit_assignment.repository import DefinitionRepository
    from tapsplit_protocol.folder import DataFolder

    database = duckdb.connect()
    database.execute(
        f"""SET enable_progress_bar = false;
        CREATE MACRO draw(i, seed) AS md5_number_lower(seed || i) / 2 ** 64;
        CREATE MACRO pick(choices, chance) AS choices[1 + floor(len(choices) * chance)::INTEGER];
        CREATE MACRO busy(i, users) AS floor(users * draw(i, 'user') ** 1.5)::INTEGER;
        CREATE TABLE units AS SELECT 'user-' || i AS user_id,
            pick(['control', 'b', 'c'], draw(i, 'v')) AS variant, 'v' || hash(i) % 16 AS many,
            pick(['iOS', 'Android'], draw(i, 'p')) AS platform,
            'city ' || floor(50000 * draw(i, 'c') ** 3)::INTEGER AS city,
            DATE '2026-03-01' + floor(28 * random())::INTEGER AS "day",
            floor(40 * zeal * random())::INTEGER AS "views", floor(6 * zeal * random())::INTEGER AS clicks,
            floor(40 * zeal * random())::INTEGER AS views_before, round(exp(4 * random()), 3) AS latency,
            if(random() < 0.1, round(zeal * exp(3 * random()), 2), 0) AS revenue,
            random() < 0.2 + 0.4 * zeal AS keen, i % 2 AS offered, i % 2 = 1 AND random() < zeal AS took
        FROM (SELECT i, draw(i, 'z') AS zeal FROM range({rows}) AS t(i))"""
    )
    wide = ", ".join(f'round("views" * random(), 2) AS {name}' for name in WIDE)
    queries = {
        **dict.fromkeys([f"units.{end}" for end in FORMATS.values()], "FROM units"),
        "wide.csv": f"SELECT variant, {wide} FROM units",
        "sessions.parquet": f"""SELECT 'user-' || busy(rowid, {rows // 5}) AS user_id, platform, "day",
            pick(['control', 'b'], draw(busy(rowid, {rows // 5}), 'v')) AS variant, "views", clicks, latency
            FROM units""",
        "events.csv": f"""SELECT pick(['view', 'purchase', 'click'], random()) AS "name", latency AS "value",
            'user-' || busy(rowid, {rows // 10}) AS user_id, platform, TIMESTAMP '{datetime.now(UTC):%F}'
            - to_milliseconds(floor(42 * 86400000.0 * random())::BIGINT) AS "time" FROM units""",
    }
    for name, query in queries.items():
        if rows <= MAX_ROWS.get(name, rows):
            database.execute(f"COPY ({query}) TO ?", [str(folder / name)])
    book, found = openpyxl.Workbook(write_only=True), database.table("units").limit(SHEET_ROWS)
    sheet = book.create_sheet()
    for row in (found.columns, *found.fetchall()):
        sheet.append(row)
    book.save(folder / "units.xlsx")
    store = DataFolder.open(folder / "store", create=True)
    Admin(DefinitionRepository(store.definitions), "benchmark").apply({"metrics": DEFINED})


def time_commands(rows, only):
    """Each work's cells. Every format must give the same effects."""
    cells, effects = {}, []
    with TemporaryDirectory() as scratch:
        in_a_fresh_process(write_files, rows, folder := Path(scratch))
        for name, command in FILE_WORK.items():
            if only in name and (folder / command.split()[1]).exists():
                cells[name] = run_command([*shlex.split(command), "--json"], folder)
                if name.removeprefix("`analyze` from ") in FORMATS:
                    effects.append(
                        [row["effect"] for row in json.loads((folder / "printed").read_text())["effects"]]
                    )
        if any(only in name for name in STORE_WORK):
            for name, command in STORE_WORK.items():
                cells[name] = run_command([*shlex.split(command), "--data", "store"], folder)
    assert all(all(map(math.isclose, each, effects[0])) for each in effects)
    return cells


def race_frames(units=1_000_000):
    import numpy as np
    import polars as pl

    from benchmarks.analysis import COUNTRIES, METRICS, our_table, peer_table

    random = np.random.default_rng(0)
    levels = {
        "variant": ["control", "new"],
        "platform": ["ios", "android"],
        "country": COUNTRIES,
        "device_type": ["phone", "tablet"],
    }
    columns = {
        name: pl.Series(each).gather(random.integers(len(each), size=units)) for name, each in levels.items()
    }
    for key, (kind, _) in METRICS.items():
        counts = random.poisson(random.gamma(1, 1, units), (2, units))
        columns[key], columns[f"{key}_before"] = counts if kind == "count" else random.gamma(counts, 50)
    table = pl.DataFrame(columns)
    frames = {"Polars": table, "pandas": table.to_pandas(), "Arrow": table.to_arrow()}
    expected = peer_table(table)
    for found in map(our_table, frames.values()):
        np.testing.assert_allclose([found[key] for key in expected], list(expected.values()), rtol=1e-6)
    rows = []
    for name, frame in frames.items():
        works = {"ours": partial(our_table, frame), "peer": partial(peer_table, table)}
        ours, peer = side_by_side(works, rounds=9).values()
        rows.append([name, duration(ours), duration(peer), f"{peer / ours:.1f}×"])
    print_table([f"`analyze`, {units:,} units in", "Tapsplit", "tea-tasting on Polars", "ratio"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2000, 1_000_000], help="Of each file.")
    parser.add_argument("--only", default="", help="Only work whose name holds this. `frames` is one.")
    options = parser.parse_args()
    if options.only != "frames":
        print("Whole processes. The store has an event for each row, and a user for every ten.\n")
        found = [time_commands(rows, options.only) for rows in options.rows]
        print_table(
            ["work", *(cell for rows in options.rows for cell in (f"{rows:,} rows", "memory"))],
            [[name, *(cell for each in found for cell in each.get(name, ["", ""]))] for name in found[0]],
        )
    if options.only in ("", "frames"):
        race_frames()
