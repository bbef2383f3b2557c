"""Damage to acknowledged data is reported, and harms no other id."""

from perdure.flash import FlashStore
from perdure.persistence import (
    CorruptSnapshot,
    JournalError,
    PersistentActor,
    SnapshotError,
)
from perdure.testkit import PowerCut, Rig, SimulatedFlash
from support.checks import MICROPYTHON, raises
from support.flash_model import (
    Dice,
    Traffic,
    churn,
    copy_of,
    delete,
    finish,
    fresh,
    head_of,
    highest,
    load,
    locate,
    observe,
    overwrite,
    replay,
    save,
    write,
)


class Recorder(PersistentActor):
    persistence_id = "meter"

    def receive_command(self, command):
        self.persist(command, self.reply)

    def receive_recover(self, event):
        pass


def two_ids():
    flash, store = fresh()
    for payload in (b"first", b"marker", b"third"):
        write(store, "meter", payload)
        write(store, "door", len(payload))
    return flash, store


def test_a_flip_in_any_byte_of_a_record_fails_its_own_id_alone():
    sound = two_ids()[0]
    block, offset = locate(sound, b"marker")
    # Twelve bytes of header and one of CBOR come before, and the checksum after.
    for at in range(offset - 13, offset + 10):
        flash = copy_of(sound)
        flash.flip_bit(block, at, at % 8)
        store = FlashStore(flash)
        with raises(JournalError, "event 2 of 'meter'"):
            replay(store, "meter")
        assert replay(store, "meter", 1, 1) + replay(store, "meter", 3) == [
            b"first",
            b"third",
        ]
        write(store, "door", "more")
        assert replay(FlashStore(flash), "door") == [5, 6, 5, "more"]


def test_damage_to_an_ids_last_event_does_not_lower_its_highest_number():
    flash = two_ids()[0]
    flash.flip_bit(*locate(flash, b"third"))
    store = FlashStore(flash)
    assert highest(store, "meter") == 3
    with raises(JournalError, "event 3 of 'meter'"):
        replay(store, "meter")


def test_damage_is_still_reported_after_compaction_until_it_is_deleted():
    flash, store = two_ids()
    flash.flip_bit(*locate(flash, b"marker"))
    churn(store, 400)
    assert b"arker" not in flash.image()
    store = FlashStore(flash)
    with raises(JournalError, "event 2 of 'meter'"):
        replay(store, "meter")
    delete(store, "meter", 2)
    assert replay(store, "meter") == [b"third"]


def test_a_damaged_deletion_does_not_bring_events_back():
    flash, store = two_ids()
    block, offset = head_of(store)
    delete(store, "meter", 2)
    write(store, "door", "later")
    flash.flip_bit(block, offset + 14)
    for _ in range(2):
        store = FlashStore(flash)
        with raises(JournalError, "how far 'meter' has come"):
            replay(store, "meter")
        churn(store, 80)
    assert replay(store, "door") == [5, 6, 5, "later"]


def test_an_id_whose_name_is_damaged_is_not_taken_for_a_new_one():
    flash = two_ids()[0]
    flash.flip_bit(*locate(flash, b"meter"))
    store = FlashStore(flash)
    with raises(JournalError, "'meter'"):
        highest(store, "meter")
    with raises(JournalError, "names an id"):
        finish(store.journal.persistence_ids())


def test_a_damaged_snapshot_is_reported_and_the_one_before_it_loads():
    flash, store = fresh()
    save(store, "meter", 10, "older")
    save(store, "meter", 20, bytes(5000) + b"marker" + bytes(1000))
    write(store, "door", "later")
    flash.flip_bit(*locate(flash, b"marker"))
    store = FlashStore(flash)
    with raises(CorruptSnapshot, "snapshot 20 of 'meter'"):
        load(store, "meter")
    assert load(store, "meter", 19) == (10, "older")


