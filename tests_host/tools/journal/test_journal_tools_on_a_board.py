"""inspect, backup and restore over mpremote, against the virtual board."""

import contextlib
import os
import threading

import pytest

from board_scripts import ROOT, main_package, power_cycle
from journal_samples import events_in, filesystem, journal_of, perdure
from perdure_tools.board import VirtualBoard
from perdure_tools.errors import CommandError
from perdure_tools.journal.board_blocks import BoardBlocks
from perdure_tools.link.board_link import BoardLink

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


def app():
    files = {f"/{name}": data for name, data in main_package().items()}
    files["/counting_app.py"] = (ROOT / "tests_device/counting_app.py").read_bytes()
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


def test_a_port_that_is_in_use_gets_one_clear_line(plug_in, capsys):
    from mpremote.transport_serial import SerialTransport

    board = plug_in(OLD)
    with contextlib.closing(SerialTransport(board.port).serial):
        refused = perdure(capsys, "backup", board.port, "backup")
    assert "Is another program using it?" in refused.err
    assert not os.path.exists("backup")
