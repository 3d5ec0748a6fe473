"""Tells whoever started the server where it is and how to get in."""

import os
import sys

from tapsplit.server.monitoring.health import is_replica
from tapsplit.server.monitoring.worker_registry import WorkerState
from tapsplit.server.processes.options import ServeOptions
from tapsplit_assignment.keys import FirstStart
from tapsplit_protocol.text import printable


def banner(options: ServeOptions, url: str, keys: FirstStart, worker: WorkerState | None) -> str:
    kafka = options.kafka
    lines = {
        "Store": str(options.folder.root),
        "Event log": f"Kafka topic {kafka.topic} at {kafka.servers}" if kafka else "files in the store",
    }
    if options.redis and worker and not worker.readiness.revision:
        lines["No role yet"] = "becomes a replica once Redis has experiments, or the control plane at `apply`"
    if worker.is_replica if worker else is_replica(options.folder):
        lines["Replica"] = "experiments and keys come from the control plane, through Redis"
    else:
        lines["Client key"] = _client_key(keys)
        lines["Console"] = f"open {url} and sign in with the admin token"
        lines["Admin token"] = _admin_token(keys)
    rows = [f"  {name:<12} {printable(text)}" for name, text in lines.items()]
    return "\n".join([f"Tapsplit is serving at {url}", *rows])


def _client_key(keys: FirstStart) -> str:
    if keys.client_key_file:
        return f"{keys.client_key}  (in {keys.client_key_file})"
    return _elsewhere("TAPSPLIT_CLIENT_KEY")


def _admin_token(keys: FirstStart) -> str:
    if not keys.admin_token_file:
        return _elsewhere("TAPSPLIT_ADMIN_TOKEN")
    # Output that is not a terminal tends to end up in a log.
    shown = f"{keys.admin_token}  " if keys.admin_token and sys.stdout.isatty() else ""
    return f"{shown}(in {keys.admin_token_file})" if shown else f"in {keys.admin_token_file}"


def _elsewhere(variable: str) -> str:
    return f"in ${variable}" if os.environ.get(variable) else "make one with `tapsplit keys create`"
