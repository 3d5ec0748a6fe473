"""The key that names a definition of any kind."""

from typing import Annotated

from msgspec import Meta

# No colon, which would let one key take another's salt, and no slash, as keys appear in URLs.
Key = Annotated[
    str,
    Meta(
        pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}$(?!\n)",
        extra={"expected": "a key of up to 100 letters, digits, '-', '_' and '.', such as feed-page-size"},
    ),
]
