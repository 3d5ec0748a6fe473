"""Named problems, which `status`, `/readyz`, `/metrics`, the console and the log all show."""

import logging
import math
import time

# A sentence for each fixed name. It names no host, folder or id, since anyone may ask.
Problems = dict[str, str]

# A problem that comes and goes faster than this is logged as one.
_ENDED_SECONDS = 3.0
# A sentence may hold a duration or a size, and so change at every check.
_CHANGE_SECONDS = 60.0

log = logging.getLogger(__name__)


class ProblemLog:
    """Logs each problem when it begins, when its sentence changes, and when it ends."""

    def __init__(self) -> None:
        self._seen_at: dict[str, float] = {}
        self._logged: dict[str, tuple[str, float]] = {}

    def update(self, problems: Problems) -> None:
        now = time.monotonic()
        for name, message in problems.items():
            logged, logged_at = self._logged.get(name, (None, -math.inf))
            if message != logged and now - logged_at > _CHANGE_SECONDS:
                state = "goes on" if logged else "has begun"
                log.warning("Problem %s %s. %s", name, state, message, extra={"problem": name})
                self._logged[name] = message, now
            self._seen_at[name] = now
        for name in [name for name, seen_at in self._seen_at.items() if now - seen_at > _ENDED_SECONDS]:
            log.info("Problem %s has ended.", name, extra={"problem": name})
            del self._seen_at[name], self._logged[name]
