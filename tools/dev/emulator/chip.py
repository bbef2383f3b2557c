"""An RP2040 in rp2040py, whose clock advances only while `run_until` is called."""

import ctypes
import functools
import hashlib
import os
import random
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from rp2040py.device.bootrom import BOOTROM_B1
from rp2040py.device.load_flash import load_uf2
from rp2040py.peripherals.peripheral import BasePeripheral
from rp2040py.rp2040 import RP2040
from rp2040py.usb.cdc import USBCDC
from rp2040py.utils.logging import ConsoleLogger, LogLevel

from dev.emulator.pio import PioClock
from dev.environment import VENV

FLASH_BYTES = 2 * 1024 * 1024
RAM_ADDRESS = 0x20000000
# From ports/rp2: memmap_mp_rp2040.ld and MICROPY_STACK_CHECK_MARGIN.
_STACK = slice(0x40000, 0x42000)
STACK_LIMIT_BYTES = 8192 - 256

_PAINT = b"\xa5"
_CYCLE_NS = 8
_RING_OSCILLATOR = 0x40060000
_RANDOM_BIT = 0x1C
_ROM_FUNCTIONS = 0x14
_BKPT, _RETURN = 0xBE00, 0x4770
_PAGE_BYTES, _PAGE_NS = 256, 400_000
_SECTOR_BYTES = 4096
# Of a `pulse`, and of the pause after it. Both pass a debounce of 10 ms.
_PULSE_MS = 15


class _State(ctypes.Structure):
    _fields_ = [
        *[(name, ctypes.c_void_p) for name in ("registers", "rom", "flash", "ram")],
        *[(name, ctypes.c_uint32) for name in ("apsr", "primask", "has_sent_event")],
        ("spinlocks", ctypes.c_uint32),
        ("divider", ctypes.c_uint32 * 5),
    ]


@functools.cache
def _thumb() -> Callable[..., float]:
    """`run` of thumb.c, which is compiled into .venv on first use."""
    source = Path(__file__).with_name("thumb.c")
    digest = hashlib.sha256(source.read_bytes()).hexdigest()[:16]
    library = VENV / f"thumb-{digest}.so"
    if not library.exists():
        unfinished = library.with_suffix(f".{os.getpid()}")
        gcc = ["gcc", "-O2", "-fno-strict-aliasing", "-shared", "-fPIC"]
        subprocess.run([*gcc, source, "-o", unfinished], check=True)
        unfinished.rename(library)
    run = ctypes.PyDLL(str(library)).run
    run.argtypes = ctypes.c_void_p, ctypes.c_double, ctypes.c_double, ctypes.c_bool
    run.restype = ctypes.c_double
    return run


def _address(buffer: Any) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


class _Registers(BasePeripheral):
    read_uint32: Any
    write_uint32: Any