def newest_event_after(action):
    """The store once an actor's last event is damaged, after `action(system)`."""
    rig = Rig(flash=SimulatedFlash(8))
    ref = rig.spawn(Recorder)
    for payload in b"first", b"newest":
        rig.ask(ref, payload)
    action(rig.system)
    rig.flash.flip_bit(*locate(rig.flash, b"newest"))
    return FlashStore(rig.flash)


def test_damage_to_the_newest_event_is_reported_after_a_shutdown_or_idle_minutes():
    for action in lambda s: s.shutdown(), lambda s: s.run_for(4 * 60_000 + 100):
        with raises(JournalError, "event 2 of 'meter'"):
            replay(newest_event_after(action), "meter")


def test_an_idle_system_marks_the_end_of_its_log_only_once():
    rig = Rig(flash=SimulatedFlash(8))
    rig.ask(rig.spawn(Recorder), b"event")
    rig.flash.reset_counters()
    rig.system.run_for(3_600_000)
    rig.system.shutdown()
    assert rig.flash.programs == 1


def test_damage_before_a_torn_write_is_still_reported_once_that_write_is_dropped():
    flash, store = two_ids()
    write(store, "meter", b"newest")
    flash.cut_power(2, "before")
    with raises(PowerCut):
        write(store, "door", *range(20))
    flash.power_on()
    flash.flip_bit(*locate(flash, b"newest"))
    for _ in range(2):
        with raises(JournalError, "event 4 of 'meter'"):
            replay(FlashStore(flash), "meter")


def test_damage_to_a_spacer_loses_nothing():
    sound, store = two_ids()
    block, end = head_of(store)
    write(FlashStore(sound), "door", "more")
    for at in (0, 1, 50, 96, 98):
        flash = copy_of(sound)
        flash.flip_bit(block, end + at)
        assert replay(FlashStore(flash), "door") == [5, 6, 5, "more"]


def test_damage_to_the_newest_operation_reads_as_a_torn_write_until_it_is_marked():
    flash, store = two_ids()
    write(store, "meter", b"newest", b"batch")
    flash.flip_bit(*locate(flash, b"newest"))
    store = FlashStore(flash)
    assert (highest(store, "meter"), len(replay(store, "meter"))) == (3, 3)


def test_a_flip_anywhere_in_a_wrapped_log_fails_one_id_at_most():
    sound, store = fresh(10)
    traffic, dice = Traffic(5, 14_000), Dice(5)
    while sound.erases < 30:
        traffic.run(store)
    write(store, "newest", 1)
    reported = 0
    for turn in range(100 if MICROPYTHON else 400):
        flash = copy_of(sound)
        # Flip bits in a block's header and trailer more often than elsewhere.
        offset = dice.choice((dice.below(4096), dice.below(300), 4095 - dice.below(60)))
        flash.flip_bit(dice.below(10), offset, turn % 8)
        store, failed = FlashStore(flash), 0
        for name in traffic.model:
            try:
                assert observe(store, name) == traffic.model[name]
            except (JournalError, SnapshotError) as error:
                assert "damaged" in str(error)
                failed += 1
        assert failed <= 1
        reported += failed
    assert reported > 5


