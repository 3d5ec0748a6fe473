"""Injects faults into an installation under load, and checks that each acknowledged event is stored once.

For a long run:  python -m tests.faults.storm --log kafka --events 1000000 --kills 50
Add --brokers 3 for a cluster, in which the leader of a partition is killed.
"""

import argparse
import random
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tapsplit.api.verifying import verify
from tapsplit_pipeline.warehouse.statistics import statistics
from tapsplit_protocol.folder import DataFolder
from tests.faults import outages, store_faults
from tests.faults.deployment import Deployment
from tests.faults.phones import BATCH
from tests.faults.sticky_units import StickyUnits
from tests.support.frozen import frozen_store
from tests.support.pipeline import rows

STORED_BATCHES = """
    SELECT split_part(event_id, '-', 2)::INTEGER, count(*), count(DISTINCT event_id)
    FROM (SELECT event_id FROM events UNION ALL SELECT event_id FROM exposures)
    WHERE starts_with(event_id, 'batch-') GROUP BY ALL
"""
MUST_BE_ZERO = (
    "lost",
    "doubled",
    "never sent",
    "erased rows present",
    "earlier rows lost",
    "sticky units switched",
    "rejects",
    "damaged files",
    "losses outstanding",
)


def run_faults(path, log, *, events, kills, seed, brokers=1, only=None, store=None):
    """`only` names the faults to inject, if not all. `store` is one of format 1 to start from."""
    earlier = DataFolder.open(store) if store else frozen_store(path / "format-1")
    earlier_rows = store_faults.earlier_rows(DataFolder(shutil.copytree(earlier.root, path / "unharmed")))
    with ExitStack() as opened:
        deployment = Deployment(path, opened, log, random.Random(seed), events, brokers)
        store_faults.kill_migration(deployment, earlier.root)
        deployment.faults["kill_migration"] += 1
        try:
            deployment.start()
            sticky = StickyUnits(deployment) if deployment.redis else None
            _inject(deployment, _faults(deployment, sticky, brokers, kills, only), events)
        finally:
            for number, command in enumerate(deployment.commands):
                (path / f"output-{number}.txt").write_text(command.output())
        return _outcome(deployment) | {
            "earlier rows lost": len(earlier_rows - store_faults.earlier_rows(deployment.folder)),
            "sticky units switched": sticky.switched() if sticky else 0,
            "rejects": statistics(deployment.folder).rows["rejects"] - statistics(earlier).rows["rejects"],
        }


def _faults(deployment, sticky, brokers, kills, only):
    """Every kind of fault, in as many shuffled rounds as give that number of kills."""
    killing = [outages.kill_server, outages.kill_main_process, outages.kill_worker, outages.kill_consumer]
    others = [
        outages.fill_disk,
        store_faults.cut_data_file,
        store_faults.delete_data_file,
        store_faults.flip_bit_in_data_file,
        store_faults.delete_index_file,
        store_faults.delete_manifest,
        store_faults.restore_backup,
        store_faults.kill_forget,
    ]
    if deployment.cluster:
        killing.append(outages.kill_leader if brokers > 1 else outages.kill_broker)
        others += [outages.rebalance, sticky.restart_redis_from_snapshot]
    kinds = [fault for fault in killing + others if not only or fault.__name__ in only]
    rounds = -(-kills // len(killing))
    return [fault for _ in range(rounds) for fault in deployment.chance.sample(kinds, len(kinds))]


def _inject(deployment, faults, events):
    """A share of the events comes before each fault."""
    with deployment.phones:
        for done, fault in enumerate(faults, 1):
            deployment.await_progress(events * done // len(faults) // BATCH)
            deployment.pause_briefly()
            fault(deployment)
            deployment.faults[fault.__name__] += 1
        deployment.await_progress()
    deployment.await_catching_up()


def _outcome(deployment):
    folder, phones = deployment.folder, deployment.phones
    stored = {number: (count, distinct) for number, count, distinct in rows(folder, STORED_BATCHES)}
    due = phones.acknowledged - phones.erased - phones.newer_than_backup
    verified = verify(folder)
    return {
        "acknowledged": len(phones.acknowledged) * BATCH,
        "newer than a restored backup": len(phones.newer_than_backup) * BATCH,
        "repeats dropped": statistics(folder).duplicates,
        "answers": dict(phones.answers),
        "faults": dict(deployment.faults),
        "lost": sum(BATCH - stored.get(number, (0, 0))[1] for number in due),
        "doubled": sum(count - distinct for count, distinct in stored.values()),
        "never sent": len(stored.keys() - phones.sent),
        "erased rows present": sum(stored.get(number, (0, 0))[0] for number in phones.erased),
        "damaged files": len(verified.problems),
        "losses outstanding": sum("was restored" not in loss.message for loss in verified.losses),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log", choices=["files", "kafka"], required=True)
    parser.add_argument("--brokers", type=int, choices=[1, 3], default=1)
    parser.add_argument("--store", type=Path, help="A store of format 1 to start from. It is not changed.")
    for name, default in (("events", 1_000_000), ("kills", 50), ("seed", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    with tempfile.TemporaryDirectory() as scratch:
        outcome = run_faults(Path(scratch), **vars(parser.parse_args()))
    for name, value in outcome.items():
        print(f"{name}: {value}")
    raise SystemExit(any(outcome[name] for name in MUST_BE_ZERO))
