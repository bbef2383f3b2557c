"""Run a virtual board that mpremote can connect to.

It is MicroPython with LittleFS on simulated flash, kept in FILE. It runs boot.py and
main.py, and shows here what they print. While it runs, type:

  pulse PIN [COUNT [WIDTH_MS [BOUNCES]]]
                      send pulses to a pin
  pin PIN [LEVEL]     hold a pin at 0 or 1, or show its level
  adc PIN READING     set what read_u16() gives
  clock [TIME]        set the clock, as in 2027-05-01T06:00+02:00, or show the time
  advance DURATION    skip ahead, as in 90s, 15m, 6h or 2d
  wifi off, wifi on   begin and end an outage
  url [PORT]          show where a port of the board's is served
  cut                 cut the power now
  tear [N]            cut the power inside the Nth next flash program or erase
  quit                or Ctrl-C

After a cut the power comes back by itself.
"""

import argparse
import contextlib
import queue
import random
import re
import signal
import sys
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

from perdure_tools.board import VirtualBoard
from perdure_tools.board.virtual_board import DEFAULT_HEAP_KIB
from perdure_tools.errors import CommandError
from perdure_tools.git import git_would_take
from perdure_tools.terminal import complain, printable
from perdure_tools.toolchain.interpreters import STAND_IN_NOTICE

_MAX_RATE_HZ = 1000
_MAX_TYPED_LENGTH = 200
_TICK_S = 0.01
_UNITS_MS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_HELP = (
    "type pulse PIN [COUNT], pin PIN [LEVEL], adc PIN READING, clock [TIME], "
    "advance DURATION, wifi off|on, url [PORT], cut, tear [N] or quit"
)


def _pin_and_rate(text: str) -> tuple[int, float]:
    pin, _, rate = text.partition(":")
    with contextlib.suppress(ValueError):
        if 0 < float(rate) <= _MAX_RATE_HZ:
            return int(pin), float(rate)
    raise argparse.ArgumentTypeError(
        f"expected a pin and up to {_MAX_RATE_HZ} pulses a second, such as 15:2"
    )


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "flash",
        metavar="FILE",
        nargs="?",
        type=Path,
        default=Path("board.flash"),
        help="the board's flash, made if missing (default: %(default)s)",
    )
    parser.add_argument(
        "--pulse",
        metavar="PIN:HZ",
        type=_pin_and_rate,
        action="append",
        default=[],
        help="send a steady stream of pulses to a pin",
    )
    parser.add_argument(
        "--heap",
        metavar="KIB",
        type=int,
        default=DEFAULT_HEAP_KIB,
        help="free heap at boot, doubled on a 64-bit build (default: %(default)s)",
    )
    parser.add_argument(
        "--socket", action="store_true", help="serve a socket:// port on 127.0.0.1"
    )
    parser.add_argument(
        "--rtc",
        action="store_true",
        help="give it a clock of its own, which starts unset and is lost at a cut",
    )
    parser.add_argument(
        "--wifi",
        action="store_true",
        help="give it a radio, whose network has only 127.0.0.1 and a time server",
    )
    parser.add_argument("--seed", type=int, help="decides which bits a cut tears")


def _say(text: str) -> None:
    print(printable(text.expandtabs()), flush=True)


def _read_keyboard(typed: queue.Queue[str]) -> None:
    # Without a keyboard the board runs on, so that a script can start it with `&`.
    # Unbuffered, because Python aborts at exit if a thread holds sys.stdin's lock.
    with contextlib.suppress(OSError), open(0, "rb", 0, closefd=False) as keyboard:
        while line := keyboard.readline(_MAX_TYPED_LENGTH):
            typed.put(line.decode(errors="replace"))


def _duration_ms(text: str) -> int:
    if found := re.fullmatch(r"(\d+) ?(ms|s|m|h|d)", text):
        return int(found[1]) * _UNITS_MS[found[2]]
    raise CommandError("a duration is a whole number and ms, s, m, h or d, such as 15m")


def _time(text: str) -> datetime:
    try:
        when = datetime.fromisoformat(text)
    except ValueError:
        raise CommandError("a time looks like 2027-05-01T06:00+02:00")
    return when if when.tzinfo else when.astimezone()  # in the laptop's zone