class Chip:
    """`flash` is a UF2 file, or the bytes of a whole chip. `seed` fixes its randomness.

    `on_output` gets what it prints to USB, and `on_reset` is called at each reset.
    """

    def __init__(
        self,
        flash: Path | bytes,
        on_output: Callable[[bytes], None],
        on_reset: Callable[[], None],
        seed: object = None,
    ) -> None:
        self.rp2040: Any = RP2040()
        chip = self.rp2040
        chip.load_bootrom(BOOTROM_B1)
        chip.logger = ConsoleLogger(LogLevel.ERROR)
        if isinstance(flash, bytes):
            chip.flash[:FLASH_BYTES] = flash
        else:
            load_uf2(flash, chip)
        chip.sram[_STACK] = _PAINT * (_STACK.stop - _STACK.start)
        chip.core.pc = 0x10000000
        memories = chip.core.registers, chip.bootrom, chip.flash, chip.sram
        self._state = _State(*map(_address, memories))
        self._timer_zero_ns = 0.0
        self._wanted = 0, 0  # the endpoint that the chip is reading, and how much
        self._end_of_run = chip.clock.create_alarm(lambda: None)
        self._pio_clock = PioClock(chip)
        # By pin, when the last level that `drive` was given ends.
        self._driven_until_ns: dict[int, float] = {}
        # When each erase that took time began and ended, in seconds.
        self.erases: list[tuple[float, float]] = []
        self._attach_usb(on_output, on_reset)
        # rp2040py lacks the ring oscillator, from which all randomness comes.
        bit = random.Random(None if seed is None else str(seed)).getrandbits
        self.attach(_RING_OSCILLATOR, lambda at: bit(1) if at == _RANDOM_BIT else 0)

    def attach(
        self,
        address: int,
        read: Callable[[int], int],
        write: Callable[[int, int], None] = lambda offset, value: None,
    ) -> None:
        """Adds a peripheral with 16 KiB of registers."""
        registers = _Registers(self.rp2040, hex(address))
        registers.read_uint32, registers.write_uint32 = read, write
        self.rp2040.peripherals[address >> 12] = registers

    def shortcut_flash_writes(self, erase_ms: Callable[[], float] = lambda: 0) -> None:
        """Erases and programs in one step, where the ROM would send each byte by SPI.

        A page then takes its usual 0.4 ms, and each sector's erase `erase_ms()`. The
        firmware has interrupts off meanwhile, while pins, timers and PIO go on.
        """
        chip, rom = self.rp2040, self.rp2040.bootrom.cast("B").cast("H")
        at = rom[_ROM_FUNCTIONS // 2] // 2
        while rom[at]:
            name, entry = rom[at].to_bytes(2, "little"), rom[at + 1] // 2
            if name in (b"RE", b"RP"):
                rom[entry], rom[entry + 1] = _BKPT | name[1], _RETURN
            at += 2

        def erase_or_program(letter: int) -> None:
            offset, second, size = chip.core.registers[:3]
            if letter == ord("E"):
                chip.flash[offset : offset + second] = b"\xff" * second
                start = self.seconds
                if ms := sum(erase_ms() for _ in range(second // _SECTOR_BYTES)):
                    chip.clock.tick(round(ms * 1e6))
                    self.erases.append((start, self.seconds))
            elif letter == ord("P"):
                size += -size % _PAGE_BYTES  # The ROM programs whole pages.
                data = chip.sram[second - RAM_ADDRESS :][:size]
                cells = chip.flash[offset : offset + size]
                cells[:] = (int.from_bytes(cells) & int.from_bytes(data)).to_bytes(size)
                chip.clock.tick(size // _PAGE_BYTES * _PAGE_NS)

        chip.on_break = erase_or_program

    @property
    def seconds(self) -> float:
        """Since power-on."""
        return float(self.rp2040.clock.nanos / 1e9)

    def run_until(self, seconds: float) -> None:
        """Skips the time in which the core sleeps."""
        core, clock, state = self.rp2040.core, self.rp2040.clock, self._state
        run, address, end_ns = _thumb(), ctypes.addressof(state), round(seconds * 1e9)
        if clock.nanos < end_ns:
            self._end_of_run.schedule(end_ns + 1 - clock.nanos)
        while (now_ns := clock.nanos) < end_ns:
            budget_ns = clock.nanos_to_next_alarm
            if core.waiting:
                clock.tick(budget_ns)
                continue
            if budget_ns <= 0:
                clock.tick(0)
                continue
            if core.interrupts_updated:
                core.check_for_interrupts()
                continue
            is_pending = (
                core.pending_interrupts & core.enabled_interrupts
                or core.pending_pend_sv
                or core.pending_systick
            )
            state.apsr, state.primask = core.apsr, core.pm
            ran_ns = run(address, budget_ns, now_ns - self._timer_zero_ns, is_pending)
            core.apsr, core.pm = state.apsr, state.primask
            if state.has_sent_event:
                core.event_registered, state.has_sent_event = True, 0
            clock.tick(ran_ns)
            if ran_ns < budget_ns:
                clock.tick(core.execute_instruction() * _CYCLE_NS)

    def read_flash(self) -> bytes:
        return bytes(self.rp2040.flash[:FLASH_BYTES])

    def pulse(self, pin: int) -> None:
        """One clean pulse to ground, which begins now or after those before it."""
        self.drive(pin, [(False, _PULSE_MS), (True, _PULSE_MS)])

    def drive(self, pin: int, levels: Iterable[tuple[bool, float]]) -> None:
        """Holds `pin` at each level for its ms, after any that it was given before."""
        clock = self.rp2040.clock
        at_ns = max(self._driven_until_ns.get(pin, 0), clock.nanos)
        for level, ms in levels:
            change = functools.partial(self._set_level, pin, level)
            clock.create_alarm(change).schedule(at_ns - clock.nanos)
            at_ns += round(ms * 1e6)
        self._driven_until_ns[pin] = at_ns

    def _set_level(self, pin: int, level: bool) -> None:
        self.rp2040.gpio[pin].set_input_value(level)
        self._pio_clock.resume()

    def stack_headroom(self) -> int:
        """Bytes of MicroPython's stack limit that were never reached since power-on."""
        return STACK_LIMIT_BYTES - len(bytes(self.rp2040.sram[_STACK]).lstrip(_PAINT))

    @property
    def wanted_bytes(self) -> int:
        """How much input `type` can take now."""
        return self._wanted[1]

    def type(self, data: bytes) -> None:
        (endpoint, _), self._wanted = self._wanted, (0, 0)
        self.rp2040.usb_ctrl.endpoint_read_done(endpoint, data)

    def _attach_usb(
        self, on_output: Callable[[bytes], None], on_reset: Callable[[], None]
    ) -> None:
        usb = self.rp2040.usb_ctrl
        USBCDC(usb).on_serial_data = lambda data: on_output(bytes(data))
        answer, forget = usb.on_endpoint_read, usb.on_reset

        def hold_until_there_is_input(endpoint: int, size: int) -> None:
            # As a real USB host does. rp2040py answers at once with an empty packet,
            # and the chip then spends its time and its stack on USB interrupts.
            if endpoint == 0:
                answer(endpoint, size)
            else:
                self._wanted = endpoint, size

        def reset() -> None:
            self._wanted = 0, 0
            self._state.spinlocks = 0
            self._timer_zero_ns = self.rp2040.clock.nanos
            forget()
            on_reset()

        usb.on_endpoint_read, usb.on_reset = hold_until_there_is_input, reset
