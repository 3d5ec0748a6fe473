"""A real redis-server, with nothing saved to disk."""

import signal
import subprocess

import pytest
import redis

from tests.support.needs import program
from tests.support.waiting import free_port, listening, wait_until


class RedisServer:
    def __init__(self, folder):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        options = ["--port", self.port, "--bind", "127.0.0.1", "--save", "", "--dir", folder]
        self._command = [program("redis-server"), *map(str, options)]
        self.client = redis.Redis.from_url(self.url)

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        wait_until(lambda: listening(self.port), "Redis to listen")
        return self

    def freeze(self):
        """It keeps its connections and answers nothing, as across a broken network."""
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def kill(self):
        self._process.kill()
        self._process.wait()


@pytest.fixture
def redis_server(tmp_path):
    server = RedisServer(tmp_path).start()
    yield server
    server.client.close()
    server.kill()
