"""Keeps Flask from taking part of a body for all of it, which could apply half a file of definitions.

A broken connection looks like the body's end, and Werkzeug silently cuts a chunked one at the limit.
"""

from functools import cached_property
from typing import IO

from flask import Request
from werkzeug.exceptions import LengthRequired, RequestEntityTooLarge
from werkzeug.wsgi import LimitedStream, get_input_stream


class WholeRequest(Request):
    @cached_property
    def stream(self) -> IO[bytes]:
        limit = self.max_content_length
        if "HTTP_TRANSFER_ENCODING" not in self.environ:
            # Werkzeug checks the stated length only where the server does not vouch for the end.
            self.environ.pop("wsgi.input_terminated", None)
        elif not self.is_json:
            raise LengthRequired("Send Content-Length. Only JSON shows by itself that it arrived whole.")
        elif limit is not None:
            return _Capped(self.environ["wsgi.input"], limit + 1, is_max=True)  # type: ignore[return-value]
        return get_input_stream(self.environ, max_content_length=limit)


class _Capped(LimitedStream):
    def readall(self) -> bytes:
        body = super().readall()
        if self.is_exhausted:
            raise RequestEntityTooLarge
        return body
