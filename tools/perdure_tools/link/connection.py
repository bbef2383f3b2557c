"""An open serial port to a board: stops its app, restarts it, and reads its output."""

import contextlib
import io
import os
import re
import threading
from collections.abc import Iterator
from typing import Any

from mpremote.transport import TransportError, TransportExecError
from mpremote.transport_serial import SerialTransport

from perdure_tools.background import in_background
from perdure_tools.errors import CommandError
from perdure_tools.link import ports, watchdog
from perdure_tools.link.board_link import SILENCE_SECONDS, BoardLink

_ATTEMPTS = 3
_HANDSHAKE_SECONDS = 5
_POLL_SECONDS = 0.1
_FEED_SECONDS = 1
_SOFT_RESET = b"\x04", b"soft reboot\r\n"
_HARD_RESET = b"__import__('machine').reset()\r", b"reset()\r\n"
_RAW_BANNER = b"raw REPL; CTRL-B to exit\r\n"


@contextlib.contextmanager
def connect(port: str, restart: bool = True) -> Iterator[BoardLink]:
    """Stops the board's app for as long as the link is used, and may restart it."""
    with contextlib.closing(Connection(port)) as connection:
        with connection.stopped(restart) as link:
            yield link


class Connection:
    def __init__(self, port: str) -> None:
        self.port = ports.choose(port)
        self._open()

    @property
    def is_open(self) -> bool:
        return bool(self.transport.serial.is_open)

    def reopen(self) -> bool:
        """Tries the same port again, and never another, which may be another board's."""
        try:
            self._open()
        except CommandError:
            return False
        return True

    def _open(self) -> None:
        try:
            self.transport: Any = SerialTransport(self.port)  # type: ignore[no-untyped-call]
        except (TransportError, ValueError):
            raise CommandError(_why_unopened(self.port))
        self.transport.serial.write_timeout = SILENCE_SECONDS

    def close(self) -> None:
        if not self.is_open:
            return
        if os.name != "nt":
            # A process that another thread is starting would keep the lock until it runs.
            with contextlib.suppress(OSError):
                self.transport.serial.exclusive = False
        try:
            self.transport.close()
        except OSError:
            self.transport.serial.close()

    def listen(self) -> bytes:
        """What the board has printed, after a short wait. OSError if it has gone."""
        serial = self._serial(_POLL_SECONDS)
        return bytes(serial.read(max(1, serial.in_waiting)))

    @contextlib.contextmanager
    def stopped(self, restart: bool = True) -> Iterator[BoardLink]:
        """Stop the app, and yield a link to the board after a soft reset without
        main.py."""
        finished = hard_reset = False
        try:
            self._stop(watchdog.HOLD if restart else watchdog.SILENCE)
            hard_reset = restart  # Nothing else ends a watchdog that was not silenced.
            can_silence = restart and not self.transport.eval("bool(needs_hard_reset)")
            link = BoardLink(self.port, self.transport)
            try:
                with _feeding(link) if restart else contextlib.nullcontext():
                    yield link
            except (CommandError, TransportExecError):  # The board still answers.
                if can_silence:
                    with contextlib.suppress(TransportError, OSError):
                        link.run(watchdog.SILENCE)
                        hard_reset = False
                raise
            if can_silence:
                link.run(watchdog.SILENCE)  # The app starts its own again.
                hard_reset = False
            finished = True
        except TransportExecError as error:
            raise CommandError(_describe(self.port, error))
        except TransportError:
            raise CommandError(f"no answer from MicroPython on {self.port}")
        except OSError as error:
            if error.filename is not None:  # One of the laptop's files, not the port.
                raise
            raise CommandError(f"lost the board on {self.port}: {error}")
        finally:
            if self.transport.in_raw_repl:
                with contextlib.suppress(OSError):
                    self._leave(restart, hard_reset, finished)

    def _stop(self, watchdog_code: str) -> None:
        # A watchdog may fire before it is reached, and a booting board misses Ctrl-C.
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                return self._try_to_stop(watchdog_code)
            except TransportError:
                if not attempts_left:
                    raise

    def _try_to_stop(self, watchdog_code: str) -> None:
        transport = self.transport
        serial = self._serial(_HANDSHAKE_SECONDS)
        # mpremote prints what it did not expect, which may hold an app's secrets.
        with contextlib.redirect_stdout(io.StringIO()):
            transport.enter_raw_repl(False, timeout_overall=_HANDSHAKE_SECONDS)
            # This may fail on a full heap, which the soft reset empties.
            transport.exec_raw(watchdog_code, _HANDSHAKE_SECONDS)
            serial.write(b"\x04")
            if not self._expect(b"soft reboot\r\n", SILENCE_SECONDS):
                raise TransportError("no soft reset")
            if not self._expect(_RAW_BANNER, _HANDSHAKE_SECONDS):
                # A slow boot.py has to be interrupted too, before a watchdog fires.
                transport.enter_raw_repl(False, timeout_overall=_HANDSHAKE_SECONDS)
            # Without a limit, a board that has lost power is waited for for ever.
            self._serial(SILENCE_SECONDS)
            transport.exec(watchdog_code)

    def _leave(self, restart: bool, hard_reset: bool, finished: bool) -> None:
        """After a failure the board may be inside a command, or gone: wait for nothing."""
        serial = self.transport.serial
        if not finished:
            serial.write(b"\x03")
        self.transport.exit_raw_repl()
        if restart:
            keys, echo = _HARD_RESET if hard_reset else _SOFT_RESET
            if finished:
                self._expect(b">>> ", SILENCE_SECONDS)
            serial.write(keys)
            if finished:
                self._expect(echo, _HANDSHAKE_SECONDS)

    def _expect(self, ending: bytes, seconds: float) -> bool:
        self._serial(_POLL_SECONDS)
        data = self.transport.read_until(1, ending, seconds, timeout_overall=seconds)
        return bool(data.endswith(ending))

    def _serial(self, timeout_seconds: float) -> Any:
        serial = self.transport.serial
        if serial.timeout != timeout_seconds:  # Setting it configures the port anew.
            serial.timeout = timeout_seconds
        return serial


@contextlib.contextmanager
def _feeding(link: BoardLink) -> Iterator[None]:
    """Feeds the board's watchdog while the laptop is busy with something else."""

    def feed(done: threading.Event) -> None:
        # If the board has gone, the next real command says so.
        with contextlib.suppress(TransportError, OSError):
            while not done.wait(_FEED_SECONDS):
                link.feed_if_idle()

    with in_background(feed):
        yield


def _describe(port: str, error: TransportExecError) -> str:
    reason = (error.error_output.strip().splitlines() or ["an error"])[-1]
    if reason.startswith(("OSError: 28", "OSError: [Errno 28]")):
        return f"the filesystem of the board on {port} is full. Delete some files."
    return f"the board on {port} reported {reason}"


def _why_unopened(port: str) -> str:
    if os.name == "nt":
        if re.fullmatch(r"COM\d+", port.upper()) and not ports.exists(port):
            return f"there is no port named {port}"
    elif "://" not in port:
        if not os.path.exists(port):
            return f"there is no port named {port}"
        if not os.access(port, os.R_OK | os.W_OK):
            return f"you may not use {port}. Join its group, often dialout or uucp."
        if os.path.isfile(port) or os.path.isdir(port):
            return f"{port} is not a serial port"
    return f"cannot open {port}. Is another program using it?"
