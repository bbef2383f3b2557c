"""The fast paths and caches of the log give the same results as the slow paths."""

from perdure.flash import FlashStore
from perdure.persistence import PersistentRepr
from support.flash_model import finish, fresh


def add(store, first, count, size):
    events = [
        PersistentRepr("meter", number, bytes(size), writer_uuid="w")
        for number in range(first, first + count)
    ]
    return store.journal.write_messages(events)


def test_small_batches_are_stored_within_the_call():
    _, store = fresh(16)
    finish(add(store, 1, 1, 20))
    # This includes batches in which an event also stores the writer id.
    for first in range(2, 70, 5):
        written = add(store, first, 5, 20)
        assert not store.engine.queue.waiting and written.poll() is None


def test_successive_deletions_count_live_bytes_exactly_with_or_without_reboots():
    def live_bytes(rebooting):
        flash, store = fresh(16)
        counts = []
        for lap in range(8):
            for first in range(1 + 40 * lap, 41 + 40 * lap, 4):
                finish(add(store, first, 4, first % 50))
            if rebooting:
                store = FlashStore(flash)
            # Before, at and after the highest number of the lap before.
            finish(store.journal.delete_messages_to("meter", 40 * lap + lap % 3 - 1))
            stream = store.engine.queue.log.index.find("meter")
            events = store.engine.queue.log.items(stream.tag, 0)
            kept = [body for n, _, body, _, _, _ in events if n > stream.deleted_to]
            counts.append(stream.event_bytes - sum(len(body) + 16 for body in kept))
        return counts

    assert live_bytes(False) == live_bytes(True) == [0] * 8


def test_a_block_of_deleted_events_stays_while_it_holds_the_writer_of_live_ones():
    # Some of these deletions end just past a block that holds the writer id to which
    # live events refer.
    for deleted_to in range(96, 136, 5):
        flash, store = fresh(12)
        for first in range(1, 141, 4):
            finish(add(store, first, 4, 20))
        finish(store.journal.delete_messages_to("meter", deleted_to))
        for number in range(1, 30):
            churn = PersistentRepr("churn", number, bytes(3000))
            finish(store.journal.write_messages([churn]))
            finish(store.journal.delete_messages_to("churn", number))
        events = finish(FlashStore(flash).journal.replay_messages("meter", 1, 140, 140))
        assert [event.writer_uuid for event in events] == ["w"] * (140 - deleted_to)


def test_a_write_from_inside_the_device_may_follow_the_one_under_way():
    flash, store = fresh(16)
    finish(add(store, 1, 1, 20))
    program, nested = flash.writeblocks, []

    def with_a_callback(*arguments):
        flash.writeblocks = program
        nested.append(add(store, 4, 1, 20))
        program(*arguments)

    flash.writeblocks = with_a_callback
    finish(add(store, 2, 2, 20))
    finish(nested[0])
    assert finish(FlashStore(flash).journal.highest_sequence_nr("meter")) == 4
