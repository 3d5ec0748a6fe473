"""Checks the address to serve on."""

import errno
import socket

from tapsplit_protocol.errors import TapsplitError


def claimable(host: str, port: int) -> tuple[str, int]:
    """The numeric address that granian needs, with port 0 replaced by a free one.

    granian binds with SO_REUSEPORT, so on its own it would share a busy port with another server in silence.
    """
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (socket.gaierror, UnicodeError):
        raise TapsplitError(f"--host {host!r} is not an address or a known name. Try 127.0.0.1.") from None
    family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    try:
        with socket.create_server(address, family=family) as probe:
            return probe.getsockname()[:2]  # type: ignore[no-any-return]
    except OSError as error:
        remedies = {
            errno.EADDRINUSE: f"Port {port} is in use on {host}. Free it, or choose another with --port.",
            errno.EACCES: f"This user may not listen on port {port}. Choose one above 1023 with --port.",
            errno.EADDRNOTAVAIL: f"{host} is not an address of this machine. Choose another with --host.",
        }
        raise TapsplitError(remedies.get(error.errno or 0, f"Cannot listen on {host}: {error}.")) from None


def url_of(address: str, port: int) -> str:
    """Where this machine reaches the server."""
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
