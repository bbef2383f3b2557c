"""Runs rp2040py's PIO state machines by the chip's clock.

Each instruction is an alarm, so a state machine that is off or waiting costs nothing. One
that spins at the full 125 MHz would be very slow.
"""

import functools
from typing import Any

_BLOCK_ADDRESSES = 0x50200000, 0x50300000
_CYCLE_NS = 8


class PioClock:
    def __init__(self, rp2040: Any) -> None:
        self._machines = [each for block in rp2040.pio for each in block.machines]
        self._alarms = [
            rp2040.clock.create_alarm(functools.partial(self._step, number))
            for number in range(len(self._machines))
        ]
        self._scheduled: set[int] = set()
        for address, block in zip(_BLOCK_ADDRESSES, rp2040.pio, strict=True):
            rp2040.peripherals[address >> 12] = _WatchedBlock(block, self)

    def resume(self) -> None:
        """Call this after whatever may have started a state machine, or ended its wait."""
        for number, machine in enumerate(self._machines):
            if number not in self._scheduled and _can_run(machine):
                self._schedule(number, 1)

    def _schedule(self, number: int, cycles: int) -> None:
        self._scheduled.add(number)
        divider = self._machines[number].div_fp / 256
        self._alarms[number].schedule(round(cycles * divider * _CYCLE_NS))

    def _step(self, number: int) -> None:
        self._scheduled.remove(number)
        machine = self._machines[number]
        if _can_run(machine):
            before = machine.cycles
            machine.step()
            machine.pio.check_changed_pins()
            if _can_run(machine):
                self._schedule(number, max(1, machine.cycles - before))


def _can_run(machine: Any) -> bool:
    return bool(machine.enabled and not machine.waiting)


class _WatchedBlock:
    """A PIO block's registers, after each use of which the clock looks for work."""

    def __init__(self, block: Any, clock: PioClock) -> None:
        self._block = block
        self._clock = clock

    def read_uint32(self, offset: int) -> int:
        value: int = self._block.read_uint32(offset)
        self._clock.resume()
        return value

    def write_uint32_atomic(self, offset: int, value: int, kind: int) -> None:
        # A block that starts from `stopped` would run itself, in an asyncio task.
        self._block.stopped = False
        self._block.write_uint32_atomic(offset, value, kind)
        self._clock.resume()
