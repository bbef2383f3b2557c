import os
import random
import subprocess
import sys

import pytest
import serial

from perdure_tools.board import VirtualBoard
from perdure_tools.errors import CommandError
from support.board_scripts import boot_into, power_cycle, put


def test_exec_and_run_print_what_the_code_prints(blank_board, tmp_path):
    script = tmp_path / "long script.py"
    script.write_text("total = 0\n" + "total += 1\n" * 500 + "print(total, 'größe')")
    printed = blank_board.mpremote("run", script, "+", "exec", "print(total + 1)")
    assert printed == "500 größe\n501\n"


def test_a_traceback_shows_the_users_frames_alone(blank_board):
    with pytest.raises(CommandError) as caught:
        blank_board.mpremote("exec", "x = 1\nraise ValueError('no')")
    assert str(caught.value).splitlines()[1:] == [
        '  File "<stdin>", line 2, in <module>',
        "ValueError: no",
    ]


def test_files_are_copied_listed_and_removed(blank_board, tmp_path):
    sent, back = tmp_path / "sent.bin", tmp_path / "back.bin"
    sent.write_bytes(random.Random(1).randbytes(9000))
    blank_board.mpremote("mkdir", "d", "+", "cp", sent, ":d/it's here.bin")
    power_cycle(blank_board)
    listed = blank_board.mpremote("cp", ":d/it's here.bin", back, "+", "ls", "/d")
    assert back.read_bytes() == sent.read_bytes()
    assert listed.splitlines()[-1].strip() == "9000 it's here.bin"
    listed = blank_board.mpremote("rm", "-r", ":d", "+", "ls")
    assert listed.splitlines()[-1] == "ls :"


def test_a_mounted_folder_passes_every_byte_both_ways(micropython, tmp_path):
    shared = tmp_path / "shared"
    shared.mkdir()
    (shared / "in.bin").write_bytes(bytes(range(256)))
    (shared / "app.py").write_text(
        "data = open('in.bin', 'rb').read()\n"
        "with open('out.bin', 'wb') as file: file.write(data)\n"
        "print(len(data))"
    )
    with VirtualBoard(tmp_path / "b.flash", interpreter=micropython) as board:
        assert "\n256\n" in board.mpremote("mount", shared, "exec", "import app")
    assert (shared / "out.bin").read_bytes() == bytes(range(256))


def test_reset_runs_boot_and_main_but_mpremotes_soft_reset_only_boot(blank_board):
    put(blank_board, boot="ran = ['boot']", main="ran.append('main')\nprint(ran)")
    printed = blank_board.mpremote(
        "exec", "ran.append('mine')", "soft-reset", "exec", "print(ran)"
    )
    assert printed == "['boot']\n"
    blank_board.mpremote("reset")
    assert blank_board.wait_for(r"\[.*")[0] == "['boot', 'main']"


@pytest.mark.parametrize(
    "waiting",
    [
        "import time; time.sleep(1000)",
        "import asyncio\nasync def f(): await asyncio.sleep(1000)\nasyncio.run(f())",
        "while True: pass",
    ],
)
def test_ctrl_c_interrupts_main_and_keeps_its_variables(blank_board, waiting):
    boot_into(blank_board, f"kept = 7\nprint('started')\n{waiting}")
    blank_board.wait_for("started")
    assert blank_board.mpremote("resume", "eval", "kept") == "7\n"
    blank_board.wait_for("KeyboardInterrupt")


def test_mpremote_gets_into_a_board_that_is_busy_collecting_garbage(blank_board):
    boot_into(blank_board, "import gc\nprint('started')\nwhile True: gc.collect()")
    blank_board.wait_for("started")
    assert blank_board.mpremote("eval", "6 * 7") == "42\n"


def test_mpremote_gets_into_a_board_whose_output_nobody_read(blank_board):
    boot_into(blank_board, "for i in range(2000): print('x' * 60, i)")
    blank_board.wait_for(" 1999$")
    assert blank_board.mpremote("eval", "6 * 7") == "42\n"


def test_mpremote_fails_rather_than_hangs_when_the_power_goes(blank_board):
    blank_board.cut_power_in_flash()
    with pytest.raises(CommandError, match="The virtual board lost power"):
        blank_board.mpremote(
            "exec", "import virtual_board as v; (v.flash or v.region).ioctl(6, 9)"
        )


def test_the_friendly_repl_edits_continues_pastes_and_reboots(blank_board):
    put(blank_board, main="print('main ran')")
    with serial.serial_for_url(blank_board.port, timeout=20) as port:

        def answer(keys, ending):
            port.write(keys)
            return port.read_until(ending).endswith(ending)

        assert answer(b"6 * 8\x7f7\x1b[A\r", b"\r\n42\r\n>>> ")
        assert answer(b"for i in (1,\r", b"... ")
        assert answer(b"2): print(i)\r", b"\r\n1\r\n2\r\n>>> ")
        assert answer(b"if 1:\r print('y' * 2)\r\r", b"\r\nyy\r\n>>> ")
        assert answer(b"half a line\x03", b"half a line\r\n>>> ")
        assert answer(b"\x05a = 2\rprint(a ** 5)\x04", b"\r\n32\r\n>>> ")
        assert answer(b"\x04", b"MPY: soft reboot\r\nmain ran\r\n")


if os.name != "nt":  # where mpremote's REPL reads the console itself
    import tty

    def test_mpremote_repl_reaches_the_prompt(blank_board):
        keyboard, terminal = os.openpty()
        tty.setraw(terminal)
        command = [
            sys.executable,
            "-m",
            "mpremote",
            "connect",
            blank_board.port,
            "repl",
        ]
        with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE) as repl:
            try:
                assert repl.stdout.readline().startswith(b"Connected")
                os.write(keyboard, b"6 * 7\r")
                assert b"42\r\n" in repl.stdout
                os.write(keyboard, b"\x1d")
                assert repl.wait(timeout=20) == 0
            finally:
                repl.kill()
                os.close(keyboard)
                os.close(terminal)


def test_a_socket_serves_where_there_is_no_pseudo_terminal(interpreter, tmp_path):
    flash = tmp_path / "b.flash"
    with VirtualBoard(flash, interpreter=interpreter, use_socket=True) as board:
        assert board.port.startswith("socket://127.0.0.1:")
        boot_into(board, "import time\nprint('started')\ntime.sleep(1000)")
        board.wait_for("started")
        assert board.mpremote("eval", "6 * 7") == "42\n"
