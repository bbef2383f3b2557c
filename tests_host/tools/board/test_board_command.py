import contextlib
import subprocess
import sys
import threading

import pytest

from perdure_tools.board import VirtualBoard
from perdure_tools.cli import main
from support.board_scripts import put

COUNTER = """
import machine, time, virtual_board
flash = virtual_board.flash or virtual_board.region
count = 0
def pulsed(pin):
    global count
    count += 1
    flash.ioctl(6, 40)
    print("count", count)
machine.Pin(15).irq(pulsed, machine.Pin.IRQ_RISING)
print("booted\\x1b[2J")
time.sleep(1000)
"""


@contextlib.contextmanager
def console(tmp_path, *options):
    """Yields `exchange(typed, expected)`, which types a line and returns the next line
    of output that starts with `expected`."""
    flash = tmp_path / "my board.flash"
    with VirtualBoard(flash) as board:
        put(board, main=COUNTER)
    command = [sys.executable, "-m", "perdure_tools", "board", flash, *options]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:

        def exchange(typed, expected):
            print(typed, file=process.stdin, flush=True)
            return next(x for x in process.stdout if x.startswith(expected)).strip()

        watchdog = threading.Timer(60, process.kill)
        watchdog.start()
        try:
            yield exchange
            process.communicate("quit\n")
            assert process.returncode == 0
        finally:
            watchdog.cancel()
            process.kill()


def test_a_user_sends_pulses_and_cuts_the_power_from_the_keyboard(tmp_path):
    with console(tmp_path) as exchange:
        assert exchange("", "booted") == r"booted\x1b[2J"
        assert exchange("pulse 15 3", "count 3") == "count 3"
        assert exchange("pulse 99", "--") == "-- the pin must be from 0 to 48, not 99"
        assert exchange("pulse x", "--").startswith("-- type pulse PIN")
        assert exchange("cut", "--") == "-- power cut; booting again"
        exchange("", "booted")
        exchange("tear 2", "--")
        assert exchange("pulse 15", "count") == "count 1"
        assert exchange("pulse 15", "--") == (
            "-- power cut inside a flash erase; booting again"
        )


def test_a_user_sets_pins_the_clock_and_the_wifi_from_the_keyboard(tmp_path):
    with console(tmp_path, "--rtc", "--wifi") as exchange:
        exchange("", "booted")
        assert exchange("pin 15 1", "count") == "count 1"
        assert exchange("adc 26 500\nwifi off\npin 15", "--") == "-- pin 15 is 1"
        assert exchange("pulse 15 1 50 1", "count 4") == "count 4"
        assert exchange("clock 2027-05-01 06:00+02:00", "--").startswith(
            "-- it is 2027-05-01T04:00:"
        )
        assert exchange("advance 36h", "--").startswith("-- it is 2027-05-02T16:0")
        assert exchange("advance 5", "--").startswith("-- a duration is a whole number")
        assert exchange("clock noon", "--").startswith("-- a time looks like")
        assert exchange("url", "--") == "-- the board does not listen on port 80"


def test_a_steady_stream_of_pulses_needs_no_typing(tmp_path):
    with console(tmp_path, "--pulse", "15:100") as exchange:
        assert exchange("", "count 20") == "count 20"


@pytest.mark.parametrize("stream", ["15", "15:0", "x:1", "15:nan", "15:1e9"])
def test_a_bad_pulse_stream_is_explained(stream, capsys):
    with pytest.raises(SystemExit):
        main(["board", "--pulse", stream])
    assert "such as 15:2" in capsys.readouterr().err


def test_an_error_is_one_line_that_cannot_control_the_terminal(tmp_path, capsys):
    assert main(["board", str(tmp_path / "no\x1b[2J\nwhere" / "b.flash")]) == 1
    error = capsys.readouterr().err
    assert error.startswith("perdure: cannot use") and error.count("\n") == 1
    assert r"no\x1b[2J\nwhere" in error
