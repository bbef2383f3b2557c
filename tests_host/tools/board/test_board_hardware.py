import io
import os
import random
import subprocess
import sys
import time

import pytest

from perdure.testkit import SimulatedFlash
from perdure_tools.board import VirtualBoard, flash_file
from perdure_tools.board.onboard.flash import Flash
from perdure_tools.board.transcript import MAX_LINE_BYTES, MAX_LINES, Transcript
from perdure_tools.errors import CommandError
from perdure_tools.toolchain.interpreters import CPYTHON
from support.board_scripts import ROOT, app_in, boot_into, power_cycle

WRITE_THREE_PAGES = """
import virtual_board
flash = virtual_board.flash or virtual_board.region
try:
    flash.ioctl(6, 40)
    for page in range(3):
        flash.writeblocks(40, bytes(256), page * 256)
        print("wrote", page)
finally:
    print("finally")
"""


def lines_of(board):
    return list(iter(board.read_line, None))


def test_a_cut_tears_a_program_and_nothing_runs_after_it(blank_board):
    boot_into(blank_board, WRITE_THREE_PAGES)
    blank_board.wait_for("finally")
    port = blank_board.port
    blank_board.cut_power()
    lines_of(blank_board)
    blank_board.cut_power_in_flash(3, "prefix")
    blank_board.power_on()
    assert blank_board.wait_until_off()
    assert blank_board.why_off == "cut inside a flash program"
    assert lines_of(blank_board) == ["wrote 0"]
    block = blank_board.flash_path.read_bytes()[40 * 4096 :]
    assert block[:256] == bytes(256)
    assert (block[256], block[511]) == (0, 0xFF)
    assert block[512:768] == b"\xff" * 256
    blank_board.power_on()
    blank_board.wait_for("finally")
    assert blank_board.port == port


def test_a_cut_ordered_while_it_runs_tears_an_erase(blank_board):
    boot_into(
        blank_board,
        WRITE_THREE_PAGES
        + "import machine, time\n"
        + "machine.Pin(2).irq(lambda pin: flash.ioctl(6, 40))\n"
        + "print('waiting')\ntime.sleep(1000)",
    )
    blank_board.wait_for("waiting")
    blank_board.cut_power_in_flash(1, "suffix")
    blank_board.pulse(2)
    assert blank_board.wait_until_off()
    assert blank_board.why_off == "cut inside a flash erase"
    block = blank_board.flash_path.read_bytes()[40 * 4096 :]
    assert (block[0], block[767]) == (0, 0xFF)


def test_the_chip_behaves_as_the_testkits_rp2_flash_does():
    chance, file = random.Random(1), io.BytesIO(b"\xff" * 4 * 4096)
    ours, reference = Flash(file), SimulatedFlash(4, chip="rp2")
    for _ in range(200):
        block, kind = chance.randrange(5), chance.randrange(6)
        data = chance.randbytes(256 * chance.randint(1, 20))
        offset = None if kind == 1 else 256 * chance.randrange(16)
        if offset is None and block * 4096 + len(data) > 4 * 4096:
            continue
        for flash in (ours, reference):
            flash.writeblocks(block, data, offset) if kind else flash.ioctl(6, block)
        assert file.getvalue() == reference.image()
    ours.writeblocks(0, b"short")
    assert file.getvalue()[:5] == b"short"
    assert b"\xff" not in file.getvalue()[5:256]  # the rest of the page is spoilt


def test_the_chip_needs_no_heap(micropython, tmp_path):
    with VirtualBoard(tmp_path / "b.flash", interpreter=micropython) as board:
        boot_into(
            board,
            "import micropython\nfrom virtual_board import flash\n"
            "data, back = b'x' * 256, bytearray(256)\n"
            "def use():\n"
            " micropython.heap_lock()\n"
            " flash.writeblocks(40, data); flash.readblocks(40, back)\n"
            " micropython.heap_unlock()\n"
            "use(); print('same:', data == back)",
        )
        assert board.wait_for("same: .*|Error.*")[0] == "same: True"


def test_each_pulse_gives_one_edge_of_each_kind(blank_board):
    boot_into(
        blank_board,
        "from machine import Pin\n"
        "edges = []\n"
        "Pin(4, Pin.IN, Pin.PULL_UP).irq(lambda p: edges.append(p()), Pin.IRQ_FALLING)\n"
        "Pin(5).irq(lambda pin: edges.append(pin.value()))\n"
        "Pin(6).irq(lambda pin: print('edges', edges), Pin.IRQ_RISING)\n"
        "print('ready')",
    )
    blank_board.wait_for("ready")
    blank_board.pulse(4, 3)
    blank_board.pulse(5, 2)
    blank_board.pulse(6)
    assert blank_board.wait_for("edges (.*)")[1] == "[0, 0, 0, 1, 0, 1, 0]"


