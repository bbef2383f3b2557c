"""Debounces and counts in an RP2's PIO, which runs on through erases of the flash."""

import rp2  # type: ignore[import-not-found,unused-ignore]

from perdure.device.pulse_input import PioInput

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_rp2: "Any" = rp2

# From the top, since apps count from 0. A Pico W's radio takes 4 if it can. An RP2350's
# third block is left out: MicroPython 1.25 loads no program there.
_STATE_MACHINES = ((7, 6, 5), (3, 2, 1))
_CLOCK_HZ = 100_000
_SAMPLES_PER_MS = 50  # Each takes two instructions.

# X counts down from 0, OSR holds the samples that a level must last, and Y those left.
# Y starts at 0, so a pin that is high at the start is believed at once.
# It is assembled here, as `rp2.asm_pio` empties its caller's globals while it works.
_INSTRUCTIONS = (
    0x00C2,  # 0 high:    jmp pin, 2
    0x0009,  # 1          jmp opening
    0x0080,  # 2          jmp y--, high
    0x2020,  # 3 closing: wait 0 pin 0
    0xA047,  # 4          mov y, osr
    0x00C3,  # 5 low:     jmp pin, closing
    0x0085,  # 6          jmp y--, low
    0x0048,  # 7          jmp x--, 8
    0xC010,  # 8          irq 0 rel
    0x20A0,  # 9 opening: wait 1 pin 0
    0xA047,  # 10         mov y, osr, and wrap to 0
)
_PULL, _CLEAR_X, _CLEAR_Y = 0x80A0, 0xE020, 0xE040
_COUNT_BITS = 29  # Those of COUNT_MASK.


def pio_input(
    pin: "Any", debounce_ms: int, notify: "Callable[[Any], object] | None"
) -> "PioInput | None":
    """None if no state machine is free."""
    PioInput.program = program = PioInput.program or _assemble()
    for block in _STATE_MACHINES:
        for number in block:
            try:
                machine = _rp2.StateMachine(number)
                if machine.active():
                    continue
                machine.init(program, freq=_CLOCK_HZ, in_base=pin, jmp_pin=pin)
                # Hard, since a soft one is lost if their queue is full.
                machine.irq(notify, hard=True)
            except ValueError:
                continue  # The firmware has claimed it, or its block's interrupt.
            except OSError:
                break  # This block has no room for the program.
            machine.put(debounce_ms * _SAMPLES_PER_MS)
            for instruction in _PULL, _CLEAR_X, _CLEAR_Y:
                machine.exec(instruction)
            machine.active(1)
            return PioInput(machine)
    return None


def _assemble() -> "Any":
    emitter = _rp2.PIOASMEmit(autopush=True, push_thresh=_COUNT_BITS)
    for number in 0, 1:
        emitter.start_pass(number)
        for instruction in _INSTRUCTIONS:
            emitter.word(instruction)
    return emitter.prog
