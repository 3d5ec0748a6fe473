"""Sticky units that fetch from two servers, and must keep their first variant whatever befalls Redis."""

from collections import defaultdict
from functools import partial
from itertools import count

KEY = "sticky-storm"
UNITS = 100


class StickyUnits:
    def __init__(self, deployment):
        self._deployment, self._variants, self._weight = deployment, defaultdict(set), 1
        self._servers, self._numbers = (deployment.server, deployment.replica), count()
        self._change_weights()

    def switched(self):
        return sum(len(variants) > 1 for variants in self._variants.values())

    def restart_redis_from_snapshot(self, deployment):
        """Each new unit is known to one server alone when Redis loses it. The weights then change."""
        deployment.redis.save()
        # A holdout keeps a few out, and so does a server that is still recovering from the last fault.
        for server in self._servers:
            wanted = len(self._variants) + UNITS
            deployment.wait(partial(self._enrol, server, wanted), "new units to get variants")
        deployment.redis.restart_from_snapshot()
        self._change_weights()
        for unit in list(self._variants):
            for server in self._servers:
                deployment.wait(partial(self._fetch, server, unit), "the variant again")

    def _enrol(self, server, wanted):
        for _ in range(UNITS):
            self._fetch(server, f"sticky-{next(self._numbers)}")
        return len(self._variants) >= wanted

    def _fetch(self, server, unit):
        """While a server cannot tell a unit's variant, it gives none."""
        if assignment := server.fetch(unit).json().get("assignments", {}).get(KEY):
            self._variants[unit].add(assignment["variant"])
        return assignment

    def _change_weights(self):
        """From 10% and 90% to the reverse, which would move most units."""
        self._weight = 10 - self._weight
        variants = [{"key": "control", "weight": self._weight}, {"key": "large", "weight": 10 - self._weight}]
        experiment = {"key": KEY, "status": "running", "sticky": True, "variants": variants}
        answer = self._deployment.server.admin.post(
            "/api/definitions", params={"force": "true"}, json={"experiments": [experiment]}
        )
        revision = answer.raise_for_status().json()["revision"]
        for server in self._servers:
            self._deployment.wait(partial(_serves, server, revision), "the new weights")


def _serves(server, revision):
    return server.fetch().json().get("revision") == revision
