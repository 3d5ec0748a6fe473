"""The web application, and the processes that run it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tapsplit.server.app import create_app, services

__all__ = ["create_app", "services"]


def __getattr__(name: str) -> Any:
    """Only workers pay for importing Flask and numpy."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module("tapsplit.server.app"), name)
