"""inspect, backup and restore over mpremote, against the virtual board."""

import contextlib
import os
import re
import threading

import pytest
from littlefs import LittleFS
from littlefs.context import UserContext

from perdure_tools.board import VirtualBoard
from perdure_tools.errors import CommandError
from perdure_tools.journal.board_blocks import BoardBlocks
from perdure_tools.link.board_link import BoardLink
from support.board_scripts import ROOT, main_package, power_cycle
from support.flash_golden import image as golden_image
from support.journal_samples import events_in, filesystem, journal_of, perdure

OLD, NEW = journal_of([1, 2]), journal_of([100, 200, 300])
MAIN = b"""
from counting_app import add
import perdure
print("total", add(perdure.boot(journal_kib=64), 3))
"""
# An ESP32's partition, as far as the tools and boot() use one, kept in a file.
PARTITION = b"""
import sys
class Partition:
    TYPE_DATA = 1
    def find(kind, label):
        return [Partition()] if label == "perdure" else []
    def info(self):
        return (1, 0x40, 0, 20 * 4096, "perdure", False)
    def readblocks(self, block, buffer, offset):
        with open("/chip/%d" % block, "rb") as file:
            file.seek(offset)
            file.readinto(buffer)
    def writeblocks(self, block, data, offset=None):
        if offset is not None:
            old = bytearray(len(data))
            self.readblocks(block, old, offset)
            data = bytes(a & b for a, b in zip(old, data))
        with open("/chip/%d" % block, "r+b") as file:
            file.seek(offset or 0)
            file.write(data)
    def ioctl(self, operation, argument):
        if operation == 6:
            self.writeblocks(argument, b"\\xff" * 4096)
        return {4: 20, 5: 4096}.get(operation, 0)
class esp32:
    Partition = Partition
sys.modules["esp32"] = esp32
"""
# A board with FAT at /, on a chip whose blocks are files of the LittleFS underneath.
FAT = b"""
import sys, vfs
host = vfs.mount()[0][0]
class Flash:
    def readblocks(self, block, buffer, offset=0):
        try:
            with host.open("/chip%d" % block, "rb") as file:
                file.seek(offset)
                file.readinto(buffer)
        except OSError:
            buffer[:] = b"\\xff" * len(buffer)
    def writeblocks(self, block, data, offset=None):
        if offset is not None:
            whole = bytearray(4096)
            self.readblocks(block, whole)
            for at, byte in enumerate(data):
                whole[offset + at] &= byte
            data = whole
        with host.open("/chip%d" % block, "wb") as file:
            file.write(data)
    def ioctl(self, operation, argument):
        if operation == 6:
            self.writeblocks(argument, b"\\xff" * 4096)
        return {4: 80, 5: 4096}.get(operation, 0)
class port:
    Flash = Flash
sys.modules["PORT"] = port
sys.modules["virtual_board"].flash = Flash()
if "chip0" not in [entry[0] for entry in host.ilistdir("/")]:
    vfs.VfsFat.mkfs(Flash())
vfs.umount("/")
vfs.mount(host, "/host")
vfs.mount(vfs.VfsFat(Flash()), "/")
sys.path += ["/host", "/host/lib"]
"""


def chip_of(board):
    context = UserContext(buffer=bytearray(board.flash_path.read_bytes()))
    host = LittleFS(context, block_size=4096, block_count=352)
    blocks = [b"\xff" * 4096] * 80
    for name in host.listdir("/"):
        if name.startswith("chip"):
            with host.open(name, "rb") as file:
                blocks[int(name[4:])] = file.read()
    return b"".join(blocks)


def app():
    # Without the source that it never loads, which leaves room for a second journal.
    unused = re.compile(
        "/store/|pulse|schedule.py|cycle|wake|durable_|_loop|coroutines"
    )
    files = {
        f"/{n}": data for n, data in main_package().items() if not unused.search(n)
    }
    files["/counting_app.py"] = (
        ROOT / "tests_device/support/counting_app.py"
    ).read_bytes()
    return files | {"/main.py": MAIN}


@pytest.fixture
def plug_in(micropython32, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "new").write_bytes(NEW)
    with contextlib.ExitStack() as stack:

        def plug_in(journal=None, files=None, name="board"):
            flash = tmp_path / name
            flash.write_bytes(filesystem(1408, journal, files))
            # The library goes on as source, which takes a larger heap to compile.
            board = VirtualBoard(flash, interpreter=micropython32, heap_kib=400)
            return stack.enter_context(board)

        yield plug_in


def total(board):
    return int(board.wait_for(r"total (\d+)")[1])


def payloads(capsys, source):
    return [event[2] for event in events_in(capsys, source, "--no-restart")]


def test_inspect_writes_nothing_and_needs_no_perdure_on_the_board(plug_in, capsys):
    board = plug_in(OLD)
    before = board.flash_path.read_bytes()
    assert events_in(capsys, board.port) == [("counter", 1, 1), ("counter", 2, 2)]
    assert (
        f"/perdure-journal on {board.port}"
        in perdure(capsys, "inspect", board.port).out
    )
    assert board.flash_path.read_bytes() == before


