"""Compresses replies."""

import zlib

from isal import isal_zlib

# Up to here, the quickest level leaves a reply within a packet or two.
_SMALL_BYTES = 8192


def gzipped(body: bytes) -> bytes:
    # zlib takes twice as long, and longer than the assignment itself.
    return isal_zlib.compress(body, 0 if len(body) <= _SMALL_BYTES else 1, 16 + zlib.MAX_WBITS)
