"""Reserved files as a block device, on real LittleFS with each port's parameters."""

import os
import sys
import vfs

from perdure.device.storage import open_board_region
from perdure.flash.regions.plain_files import PlainFiles
from perdure.flash.regions.reserved import ReservedFiles
from perdure.persistence import JournalError
from perdure.testkit.nor_flash import TEARS, PowerCut, SimulatedFlash
from support.checks import raises
from support.simulated_ports import (
    BLOCK,
    FOLDER,
    PORTS,
    SimulatedBoard,
    fill_filesystem,
    read_file,
    write_file,
)

COUNT = 16


def path_of(index, count=COUNT):
    return "%s/%03d-of-%03d" % (FOLDER, index, count)


def page(byte):
    return bytes((byte,)) * 256


def reserved(count=COUNT):
    region = open_board_region(count)
    assert isinstance(region, ReservedFiles)
    return region


def stamp(region):
    for block in range(region.block_count):
        region.ioctl(6, block)
        region.writeblocks(block, page(block), 0)


def assert_stamped(region):
    buffer = bytearray(256)
    for block in range(region.block_count):
        region.readblocks(block, buffer, 0)
        assert buffer == page(block)


def test_what_is_programmed_directly_reads_back_as_the_files():
    for port in PORTS:
        with SimulatedBoard(port) as board:
            region = reserved()
            board.chip.reset_counters()
            stamp(region)
            region.writeblocks(3, page(0x33), 3840)
            assert (board.chip.erases, board.chip.programs) == (COUNT, COUNT + 1)
            board.restart()
            assert read_file(path_of(3)) == page(3) + b"\xff" * 3584 + page(0x33)
            for block in range(COUNT):
                assert read_file(path_of(block))[:256] == page(block)
            assert board.printed == []


def test_the_block_map_is_verified_without_a_write_even_on_a_full_filesystem():
    for port in PORTS:
        with SimulatedBoard(port) as board:
            stamp(reserved())
            os.remove(FOLDER + ".map")
            os.mkdir(FOLDER + ".map")  # So that no cache can be written.
            fill_filesystem()
            board.restart()
            board.chip.reset_counters()
            assert_stamped(reserved())
            assert board.writes() == 0


def test_a_cached_map_is_cheap_to_check_yet_follows_any_file_that_is_rewritten():
    for port in PORTS:
        with SimulatedBoard(port, blocks=212) as board:
            assert reserved(None).block_count == 64  # Too many for one directory block.
            for index in (0, 63):
                write_file(path_of(index, 64), page(index) + b"\xff" * 3840)
                board.restart()
                board.chip.reset_counters()
                reserved(None).writeblocks(index, page(0x77), 256)
                locating = board.chip.bytes_read
                assert read_file(path_of(index, 64))[:512] == page(index) + page(0x77)
            board.restart()
            board.chip.reset_counters()
            reserved(None)
            assert board.writes() == 0
            assert board.chip.bytes_read * 20 < locating


def test_ordinary_files_do_not_spoil_the_cached_map():
    for port in PORTS:
        with SimulatedBoard(port) as board:
            reserved()
            for turn in range(40):
                write_file("/settings", b"%d" % turn)
            board.restart()
            board.chip.reset_counters()
            reserved()
            assert board.writes() == 0


def test_a_damaged_cached_map_is_not_used():
    with SimulatedBoard("rp2") as board:
        stamp(reserved())
        good = read_file(FOLDER + ".map")
        swapped = good[:32] + good[34:36] + good[32:34] + good[36:]
        for bad in (b"", good[:32], good[:-2], good + b"\0\0", swapped, b"x" * 9000):
            write_file(FOLDER + ".map", bad)
            board.restart()
            assert_stamped(reserved())
            assert read_file(FOLDER + ".map") == good


def test_a_deleted_or_replaced_file_stops_the_very_next_write():
    def replace(path):
        write_file(path, read_file(path))

    def shorten(path):
        write_file(path, b"short")

    def extend(path):
        with open(path, "ab") as file:
            file.write(b"more")

    def move_folder(_):
        os.rename(FOLDER, "/moved")
        os.remove("/moved/005-of-016")

    for port in PORTS:
        with SimulatedBoard(port) as board:
            stamp(reserved())
            board.save()
            for change in (os.remove, replace, shorten, extend, move_folder):
                board.go_back()
                region = reserved()
                region.writeblocks(5, page(1), 256)
                change(path_of(5))
                board.chip.reset_counters()
                with raises(JournalError, "005-of-016 was deleted or replaced"):
                    region.writeblocks(5, page(2), 512)
                with raises(JournalError, "005-of-016 was deleted or replaced"):
                    region.ioctl(6, 5)
                assert board.writes() == 0


