"""What the firmware and the laptop tell each other, beside the serial port.

The laptop sends orders down a pipe of their own. The firmware mixes its events into
its output, behind a random marker, so that they keep their place among the bytes.
"""

import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

# An order is its code, a byte and a 16-bit little-endian count.
ORDER_SIZE = 4
PULSE = 1  # pin, pulses
ARM_CUT = 2  # counts flash operations; 0 arms nothing
INTERRUPT = 3  # CPython only; MicroPython gets SIGINT
SELF_TEST = 4  # answered by HEALTHY

# An event is one byte.
READY = b"y"
HEALTHY = b"k"
RAW_REPL = b"r"
FRIENDLY_REPL = b"f"
CTRL_C_IS_DATA = b"d"
CTRL_C_INTERRUPTS = b"i"
SOFT_RESET = b"s"
HARD_RESET = b"h"
WAKE_FROM_DEEP_SLEEP = b"z"
# Between these two stands the watchdog's timeout in decimal milliseconds; 0 stops it.
FEEDING = b"w"
FED = b"t"
# These two are followed by a 32-bit address and length, and the bytes to be written.
CUT_IN_PROGRAM = b"p"
CUT_IN_ERASE = b"e"

# What `machine.reset_cause()` gives, numbered as on an ESP32.
BY_POWER, BY_RESET, BY_WATCHDOG, BY_WAKING, BY_SOFT_RESET = range(1, 6)

BLOCK_SIZE = 4096
PIN_COUNT = 49  # enough for an ESP32-S3

marker = b""
reset_cause = BY_POWER


def write(data: bytes) -> None:
    sys.stdout.buffer.write(data)


def report(event: bytes) -> None:
    write(marker + event)


def hang() -> "NoReturn":
    """Stops dead, running no `finally`, until the laptop ends this process."""
    while True:
        try:
            time.sleep(60)
        except KeyboardInterrupt:
            pass
