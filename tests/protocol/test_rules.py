import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapsplit_protocol.rules import leaves, parse_rule
from tapsplit_protocol.validation_errors import FieldError
from tests.support.rules import requests, rule_sources


@pytest.mark.parametrize(
    ("source", "matching", "failing"),
    [
        ({"app_version": "<0.10.0"}, ["0.9.0", "0.10.0-beta"], ["0.10", "1", "UpsideDownCake", "", None]),
        ({"app_version": "4.10"}, ["4.10.0", "v4.10 (7)"], ["4.1", 4.1, "4.10.2"]),
        ({"os_version": ">=16, <19"}, [16, "18.6.2"], ["9", "19.0", 26.0]),
        ({"os_version": ["<9", ">=26", "17"]}, ["8.1", "26", "17.0"], ["9", "17.1"]),
        ({"os_version": {"not": ">=16, <19"}}, ["15", "19"], ["16", "junk", None]),
        ({"platform": "ios"}, ["iOS", "IOS"], ["android", None]),
        ({"plan": "pro"}, ["pro"], ["Pro"]),
        ({"age": ">=18, <65"}, [18, 18.5, "40", "2e1"], [17.9, 65, "old", True, None, "nan"]),
        ({"age": ["18", "1.50"]}, [18, 18.0, "18", 1.5, "1.50"], ["1.5", "018", 19]),
        ({"premium": "true"}, [True, "true", "True"], [False, 1, "1", None]),
        ({"premium": "False"}, [False, "false"], [0, "", None]),
        ({"email": {"exists": "true"}}, ["a", 0, False], ["", None]),
        ({"email": {"exists": "false"}}, ["", None], ["a"]),
        ({"label": {"in": [">5", "a, b"]}}, [">5", "a, b"], ["6", "a"]),
    ],
)
def test_a_condition(source, matching, failing):
    rule, (name,) = parse_rule(source), source
    assert [value for value in matching + failing if rule.matches({name: value})] == matching


@pytest.mark.parametrize(
    "source",
    [
        {"country": {"not": ["US"]}},
        {"country": {"not": "US"}},
        {"country": {"not_in": ["US"]}},
        {"country": {"not": {"in": ["US"]}}},
        {"country": "!=US"},
        {"not": {"country": "US"}},
        {"not": {"any": [{"country": "us"}]}},
        {"not": {"not": {"not": {"country": "US"}}}},
        {"audience": {"not": "home"}},
        {"not": {"audience": "home"}},
    ],
)
def test_every_negation_fails_on_a_missing_attribute(source):
    rule = parse_rule(source, {"home": parse_rule({"country": "US"})})
    asked = [{"country": "DE"}, {"country": "us"}, {}, {"country": None}, {"country": ""}]
    assert [rule.matches(attributes) for attributes in asked] == [True, False, False, False, False]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ({"app_version": "4.x"}, "'4.x' is not a version"),
        ({"app_version": ">=4 <5"}, "is not a version"),
        ({"app_version": "=>4"}, "Write >="),
        ({"app_version": ">=4,"}, "is not a comparison"),
        ({"build": ">=4.1.2"}, "named *_version"),
        ({"platform": "ios, android"}, "Write a list"),
        ({"country": ["DE\xa0"]}, "Remove the space"),
        ({"country": []}, "list is empty"),
        ({"country": ["!=US", "!=CA"]}, "{not: [a, b]}"),
        ({"country": ["DE", None]}, "country[1]: Expected a value"),
        ({"age": {"gte": "3"}}, "no operator 'gte'"),
        ({"any": {"country": "DE"}}, "takes a list of rules"),
        ({"any": [{}]}, "any[0]: This rule is empty"),
        ({"audience": "hom"}, "Did you mean 'home'"),
    ],
)
def test_a_mistake_names_its_remedy(source, words):
    with pytest.raises(FieldError) as caught:
        parse_rule(source, {"home": parse_rule({"country": "US"})})
    assert words in str(caught.value)


@given(rule_sources, requests)
def test_a_rule_and_its_negation_never_both_match(source, attributes):
    rule, opposite = parse_rule(source), parse_rule({"not": source})
    assert not (rule.matches(attributes) and opposite.matches(attributes))
    assert parse_rule({"not": {"not": source}}).matches(attributes) == rule.matches(attributes)
    readable = {"app_version": "1.9", "age": 1, "country": "DE"}
    assert rule.matches(readable) != opposite.matches(readable)


names = st.sampled_from(
    ["any", "all", "not", "in", "not_in", "exists", "audience", "a_version", "age", " ", ""]
)
junk = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text("<>=!, .019ev-", max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
)


@given(junk, st.none() | st.floats() | st.text(max_size=5))
def test_junk_is_parsed_or_refused_in_words(source, value):
    try:
        rule = parse_rule(source, {})
    except FieldError as error:
        assert error.message.endswith((".", "]"))
    else:
        assert rule.matches({leaf.attribute: value for leaf in leaves(rule)}) in (True, False)
