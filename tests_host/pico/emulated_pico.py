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

from dev.emulator.chip import Chip

_BANNER = "MicroPython v.* on "
_TICK_S = 0.005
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
        self._between_batches(lambda: self._emulator.pulse(pin))

    def read_flash(self):
        return self._between_batches(lambda: self._emulator.read_flash())

    def power_cycle(self, flash=None):
        """Only the flash survives: as it is at this instant, unless one is given."""
        self._between_batches(
            lambda: self._power_on(flash or self._emulator.read_flash())
        )

    def seconds_since_power_on(self):
        """By the chip's clock, on which flash writes take no time."""
        return self._emulator.seconds

    def wait_seconds(self, seconds):
        until = self.seconds_since_power_on() + seconds
        while self.seconds_since_power_on() < until:
            assert self._thread.is_alive(), "the emulator stopped"
            time.sleep(0.05)

    def stack_headroom(self):
        return self._between_batches(lambda: self._emulator.stack_headroom())

    def _power_on(self, flash):
        self._emulator = Chip(flash, self._on_output, self._on_reset)
        self._chip = self._emulator.rp2040
        self.skip_output()

    def _on_reset(self):
        self.resets += 1
        self.reset_at_s = self.seconds_since_power_on()

    def _on_output(self, data):
        if data.endswith(b"\r\n"):
            self.flash_at_last_line = self._emulator.read_flash()
        self._printed += data
        try:
            os.write(self._terminal, data)
        except BlockingIOError:
            pass  # Nobody has the port open.

    def _between_batches(self, job):
        result = queue.SimpleQueue()
        self._jobs.put(lambda: result.put(job()))
        return result.get(timeout=_PATIENCE_S)

    def _work(self):
        while not self._closing:
            while not self._jobs.empty():
                self._jobs.get()()
            due = time.monotonic() + _TICK_S
            self._emulator.run_until(self._emulator.seconds + _TICK_S)
            # An idle chip is held to the wall clock, or else the watchdog would reset
            # it between two keystrokes.
            listening = [self._terminal] if self._emulator.wanted_bytes else []
            if select.select(listening, [], [], max(0, due - time.monotonic()))[0]:
                self._emulator.type(
                    os.read(self._terminal, self._emulator.wanted_bytes)
                )
