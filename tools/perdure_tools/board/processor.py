"""One run of the board's interpreter, from a reset until the next or a power cut."""

import contextlib
import os
import secrets
import signal
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import cryptography

from perdure_tools.board import firmware
from perdure_tools.board.onboard import wire
from perdure_tools.toolchain.interpreters import Interpreter

# What the firmware and the simulated chip add to the heap, by word size.
_FIRMWARE_KIB = {32: 41, 64: 61}
_PART_KIB = {"rtc": {32: 1, 64: 1}, "radio": {32: 8, 64: 13}}
_READY_TIMEOUT_S = 10
_BUSY_TIMEOUT_S = 1
_SELF_TEST_TIMEOUT_S = 3
_PIPE_BYTES = 1 << 16  # as on Linux
_PIPE_NOWAIT = 1
_LAUNCH = (
    "__import__('sys').path[:0] = __import__('sys').argv[1:2];"
    "__import__('onboard.start').start.main()"
)


def nonblocking_pipe() -> tuple[int, int]:
    """A pipe whose writer never waits."""
    if sys.platform == "win32":  # `os.set_blocking` is there only from Python 3.12 on.
        import _winapi
        import msvcrt

        ends = _winapi.CreatePipe(None, _PIPE_BYTES)
        _winapi.SetNamedPipeHandleState(ends[1], _PIPE_NOWAIT, None, None)
        reader, writer = (msvcrt.open_osfhandle(end, os.O_NOINHERIT) for end in ends)
    else:
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
    return reader, writer


def _hand_over(descriptor: int) -> tuple[int, dict[str, Any]]:
    """The number by which a child knows `descriptor`, and Popen's options for that."""
    if sys.platform == "win32":
        import msvcrt

        handle = msvcrt.get_osfhandle(descriptor)
        os.set_handle_inheritable(handle, True)
        return handle, {
            "startupinfo": subprocess.STARTUPINFO(
                lpAttributeList={"handle_list": [handle]}
            ),
            "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP,
        }
    # In its own session, the board does not get the Ctrl-C meant for our terminal.
    return descriptor, {"pass_fds": [descriptor], "start_new_session": True}


class Processor:
    def __init__(
        self,
        interpreter: Interpreter,
        flash_path: Path,
        *,
        heap_kib: int,
        serial_input: int,
        start: str,
        reset_cause: int,
        parts: Collection[str] = (),
    ) -> None:
        """`start` is "main", or "raw" or "friendly" for that REPL without main.py.

        `parts` has "rtc" if the board has one, and "radio=" with a network's name in hex.
        """
        self._interpreter = interpreter
        self._marker = secrets.token_hex(8).encode()
        self.ready = threading.Event()
        self.healthy = threading.Event()
        self.interrupted = self.reset_by_watchdog = False
        if interpreter.is_micropython:
            scaled_kib = heap_kib * interpreter.bits // 32
            scaled_kib += _FIRMWARE_KIB[interpreter.bits]
            scaled_kib += sum(
                _PART_KIB[part.partition("=")[0]][interpreter.bits] for part in parts
            )
            options = ["-X", f"heapsize={scaled_kib}K"]
            folder = firmware.compact_folder()
        else:
            folder = firmware.SOURCE_FOLDER
            options = ["-I", "-S", "-B", "-u", "-X", "utf8"]
        orders, writer = nonblocking_pipe()
        self._orders = open(writer, "wb", buffering=0)
        number, handing = _hand_over(orders)
        arguments = [folder, flash_path, number, self._marker.decode()]
        arguments += [start, reset_cause, ",".join(parts) or "none"]
        environment = {
            k: v for k, v in os.environ.items() if not k.startswith("MICROPY")
        }
        # CPython's stand-in for the firmware's `cryptolib`; see on_cpython.py.
        environment["PERDURE_CRYPTOGRAPHY"] = str(
            Path(cryptography.__file__).parents[1]
        )
        try:
            self._process = subprocess.Popen(
                [str(interpreter.path), *options, "-c", _LAUNCH]
                + [str(argument) for argument in arguments],
                stdin=serial_input,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                env=environment,
                **handing,
            )
        finally:
            os.close(orders)

    def order(self, code: int, pin: int = 0, count: int = 0, value: int = 0) -> None:
        order = struct.pack(wire.ORDER_FORMAT, code, pin, count, value)
        # A processor that has just ended takes no orders, like a board without power.
        with contextlib.suppress(OSError, ValueError):
            while self._orders.write(order) is None:  # The pipe is full.
                time.sleep(0.001)

    def output(self) -> Iterator[tuple[bytes, bytes]]:
        """Yields what was printed and the event that followed, if any, to the end."""
        assert self._process.stdout is not None
        with self._process.stdout as pipe:
            # Emptying the pipe at each read means that no marker is ever split.
            while data := pipe.read(1 << 20):
                while data:
                    printed, _, data = data.partition(self._marker)
                    yield printed, data[:1]
                    data = data[1:]

    def interrupt(self) -> None:
        """Raises KeyboardInterrupt on the board, and waits until it is handled."""
        if not self.ready.wait(_READY_TIMEOUT_S):
            return
        # MicroPython raises straight from its signal handler, which is safe only
        # while it sleeps. Waiting also lets it read what was typed before.
        was_asleep = self._wait_until_asleep()
        self.interrupted = True
        if self._interpreter.is_micropython:
            self._process.send_signal(signal.SIGINT)
        else:
            self.order(wire.INTERRUPT)
        is_asleep = self._wait_until_asleep()
        if self._interpreter.is_micropython and not (was_asleep and is_asleep):
            # Raised inside a garbage collection, it leaves the heap locked for good. The
            # threads of one wait for each other, and so may have seemed to sleep.
            self.healthy.clear()
            self.order(wire.SELF_TEST)
            if not self.healthy.wait(_SELF_TEST_TIMEOUT_S):
                self._process.kill()

    def _wait_until_asleep(self) -> bool:
        try:
            threads = list(Path(f"/proc/{self._process.pid}/task").glob("*/stat"))
        except OSError:  # it ended just now, as in a reset
            return False
        if not threads:  # only Linux tells
            time.sleep(0.1)
            return False
        deadline = time.monotonic() + _BUSY_TIMEOUT_S
        quiet_samples = 0
        with contextlib.suppress(OSError):  # it has ended
            while quiet_samples < 3 and time.monotonic() < deadline:
                time.sleep(0.001)
                states = {t.read_bytes().rpartition(b") ")[2][:1] for t in threads}
                quiet_samples = quiet_samples + 1 if states == {b"S"} else 0
        return quiet_samples == 3

    def kill(self) -> int:
        """Ends the process if need be, and returns its exit status."""
        self._process.kill()
        status = self._process.wait()
        self._orders.close()
        for awaited in (self.ready, self.healthy):
            awaited.set()  # nobody need wait for it any longer
        return status
