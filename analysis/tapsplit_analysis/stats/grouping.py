"""Sorts and numbers rows by group, in linear time where the groups allow."""

import numpy as np

from tapsplit_analysis.stats.arrays import Ints

# Up to this many possible values for each row, counting them is faster than sorting.
_VALUES_WORTH_COUNTING = 8


def sort_into_groups(groups: Ints, size: int) -> tuple[Ints, Ints]:
    """The rows of the first `size` groups in order of group, and how many each group has."""
    counts = np.bincount(groups, minlength=size)[:size]
    # numpy sorts small integers by radix.
    return np.argsort(groups.astype(np.min_scalar_type(size)), kind="stable")[: counts.sum()], counts


def renumbered(ids: Ints) -> tuple[Ints, Ints]:
    """The distinct ids in order, and each row's position among them. No id is negative."""
    if (last := ids.max(initial=0)) > _VALUES_WORTH_COUNTING * len(ids):
        return np.unique(ids, return_inverse=True)
    is_present = np.zeros(last + 1, dtype=bool)
    is_present[ids] = True
    distinct = np.flatnonzero(is_present)
    position = np.empty(last + 1, dtype=np.int64)
    position[distinct] = np.arange(len(distinct))
    return distinct, position[ids]
