"""Sticky units that fetch from two servers, and must keep their first variant whatever befalls Redis."""

from collections import defaultdict

KEY = "sticky-storm"
UNITS = 100


class StickyUnits:
    def __init__(self, deployment):
        self._deployment, self._variants, self._weight = deployment, defaultdict(set), 1
        self._servers = deployment.server, deployment.replica
        self._change_weights()

    def switched(self):
        return sum(len(variants) > 1 for variants in self._variants.values())

    def restart_redis_from_snapshot(self, deployment):
        """Each new unit is known to one server alone when Redis loses it. The weights then change."""
        deployment.redis.save()
        new = [f"sticky-{len(self._variants) + n}" for n in range(2 * UNITS)]
        for place, unit in enumerate(new):
            deployment.wait(lambda: self._fetch(self._servers[place % 2], unit), "a first variant")  # noqa: B023
        deployment.redis.restart_from_snapshot()
        self._change_weights()
        for unit in list(self._variants):
            for server in self._servers:
                deployment.wait(lambda: self._fetch(server, unit), "the variant again")  # noqa: B023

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
            self._deployment.wait(
                lambda: server.fetch().json().get("revision") == revision,  # noqa: B023
                "the new weights",
            )
