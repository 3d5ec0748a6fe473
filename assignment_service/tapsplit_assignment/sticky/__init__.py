"""Remembers the variant that each unit first got in a sticky experiment.

A record never changes, so each server keeps its own copy of those it has seen, in sticky.sqlite. With Redis,
the first record to arrive there wins. Units are stored as hashes of their ids.

Start with `assignments`, which answers fetches, and `maintenance`, which runs in the background.
"""

from tapsplit_assignment.sticky.assignments import StickyAssignments
from tapsplit_assignment.sticky.lookup import unit_key
from tapsplit_assignment.sticky.personal_data import forget_units, stored_variants

__all__ = ["StickyAssignments", "forget_units", "stored_variants", "unit_key"]
