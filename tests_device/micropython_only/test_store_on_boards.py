"""`open_store()` on simulated boards, alone and with `boot()`, and in a short heap."""

import gc
import micropython
import os
import struct

import perdure
import perdure.persistence.extension  # First, as 32-bit MicroPython limits nested imports.
from perdure.store import JournalError
from support.checks import raises
from support.counting_app import add
from support.simulated_ports import FOLDER, PORTS, SimulatedBoard, write_file
from support.stores import new_store, store_on, writes


def test_a_counter_outlives_restarts_in_a_journal_of_the_size_in_the_settings():
    for port in PORTS:
        with SimulatedBoard(port) as board:
            write_file("/perdure.json", b'{"journal_kib": 72}')
            for total in 3, 6:
                board.restart()
                assert perdure.open_store().counter("litres").add(3) == total
            assert len(os.listdir(FOLDER)) == 18
            assert perdure.open_store() is perdure.open_store()


def test_open_store_and_boot_share_one_journal_in_either_order():
    with SimulatedBoard("rp2") as board:
        write_file("/perdure.json", b'{"journal_kib": 64}')
        litres = perdure.open_store().counter("litres")
        litres.add(1)
        system = perdure.boot()
        assert system.store.counter("litres") is litres
        assert (add(system, 3), litres.add(1)) == (3, 2)
        board.restart()
        system = perdure.boot()
        assert perdure.open_store() is system.store
        litres = system.store.counter("litres")
        assert (add(system, 3), litres.add(1)) == (6, 3)
        system.shutdown()
        system.run_forever()
        with raises(JournalError, "closed"):
            litres.add(1)
        assert perdure.open_store().counter("litres").add(1) == 4


def test_a_hard_interrupt_gets_an_error_that_names_it_and_may_read_a_total():
    store, flash = new_store()
    litres, config, log = store.counter("litres"), store.dict("c"), store.log("log")
    litres.add(2)
    before = writes(flash)
    for call in (
        lambda: litres.add(1),
        lambda: litres.set(1),
        lambda: config.__setitem__("a", 1),
        lambda: config.__delitem__("a"),
        lambda: config.update(None),
        lambda: log.append(1),
        lambda: log.entries(),
        lambda: store.counter("litres"),
    ):
        with raises(RuntimeError, "a hard interrupt"):
            micropython.heap_lock()
            try:
                total = litres.value
                call()
            finally:
                micropython.heap_unlock()
    assert (writes(flash), total, litres.add(1)) == (before, 2, 3)


def test_reading_ten_times_the_entries_holds_no_more_heap():
    log = new_store(32)[0].log("log")
    for number in range(2000):
        log.append(number)
    held = []
    for entry in log.entries():
        if entry.sequence_nr in (199, 1999):
            gc.collect()
            held.append(gc.mem_alloc())
    assert held[1] - held[0] < 512


def test_an_add_in_a_nearly_full_heap_counts_once_or_raises_and_counts_nothing():
    store, flash = new_store(8)
    litres, total, failures = store.counter("litres"), 0, 0
    for spare in range(0, 48_000, 1600):
        ballast, room = None, [None] * (spare // struct.calcsize("P"))
        for size in 1 << 16, 1 << 12, 1 << 8, 0:
            try:
                while True:
                    ballast = ballast, size and bytearray(size)
            except MemoryError:
                pass
        room.clear()  # Not `del`, since a stale word on the C stack may keep it.
        for _ in range(12):
            try:
                litres.add(1)
                total += 1
            except MemoryError:
                failures += 1
        ballast = None
        assert litres.value == total, spare
    assert failures and total, (failures, total)
    assert store_on(flash).counter("litres").value == total
