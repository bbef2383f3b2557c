"""The store contracts, every kind of device, and the stated limits."""

from perdure import PENDING
from perdure.flash import FlashStore, engine, requests
from perdure.persistence import (
    JournalError,
    PersistentRepr,
    SnapshotError,
    SnapshotMetadata,
    WriteRejected,
)
from perdure.testkit import SimulatedFlash, check_journal, check_snapshot_store
from support.checks import raises
from support.flash_model import (
    MAX,
    Traffic,
    WriteOnceFlash,
    churn,
    delete,
    events,
    finish,
    fresh,
    highest,
    load,
    observe,
    replay,
    save,
    write,
)


class Rebooting:
    """A journal or a snapshot store that is mounted anew for every call."""

    def __init__(self, part):
        self._flash = SimulatedFlash(16)
        self._part = part

    def __getattr__(self, name):
        return getattr(getattr(FlashStore(self._flash), self._part), name)


def test_the_journal_keeps_the_contract():
    assert check_journal(lambda: fresh()[1].journal, finish) >= 10
    assert check_journal(lambda: Rebooting("journal"), finish) >= 10


def test_the_snapshot_store_keeps_the_contract():
    assert check_snapshot_store(lambda: fresh()[1].snapshots, finish) >= 9
    assert check_snapshot_store(lambda: Rebooting("snapshots"), finish) >= 9


def test_every_geometry_and_chip_holds_the_same_history():
    for count, options in (
        (12, {"chip": "rp2"}),
        (12, {"chip": "esp32", "program_size": 1}),
        (12, {"program_size": 32}),
        (12, {"program_size": 4096}),
        (96, {"block_size": 512, "program_size": 512}),
        (8, {"block_size": 8192}),
    ):
        flash, store = fresh(count, **options)
        traffic = Traffic(count, 12_000)
        while min(flash.erase_counts) < 2:
            traffic.run(store)
        traffic.check(FlashStore(flash, flash.program_size))
        assert flash.stray_bytes == 0


class LargeBlocks(WriteOnceFlash):
    """Erases 4 KiB at a time, as a fragmented heap cannot allocate 64 KiB of 0xFF."""

    def _erase(self, block):
        self.erases += 1
        for offset in range(0, self.block_size, 4096):
            self._store(block * self.block_size + offset, b"\xff" * 4096)


def test_a_log_of_64_kib_blocks_wraps_and_keeps_its_history():
    flash = LargeBlocks(6, 65_536)
    store = FlashStore(flash)
    write(store, "kept", "first")
    churn(store, 60, 10_000)
    assert flash.erases > 6
    assert replay(FlashStore(flash), "kept") == ["first"]


def test_an_impossible_geometry_is_refused():
    with raises(JournalError, "6 to 65,535 blocks"):
        fresh(5)
    assert replay(fresh(6)[1], "meter") == []
    with raises(ValueError, "power of two"):
        FlashStore(SimulatedFlash(8, 6144))
    for program_size in (0, 3, 8192):
        with raises(ValueError, "program_size"):
            FlashStore(SimulatedFlash(8), program_size)
    for store_id in (-1, 1 << 32):
        with raises(ValueError, "32 bits"):
            FlashStore(SimulatedFlash(8), store_id=store_id)
    flash = SimulatedFlash(8)
    write(FlashStore(flash, store_id=(1 << 32) - 1), "meter", 1)
    assert replay(FlashStore(flash), "meter") == [1]


def test_a_write_spans_blocks_up_to_the_limit():
    flash, store = fresh(32)
    # Beside the payload: its CBOR length, the record, and the writer id.
    largest = 32_768 - 3 - 16 - len("writer") - 1
    before = flash.image()
    with raises(WriteRejected, "the limit is 32768"):
        write(store, "meter", bytes(largest + 1))
    with raises(WriteRejected, "the limit is 32768"):
        write(store, "meter", *[bytes(1000)] * 33)
    assert flash.image() == before
    write(store, "meter", b"x" * largest)
    write(store, "batch", *range(600))
    store = FlashStore(flash)
    assert replay(store, "meter") == [b"x" * largest]
    assert [event[2] for event in observe(store, "batch")[2]] == list(range(600))


def test_a_snapshot_spans_blocks_up_to_the_limit():
    flash, store = fresh(32)
    largest = 32_768 - 3 - 16 - 20
    save(store, "meter", 1, b"x" * largest)
    with raises(SnapshotError, "the limit is 32768"):
        save(store, "meter", 2, bytes(largest + 1))
    assert load(FlashStore(flash), "meter") == (1, b"x" * largest)


