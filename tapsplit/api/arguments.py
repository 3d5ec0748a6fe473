"""The forms that the Python functions' arguments take."""

import os
from collections.abc import Sequence

Names = str | Sequence[str] | None
PathLike = str | os.PathLike[str]


def listed(names: Names) -> list[str]:
    """An option that repeats may be given as one name or as several."""
    return [] if names is None else [names] if isinstance(names, str) else list(names)