def _say_time(board: VirtualBoard) -> None:
    _say(f"-- it is {datetime.fromtimestamp(board.time_ms() // 1000, UTC).isoformat()}")


def _run_typed_command(board: VirtualBoard, line: str) -> None:
    verb, *words = line.split() or [""]
    numbers = [int(word) for word in words if word.isdecimal()]
    match verb, numbers if len(numbers) == len(words) else None:
        case "pulse", [_] | [_, _]:
            board.pulse(*numbers)
        case "pulse", [pin, count, width_ms]:
            board.pulse(pin, count, width_ms=width_ms)
        case "pulse", [pin, count, width_ms, bounces]:
            board.pulse(pin, count, width_ms=width_ms, bounces=bounces)
        case "pin", [pin, level]:
            board.set_pin(pin, level)
        case "pin", [pin]:
            _say(f"-- pin {pin} is {board.read_pin(pin)}")
        case "pin", None if words == ["LED"]:
            _say(f"-- pin LED is {board.read_pin('LED')}")
        case "adc", [pin, reading]:
            board.set_adc(pin, reading)
        case "clock", _:
            if words:
                board.set_clock(_time(" ".join(words)))
            _say_time(board)
        case "advance", _:
            board.advance(_duration_ms(" ".join(words)))
            while (printed := board.read_line()) is not None:
                _say(printed)
            _say_time(board)
        case "wifi", None if words in (["on"], ["off"]):
            board.set_wifi(words == ["on"])
        case "url", [] | [_]:
            _say(f"-- {board.url(numbers[0] if numbers else 80, timeout_s=1)}")
        case "cut", []:
            board.cut_power()
        case "tear", [] | [_]:
            board.cut_power_in_flash(numbers[0] if numbers else 1)
            _say("-- the power will fail while the board writes to flash")
        case "quit", []:
            raise KeyboardInterrupt
        case "", _:
            pass
        case _:
            raise CommandError(_HELP)


def _show_output(board: VirtualBoard) -> None:
    """Shows what the board prints for one tick; if it is off, says why and boots it."""
    why_off = board.why_off
    deadline = time.monotonic() + _TICK_S
    while (line := board.read_line(_TICK_S)) is not None:
        if line != ">>> ":  # mpremote leaves several each time it connects
            _say(line)
        if not why_off and time.monotonic() > deadline:
            break
    if why_off:
        if not why_off.startswith("cut"):
            raise CommandError(why_off)
        _say(f"-- power {why_off}; booting again")
        board.power_on()


def _run_console(board: VirtualBoard, streams: list[tuple[int, float]]) -> None:
    typed: queue.Queue[str] = queue.Queue(maxsize=16)
    threading.Thread(target=_read_keyboard, args=[typed], daemon=True).start()
    before = time.monotonic()
    while True:
        _show_output(board)
        now = time.monotonic()
        for pin, rate_hz in streams:
            # At most a second's worth, should the laptop have slept.
            if due := int(now * rate_hz) - int(max(before, now - 1) * rate_hz):
                board.pulse(pin, due)
        before = now
        if not typed.empty():
            try:
                _run_typed_command(board, typed.get())
            except (CommandError, TimeoutError) as error:
                _say(f"-- {error}")


def run(args: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform != "win32":
        # A background job that reads its terminal would otherwise be stopped.
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)
    board = VirtualBoard(
        args.flash,
        heap_kib=args.heap,
        use_socket=args.socket or sys.platform == "win32",
        seed=random.getrandbits(32) if args.seed is None else args.seed,
        rtc=args.rtc,
        wifi=args.wifi,
    )
    with contextlib.suppress(KeyboardInterrupt), board:
        _say(f"-- virtual board on {board.port} ({board.interpreter})")
        if not board.interpreter.is_micropython:
            _say(f"-- {STAND_IN_NOTICE}")
        if git_would_take(args.flash):
            complain(
                f"warning: git does not ignore {args.flash}, which may hold secrets"
            )
        _say(f"-- connect with: mpremote connect {board.port}")
        _say(f"-- {_HELP}")
        _run_console(board, args.pulse)
    return 0
