"""`perdure.boot()` on simulated RP2, ESP32 and unknown boards, with real LittleFS."""

import gc
import os
import sys
import vfs

import perdure
import perdure.persistence.extension  # First, as 32-bit MicroPython limits nested imports.
from perdure.device import flash_store, local_flash, startup
from perdure.persistence import JournalError, PersistentRepr
from support.checks import raises
from support.counting_app import add
from support.reserved_cuts import finish, payload, sweep
from support.simulated_ports import (
    FOLDER,
    PORTS,
    SimulatedBoard,
    fill_filesystem,
    read_file,
    write_file,
)


def boot():
    return perdure.boot(journal_kib=64)


def count_over_restarts(board, totals=(3, 6)):
    for total in totals:
        board.restart()
        assert add(boot(), 3) == total


def store_events(numbers):
    for number in numbers:
        event = PersistentRepr("meter", number, payload(number))
        finish(flash_store().journal.write_messages([event]))


def stored_payloads():
    events = finish(flash_store().journal.replay_messages("meter", 1, 1000, 1000))
    return [event.payload for event in events]


def journal_names():
    return sorted(name for name in os.listdir("/") if name.startswith("perdure-"))


def copy_off():
    return {name: read_file(FOLDER + "/" + name) for name in os.listdir(FOLDER)}


def copy_back(files):
    for name in sorted(files, reverse=True):
        write_file(FOLDER + "/" + name, files[name])


def test_on_stock_firmware_events_persist_in_reserved_files_with_no_erase_per_event():
    for port in PORTS:
        with SimulatedBoard(port) as board:
            count_over_restarts(board)
            board.chip.reset_counters()
            count_over_restarts(board, (9, 12))
            assert board.chip.erases == 0
            assert board.printed == []
            assert len(os.listdir(FOLDER)) == 16


def test_littlefs_is_asked_twice_for_each_new_block_and_not_for_each_event():
    from perdure.flash.regions.reserved import Probe

    with SimulatedBoard("rp2") as board:
        boot()
        board.chip.reset_counters()
        mount, mounts = Probe.mount, []
        Probe.mount = lambda probe: mounts.append(1) or mount(probe)
        try:
            store_events(range(1, 40))
        finally:
            Probe.mount = mount
        # Each new block takes up to two mounts: before its erase, and before the log
        # marks the header of the block after it.
        assert 3 < board.chip.erases <= len(mounts) <= 2 * board.chip.erases + 1


def test_an_esp32_with_a_partition_uses_it_and_writes_no_file():
    with SimulatedBoard("esp32", partition_blocks=16) as board:
        count_over_restarts(board)
        assert journal_names() == []
        board.format()
        count_over_restarts(board, (9,))
        assert board.printed == []


def test_a_partition_raises_the_error_code_that_its_erase_returns():
    from perdure.device.storage import open_board_region

    with SimulatedBoard("esp32", partition_blocks=16) as board:
        region = open_board_region(None)
        board.erase_error = -22
        with raises(OSError):
            region.ioctl(6, 0)


def test_an_encrypted_partition_is_refused():
    with SimulatedBoard("esp32", partition_blocks=16) as board:
        board.encrypted = ("perdure",)
        with raises(JournalError, "partition 'perdure' is encrypted"):
            boot()


def test_a_partition_that_holds_something_else_is_refused_and_untouched():
    with SimulatedBoard("esp32", partition_blocks=16) as board:
        for block in range(16):
            board.partition.writeblocks(block, b"somebody's calibration data", 0)
        board.chip.reset_counters()
        with raises(JournalError):
            boot()
        assert board.writes() == 0


def test_a_new_blank_partition_does_not_hide_the_journal_in_the_files():
    with SimulatedBoard("esp32", partition_blocks=16) as board:
        board.has_partition = False
        count_over_restarts(board)
        board.has_partition = True
        count_over_restarts(board, (9,))


