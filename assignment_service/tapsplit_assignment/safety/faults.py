"""A mistake that shows only when definitions are taken together."""

from typing import NamedTuple

from tapsplit_protocol.definitions import Kind
from tapsplit_protocol.validation_errors import FieldPath


class Fault(NamedTuple):
    kind: Kind
    key: str
    # Counted from the definition.
    path: FieldPath
    message: str
