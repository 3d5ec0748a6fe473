"""Times `observe` beside DoubleML, and `release` on 8M unit-days through the command line.

python -m benchmarks.causal [--scale 10]
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow.csv
import pyarrow.parquet
from scipy.special import expit

import tapsplit
from benchmarks.harness import duration, print_table, side_by_side
from tapsplit.simulation.releases import Planted, Population, Release, simulate

COVARIATES = [f"x{index}" for index in range(20)]


def observed_units(rows):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, len(COVARIATES)))
    treated = random.random(rows) < expit(x[:, :5].sum(axis=1) * 0.3)
    outcome = 10 + x[:, :10].sum(axis=1) + treated + random.normal(size=rows)
    return pd.DataFrame(x, columns=COVARIATES).assign(treated=treated.astype(int), y=outcome)


def double_ml(table, folds=5):
    """The same two models. Five folds is its default, and two the fewest that it allows."""
    from doubleml import DoubleMLData, DoubleMLIRM
    from sklearn.linear_model import LinearRegression, LogisticRegression

    data = DoubleMLData(table, "y", "treated", COVARIATES)
    model = DoubleMLIRM(data, LinearRegression(), LogisticRegression(), n_folds=folds).fit()
    return model.coef[0], model.se[0]


def ours(table):
    result = tapsplit.observe(table, treated="treated", metric="y", covariate=COVARIATES, method="aipw")
    (row,) = [row for row in result.effects if row.recommended]
    return row.effect, row.se


def time_observe(rows):
    table = observed_units(rows)
    (effect, se), (their_effect, their_se) = ours(table), double_ml(table)
    assert abs(effect - their_effect) < se / 2, (effect, their_effect)
    assert abs(se / their_se - 1) < 0.05, (se, their_se)
    peers = {f"{folds} folds": partial(double_ml, table, folds) for folds in (5, 2)}
    seconds = side_by_side({"ours": partial(ours, table), **peers}, rounds=2)
    print_table(
        ["work", "Tapsplit", "DoubleML", "ratio"],
        [
            [
                f"`aipw` on {rows:,} rows × 20 covariates, against {peer}",
                *map(duration, (seconds["ours"], seconds[peer])),
                f"{seconds[peer] / seconds['ours']:.1f}×",
            ]
            for peer in peers
        ],
    )


def write_history(users, folder):
    launches = {"4.8": 28, "4.9": 44, "4.10": 60, "4.11": 75, "4.12": 90, "5.0": 106}
    releases = [Release(*launch) for launch in launches.items()]
    made = simulate(Population(users=users), releases, Planted("5.0", 0.1), days=120)
    pyarrow.parquet.write_table(made.unit_days, folder / "days.parquet")
    pyarrow.csv.write_csv(made.unit_days, folder / "days.csv")
    return made.unit_days.num_rows, made.true_lift["pageviews"][-1]


def run_release(path):
    """Seconds, peak bytes, and the last day's recommended row."""
    command = ["tapsplit", "release", path, "--version", "5.0", "--metric", "pageviews", "--json"]
    started = time.perf_counter()
    printed = subprocess.run([sys.executable, "-m", *command], capture_output=True, check=True).stdout
    seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    rows = [row for row in json.loads(printed)["effects"] if row["population"] == "adopters"]
    return seconds, peak * 1024, [row for row in rows if row["recommended"] and not row["segment"]][-1]


def in_a_fresh_process(work, *arguments):
    """A child's peak memory starts at its parent's, so nothing large may be held here."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def time_release(users):
    rows = []
    with TemporaryDirectory() as scratch:
        count, truth = in_a_fresh_process(write_history, users, Path(scratch))
        for name in ("days.parquet", "days.csv"):
            seconds, peak, last = in_a_fresh_process(run_release, Path(scratch) / name)
            assert abs(last["lift"] - truth) < 0.02, (last["lift"], truth)
            work = (
                f"`release`, every method, 5 placebos, 14 days: {count:,} unit-days from {Path(name).suffix}"
            )
            rows.append([work, duration(seconds), f"{peak / 1e9:.1f} GB"])
    print_table(["work", "time", "memory"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="Multiplies the sizes.")
    scale = parser.parse_args().scale
    time_release(round(200_000 * scale))
    time_observe(round(1_000_000 * scale))
