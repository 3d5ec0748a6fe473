"""What the SDK costs the app that hosts it. Run it with `python -m benchmarks.sdk`."""

import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator

from benchmarks.harness import duration, median_seconds, print_table
from tapsplit_sdk import Client
from tapsplit_sdk.testing import FakeClient

EXPERIMENTS = 200
EVENTS = 9_000
PARAMETERS = {f"p{number}": number for number in range(EXPERIMENTS)} | {"layout": {"tabs": ["home", "cart"]}}
PHONE = {"platform": "ios", "os_version": "18.1", "app_version": "4.10.2", "country": "DE"}

Measure = tuple[str, float, float | None]


def launch(folder: str) -> Client:
    """The real client and real files. Only the server is a stand-in, since no row waits on it."""
    return FakeClient(PARAMETERS, ids={"user_id": "u1"}, attributes=PHONE, storage=folder)


def importing() -> Iterator[Measure]:
    script = "import time; t = time.perf_counter(); import tapsplit_sdk; print(time.perf_counter() - t)"
    runs = [float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(10)]
    yield "`import tapsplit_sdk`, in a new process", statistics.median(runs[1:]), 100e-3


def reading(client: Client) -> Iterator[Measure]:
    session = client.session()
    assert session.get("p25", 10) == 25
    for what, statement, target in [
        ("repeated `get` of a number", 'get("p25", 10)', 1e-6),
        ("repeated `get` of a parameter in no experiment", 'get("other", 10)', 1e-6),
        ("repeated `get` of a small JSON object, copied", 'get("layout", {})', 1e-6),
        ("repeated `peek`", 'peek("p26", 10)', None),
    ]:
        timer = timeit.Timer(f"session.{statement}", globals={"session": session})
        yield what, statistics.median(timer.repeat(9, 20_000)) / 20_000, target
    sessions = [client.session() for _ in range(6)]

    def read_all() -> None:
        fresh = sessions.pop()
        assert [fresh.get(f"p{number}", -1) for number in range(EXPERIMENTS)] == list(range(EXPERIMENTS))

    yield "first `get`, with its exposure written to disk", median_seconds(read_all) / EXPERIMENTS, None


def starting(client: Client) -> Iterator[Measure]:
    yield f"warm session start, {EXPERIMENTS} experiments", median_seconds(client.session, rounds=50), None


def tracking(client: Client) -> Iterator[Measure]:
    session = client.session()

    def each(properties: dict[str, object] | None) -> list[float]:
        seconds = []
        for _ in range(EVENTS):
            started = time.perf_counter()
            session.track("purchase", 4.99, properties)
            seconds.append(time.perf_counter() - started)
        return seconds

    assert client.flush()
    plain = each(None)
    assert client.pending == EVENTS
    yield "`track` to disk, mean", statistics.mean(plain), 50e-6
    yield "`track` to disk, 99th percentile", statistics.quantiles(plain, n=100)[-1], None
    assert client.flush()
    yield (
        "`track` with 3 properties, mean",
        statistics.mean(each({"sku": "a1", "n": 2, "gift": False})),
        50e-6,
    )
    yield "`track` into a full queue, mean", statistics.mean(each(None)[1000:]), 50e-6


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, launch(folder) as client:
        measures = [*importing(), *reading(client), *starting(client), *tracking(client)]
    print_table(
        ["SDK call", "time", "target"],
        [
            (
                what,
                duration(seconds),
                f"{duration(target)}: {'met' if seconds < target else 'MISSED'}" if target else "",
            )
            for what, seconds, target in measures
        ],
    )


if __name__ == "__main__":
    main()
