"""An experiment that is really served: fetches go through the service, and events through the collector."""

import json

import tapsplit
from tapsplit_assignment.admin import Admin
from tapsplit_assignment.service import AssignmentService
from tapsplit_protocol.wire import AssignmentRequest
from tests.support.assignment import reference_x
from tests.support.experiments import VIEWS, aware
from tests.support.pipeline import Pipeline, exposure, metric

OTHER = {"a": "b", "b": "a"}


def bucketed(unit, share_of_a=0.5, salt="test"):
    """The variant that the hash gives, worked out apart from the product."""
    return "a" if reference_x(unit, salt) % 2**32 < share_of_a * 2**32 else "b"


def enrolment(unit, salt="test"):
    """The percent of traffic from which a unit is enrolled."""
    return 100 * (reference_x(unit, salt) >> 32) / 2**32


def users(count, prefix="u"):
    return [f"{prefix}{number}" for number in range(count)]


def definition(key="test", weights=(1, 1), **fields):
    variants = [
        {"key": name, "weight": weight, "parameters": {key: name}}
        for name, weight in zip("ab", weights, strict=True)
    ]
    return {"key": key, "status": "running", "variants": variants, "metrics": {"primary": ["views"]}} | fields


class Live(Pipeline):
    """Also the service's sink, so that a test can lose fetch records."""

    def __init__(self, path):
        super().__init__(path)
        self.on_day(0)
        self.loses_fetches = False
        self.service = AssignmentService(self.folder, self, self.clock)
        self.admin = Admin(self.service.repository, "analyst")

    def enqueue(self, record):
        if not self.loses_fetches:
            self.sink.enqueue(record)

    def commit(self, record, key):
        self.sink.enqueue(record)

    def close(self):
        self.service.close()
        self.sink.close()

    def on_day(self, day):
        self.now = aware(day).timestamp()

    def apply(self, *others, metrics=(VIEWS,), library=None, **fields):
        experiments = [definition(**fields), *others]
        self.admin.apply(
            {"metrics": list(metrics), "experiments": experiments, **(library or {})}, force=True
        )
        self.service.refresh()
        self.sink.enqueue(self.service._timeline.index)
        return self.service.revision

    def time(self, days_ago=0):
        return aware((self.now - aware(0).timestamp()) / 86400 - days_ago).isoformat()

    def served(self, ids, attributes):
        return json.loads(self.service.fetch(AssignmentRequest(ids, attributes))[0])

    def visit(self, units, unit="user_id", attributes=None, later_attributes=None, slow_days=0):
        """Each unit fetches, is exposed to whatever it got, and views a few pages."""
        for number, unit_id in enumerate(units):
            reply = self.served({unit: unit_id}, attributes or {})
            exposures = [
                exposure(key, given["variant"], self.time(slow_days), revision=reply["revision"], unit=unit)
                for key, given in reply["assignments"].items()
            ]
            views = [metric("view", self.time()) for _ in range(1 + number % 3)]
            self.post(
                *exposures, *views, ids={unit: unit_id}, attributes=later_attributes or attributes or {}
            )

    def claim(self, unit_id, variant, revision, key="test", unit="user_id", days_ago=0, ids=None):
        """Posts an exposure that no fetch gave, and many views."""
        claimed = exposure(key, variant, self.time(days_ago), revision=revision, unit=unit)
        self.post(
            claimed, *(metric("view", self.time()) for _ in range(9)), ids={unit: unit_id, **(ids or {})}
        )

    def report(self, key="test", detail=False, **options):
        self.drain()
        return tapsplit.report(key, data=self.folder.root, clock=self.clock, detail=detail, **options)


def invalid(result):
    table = result.tables.get("invalid_exposures")
    return sum(row["exposures"] for row in table.rows) if table else 0


def sizes(result):
    return {row["variant"]: (row["assigned"], row.get("exposed")) for row in result.rows("units")}
