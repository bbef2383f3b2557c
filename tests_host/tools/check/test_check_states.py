"""Which parts of two recovered states count as different."""

from types import SimpleNamespace

import pytest

from perdure_tools.check import states
from perdure_tools.check.child import state
from perdure_tools.check.child.protocol import Recovery


class Thing(SimpleNamespace):
    pass


def recovery(before, after, fields=None):
    described = (state.describe(Thing(x=each)) for each in (before, after))
    return Recovery("id", 1, *described, fields, None)


def changes(old, new):
    found = states.changes(old, new)
    return [
        (path, states.as_text(was), states.as_text(now)) for path, was, now in found
    ]


@pytest.mark.parametrize(
    "old, new",
    [
        (
            (Thing(n=0, limit=1), Thing(n=5, limit=1)),
            (Thing(n=0, limit=2), Thing(n=5, limit=2)),
        ),
        (({"n": 0}, {"n": 5}), ({"n": 0, "peak": 0}, {"n": 5, "peak": 3})),
        (([], [Thing(n=1)]), ([], [Thing(n=1, unit="L")])),
        ((0, 0.1 + 0.2), (0, 0.3)),
        ((0, float("nan")), (0, float("nan"))),
        ((0, {1: 1, 2: {"a", "b"}}), (0, {2: {"b", "a"}, 1: 1})),
        ((0, print), (0, object())),
    ],
    ids="nested-constant declared-key new-attribute rounding nan order function".split(),
)
def test_an_ordinary_edit_changes_no_state(old, new):
    assert changes(recovery(*old), recovery(*new)) == []


def test_a_change_is_named_by_its_path():
    old = recovery({}, {"north": [Thing(n=1)], "south": b"a"})
    new = recovery({}, {"north": [Thing(n=2)]})
    assert changes(old, new) == [
        ("x['north'][0].n", "1", "2"),
        ("x['south']", "b'a'", "absent"),
    ]


def test_a_first_value_counts_only_in_a_snapshot_field():
    assert changes(recovery(1, 1), recovery(2, 2)) == []
    assert changes(recovery(1, 1, ["x"]), recovery(2, 2, ["x"])) == [("x", "1", "2")]


def test_state_that_only_one_version_recovers_is_a_change():
    assert changes(recovery([], [1]), recovery([], [])) == [("x", "[1]", "[]")]


def test_a_cycle_ends():
    cycle = [1]
    cycle.append(cycle)
    assert changes(recovery(0, cycle), recovery(0, [2, []])) == [("x[0]", "1", "2")]
