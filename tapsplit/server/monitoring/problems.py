"""Named problems, which `status`, `/readyz`, `/metrics`, the console and the log all show."""

import logging
import time

# A sentence for each fixed name. It names no host, folder or id, since anyone may ask.
Problems = dict[str, str]

# A problem that comes and goes faster than this is logged as one.
_ENDED_SECONDS = 3.0

log = logging.getLogger(__name__)


class ProblemLog:
    """Logs each problem once when it begins, and once when it ends."""

    def __init__(self) -> None:
        self._seen_at: dict[str, float] = {}

    def update(self, problems: Problems) -> None:
        now = time.monotonic()
        for name, message in problems.items():
            if name not in self._seen_at:
                log.warning("Problem %s has begun. %s", name, message, extra={"problem": name})
            self._seen_at[name] = now
        for name in [name for name, seen_at in self._seen_at.items() if now - seen_at > _ENDED_SECONDS]:
            log.info("Problem %s has ended.", name, extra={"problem": name})
            del self._seen_at[name]
