"""Tapsplit: experiments for mobile apps."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tapsplit.api.causal import compliance, observe, release
    from tapsplit.api.experiments import analyze, metric_history, report
    from tapsplit.api.planning import aa, plan
    from tapsplit.api.warehouse import connect
    from tapsplit_analysis.results import Result
    from tapsplit_protocol.errors import TapsplitError

__all__ = [
    "Result",
    "TapsplitError",
    "aa",
    "analyze",
    "compliance",
    "connect",
    "metric_history",
    "observe",
    "plan",
    "release",
    "report",
]

# Loaded on first use, so that the command line starts without numpy or DuckDB.
_MODULES = {
    "Result": "tapsplit_analysis.results",
    "TapsplitError": "tapsplit_protocol.errors",
    "aa": "tapsplit.api.planning",
    "analyze": "tapsplit.api.experiments",
    "compliance": "tapsplit.api.causal",
    "connect": "tapsplit.api.warehouse",
    "metric_history": "tapsplit.api.experiments",
    "observe": "tapsplit.api.causal",
    "plan": "tapsplit.api.planning",
    "release": "tapsplit.api.causal",
    "report": "tapsplit.api.experiments",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tapsplit' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