def test_a_ruined_stretch_of_a_wrapped_log_never_gives_a_wrong_answer():
    sound, store = fresh(10)
    traffic, dice = Traffic(6, 7000), Dice(6)
    while sound.erases < 30:
        traffic.run(store)
    # Damage at the very end of the log would be taken for a torn write.
    write(store, "newest", bytes(3000))
    write(store, "newest", bytes(3000))
    reported = 0
    for _ in range(60 if MICROPYTHON else 300):
        flash = copy_of(sound)
        length = dice.choice((20, 256, 1024, 4096))
        junk = dice.choice((bytes(length), b"\xff" * length, dice.bytes(length)))
        overwrite(flash, dice.below(10), length * dice.below(4096 // length), junk)
        try:
            traffic.check(FlashStore(flash))
        except (JournalError, SnapshotError) as error:
            assert "repair" in str(error) or "damaged" in str(error)
            reported += 1
    assert reported > 10


def test_an_old_block_without_a_header_fails_only_the_ids_in_it():
    flash, store = fresh(32)
    write(store, "meter", b"marker")
    for _ in range(12):
        write(store, "archive", bytes(3000))
    write(store, "door", "open")
    block = locate(flash, b"marker")[0]
    overwrite(flash, block, 0, bytes(256))
    store = FlashStore(flash)
    with raises(JournalError, "event 1 of 'meter'"):
        replay(store, "meter")
    churn(store, 150)
    assert replay(FlashStore(flash), "door") == ["open"]
    assert locate(flash, b"marker")[0] == block


def after_a_cut(size, operations):
    flash, store = two_ids()
    flash.cut_power(operations, "prefix")
    with raises(PowerCut):
        write(store, "meter", bytes(size))
    flash.power_on()
    return flash


def test_losing_the_newest_header_is_reported_also_after_a_cut():
    filled, store = two_ids()
    write(store, "door", bytes(5000))
    for flash in (filled, after_a_cut(50, 1), after_a_cut(9000, 9)):
        store = FlashStore(flash)
        for payload in ("acknowledged", "too"):
            write(store, "meter", payload)
        overwrite(flash, head_of(store)[0], 0, bytes(256))
        with raises(JournalError, "header of one of its newest blocks"):
            replay(FlashStore(flash), "meter")


def test_losing_the_newest_header_is_reported_wherever_a_cut_fell_before_it():
    for start in after_a_cut(50, 1), after_a_cut(9000, 9), two_ids()[0]:
        for operation in range(1, 100):
            flash = copy_of(start, operation)
            flash.cut_power(operation, ("before", "after", "nearly")[operation % 3])
            try:
                write(FlashStore(flash), "door", bytes(3800))
                break
            except PowerCut:
                flash.power_on()
            store = FlashStore(flash)
            write(store, "meter", "acknowledged")
            overwrite(
                flash, head_of(store)[0], 0, (b"\0", b"\xff")[operation % 2] * 256
            )
            flash.power_on()
            with raises(JournalError, "repair"):
                replay(FlashStore(flash), "meter")
        assert operation > 12


def test_a_head_with_one_damaged_header_copy_is_replaced_before_the_next_write():
    flash, store = two_ids()
    flash.flip_bit(head_of(store)[0], 128 + 20)
    store = FlashStore(flash)
    write(store, "door", "more")
    flash.flip_bit(head_of(store)[0], 20)
    assert replay(FlashStore(flash), "door") == [5, 6, 5, "more"]


def test_one_wrong_read_from_the_device_loses_nothing():
    sound = two_ids()[0]
    sound.reset_counters()
    FlashStore(sound)
    for unlucky in range(sound.reads):
        flash = copy_of(sound)

        def readblocks(block, buffer, offset, flash=flash, unlucky=unlucky):
            type(flash).readblocks(flash, block, buffer, offset)
            if flash.reads == unlucky + 1:
                buffer[len(buffer) // 2] ^= 4

        flash.readblocks = readblocks
        write(FlashStore(flash), "door", "more")
        assert replay(FlashStore(flash), "door") == [5, 6, 5, "more"]


def test_damage_to_the_end_of_the_log_never_silently_drops_an_idle_id():
    flash, store = fresh(8)
    write(store, "idle", "kept")
    write(store, "archive", bytes(10_000))
    reported = 0
    for _ in range(100):
        # The region is so full that compaction comes just after the idle id's state is
        # rewritten in the head block.
        churn(store, 1, 700)
        block, end = head_of(store)
        ruined = copy_of(flash)
        overwrite(ruined, block, 256, bytes(end - 256))
        try:
            assert replay(FlashStore(ruined), "idle") == ["kept"]
        except JournalError as error:
            assert "several of its newest records" in str(error)
            reported += 1
    assert reported > 0


def test_damage_before_the_last_block_is_not_taken_for_a_torn_write():
    flash, store = two_ids()
    write(store, "door", bytes(5000))
    block, offset = locate(flash, b"third")
    overwrite(flash, block, offset, bytes(100))
    with raises(JournalError, "several of its newest records"):
        replay(FlashStore(flash), "meter")
