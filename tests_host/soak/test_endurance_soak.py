"""The app of tests_host/project/test_endurance.py, for ten times as long."""

from dev.bench.endurance import MOST_LOST_BYTES, live, lost


def test_a_million_messages_across_two_tick_wraps_lose_no_heap(micropython32):
    life = live(1_000_000)
    assert life.counts["messages"] >= 1_000_000 and life.counts["wraps"] == 2
    assert lost(life.free) <= MOST_LOST_BYTES
    assert lost(life.largest_block) <= MOST_LOST_BYTES