def test_the_heap_is_a_boards_and_running_out_is_survived(micropython, tmp_path):
    with VirtualBoard(tmp_path / "b.flash", interpreter=micropython) as board:
        boot_into(
            board,
            "import gc\nprint('free', gc.mem_free())\n"
            "hoard = None\nwhile True: hoard = (hoard, 1)",
        )
        free_kib = int(board.wait_for(r"free (\d+)")[1]) / 1024
        assert free_kib == pytest.approx(232 * micropython.bits / 32, rel=0.05)
        board.wait_for("MemoryError")
        assert board.mpremote("eval", "6 * 7") == "42\n"


def test_the_firmwares_names_fit_the_first_four_pools(micropython32, tmp_path):
    with VirtualBoard(tmp_path / "b.flash", interpreter=micropython32) as board:
        board.deploy(app_in(tmp_path, "import micropython; micropython.qstr_info()"))
        assert int(board.wait_for(r"n_pool=(\d+)")[1]) <= 4


def test_the_laptops_files_and_libraries_are_out_of_sight(
    interpreter, tmp_path, monkeypatch
):
    for variable in ("MICROPYPATH", "PYTHONPATH"):
        monkeypatch.setenv(variable, str(ROOT / "lib"))
    with VirtualBoard(tmp_path / "b.flash", interpreter=interpreter) as board:
        for name in ("perdure", "processor", "onboard"):
            with pytest.raises(CommandError, match=f"o module named '{name}'"):
                board.mpremote("exec", f"import {name}")
        with pytest.raises(CommandError, match="ENOENT"):
            board.mpremote("exec", f"open({str(ROOT / 'LICENSE')!r})")


def test_a_flash_is_free_while_a_starting_process_still_shares_it(tmp_path):
    flash, size = tmp_path / "b.flash", flash_file.FALLBACK_SIZE
    with flash_file.claim(flash, size) as file:
        inherited = os.dup(file.fileno())
    with open(inherited, "rb"), flash_file.claim(flash, size) as file:
        assert file.tell() == size


def test_the_flash_outlives_the_board_and_serves_one_at_a_time(interpreter, tmp_path):
    flash = tmp_path / "b.flash"
    with VirtualBoard(flash, interpreter=interpreter) as board:
        boot_into(board, "print('still here')")
        with pytest.raises(CommandError, match="another virtual board is using"):
            VirtualBoard(flash, interpreter=interpreter).__enter__()
        power_cycle(board)
        board.wait_for("still here")
    with VirtualBoard(flash, interpreter=interpreter) as board:
        board.wait_for("still here")


def test_a_file_that_is_not_flash_is_refused_and_left_alone(tmp_path):
    mistake = tmp_path / "main.py"
    mistake.write_text("print(1)")
    with pytest.raises(CommandError, match="not a virtual board's flash"):
        VirtualBoard(mistake).__enter__()
    assert mistake.read_text() == "print(1)"
    with pytest.raises(CommandError, match="cannot use .* as flash"):
        VirtualBoard(tmp_path).__enter__()


def test_micropython_does_not_format_the_fallbacks_flash(micropython32, tmp_path):
    with VirtualBoard(tmp_path / "b.flash", interpreter=CPYTHON):
        pass
    with pytest.raises(CommandError, match="runs on CPython"):
        VirtualBoard(tmp_path / "b.flash", interpreter=micropython32).__enter__()


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


if os.name != "nt":  # which has no ps

    def test_a_busy_board_ends_when_its_owner_is_killed(interpreter, tmp_path):
        flash = tmp_path / "b.flash"
        with VirtualBoard(flash, interpreter=interpreter) as board:
            getpid = "print('pid', os.getpid())"
            if interpreter.is_micropython:
                getpid = "os.system('echo pid $PPID')"
            boot_into(board, f"import os\n{getpid}\nwhile True: pass")
            first_pid = board.wait_for(r"pid (\d+)")[1]
        assert not is_running(first_pid)
        chosen = str(interpreter.path) if interpreter.is_micropython else "none"
        with subprocess.Popen(
            [sys.executable, "-m", "perdure_tools", "board", flash],
            env={**os.environ, "MICROPYTHON": chosen, "PERDURE_STRICT": ""},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
        ) as owner:
            pid = next(line.split()[1] for line in owner.stdout if line[:3] == "pid")
            was_running = is_running(pid)
            owner.kill()
        deadline = time.monotonic() + 20
        while is_running(pid) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert was_running and not is_running(pid)


def test_the_transcript_has_limits_and_drops_a_line_cut_short():
    transcript = Transcript()
    transcript.add(b"old\n" + b"line\n" * (MAX_LINES - 3) + b"litres 12")
    transcript.drop_unfinished_line()
    transcript.add(b"x" * (MAX_LINE_BYTES + 1))
    transcript.add(b"\n\xff\n")
    lines = list(iter(lambda: transcript.read_line(0), None))
    assert lines == ["line"] * (MAX_LINES - 3) + ["x" * MAX_LINE_BYTES, "x", "\ufffd"]
