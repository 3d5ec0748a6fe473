"""Clients that post numbered batches without pause, and remember which were acknowledged."""

import json
import random
import threading
import time
from collections import Counter
from datetime import UTC, datetime
from itertools import count

import httpx

BATCH = 100


class Phones:
    def __init__(self, server, seed, events, threads=4):
        self._batches = events // BATCH
        self.acknowledged, self.sent, self.answers = set(), set(), Counter()
        # Batches that a fault has rightly taken out of the store.
        self.erased, self.newer_than_backup = set(), set()
        self._server, self._numbers, self._stop = server, count(), threading.Event()
        self._threads = [
            threading.Thread(target=self._send, args=(random.Random(f"{seed}/{n}"),)) for n in range(threads)
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def _send(self, chance):
        # Once they have sent enough, they slow down, which leaves the remedies some processor time.
        while not self._stop.wait(0.02 if len(self.acknowledged) < self._batches else 0.2):
            number = next(self._numbers)
            body = _batch(number)
            self.sent.add(number)
            # A few phones never come back after a failure. Few repeat a success, as that could hide a loss.
            while not self._post(body):
                if chance.random() < 0.1 or self._stop.wait(0.1):
                    break
            else:
                self.acknowledged.add(number)
                if chance.random() < 0.02:
                    self._post(body)

    def _post(self, body):
        try:
            answer = self._server.client.post("/v1/events", content=body)
        except httpx.TransportError:
            self.answers["no answer"] += 1
            return False
        self.answers[answer.status_code] += 1
        return answer.status_code == 202 and answer.json()["accepted"] == BATCH


def _batch(number):
    now = datetime.fromtimestamp(time.time(), UTC).isoformat()
    kinds = (
        {"type": "exposure", "experiment": "feed", "variant": "large"},
        *[{"type": "metric", "name": "pageview"}] * 9,
    )
    events = [{"id": f"batch-{number}-{n}", "time": now, **kinds[n % 10]} for n in range(BATCH)]
    return json.dumps({"ids": {"user_id": f"user-{number}"}, "events": events})
