"""Random rules, and requests that tell them apart."""

from hypothesis import strategies as st

VERSIONS = ["1", "1.9", "1.10.0", "2.0-beta", "2"]
NUMBERS = ["0", "1", "1.50", "7"]
VALUES = {
    "app_version": [None, "", "junk", "0.1", "1.5", "1.9.5", "1.11", "2.0-rc", "3", 2, *VERSIONS],
    "age": [None, "old", -1.0, 0, 0.5, 1, 1.0, True, 1.25, 1.5, "1.5", 3.0, 7.0, 9, *NUMBERS],
    "country": [None, "DE", "de", "US", "NO", "FR"],
}


def _tests(literals, ranged):
    value = st.sampled_from(literals)
    simple = [value, st.lists(value, min_size=1, max_size=3), st.builds(dict, exists=st.booleans())]
    if ranged:
        comparison = st.builds(str.__add__, st.sampled_from(["<", "<=", ">", ">=", "=", "!="]), value)
        simple.append(st.lists(comparison, min_size=1, max_size=2).map(", ".join))
    return st.one_of(*simple, st.one_of(simple).map(lambda test: {"not": test}))


_conditions = st.fixed_dictionaries(
    {},
    optional={
        "app_version": _tests(VERSIONS, True),
        "age": _tests(NUMBERS, True),
        "country": _tests(["DE", "US", "NO"], False),
    },
).filter(bool)

rule_sources = st.recursive(
    _conditions,
    lambda inner: st.one_of(
        st.builds(dict, any=st.lists(inner, min_size=1, max_size=3)),
        st.builds(dict, all=st.lists(inner, min_size=1, max_size=3)),
        inner.map(lambda rule: {"not": rule}),
    ),
    max_leaves=4,
)
requests = st.fixed_dictionaries({name: st.sampled_from(values) for name, values in VALUES.items()})
