"""`retire_actor` hands over all that an actor stored, or raises and deletes nothing."""

from perdure.flash import FlashStore
from perdure.persistence import (
    JournalError,
    PersistentActor,
    SnapshotError,
    SnapshotMetadata,
)
from perdure.testkit import Rig, SimulatedFlash
from support.checks import raises
from support.flash_model import delete, finish, locate, save, write


def flash_with(*history):
    """Of the id "old". A list is events, and anything else a snapshot after them."""
    flash = SimulatedFlash(16)
    stores, number = FlashStore(flash), 0
    for each in history:
        if type(each) is list:
            write(stores, "old", *each)
            number += len(each)
        else:
            save(stores, "old", number, each)
    write(stores, "other", 1)  # Damage to the last write would pass for a power cut.
    return flash


def retire(flash, name="old"):
    """What each call of `convert` was given, at a new boot."""
    calls = []
    store = Rig(flash=flash).store
    store.retire_actor(name, lambda data, events: calls.append((data, list(events))))
    return calls


def spoil(flash, marker):
    flash.flip_bit(*locate(flash, marker))


def test_convert_gets_the_last_snapshot_and_the_later_events_once():
    flash = flash_with([1, 2], "first", [3], {"litres": 6}, [4, (5, None)])
    assert retire(flash) == [({"litres": 6}, [4, (5, None)])]
    assert retire(flash) == []


def test_an_actor_with_only_events_or_only_a_snapshot_is_handed_over():
    assert retire(flash_with([1, 2])) == [(None, [1, 2])]
    assert retire(flash_with("by hand")) == [("by hand", [])]
    flash = flash_with([1, 2], "all")
    delete(FlashStore(flash), "old")
    assert retire(flash) == [("all", [])]
    assert retire(flash) == []


def test_an_id_that_was_never_used_calls_nothing_and_writes_nothing():
    flash = flash_with([1])
    store = Rig(flash=flash).store
    flash.reset_counters()
    store.retire_actor("unknown", None)
    assert flash.programs == flash.erases == 0


def test_only_the_retired_actors_room_is_freed():
    flash = flash_with([bytes(900)] * 9, bytes(900), [bytes(900)] * 9)
    assert Rig(flash=flash).store.usage().used_bytes > 17_000
    retire(flash)
    rig = Rig(flash=flash)
    assert rig.store.usage().used_bytes < 200
    assert rig.events("other") == [1]


def test_events_that_took_the_numbers_of_rejected_ones_are_not_skipped():
    flash = flash_with([1, 2])
    stores = FlashStore(flash)
    metadata = SnapshotMetadata("old", 4, 1, {"applied": 2})
    finish(stores.snapshots.save_snapshot(metadata, "state"))
    write(stores, "old", 3, 4, 5)
    assert retire(flash) == [("state", [3, 4, 5])]


def test_a_damaged_snapshot_gives_way_to_an_older_one_and_its_events():
    flash = flash_with([1], "oldest", [2], "older", [3], "newest", [4])
    spoil(flash, b"newest")
    assert retire(flash) == [("older", [3, 4])]


def test_a_damaged_snapshot_with_no_older_one_raises():
    flash = flash_with([1], "the only one", [2])
    spoil(flash, b"the only one")
    with raises(SnapshotError, "damaged where it holds the snapshots of 'old'"):
        retire(flash)
    assert Rig(flash=flash).events("old") == [1, 2]


def test_deleted_events_that_no_snapshot_covers_raise_before_convert_is_called():
    flash = flash_with([1], "older", [2, 3], "newest", [4])
    delete(FlashStore(flash), "old", 3)
    spoil(flash, b"newest")
    with raises(JournalError, "events 2 to 3 of 'old' are deleted"):
        Rig(flash=flash).store.retire_actor("old", None)


def test_a_damaged_event_raises_and_nothing_is_deleted():
    flash = flash_with([1], ["spoilt"], [3])
    spoil(flash, b"spoilt")
    for _ in range(2):
        with raises(JournalError, "damaged where it holds event 2 of 'old'"):
            retire(flash)


def test_nothing_is_deleted_if_convert_raises_or_does_not_run():
    def generator(snapshot, events):
        yield

    flash = flash_with("state", [1])
    store = Rig(flash=flash).store
    with raises(ZeroDivisionError):
        store.retire_actor("old", lambda snapshot, events: 1 // 0)
    with raises(TypeError, "plain function"):
        store.retire_actor("old", generator)
    assert retire(flash) == [("state", [1])]


def test_a_value_and_a_running_actor_are_refused():
    class Old(PersistentActor):
        persistence_id = "old"

        def receive_recover(self, event):
            pass

    rig = Rig(flash=flash_with([1]))
    rig.store.counter("litres").add(3)
    rig.spawn(Old)
    with raises(ValueError, "'old' is still running"):
        rig.store.retire_actor("old", None)
    with raises(ValueError, "'litres' is a counter, dict or log"):
        retire(rig.flash, "litres")
    assert Rig(flash=rig.flash).store.counter("litres").value == 3