def test_a_backup_goes_on_counting_on_a_replacement_board(plug_in, capsys):
    first = plug_in(None, app())
    assert total(first) == 3
    saved = perdure(capsys, "backup", first.port, "backup")
    assert "Saved 1 event and 0 snapshots of 1 id" in saved.out
    assert total(first) == 6  # The app was restarted.
    second = plug_in(None, app() | {"/main.py": b""}, "second")
    assert "has no journal" in perdure(capsys, "inspect", second.port).err
    assert perdure(capsys, "restore", "backup", second.port).status == 0
    assert "total 6" in second.mpremote("exec", MAIN.decode())


def test_plain_mpremote_copies_the_files_off_and_back(plug_in, capsys):
    board = plug_in(OLD, app())
    assert total(board) == 6
    board.mpremote("cp", "-r", ":/perdure-journal", ".")
    assert payloads(capsys, "perdure-journal") == [1, 2, 3]
    power_cycle(board)
    assert total(board) == 9
    board.mpremote("cp", "-r", "perdure-journal", ":")
    power_cycle(board)
    assert total(board) == 9


def test_a_boards_journal_is_replaced_only_when_asked_and_is_saved(plug_in, capsys):
    board = plug_in(OLD)
    before = board.flash_path.read_bytes()
    assert "Add --replace" in perdure(capsys, "restore", "new", board.port).err
    assert board.flash_path.read_bytes() == before
    assert perdure(capsys, "restore", "new", board.port, "--replace").status == 0
    assert payloads(capsys, board.port) == [100, 200, 300]
    assert payloads(capsys, "replaced-1.journal") == [1, 2]


def test_a_power_cut_during_a_restore_leaves_the_old_journal(plug_in, capsys):
    board = plug_in(OLD, app())
    assert total(board) == 6
    stopped = threading.Event()
    write = BoardBlocks.write

    def arm_then_write(link, path, index, block):
        if index == 5 and not stopped.is_set():
            stopped.set()
            board.cut_power_in_flash(3)
        write(link, path, index, block)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BoardBlocks, "write", arm_then_write)
        failed = perdure(capsys, "restore", "new", board.port, "--replace")
    assert failed.status == 1 and "lost power" in failed.err
    power_cycle(board)
    assert total(board) == 9


def interrupt_at(monkeypatch, owner, method, call):
    calls = iter(range(1, 1000))
    original = getattr(owner, method)

    def interrupted(*arguments):
        if next(calls) == call:
            raise CommandError("unplugged")
        return original(*arguments)

    monkeypatch.setattr(owner, method, interrupted)


def test_a_restore_stopped_between_its_renames_can_be_run_again(
    plug_in, capsys, monkeypatch
):
    board = plug_in(OLD)
    interrupt_at(monkeypatch, BoardLink, "rename", 2)
    assert perdure(capsys, "restore", "new", board.port, "--replace").status == 1
    assert payloads(capsys, board.port) == [1, 2]
    assert perdure(capsys, "restore", "new", board.port, "--replace").status == 0
    assert payloads(capsys, board.port) == [100, 200, 300]


def test_without_room_for_both_journals_the_old_one_waits_on_the_laptop(
    plug_in, capsys, monkeypatch
):
    board = plug_in(OLD, {"/filler": bytes(1270 * 1024)})
    interrupt_at(monkeypatch, BoardBlocks, "write", 3)
    assert perdure(capsys, "restore", "new", board.port, "--replace").status == 1
    assert payloads(capsys, "replaced-1.journal") == [1, 2]
    assert "was interrupted" in perdure(capsys, "inspect", board.port).err
    assert perdure(capsys, "restore", "new", board.port).status == 0
    assert payloads(capsys, board.port) == [100, 200, 300]


def test_a_backup_that_cannot_fit_changes_nothing(plug_in, capsys, tmp_path):
    board = plug_in(OLD, {"/filler": bytes(1270 * 1024)})
    before = board.flash_path.read_bytes()
    (tmp_path / "large").write_bytes(journal_of([1], blocks=64))
    refused = perdure(capsys, "restore", "large", board.port, "--replace")
    assert "KiB more free space" in refused.err
    assert board.flash_path.read_bytes() == before


def test_restore_moves_a_journal_from_files_into_a_partition_of_another_size(
    plug_in, capsys
):
    chip = {f"/chip/{block}": b"\xff" * 4096 for block in range(20)}
    board = plug_in(OLD, app() | chip | {"/boot.py": PARTITION})
    assert total(board) == 6
    assert perdure(capsys, "backup", board.port, "backup", "--no-restart").status == 0
    assert perdure(capsys, "restore", "backup", board.port, "--replace").status == 0
    assert total(board) == 9
    shown = perdure(capsys, "inspect", board.port).out
    assert "partition 'perdure' on" in shown and "80 KiB" in shown


