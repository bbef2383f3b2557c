"""A board whose serial port nobody reads."""

from perdure_tools.board import serial_port
from support.board_scripts import boot_into

CHATTY = """
import machine, time
print('started by', machine.reset_cause())
watchdog = machine.WDT(timeout=2500)
for _ in range(300):
    print('x' * 400)
    watchdog.feed()
    time.sleep(0.002)
print('done')
time.sleep(600)
"""


def test_a_board_that_nobody_reads_stalls_once_and_resets_only_if_unfed(
    blank_board, monkeypatch
):
    monkeypatch.setattr(serial_port, "_STALL_S", 3)
    boot_into(blank_board, CHATTY)
    blank_board.wait_for("started by")
    assert blank_board.wait_for("^(done|started)")[1] == "done"
    blank_board.wait_for("started by 3")


def test_a_stalled_port_waits_again_after_input_but_not_after_a_buffered_write(
    monkeypatch,
):
    port, waits, fits = serial_port.LoopbackSocket(), [], [0, 1, 0, 1]
    monkeypatch.setattr(
        port, "_write_some", lambda _, wait_s: waits.append(wait_s > 0) or fits.pop(0)
    )
    for _ in range(3):
        port.write(b"x")
    port.expect_reader()
    port.write(b"x")
    port.close()
    assert waits == [True, False, False, True]


def test_a_terminal_that_fills_with_short_lines_is_waited_for_only_once(monkeypatch):
    port, select, in_vain = serial_port.PseudoTerminal(), serial_port.select.select, []

    def counting(readers, writers, others, wait_s):
        ready = select(readers, writers, others, min(wait_s, 0.01))
        in_vain.extend([wait_s] if wait_s and not ready[1] else [])
        return ready

    monkeypatch.setattr(serial_port.select, "select", counting)
    for number in range(10_000):
        port.write(b"%d litres\r\n" % number)
    port.close()
    assert len(in_vain) == 1
