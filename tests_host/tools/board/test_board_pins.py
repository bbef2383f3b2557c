"""Pins, the ADC and timers, as a test drives them."""

import time

import pytest

from perdure_tools.board import VirtualBoard
from perdure_tools.errors import CommandError
from support.board_scripts import app_in, power_cycle

DEBOUNCED = """
import time
from machine import Pin, Timer
pin, timer = Pin(4, Pin.IN, Pin.PULL_UP), Timer(-1)
edges = pulses = 0
stable = 1
def settled(_):
    global pulses, stable
    pulses += stable > pin()
    stable = pin()
def edge(_):
    global edges
    edges += 1
    timer.init(mode=Timer.ONE_SHOT, period=10, callback=settled)
pin.irq(edge)
Pin(5).irq(lambda _: print("counted", pulses, edges), Pin.IRQ_RISING)
print("ready")
time.sleep(1e5)
"""


def start(board, main):
    board.deploy(app_in(board.flash_path.parent, main))
    board.wait_for("^ready")


def test_a_debouncer_counts_wide_pulses_once_however_they_bounce(blank_board):
    start(blank_board, DEBOUNCED)
    blank_board.pulse(4, 2000)
    blank_board.pulse(4, 10, bounces=3)
    blank_board.pulse(5)
    assert blank_board.wait_for("counted (.*)")[1] == f"2010 {4000 + 10 * 14}"


def test_pulses_are_wide_by_the_ticks_and_leave_the_laptops_date_alone(blank_board):
    start(
        blank_board,
        "import time\nfrom machine import Pin\nat = []\n"
        "Pin(4).irq(lambda _: at.append((time.ticks_ms(), time.ticks_us())))\n"
        "Pin(5).irq(lambda _: print('seen', time.ticks_diff(at[1][0], at[0][0]),"
        " time.ticks_diff(at[1][1], at[0][1]) // 1000, int(time.time())))\n"
        "print('ready')",
    )
    blank_board.pulse(4, 100, width_ms=5000)
    blank_board.pulse(5)
    by_ms, by_us, date = map(int, blank_board.wait_for("seen (.*)")[1].split())
    assert 5000 <= by_ms < 7000 and 4999 <= by_us < 7000
    assert date <= time.time()


def test_no_single_pulse_of_thousands_is_lost(blank_board):
    start(blank_board, DEBOUNCED)
    for _ in range(7000):
        blank_board.pulse(4)
    blank_board.pulse(5)
    assert blank_board.wait_for("counted (.*)")[1] == "7000 14000"


def test_a_pulse_and_a_timer_need_no_heap(micropython32, tmp_path):
    with VirtualBoard(tmp_path / "b.flash", interpreter=micropython32) as board:
        start(
            board,
            DEBOUNCED.replace("time.sleep(1e5)", "")
            + "import micropython\n"
            + "def locked():\n"
            + " micropython.heap_lock()\n"
            + " while pulses < 50: time.sleep_ms(1)\n"
            + " micropython.heap_unlock()\n"
            + "locked(); print('done', edges)",
        )
        board.pulse(4, 50)
        assert board.wait_for("done.*|Error")[0] == "done 100"


@pytest.mark.parametrize("main", ["time.sleep(1000)", "while True: pass", "pass"])
def test_timers_ring_whatever_main_does(blank_board, main):
    start(
        blank_board,
        "import time\nfrom machine import Timer\nrings = []\n"
        "def ring(timer):\n"
        " rings.append('p')\n"
        " if rings.count('p') == 3: timer.deinit(); Timer(0, mode=0, period=30,"
        " callback=lambda _: print('rings', *sorted(rings)))\n"
        "print('ready')\n"
        "Timer(1, mode=Timer.ONE_SHOT, period=1, callback=lambda _: rings.append('o'))\n"
        "Timer(freq=200, callback=ring)\n" + main,
    )
    assert blank_board.wait_for("rings (.*)")[1] == "o p p p"


def test_a_held_pin_and_a_reading_outlive_a_power_cut(blank_board):
    blank_board.set_pin(2, 0)
    blank_board.set_adc(26, 40_000)
    start(
        blank_board,
        "from machine import ADC, Pin\n"
        "jumper, valve = Pin(2, Pin.IN, Pin.PULL_UP), Pin(16, Pin.OUT, value=0)\n"
        "jumper.irq(lambda pin: valve(pin()))\n"
        "Pin('LED', Pin.OUT).on()\n"
        "print('ready')\n"
        "print('read', jumper(), ADC(Pin(26)).read_u16(), ADC(0).read(), ADC(27).read())",
    )
    assert blank_board.wait_for("read (.*)")[1] == "0 40000 2500 0"
    assert (blank_board.read_pin(16), blank_board.read_pin("LED")) == (0, 1)
    blank_board.set_pin(2, 1)
    assert blank_board.read_pin(16) == 1
    blank_board.set_adc(27, 65_535)
    power_cycle(blank_board)
    assert blank_board.wait_for("read (.*)")[1] == "1 40000 2500 4095"
    blank_board.cut_power()
    assert blank_board.read_pin("LED") == 0


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda board: board.set_pin(2, 2), "a level must be from 0 to 1, not 2"),
        (lambda board: board.set_adc(26, 1.5), "must be a whole number, not 1.5"),
        (lambda board: board.set_adc(26, 65_536), "from 0 to 65535"),
        (lambda board: board.read_pin(49), "the pin must be from 0 to 48"),
        (lambda board: board.pulse(2, width_ms=-1), "width, in ms, must be from 0"),
        (lambda board: board.advance(-1), "the time to advance"),
        (lambda board: board.set_clock(1_800_000_000), "ms since 1970, in 2025"),
        (lambda board: board.set_wifi(False), "no radio; give it wifi=True"),
    ],
)
def test_a_wrong_argument_is_explained(tmp_path, call, message):
    with pytest.raises(CommandError, match=message):
        call(VirtualBoard(tmp_path / "b.flash"))