def test_a_board_recovers_again_once_an_event_is_skipped(plug_in, capsys):
    board = plug_in(journal_of([1, 2, "Read"]), app())
    board.wait_for("--skip counter:3`")
    done = perdure(capsys, "repair", board.port, "fixed", "--skip", "counter:3")
    assert "Left out event 3 of 'counter': 'Read'" in done.out
    assert perdure(capsys, "restore", "fixed", board.port, "--replace").status == 0
    assert total(board) == 6
    assert events_in(capsys, board.port)[-1] == ("counter", 4, 3)


def test_a_board_with_a_journal_of_version_1_is_only_read(plug_in, capsys, tmp_path):
    board = plug_in(golden_image())
    before = board.flash_path.read_bytes()
    assert "format 1:" in perdure(capsys, "inspect", board.port).out
    assert "sound;" in perdure(capsys, "doctor", "--port", board.port).out
    assert perdure(capsys, "backup", board.port, "backup").status == 0
    assert (tmp_path / "backup").read_bytes() == golden_image()
    assert board.flash_path.read_bytes() == before


def test_erase_saves_the_journal_and_the_app_starts_afresh(plug_in, capsys):
    chip = {f"/chip/{block}": b"\xff" * 4096 for block in range(20)}
    for name, files in (("files", {}), ("partition", chip | {"/boot.py": PARTITION})):
        board = plug_in(None, app() | files, name)
        assert total(board) == 3
        assert perdure(capsys, "erase", board.port).status == 0
        assert total(board) == 3
    assert payloads(capsys, "erased-1.journal") == [3]
    assert payloads(capsys, "erased-2.journal") == [3]


def fat_board(plug_in, port="rp2"):
    board = plug_in(None, app() | {"/boot.py": FAT.replace(b"PORT", port.encode())})
    board.mpremote("exec", "pass")
    return board


def total_on_fat(board):
    return int(board.mpremote("exec", MAIN.decode()).split()[-1])


def test_the_tools_find_the_journal_and_the_crashes_of_a_fat_volume(plug_in, capsys):
    board = fat_board(plug_in)
    assert "none yet" in perdure(capsys, "doctor", "--port", board.port).out
    crash = "\nperdure.device.startup._system.toolbox.log('it broke', ValueError(7))"
    board.mpremote("exec", MAIN.decode() + crash)
    before = board.flash_path.read_bytes()
    shown = perdure(capsys, "inspect", board.port)
    assert shown.status == 0 and "the FAT volume on" in shown.out
    assert "it broke" in shown.out
    assert "sound; 64 KiB" in perdure(capsys, "doctor", "--port", board.port).out
    assert perdure(capsys, "backup", board.port, "backup").status == 0
    assert payloads(capsys, "backup") == [3]
    assert board.flash_path.read_bytes() == before

    # A dump in which a cut has erased the boot sector, the table and the directory.
    dump = bytes(5 * 4096) + b"\xff" * 8 * 4096 + chip_of(board)[8 * 4096 :]
    with open("dump", "wb") as file:
        file.write(dump)
    shown = perdure(capsys, "inspect", "dump")
    assert shown.status == 0 and "it broke" in shown.out
    assert payloads(capsys, "dump") == [3]


def test_a_journal_on_fat_is_restored_resized_and_erased(plug_in, capsys, tmp_path):
    board = fat_board(plug_in)
    free = "import os; print(os.statvfs('/')[4])"
    free_at_first = board.mpremote("exec", free)
    assert perdure(capsys, "restore", "new", board.port).status == 0
    assert total_on_fat(board) == 603
    (tmp_path / "larger").write_bytes(journal_of([5], blocks=24))
    assert perdure(capsys, "restore", "larger", board.port, "--replace").status == 0
    assert total_on_fat(board) == 8
    assert "96 KiB" in perdure(capsys, "inspect", board.port).out
    (tmp_path / "huge").write_bytes(journal_of([5], blocks=80))
    refused = perdure(capsys, "restore", "huge", board.port, "--replace")
    assert "more free space in one piece" in refused.err
    assert perdure(capsys, "erase", board.port).status == 0
    assert payloads(capsys, "erased-1.journal") == [5, 3]
    assert board.mpremote("exec", free) == free_at_first
    assert total_on_fat(board) == 3


def test_no_journal_is_restored_to_fat_that_cannot_be_written_directly(plug_in, capsys):
    board = fat_board(plug_in, port="unknown")
    for command in (["restore", "new", board.port], ["doctor", "--port", board.port]):
        refused = perdure(capsys, *command)
        assert refused.status == 1 and "vfs.VfsLfs2.mkfs()" in refused.err


def test_a_port_that_is_in_use_ends_in_a_one_line_error(plug_in, capsys):
    from mpremote.transport_serial import SerialTransport

    board = plug_in(OLD)
    with contextlib.closing(SerialTransport(board.port).serial):
        refused = perdure(capsys, "backup", board.port, "backup")
    assert "Is another program using it?" in refused.err
    assert not os.path.exists("backup")