def test_two_journals_on_one_board_are_refused():
    with SimulatedBoard("esp32", partition_blocks=16) as board:
        count_over_restarts(board)
        board.has_partition = False
        count_over_restarts(board)
        board.has_partition = True
        board.restart()
        with raises(JournalError, "this board has two journals"):
            boot()


def test_an_unknown_board_writes_through_the_filesystem_and_warns_that_it_is_slower():
    with SimulatedBoard("unknown") as board:
        count_over_restarts(board)
        assert len(board.printed) == 2
        assert all("slower" in line for line in board.printed)


def test_a_board_whose_flash_is_mounted_at_flash_keeps_its_journal_there():
    with SimulatedBoard("unknown") as board:
        vfs.umount("/")
        with raises(JournalError, "no filesystem is mounted"):
            boot()
        vfs.mount(vfs.VfsLfs2(board.flash), "/flash")
        try:
            assert add(boot(), 3) == 3
            assert add(boot(), 3) == 6
            assert os.listdir("/flash") == ["perdure-journal"]
        finally:
            vfs.umount("/flash")


def test_the_journal_survives_a_fallback_to_the_filesystem_and_the_return_from_it():
    with SimulatedBoard("rp2") as board:
        board.make_journal()
        count_over_restarts(board)
        board.restart()
        del sys.modules["rp2"]
        assert add(boot(), 3) == 9
        assert "slower" in board.printed[0]
        count_over_restarts(board, (12, 15))
        assert len(board.printed) == 1


def test_a_file_region_on_a_fat_card_warns_and_refuses_a_second_user():
    from perdure.flash.regions import FileRegion

    with SimulatedBoard("unknown", blocks=128, fat=True) as board:
        region = FileRegion("/journal.bin", 16)
        try:
            region.writeblocks(1, bytes(256), 0)
            region.ioctl(3, 0)
            with raises(JournalError, "is in use"):
                FileRegion("/journal.bin")
        finally:
            region.close()
        assert read_file("/journal.bin")[4095:4353] == b"\xff" + bytes(256) + b"\xff"
        assert "slower" in board.printed[0] and "FAT" in board.printed[1]


def test_booting_again_fences_off_the_earlier_store():
    with SimulatedBoard("rp2") as board:
        board.make_journal()
        assert add(boot(), 3) == 3
        earlier = flash_store()
        system = boot()
        board.chip.reset_counters()
        with raises(JournalError, "was closed"):
            finish(earlier.journal.write_messages([PersistentRepr("late", 1, 0)]))
        assert board.writes() == 0
        assert add(system, 3) == 6


def test_booting_after_ctrl_c_inside_a_flash_write_loses_nothing():
    with SimulatedBoard("rp2") as board:
        board.make_journal()
        system = boot()
        store_events(range(1, 4))
        board.chip.fail(1, KeyboardInterrupt())
        with raises(KeyboardInterrupt):
            add(system, 3)
        assert add(boot(), 4) in (4, 7)
        assert stored_payloads() == [payload(number) for number in range(1, 4)]


def test_after_a_shutdown_or_a_sleep_a_flipped_bit_in_the_newest_event_is_reported():
    from perdure.device import deep_sleep

    endings = (
        lambda system: system.shutdown(),
        lambda system: deep_sleep(system, 1000),
        lambda system: boot(),
    )
    with SimulatedBoard("rp2") as board:
        board.make_journal()
        board.save()
        for end in endings:
            board.go_back()
            system = boot()
            store_events((1, 2))
            block = local_flash._region._blocks[0]
            end(system)
            offset = read_file(FOLDER + "/000-of-016").index(payload(2))
            board.chip.flip_bit(block, offset)
            board.restart()
            boot()
            with raises(JournalError, "damaged where it holds event 2"):
                stored_payloads()


