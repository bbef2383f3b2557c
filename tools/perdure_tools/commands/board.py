"""Run a virtual board that mpremote can connect to.

It is MicroPython with LittleFS on simulated flash, kept in FILE. It runs boot.py and
main.py, and shows here what they print. While it runs, type:

  pulse PIN [COUNT]   send pulses to a pin
  cut                 cut the power now
  tear [N]            cut the power inside the Nth next flash program or erase
  quit                or Ctrl-C

After a cut the power comes back by itself.
"""

import argparse
import contextlib
import queue
import random
import signal
import sys
import threading
import time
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
    parser.add_argument("--seed", type=int, help="decides which bits a cut tears")


def _say(text: str) -> None:
    print(printable(text.expandtabs()), flush=True)


def _read_keyboard(typed: queue.Queue[str]) -> None:
    # Without a keyboard the board runs on, so that a script can start it with `&`.
    # Unbuffered, because Python aborts at exit if a thread holds sys.stdin's lock.
    with contextlib.suppress(OSError), open(0, "rb", 0, closefd=False) as keyboard:
        while line := keyboard.readline(_MAX_TYPED_LENGTH):
            typed.put(line.decode(errors="replace"))


def _run_typed_command(board: VirtualBoard, line: str) -> None:
    verb, *words = line.split() or [""]
    numbers = [int(word) for word in words if word.isdecimal()]
    match verb, numbers if len(numbers) == len(words) else None:
        case "pulse", [pin]:
            board.pulse(pin)
        case "pulse", [pin, count]:
            board.pulse(pin, count)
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
            raise CommandError("type pulse PIN [COUNT], cut, tear [N] or quit")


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
            except CommandError as error:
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
        _say("-- type pulse PIN [COUNT], cut, tear [N] or quit")
        _run_console(board, args.pulse)
    return 0