def test_ids_and_writer_ids_have_up_to_255_bytes():
    flash, store = fresh()
    write(store, "é" * 127 + "x", 1, writer="w" * 255)
    assert observe(FlashStore(flash), "é" * 127 + "x")[2] == ((1, "w" * 255, 1),)
    for name in ("é" * 128, "", " ", None):
        with raises(WriteRejected, "1 to 255 bytes"):
            finish(store.journal.write_messages(events(name, 1, [1])))
    with raises(WriteRejected, "at most 255 bytes"):
        write(store, "meter", 1, writer="w" * 256)


def test_numbers_reach_the_largest_sequence_number():
    flash, store = fresh()
    finish(store.journal.write_messages(events("meter", MAX - 1, "ab"), 0))
    save(store, "meter", MAX, "state")
    with raises(WriteRejected, "no sequence number"):
        write(store, "meter", "c")
    with raises(SnapshotError, "no sequence number"):
        save(store, "meter", MAX + 1, "state")
    stored = (MAX - 1, "writer", "a"), (MAX, "writer", "b")
    assert observe(FlashStore(flash), "meter") == (MAX, 0, stored, ((MAX, "state"),))


def test_an_id_beyond_the_limit_is_rejected():
    store = fresh()[1]
    limit, engine.MAX_IDS = engine.MAX_IDS, 3
    try:
        for name in "abc":
            write(store, name, 1)
        with raises(WriteRejected, "the limit is 3"):
            write(store, "d", 1)
        write(store, "a", 1, 2)
    finally:
        engine.MAX_IDS = limit


def test_a_request_beyond_the_limit_fails_and_the_others_are_served():
    store = fresh()[1]
    limit, requests.MAX_REQUESTS = requests.MAX_REQUESTS, 3
    try:
        futures = [store.journal.highest_sequence_nr("meter") for _ in range(4)]
    finally:
        requests.MAX_REQUESTS = limit
    with raises(JournalError, "3 requests are waiting"):
        futures.pop().poll()
    assert [finish(future) for future in futures] == [0, 0, 0]


def test_deleted_snapshots_may_part_the_rest_into_80_groups():
    flash, store = fresh()
    name = "x" * 255
    for number in range(1, 162):
        save(store, name, number, number)
    for number in range(2, 160, 2):
        finish(store.snapshots.delete_snapshot(SnapshotMetadata(name, number)))
    with raises(SnapshotError, "more than 80 groups"):
        finish(store.snapshots.delete_snapshot(SnapshotMetadata(name, 160)))
    store = FlashStore(flash)
    assert [load(store, name, top)[0] for top in (2, 158, 160)] == [1, 157, 160]


def test_the_highest_and_deleted_numbers_outlive_compaction_and_reboots():
    flash, store = fresh(8)
    write(store, "emptied", b"marker", 2, 3)
    write(store, "trimmed", 1, 2, 3)
    delete(store, "emptied")
    delete(store, "trimmed", 2)
    for _ in range(3):
        churn(store, 40)
        store = FlashStore(flash)
    assert b"marker" not in flash.image()
    assert observe(store, "emptied") == (3, 3, (), ())
    assert observe(store, "trimmed") == (3, 2, ((3, "writer", 3),), ())
    assert finish(store.journal.persistence_ids()) == ["churn", "emptied", "trimmed"]


def test_ids_whose_names_hash_alike_stay_apart():
    flash, store = fresh()
    names = ["plumless", "buckeroo"]  # These two words have the same CRC-32.
    for name in names:
        write(store, name, name)
    churn(store, 80)
    store = FlashStore(flash)
    assert [replay(store, name) for name in names] == [[name] for name in names]


def test_requests_are_served_in_order_even_if_one_is_abandoned():
    store = fresh()[1]
    abandoned = store.journal.write_messages(events("meter", 1, [bytes(9000)]))
    assert abandoned.poll() is PENDING
    second = store.journal.write_messages(events("meter", 2, ["second"]))
    assert replay(store, "meter") == [bytes(9000), "second"]
    assert second.poll() is None and abandoned.poll() is None


def test_a_callback_inside_the_device_may_call_the_store():
    flash, store = fresh()
    write(store, "meter", 1)
    write(store, "door", 1)
    program, futures = flash.writeblocks, []

    def writeblocks(*arguments):
        flash.writeblocks = program
        event = PersistentRepr("door", 2, "open", writer_uuid="writer")
        futures.append(store.journal.write_messages([event]))
        assert futures[0].poll() is PENDING
        program(*arguments)

    flash.writeblocks = writeblocks
    write(store, "meter", 2)
    finish(futures[0])
    store = FlashStore(flash)
    assert (replay(store, "meter"), replay(store, "door")) == ([1, 2], [1, "open"])
    assert highest(store, "door") == 2
