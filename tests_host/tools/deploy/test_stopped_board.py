"""What the tools do to a board while its app is stopped."""

import contextlib
import os
import time

import pytest

from perdure_tools.errors import CommandError
from perdure_tools.link.connection import Connection, connect
from support.deploy_samples import board_with

# An RP2 whose watchdog is off, as Ctrl-C leaves an app's.
AS_AN_RP2 = """
import machine, sys
class Registers:
    def __getitem__(self, address):
        return 0
    def __setitem__(self, address, value):
        if (address, value) == (0x4005B000, 1 << 30):
            machine.WDT(timeout=99_000_000)
sys.platform, machine.mem32 = 'rp2', Registers()
"""
SAYS_WHY = "import machine\nprint('started by', machine.reset_cause())"


@pytest.mark.parametrize(
    "error, cause", [(None, "5"), (CommandError("no"), "5"), (KeyboardInterrupt, "2")]
)
def test_an_rp2_has_a_watchdog_for_just_as_long_as_its_app_is_stopped(
    error, cause, micropython32, tmp_path
):
    files = {"boot.py": AS_AN_RP2, "main.py": SAYS_WHY}
    with board_with(tmp_path / "flash", micropython32, files) as board:
        board.wait_for("started by 1")
        with contextlib.suppress(CommandError, KeyboardInterrupt), connect(board.port):
            assert board._watchdog_due - time.monotonic() < 9
            if error:
                raise error
        assert board.wait_for(r"^started by (\d)")[1] == cause
        assert board._watchdog_due - time.monotonic() > 3600


def test_files_named_like_built_in_modules_do_not_lock_the_tools_out(
    micropython32, tmp_path
):
    files = dict.fromkeys(["hashlib.py", "lib/binascii.py", "machine.py", "os/a"], "")
    files |= {"boot.py": "import hashlib, os", "main.py": "print('started')"}
    with board_with(tmp_path / "flash", micropython32, files) as board:
        board.wait_for("started")
        with connect(board.port) as link:
            assert link.read_file("/main.py", 100) == b"print('started')"
        board.wait_for("started")


def test_a_closed_port_is_free_while_a_starting_process_still_shares_it(plug_in):
    board = plug_in({"main.py": "print('started')"})
    with contextlib.closing(Connection(board.port)) as connection:
        inherited = os.dup(connection.transport.serial.fileno())
    with open(inherited, "rb"), connect(board.port) as link:
        assert link.read_file("/main.py", 100) == b"print('started')"
