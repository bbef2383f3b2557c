"""`perdure.boot()` on simulated boards whose filesystem is real FAT."""

import os
import sys
import vfs

import perdure
import perdure.persistence.extension  # First, as 32-bit MicroPython limits nested imports.
from perdure.device import flash_store, local_flash
from perdure.device.storage import open_board_region as open_region
from perdure.flash.regions.fat import find_reservation
from perdure.flash.regions.raw import RawRegion
from perdure.persistence import JournalError
from perdure.testkit.nor_flash import PowerCut
from support.checks import raises
from support.counting_app import add
from support.fat_cuts import ALL_TEARS, BOARDS, restart_or_format, sweep
from support.flash_golden import image as golden_image
from support.simulated_ports import BLOCK, FOLDER, SimulatedBoard, read_file, write_file

SMALL = ("rp2", "esp32", "ffat")
_COUNTED = []


def board_of(kind):
    return SimulatedBoard(*BOARDS[kind])


def boot():
    return perdure.boot(journal_kib=64)


def count(board):
    board.restart()
    return add(boot(), 3)


def fill_volume():
    """Returns the size of the file that took all the room."""
    with open("/fill", "wb") as file:
        try:
            while file.write(b"u" * BLOCK) == BLOCK:
                pass
        except OSError:
            pass
    return os.stat("/fill")[6]


def assert_filled(size):
    with open("/fill", "rb") as file:
        while piece := file.read(BLOCK):
            assert piece == b"u" * len(piece)
        assert file.tell() == size


def write_folder(blocks):
    """As release 0.2.0 kept a journal on FAT."""
    os.mkdir(FOLDER)
    for index, block in enumerate(blocks):
        write_file("%s/%03d-of-%03d" % (FOLDER, index, len(blocks)), block)


def blocks_of_a_count_of_3():
    if not _COUNTED:
        with SimulatedBoard("rp2") as board:
            assert count(board) == 3
            for name in sorted(os.listdir(FOLDER)):
                _COUNTED.append(read_file(FOLDER + "/" + name))
    return _COUNTED


def erased_blocks(board):
    return [block for block, erases in enumerate(board.chip.erase_counts) if erases]


def test_events_on_fat_cost_no_erase_and_print_no_warning():
    for kind in SMALL:
        with board_of(kind) as board:
            assert count(board) == 3
            board.chip.reset_counters()
            assert count(board) == 6
            assert board.chip.erases == 0
            assert board.printed == []
            assert "perdure.device.fat" not in sys.modules


def test_the_first_boot_rewrites_only_one_block_of_the_fat_volume():
    for kind in BOARDS:
        with board_of(kind) as board:
            write_file("/main.py", b"m" * 9000)
            board.chip.reset_counters()
            open_region(16)
            first = find_reservation(board.flash).block
            assert sum(board.chip.erase_counts[:first]) == 1
            assert first >= board.blocks - 30


def test_files_can_use_all_space_except_the_journals():
    for kind in SMALL:
        with board_of(kind) as board:
            free = os.statvfs("/")[1] * os.statvfs("/")[4]
            system = boot()  # The same mount goes on, with whatever it has cached.
            size = fill_volume()
            assert free - 30 * BLOCK <= size <= free - 29 * BLOCK
            assert add(system, 3) == 3
            assert count(board) == 6
            assert_filled(size)


def test_a_file_that_is_open_during_the_first_boot_stays_whole():
    with board_of("esp32") as board:
        with open("/log", "wb") as file:
            file.write(b"a" * 3 * BLOCK)
            boot()
            file.write(b"b" * 3 * BLOCK)
        fill_volume()
        assert count(board) == 3
        assert read_file("/log") == b"a" * 3 * BLOCK + b"b" * 3 * BLOCK


def test_a_file_at_the_end_of_the_volume_is_stepped_around():
    for kind in SMALL:
        with board_of(kind) as board:
            with open("/gap", "wb") as file:
                file.seek(40 * BLOCK)
            size = fill_volume()
            os.remove("/gap")
            assert (count(board), count(board)) == (3, 6)
            assert_filled(size)


def test_too_little_room_in_one_piece_is_an_error_and_nothing_is_written():
    with board_of("esp32") as board:
        for name in "abc":
            with open("/" + name, "wb") as file:
                file.seek(20 * BLOCK)
        fill_volume()
        os.remove("/a")
        os.remove("/c")
        board.chip.reset_counters()
        with raises(JournalError, "64 KiB needs 148 KiB free, and there are 80"):
            boot()
        assert board.writes() == 0


def test_no_journal_is_made_on_flash_that_cannot_be_written_directly():
    for port, encrypted in (("unknown", ()), ("esp32", ("vfs",))):
        with SimulatedBoard(port, blocks=96, fat=True) as board:
            board.encrypted = encrypted
            board.chip.reset_counters()
            with raises(JournalError, "vfs.VfsLfs2.mkfs()"):
                boot()
            assert board.writes() == 0


def test_no_blocks_are_reserved_in_a_volume_that_does_not_span_its_flash():
    with board_of("rp2") as board:
        sector = bytearray(BLOCK)
        board.flash.readblocks(0, sector)
        sector[11:13] = b"\0\2"  # As RP2 firmware without a USB drive formats it.
        board.flash.writeblocks(0, sector)
        board.chip.reset_counters()
        with raises(JournalError, "vfs.VfsLfs2.mkfs()"):
            open_region(16)
        assert board.writes() == 0


