"""The weeks before the experiments, as a team would import them from another tool."""

import numpy as np
import pyarrow as pa

from tapsplit_protocol.tables import CONTEXT_ATTRIBUTES
from tapsplit_protocol.wire import SESSION_START


def past_events(visits: pa.Table) -> pa.Table:
    times_in_visit = {
        SESSION_START: np.ones(visits.num_rows, dtype=np.int64),
        "pageview": visits["pageviews"].to_numpy(),
        "checkout_started": visits["checks_out"].to_numpy(),
        "purchase": visits["buys"].to_numpy(),
    }
    context = visits.select(["unit_id", "time", *CONTEXT_ATTRIBUTES]).rename_columns({"unit_id": "user_id"})
    parts = []
    for name, repeats in times_in_visit.items():
        rows = np.repeat(np.arange(visits.num_rows), repeats)
        value = visits["price"].take(rows) if name == "purchase" else pa.nulls(len(rows), pa.float64())
        parts.append(
            context.take(rows).append_column("name", pa.repeat(name, len(rows))).append_column("value", value)
        )
    events = pa.concat_tables(parts)
    return events.append_column("event_id", pa.array(np.arange(events.num_rows)).cast(pa.string()))