def test_files_copied_off_restore_the_journal_on_another_kind_of_board():
    with SimulatedBoard("rp2") as board:
        board.make_journal()
        boot()
        store_events(range(1, 30))
        backup = copy_off()
    with SimulatedBoard("esp32") as board:
        write_file("/main.py", b"m" * 20_000)
        os.mkdir(FOLDER)
        copy_back(backup)
        boot()
        store_events(range(30, 40))
        # Restore the backup again, over the newer files, which moves every block.
        copy_back(backup)
        board.restart()
        boot()
        assert stored_payloads() == [payload(number) for number in range(1, 30)]
        assert read_file("/main.py") == b"m" * 20_000


def test_a_half_finished_copy_of_journal_files_is_refused_or_is_one_whole_journal():
    with SimulatedBoard("rp2") as board:
        board.make_journal()
        boot()
        store_events(range(1, 20))
        backup = copy_off()
        store_events(range(20, 50))
        board.save()
        whole = [[payload(number) for number in range(1, end)] for end in (20, 50)]
        refusals = 0
        for copied in (1, 2, 3, 4, 5, 6, 15):
            board.go_back()
            copy_back({name: backup[name] for name in sorted(backup)[:copied]})
            try:
                boot()
                assert stored_payloads() in whole
            except JournalError:
                refusals += 1
        assert refusals > 0


def test_a_file_from_another_boards_journal_is_refused():
    with SimulatedBoard("rp2") as board:
        board.make_journal()
        boot()
        store_events(range(1, 30))
        foreign = copy_off()["001-of-016"]
    with SimulatedBoard("rp2") as board:
        boot()
        store_events(range(1, 30))
        copy_back({"001-of-016": foreign})
        board.restart()
        with raises(JournalError):
            boot()


def test_deleting_the_files_under_a_running_app_fails_its_writes_and_harms_no_file():
    for port in PORTS:
        with SimulatedBoard(port, blocks=32):
            boot()
            store_events(range(1, 10))
            for name in os.listdir(FOLDER):
                os.remove(FOLDER + "/" + name)
            paths = fill_filesystem()
            with raises(JournalError, "deleted or replaced while the app ran"):
                store_events((10,))
            for path in paths:
                assert read_file(path) == b"u" * 4096


def test_a_restore_cut_between_its_two_renames_leaves_the_old_journal():
    with SimulatedBoard("rp2") as board:
        board.make_journal()
        count_over_restarts(board)
        os.mkdir(FOLDER + ".new")
        write_file(FOLDER + ".new/000-of-016", b"new")
        os.rename(FOLDER, FOLDER + ".old")
        count_over_restarts(board, (9,))
        assert journal_names() == ["perdure-journal", "perdure-journal.map"]


def test_nothing_starts_while_a_restore_in_place_is_unfinished():
    with SimulatedBoard("esp32", partition_blocks=16) as board:
        os.mkdir(FOLDER + ".restoring")
        board.chip.reset_counters()
        with raises(JournalError, "`perdure restore` was interrupted"):
            boot()
        assert board.writes() == 0


def test_the_code_that_sets_a_region_up_does_not_stay_loaded():
    with SimulatedBoard("rp2") as board:
        board.make_journal()
        boot()
        for name in (
            "device.storage",
            "flash.regions.folder",
            "flash.regions.block_map",
        ):
            assert "perdure." + name not in sys.modules
        assert "perdure.device.ports" not in sys.modules


def test_boot_has_garbage_collected_early_only_if_little_heap_is_free():
    before, little = gc.threshold(), startup._LITTLE_HEAP_BYTES
    try:
        with SimulatedBoard("rp2") as board:
            board.make_journal()
            gc.threshold(-1)
            boot()
            assert gc.threshold() == -1
            startup._LITTLE_HEAP_BYTES = gc.mem_free() + gc.mem_alloc()
            boot()
            assert 0 < gc.threshold() < startup._LITTLE_HEAP_BYTES // 4
    finally:
        gc.threshold(before)
        startup._LITTLE_HEAP_BYTES = little


def test_cuts_beside_ordinary_file_traffic_lose_no_event_and_harm_no_file():
    for port in PORTS:
        assert sweep(port, seed=1, cuts=90) > 150  # More than the 64 KiB can hold.
