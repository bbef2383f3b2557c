"""`make bench` runs, and compares its figures with their targets. No time is asserted."""

import pytest

from dev.bench import laptop_peers
from dev.bench.durable_laptop import Eventsourcing, Perdure, compare
from dev.bench.places import PICO
from dev.bench.row import PERDURE, Limit, Row, Versus, judge
from dev.bench.rows import ROWS
from dev.bench.table import table
from perdure_tools.errors import CommandError

TINY = 20


@pytest.mark.parametrize(
    "row", [row for row in ROWS if row.where != PICO], ids=lambda row: row.name
)
def test_a_row_gives_every_figure_at_a_tiny_size(row, micropython32):
    rounds, larger = [row.measure(TINY, True)], []
    if row.scales:
        larger.append(row.measure(TINY, False))
    result = judge(row, rounds, larger)
    assert len(table([result]).splitlines()) == 2 + len(row.checks) + len(larger)


def test_the_table_shows_the_median_the_range_and_each_miss():
    checks = Versus("slow", 3), Versus("quick", 1), Versus("odd"), Limit("heap", "B", 9)
    row = Row("name", "Work", "here", None, 1, checks)
    rounds = [
        {PERDURE: cost, "slow": 12, "quick": 1, "odd": 4, "heap": 10}
        for cost in (2, 4, 8)
    ]
    result = judge(row, rounds, [{PERDURE: cost} for cost in (4, 8, 8)])
    assert not result.holds
    assert table([result]).splitlines()[2:] == [
        "| Work | here | speed against slow | 3× (1.5 to 6) | ≥ 3 | yes |",
        "|  |  | speed against quick | 0.25× (0.125 to 0.5) | ≥ 1 | **no** |",
        "|  |  | speed against odd | 1× (0.5 to 2) |  |  |",
        "|  |  | heap | 10 B | ≤ 9 | **no** |",
        "|  |  | cost of an item at 10 times the size | 2× (1 to 2) | ≤ 1.15 | **no** |",
    ]


def test_a_row_passes_only_if_the_cost_of_an_item_does_not_grow_with_its_size():
    row = Row("name", "Work", "here", None, 1, (Versus("peer", 2),))
    rounds = [{PERDURE: 1, "peer": 2}]
    assert judge(row, rounds, [{PERDURE: 1}]).holds
    assert not judge(row, rounds, [{PERDURE: 2}]).holds


@pytest.mark.parametrize("library", [Perdure, Eventsourcing])
@pytest.mark.parametrize("replay", [False, True])
def test_a_store_that_skips_an_event_gets_no_figure(library, replay, monkeypatch):
    add = library.add
    monkeypatch.setattr(
        library, "add", lambda self, event: event["litres"] == 2 or add(self, event)
    )
    with pytest.raises(CommandError, match=f"{library.__name__} lost events"):
        compare(replay, 3, True)


def test_thespian_gets_no_figure_for_actors_that_handle_nothing(monkeypatch):
    monkeypatch.setattr(laptop_peers.thespian.ActorSystem, "tell", lambda *_: None)
    with pytest.raises(AssertionError):
        laptop_peers.Thespian().spawn(3)