def test_a_change_is_noticed_wherever_it_falls_in_the_directorys_log():
    for port, changes in (("rp2", 20), ("esp32", 70)):
        with SimulatedBoard(port) as board:
            region = reserved()
            write_file(FOLDER + "/a", b"")
            compactions = 0
            for turn in range(changes):
                region.writeblocks(5, page(0xFF), 256)
                board.chip.reset_counters()
                os.rename(FOLDER + "/" + "ab"[turn % 2], FOLDER + "/" + "ba"[turn % 2])
                compactions += board.chip.erases
                board.chip.reset_counters()
                region.writeblocks(5, page(0xFF), 256)
                assert board.chip.bytes_read > 300, "LittleFS was not asked again"
            assert compactions > 0


def test_a_users_file_in_a_freed_block_survives_even_if_it_looks_erased():
    for port in PORTS:
        with SimulatedBoard(port):
            region = reserved()
            region.ioctl(6, 5)
            os.remove(path_of(5))
            paths = fill_filesystem(b"\xff")
            with raises(JournalError, "deleted or replaced"):
                region.writeblocks(5, page(0), 256)
            for path in paths:
                assert read_file(path) == b"\xff" * BLOCK


def test_a_changed_header_stops_a_program_when_the_directory_shows_nothing():
    with SimulatedBoard("rp2") as board:
        region = reserved()
        region.writeblocks(5, page(5), 0)
        # Formatting touches only the root, and leaves the folder's directory behind.
        vfs.VfsLfs2.mkfs(board.flash, progsize=256)
        board.flash.ioctl(6, region._blocks[5])
        with raises(JournalError, "deleted or replaced"):
            region.writeblocks(5, page(0), 256)


def test_the_check_before_a_program_reads_300_bytes_and_allocates_nothing():
    import micropython

    class Quiet:
        def readblocks(self, block, buffer, offset):
            pass

        writeblocks = readblocks

    with SimulatedBoard("rp2") as board:
        region = reserved()
        data = page(1)
        region.writeblocks(5, data, 0)
        board.chip.reset_counters()
        region.writeblocks(5, data, 256)
        assert (board.chip.reads, board.chip.bytes_read) == (3, 300)
        region._flash = Quiet()
        micropython.heap_lock()
        try:
            region.writeblocks(5, data, 512)
        finally:
            micropython.heap_unlock()


def test_nothing_outside_the_region_and_no_part_of_a_page_reaches_the_chip():
    with SimulatedBoard("rp2") as board:
        region = reserved()
        board.chip.reset_counters()
        for block, data, offset in (
            (COUNT, page(0), 0),
            (-1, page(0), 0),
            (0, page(0) * 2, 3840),
            (0, page(0), -256),
            (0, b"short", 0),
            (0, page(0), 16),
        ):
            with raises(ValueError):
                region.writeblocks(block, data, offset)
        with raises(ValueError):
            region.ioctl(6, -1)
        assert board.writes() == 0


def test_an_erase_that_returns_an_error_code_raises():
    with SimulatedBoard("esp32") as board:
        region = reserved()
        board.erase_error = -22
        with raises(OSError):
            region.ioctl(6, 0)


def test_a_partial_or_mixed_set_is_refused_and_left_alone():
    def empty():
        for name in os.listdir(FOLDER):
            os.remove(FOLDER + "/" + name)

    with SimulatedBoard("rp2") as board:
        stamp(reserved())
        board.save()
        for change, reason in (
            (lambda: os.remove(path_of(0)), "000-of-016 is missing"),
            (lambda: os.remove(path_of(15)), "015-of-016 is missing"),
            (lambda: write_file(path_of(7), b"x" * 100), "007-of-016 has 100 bytes"),
            (lambda: write_file(path_of(0, 20), b"x" * BLOCK), "mixes two sets"),
            (empty, "it has no files"),
        ):
            board.go_back()
            change()
            board.restart()
            board.chip.reset_counters()
            with raises(JournalError, reason):
                open_board_region(None)
            assert board.writes() == 0


