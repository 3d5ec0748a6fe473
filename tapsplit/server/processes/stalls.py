"""Ends the requests whose bodies will never come.

granian puts no time limit on a body. Without this, each phone that lost its signal in mid-request would keep
its share of memory, or a thread, for good. It needs Linux's `TCP_INFO`.
"""

import socket
import struct
import sys
import time
from contextlib import suppress
from pathlib import Path

# Where `struct tcp_info` keeps the state, and the milliseconds since data was last sent.
_TCP_INFO = struct.Struct("B43xI")
_ESTABLISHED = 1


def watch_for_stalls(port: int, seconds: float) -> None:
    while sys.platform == "linux":
        time.sleep(seconds / 4)
        cut_stalled(port, seconds)


def cut_stalled(port: int, seconds: float) -> None:
    """End the input of each connection to this process's `port` that has had no answer for `seconds`."""
    for descriptor in Path("/proc/self/fd").iterdir():
        # Most are not TCP sockets, and any may close meanwhile.
        with suppress(OSError):
            connection = socket.socket(fileno=int(descriptor.name))
            try:
                info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
                state, silent_ms = _TCP_INFO.unpack(info)
                if (
                    state == _ESTABLISHED
                    and silent_ms > seconds * 1000
                    and connection.getsockname()[1] == port
                ):
                    connection.shutdown(socket.SHUT_RD)
            finally:
                connection.detach()
