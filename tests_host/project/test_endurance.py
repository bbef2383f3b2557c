"""An app that persists, snapshots, restarts and sets timers keeps its heap for weeks."""

from dev.bench.endurance import MOST_LOST_BYTES, live, lost


def test_100_000_messages_across_two_tick_wraps_lose_no_heap(micropython32):
    life = live(100_000)
    assert life.counts["messages"] >= 100_000 and life.counts["wraps"] == 2
    for happening in "events timers snapshots recoveries restarts erases".split():
        assert life.counts[happening] >= 50
    assert len(life.free) == len(life.largest_block) == 100
    assert lost(life.free) <= MOST_LOST_BYTES
    assert lost(life.largest_block) <= MOST_LOST_BYTES


def test_a_leak_shows_in_the_free_heap_and_in_the_largest_block(micropython32):
    # With room for the leak, which would otherwise end the run.
    life = live(20_000, leak_every=12, heap_kib=200)
    assert lost(life.free) > MOST_LOST_BYTES
    assert lost(life.largest_block) > MOST_LOST_BYTES


def test_a_slow_decline_of_free_heap_counts_as_lost_and_noise_does_not():
    assert lost([20_000 - 8 * step for step in range(100)]) > MOST_LOST_BYTES
    assert lost([20_000 - 3000 * (step % 3) for step in range(100)]) == 0