def test_a_stray_file_in_the_folder_does_no_harm():
    with SimulatedBoard("rp2") as board:
        stamp(reserved())
        write_file(FOLDER + "/.DS_Store", b"finder")
        board.restart()
        assert_stamped(reserved())


def test_a_cut_while_reserving_harms_no_file_and_the_next_boot_finishes():
    for port in PORTS:
        with SimulatedBoard(port) as board:
            write_file("/main.py", b"m" * 9000)
            board.save()
            board.chip.reset_counters()
            reserved()
            total = board.writes()
            cuts = list(range(1, total - 5, total // 6)) + list(range(total - 5, total))
            for cut in cuts:
                board.go_back()
                board.chip.cut_power(cut, TEARS[cut % len(TEARS)])
                with raises(PowerCut):
                    open_board_region(COUNT)
                board.restart()
                region = reserved()
                region.writeblocks(COUNT - 1, page(9), 0)
                assert read_file(path_of(COUNT - 1))[:257] == page(9) + b"\xff"
                assert read_file("/main.py") == b"m" * 9000
                assert "perdure-journal.tmp" not in os.listdir("/")


def test_a_cut_that_leaves_the_directory_marginal_cannot_take_the_files_later():
    # Cut as the folder is made, as its last files are closed, and at the rename.
    for port, early, late in (("rp2", (3,), (111, 118)), ("esp32", (3, 4), (38, 563))):
        with SimulatedBoard(port, blocks=40) as board:
            write_file("/main.py", b"m" * 300)
            board.save()
            board.chip.reset_counters()
            reserved()
            for cut in early + late + (board.writes() - 1,):
                for tear, readings in (("nearly", "new old"), ("barely", "old new")):
                    board.go_back()
                    board.chip.cut_power(cut, tear)
                    with raises(PowerCut):
                        open_board_region(COUNT)
                    board.restart(readings[:3])
                    stamp(reserved())
                    board.restart(readings[4:])
                    assert_stamped(reserved(20))


def test_reserving_ends_even_if_no_boot_lasts_long_enough_for_all_of_it():
    with SimulatedBoard("rp2") as board:
        region = None
        boots = 0
        while region is None:
            boots += 1
            assert boots < 20
            board.restart()
            board.chip.cut_power(30)
            try:
                region = open_board_region(None)
            except PowerCut:
                pass
        assert boots > 3


def test_little_free_space_gives_a_smaller_journal_and_says_so():
    with SimulatedBoard("rp2", blocks=50) as board:
        assert reserved(None).block_count == 24
        assert board.printed == [
            "perdure: little space is free, so the journal gets 96 KiB"
        ]


def test_too_little_free_space_is_an_error_and_nothing_is_written():
    with SimulatedBoard("rp2", blocks=24) as board:
        board.chip.reset_counters()
        with raises(JournalError, "64 KiB needs 104 KiB free, and there are 88"):
            open_board_region(None)
        assert board.writes() == 0


def test_the_same_files_are_used_slowly_where_their_blocks_cannot_be_proven():
    with SimulatedBoard("rp2") as board:
        stamp(reserved())
        board.restart()
        other = SimulatedFlash(board.blocks)
        sys.modules["rp2"].Flash = lambda: other
        region = open_board_region(None)
        assert isinstance(region, PlainFiles)
        assert_stamped(region)
        region.writeblocks(2, b"\xff" * 255 + b"\x00", 0)
        region.ioctl(6, 3)
        assert other.programs + other.erases == 0
        assert len(board.printed) == 1 and "slower" in board.printed[0]
        assert read_file(path_of(2))[:256] == page(2)[:255] + b"\x00"
        assert read_file(path_of(3)) == b"\xff" * BLOCK


def test_a_file_that_does_not_read_back_as_its_block_fails_the_proof():
    from perdure.flash.regions import block_map

    with SimulatedBoard("rp2") as board:
        reserved()
        assert len(block_map._locate(board.flash, FOLDER, COUNT)) == 2 * COUNT
        write_file(path_of(4), b"\xff" * (BLOCK - 1))
        assert block_map._locate(board.flash, FOLDER, COUNT) == b""
        write_file(path_of(4), b"kept in the directory itself")
        assert block_map._locate(board.flash, FOLDER, COUNT) == b""
