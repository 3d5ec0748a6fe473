"""A clock that tests move."""

from datetime import UTC, datetime


class Clock:
    def __init__(self, now=1_798_884_000.0):
        self.now = now

    def __call__(self):
        return self.now

    def advance(self, hours=1):
        self.now += hours * 3600
        return datetime.fromtimestamp(self.now, UTC)
