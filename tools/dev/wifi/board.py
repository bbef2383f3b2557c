"""An emulated Pico W, and what a test can see of it and do to it."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from dev.emulator.chip import Chip
from dev.wifi import services
from dev.wifi.radio import Radio

METER_PIN = 15

# on_board/probe.py reads this at each tick, and the next word after measuring the heap.
_PROBE_ADDRESS = 0x40074000
_END = "MicroPython v.* on |Traceback"


class Heap(NamedTuple):
    """In bytes, after a collection."""

    used: int
    free: int
    largest_block: int


class Board:
    """`Lab.board` makes one. The pauses and the heap need an app with the probe."""

    def __init__(
        self,
        flash: Path | bytes,
        number: int,
        heap_bytes: int,
        seed: object,
        seconds: float,
        run_until: Callable[[Callable[[], object], float, str], None],
    ) -> None:
        self.address = services.address_of(number)
        self.mac = services.mac_of(number)
        self.chip_id = services.chip_id_of(number)
        self.radio = Radio(self.chip_id, heap_bytes)
        # Watchdog resets, `machine.reset()` and wakes from deep sleep; not power cuts.
        self.resets = 0
        self.pulses = 0
        # The probe's period. Each tick takes the chip 2.5 ms.
        self.tick_ms = 50
        self._seed = f"{seed} {number}"
        self._run_until = run_until
        self._printed = bytearray()
        self._read_to = 0
        self._typed = b""
        self._seconds = seconds
        # The lab's time at each of the probe's ticks, and the time until the next.
        self._gaps: list[tuple[float, float]] = []
        self._wants_heap = False
        self._power_on(flash)

    def _power_on(self, flash: Path | bytes) -> None:
        seed = f"{self._seed} {self._seconds}"
        self.chip = Chip(flash, self._printed.extend, self._on_reset, seed)
        self.chip.shortcut_flash_writes()
        self.chip.attach(_PROBE_ADDRESS, self._on_tick)
        self.radio.plug_into(self.chip)
        self._powered_at_s = self._seconds
        self._ticked_at_s: float | None = None

    def power_cut(self, flash: Path | bytes | None = None) -> None:
        """The power is back at once. Only the flash survives, unless one is given."""
        self._power_on(flash or self.chip.read_flash())
        self.skip_output()

    def advance(self, seconds: float) -> None:
        """Only the lab calls this."""
        self._seconds += seconds
        self.radio.advance(seconds)
        if self._typed and (size := self.chip.wanted_bytes):
            self.chip.type(self._typed[:size])
            self._typed = self._typed[size:]
        self.chip.run_until(self._seconds - self._powered_at_s)

    def pulse(self, pin: int = METER_PIN) -> None:
        self.pulses += pin == METER_PIN
        self.chip.pulse(pin)

    def type(self, text: str) -> None:
        self._typed += text.encode()

    @property
    def printed(self) -> str:
        return self._printed.decode(errors="replace").replace("\r", "")

    def skip_output(self) -> None:
        self._read_to = len(self._printed)

    def wait_for(self, pattern: str, within_s: float = 60) -> re.Match[str]:
        """Runs the lab until the next match in the whole lines that the board prints."""
        search = re.compile(f"{pattern}|(?P<ended>{_END})").search

        def unread() -> str:
            # In Latin-1 a character is a byte.
            lines = self._printed[self._read_to : self._printed.rfind(b"\n") + 1]
            return lines.decode("latin-1").replace("\r\n", "\n\n")

        self._run_until(lambda: search(unread()), within_s, f"print {pattern!r}")
        found = search(unread())
        assert found and not found["ended"], f"the app failed before {pattern!r}"
        self._read_to += found.end()
        return found

    def heap(self) -> Heap:
        """Has the probe measure it. Its collection does not count as a pause."""
        read_to, self._read_to = self._read_to, len(self._printed)
        self._wants_heap = True
        found = self.wait_for(r"used: (\d+), free: (\d+)\s+No.*max free sz: (\d+)")
        self._read_to = read_to
        return Heap(int(found[1]), int(found[2]), 16 * int(found[3]))

    def longest_pause_ms(
        self, excused: Callable[[float], bool] = lambda seconds: False
    ) -> float:
        """The longest time between two of the probe's ticks.

        It is up to one tick more than actors were held up, and never less. A pause is
        left out if the lab's time at its start is `excused`.
        """
        assert self._ticked_at_s is not None, "the probe has not ticked"
        gaps = [*self._gaps, self._open_gap(self._ticked_at_s)]
        return 1000 * max([0, *(gap for start, gap in gaps if not excused(start))])

    def forget_pauses(self) -> None:
        self._gaps.clear()

    def _open_gap(self, since_s: float) -> tuple[float, float]:
        return self._powered_at_s + since_s, self.chip.seconds - since_s

    def _on_tick(self, register: int) -> int:
        """The time until the next tick, or 0 to have the heap measured first."""
        if register == 0 and self._ticked_at_s is not None:
            self._gaps.append(self._open_gap(self._ticked_at_s))
        self._ticked_at_s = self.chip.seconds
        wants_heap, self._wants_heap = self._wants_heap, False
        return 0 if wants_heap else self.tick_ms

    def _on_reset(self) -> None:
        self.resets += 1
        self._ticked_at_s = None