def test_the_journal_opens_beside_a_boot_sector_that_a_cut_has_changed():
    with board_of("ffat") as board:
        assert count(board) == 3
        board.chip.flip_bit(0, 19, 0)  # The volume now seems larger than its flash.
        assert count(board) == 6


def test_a_crash_is_kept_without_a_write_to_the_volume():
    for kind in SMALL:
        with board_of(kind) as board:
            for what in ("first", "second"):
                board.restart()
                toolbox = boot().toolbox
                board.chip.reset_counters()
                toolbox.log(what, ValueError(what))
                assert min(erased_blocks(board) or [96]) >= 96 - 13
            kept = read_file("/perdure-state/perdure-crashes.jsonl")
            assert b"first" in kept and b"second" in kept


def test_the_journal_outlives_a_new_format_and_stops_writing_under_one():
    for kind in SMALL:
        with board_of(kind) as board:
            assert count(board) == 3
            region = local_flash._region
            vfs.VfsFat.mkfs(board._sectors_of(board.flash))
            with raises(JournalError, "formatted or overwritten while the app ran"):
                region.ioctl(6, 5)
            assert count(board) == 6
            fill_volume()
            assert count(board) == 9


def test_a_file_that_has_taken_the_journals_blocks_is_not_written_over():
    with board_of("esp32") as board:
        assert count(board) == 3
        first = find_reservation(board.flash).block
        descriptor = bytearray(BLOCK)
        board.flash.readblocks(first, descriptor)
        board.format()
        fill_volume()
        board.flash.writeblocks(first, descriptor)
        board.restart()
        board.chip.reset_counters()
        with raises(JournalError, "a file has taken part of the journal's flash"):
            boot()
        assert board.writes() == 0


def test_a_flipped_bit_in_the_descriptor_does_not_start_a_new_journal():
    with board_of("rp2") as board:
        assert count(board) == 3
        first = find_reservation(board.flash).block
        for offset in range(14):
            board.chip.flip_bit(first, offset)
            assert find_reservation(board.flash).block == first
            board.chip.flip_bit(first, offset)
        board.chip.flip_bit(first, 0)
        assert count(board) == 6


def golden_blocks():
    image = golden_image()
    return [image[at : at + BLOCK] for at in range(0, len(image), BLOCK)]


def assert_opens_directly_with(blocks):
    region, found = open_region(None), bytearray(BLOCK)
    assert isinstance(region, RawRegion) and region.block_count == len(blocks)
    for index, block in enumerate(blocks):
        region.readblocks(index, found)
        assert found == block


def test_a_journal_of_release_0_2_0_moves_out_of_its_files_byte_for_byte():
    blocks = golden_blocks()
    for kind in SMALL:
        with board_of(kind) as board:
            write_folder(blocks)
            for _ in range(2):
                board.restart()
                assert_opens_directly_with(blocks)
            assert len(board.printed) == 1 and "has moved" in board.printed[0]
            assert "perdure-journal" not in os.listdir("/")


def test_a_cut_anywhere_in_the_move_out_of_files_loses_nothing():
    blocks = blocks_of_a_count_of_3()
    for kind in ("rp2", "ffat"):
        with board_of(kind) as board:
            write_folder(blocks)
            board.save()
            board.chip.reset_counters()
            open_region(None)
            total = board.writes()
            for cut in [1, 3, 5] + list(range(total - 15, total + 1)):
                board.go_back()
                board.chip.cut_power(cut, ALL_TEARS[cut % len(ALL_TEARS)])
                with raises(PowerCut):
                    open_region(None)
                for _ in range(2):
                    restart_or_format(board)
                    assert_opens_directly_with(blocks)


def test_a_journal_that_cannot_move_stays_in_its_files_and_says_so():
    blocks = blocks_of_a_count_of_3()
    with SimulatedBoard("unknown", blocks=96, fat=True) as board:
        write_folder(blocks)
        assert count(board) == 6
        assert "on FAT, which is not safe against power cuts" in board.printed[-1]
    with board_of("esp32") as board:
        write_folder(blocks)
        fill_volume()
        assert count(board) == 6
        assert "once 116 KiB are free in one piece" in board.printed[0]
        os.remove("/fill")
        assert count(board) == 9
        assert "has moved" in board.printed[-1]
        assert flash_store().usage().used_bytes > 0


def test_a_folder_that_appears_beside_the_journal_is_refused():
    blocks = blocks_of_a_count_of_3()
    with board_of("rp2") as board:
        assert count(board) == 3
        write_folder(blocks)
        with raises(JournalError, "this board has two journals"):
            count(board)


def test_a_new_blank_partition_does_not_hide_the_journal_in_the_volume():
    with SimulatedBoard("esp32", blocks=96, partition_blocks=16, fat=True) as board:
        board.has_partition = False
        assert count(board) == 3
        board.has_partition = True
        assert count(board) == 6


def test_cuts_that_destroy_the_files_lose_no_event():
    for kind in SMALL:
        events, damaged = sweep(kind, seed=1, cuts=80)
        assert events > 150 and damaged > 0
