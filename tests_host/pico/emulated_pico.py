"""A Pico in rp2040py, with its USB console on a pseudo-terminal and no network port."""

import os
import pty
import queue
import re
import select
import subprocess
import sys
import threading
import time
import tty

from rp2040py.device.bootrom import BOOTROM_B1
from rp2040py.device.load_flash import load_uf2
from rp2040py.execute_batch import execute_batch
from rp2040py.rp2040 import RP2040
from rp2040py.simulator import Simulator
from rp2040py.usb.cdc import USBCDC
from rp2040py.utils.logging import ConsoleLogger, LogLevel

FLASH_BYTES = 2 * 1024 * 1024
# From ports/rp2: memmap_mp_rp2040.ld and MICROPY_STACK_CHECK_MARGIN.
_STACK = slice(0x40000, 0x42000)
STACK_LIMIT_BYTES = 8192 - 256

_BANNER = "MicroPython v.* on "
_PAINT = b"\xa5"
_TICK_NS = 5_000_000
_PATIENCE_S = 900


class EmulatedPico:
    """A context manager. `flash` is a UF2 file, or the bytes of a whole chip."""

    def __init__(self, flash):
        self._terminal, self._other_end = pty.openpty()
        tty.setraw(self._other_end)
        os.set_blocking(self._terminal, False)
        self.port = os.ttyname(self._other_end)
        self._jobs = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._closing = False
        self._printed = bytearray()
        self._read_to = 0
        # The flash when the board last printed, before any write that followed.
        self.flash_at_last_line = None
        self.resets = self.reset_at_s = 0
        self._power_on(flash)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._closing = True
        self._thread.join()
        os.close(self._terminal)
        os.close(self._other_end)
        print(self.printed[-6000:])  # pytest shows it if the test fails

    @property
    def printed(self):
        return self._printed.decode(errors="replace").replace("\r", "")

    def mpremote(self, *arguments):
        command = [sys.executable, "-m", "mpremote", "connect", self.port, *arguments]
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=_PATIENCE_S
        )
        assert done.returncode == 0, done.stdout + done.stderr
        self.skip_output()
        return done.stdout

    def wait_for(self, pattern):
        """The next match in what the board prints."""
        deadline = time.monotonic() + _PATIENCE_S
        search = re.compile(f"{pattern}|(?P<ended>{_BANNER})".encode()).search
        while not (found := search(bytes(self._printed), self._read_to)):
            assert self._thread.is_alive(), "the emulator stopped"
            assert time.monotonic() < deadline, f"never printed: {pattern}"
            time.sleep(0.01)
        assert not found["ended"], f"the app ended, and never printed: {pattern}"
        self._read_to = found.end()
        return re.match(pattern, found[0].decode())

    def skip_output(self):
        self._read_to = len(self._printed)

    def pulse(self, pin):
        """One falling edge, and the line is high again."""

        def fall_and_rise():
            for level in (True, False, True):
                self._chip.gpio[pin].set_input_value(level)

        self._between_batches(fall_and_rise)

    def read_flash(self):
        return self._between_batches(lambda: bytes(self._chip.flash[:FLASH_BYTES]))

    def power_cycle(self, flash=None):
        """Only the flash survives: as it is at this instant, unless one is given."""
        self._between_batches(
            lambda: self._power_on(flash or bytes(self._chip.flash[:FLASH_BYTES]))
        )

    def seconds_since_power_on(self):
        """By the chip's clock, on which flash writes take no time."""
        return self._chip.clock.nanos / 1e9

    def wait_seconds(self, seconds):
        until = self.seconds_since_power_on() + seconds
        while self.seconds_since_power_on() < until:
            assert self._thread.is_alive(), "the emulator stopped"
            time.sleep(0.05)

    def stack_headroom(self):
        """Bytes of MicroPython's stack limit that were never reached since power-on."""
        stack = self._between_batches(lambda: bytes(self._chip.sram[_STACK]))
        return STACK_LIMIT_BYTES - len(stack.lstrip(_PAINT))

    def _power_on(self, flash):
        chip = self._chip = RP2040()
        chip.load_bootrom(BOOTROM_B1)
        chip.logger = ConsoleLogger(LogLevel.ERROR)
        if isinstance(flash, bytes):
            chip.flash[:FLASH_BYTES] = flash
        else:
            load_uf2(flash, chip)
        chip.sram[_STACK] = _PAINT * (_STACK.stop - _STACK.start)
        chip.core.pc = 0x10000000
        self._simulator = Simulator(rp2040=chip)
        self.skip_output()
        self._attach_usb(chip)
        self._unplug_pio(chip)
        # An idle emulated chip skips to its next alarm. This alarm holds it to the wall
        # clock, or else the watchdog would reset it between two keystrokes.
        self._tick = chip.clock.create_alarm(self._end_batch)
        self._tick.schedule(_TICK_NS)
        self._ticked_at = time.monotonic()

    def _unplug_pio(self, chip):
        """Disables PIO: no test uses it, and polling it after each instruction is
        slow."""
        blocks, chip.pio = chip.pio, ()
        reset = chip.watchdog.on_watchdog_trigger

        def reset_with_pio():
            chip.pio = blocks
            reset()
            chip.pio = ()

        chip.watchdog.on_watchdog_trigger = reset_with_pio

    def _attach_usb(self, chip):
        console = self._console = USBCDC(chip.usb_ctrl)
        console.on_serial_data = self._on_output
        self._wanted = None
        answer, forget = chip.usb_ctrl.on_endpoint_read, chip.usb_ctrl.on_reset

        def hold_until_there_is_input(endpoint, size):
            # Delay the read until there is input, as a real USB host does. rp2040py
            # answers at once with an empty packet, and the chip then spends its time
            # and its stack on USB interrupts.
            if endpoint == 0:
                answer(endpoint, size)
            else:
                self._wanted = endpoint, size

        def on_reset():
            self._wanted = None
            self.resets += 1
            self.reset_at_s = self.seconds_since_power_on()
            forget()

        chip.usb_ctrl.on_endpoint_read = hold_until_there_is_input
        chip.usb_ctrl.on_reset = on_reset

    def _on_output(self, data):
        if data.endswith(b"\r\n"):
            self.flash_at_last_line = bytes(self._chip.flash[:FLASH_BYTES])
        self._printed += data
        try:
            os.write(self._terminal, data)
        except BlockingIOError:
            pass  # Nobody has the port open.

    def _end_batch(self):
        self._simulator.stop()
        self._tick.schedule(_TICK_NS)

    def _between_batches(self, job):
        result = queue.SimpleQueue()
        self._jobs.put(lambda: result.put(job()))
        return result.get(timeout=_PATIENCE_S)

    def _work(self):
        while not self._closing:
            while not self._jobs.empty():
                self._jobs.get()()
            self._simulator.stopped = False
            execute_batch(self._simulator, 1)
            ahead_s = 0
            if self._simulator.stopped:
                ahead_s = max(0, self._ticked_at + _TICK_NS / 1e9 - time.monotonic())
                self._ticked_at = time.monotonic() + ahead_s
            listening = [self._terminal] if self._wanted else []
            if select.select(listening, [], [], ahead_s)[0]:
                (endpoint, size), self._wanted = self._wanted, None
                data = os.read(self._terminal, size)
                self._chip.usb_ctrl.endpoint_read_done(endpoint, data)
