"""What the firmware and the laptop tell each other, beside the serial port.

The laptop sends orders down a pipe of their own. The firmware mixes its events into
its output, behind a random marker, so that they keep their place among the bytes.
"""

import sys
from time import sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

# An order is its code, a pin, a 16-bit count and a 64-bit value.
ORDER_FORMAT = "<BBHq"
ORDER_SIZE = 12
PULSE = 1  # pin, pulses, and the width in ms plus the bounces times 65,536
ARM_CUT = 2  # counts flash operations; 0 arms nothing
INTERRUPT = 3  # CPython only; MicroPython gets SIGINT
SELF_TEST = 4  # answered by HEALTHY
HOLD = 5  # pin, and its level as the count
ANALOG = 6  # pin, and its reading as the count
ASK = 7  # pin, and a serial number as the count; answered by LEVEL
WIFI = 8  # 1 as the count if the network is in range
LEAD = 9  # `clock.lead_ms`
ERROR = 10  # `clock.error_ms`
ADVANCE = 11  # `clock.until_ms`; answered by ARRIVED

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
RADIO_ON = b"o"
# Decimal numbers stand between NUMBERS and one of the events after it.
NUMBERS = b"w"
FED = b"t"  # the watchdog's timeout in ms; 0 stops it
LEVEL = b"l"  # the question's serial number, and the pin's level
TIME = b"c"  # `clock.lead_ms` and `clock.error_ms`
ARRIVED = b"a"  # the time that an advance has reached
FORWARDED = b"n"  # a port of the board's, and the laptop's port for it
# These two are followed by a 32-bit address and length, and the bytes to be written.
CUT_IN_PROGRAM = b"p"
CUT_IN_ERASE = b"e"

# What `machine.reset_cause()` gives, numbered as on an ESP32.
BY_POWER, BY_RESET, BY_WATCHDOG, BY_WAKING, BY_SOFT_RESET = range(1, 6)

BLOCK_SIZE = 4096
PIN_COUNT = 49  # enough for an ESP32-S3
LED = PIN_COUNT  # what an order calls Pin("LED")

marker = b""
reset_cause = BY_POWER


def write(data: bytes) -> None:
    sys.stdout.buffer.write(data)


def report(event: bytes) -> None:
    write(marker + event)


def tell(event: bytes, first: int, second: int = 0) -> None:
    report(NUMBERS + ("%d %d" % (first, second)).encode() + marker + event)


def hang() -> "NoReturn":
    """Stops dead, running no `finally`, until the laptop ends this process."""
    while True:
        try:
            sleep(60)
        except KeyboardInterrupt:
            pass
