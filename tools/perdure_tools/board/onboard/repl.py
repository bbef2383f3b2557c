"""A board's two prompts: the raw REPL that mpremote speaks, and the friendly one.

MicroPython 1.25's unix port has no raw REPL, and CPython has neither.
"""

import gc
import os
import sys

from . import clock, wire
from .hardware import halt
from .wire import write

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CTRL_A, _CTRL_B, _CTRL_D, _CTRL_E = 1, 2, 4, 5
_BACKSPACES = (8, 127)
_ENTER, _ESCAPE = 13, 27
_RESERVE_BYTES = 4096


class Repl:
    def __init__(self, port: "Any", raw: bool) -> None:
        self._port = port
        self._raw = raw
        self._greeted = False
        self._scope = __import__("__main__").__dict__
        self._stdin: "Any" = sys.stdin.buffer
        self._byte = bytearray(1)
        # A board's REPL is C and needs no heap. This one does, even when it is full.
        self._reserve: "bytearray | None" = bytearray(_RESERVE_BYTES)

    def run_script(self, path: str) -> bool:
        """Runs a file if the board has it. False if it raised."""
        if path not in os.listdir():
            return True
        gc.collect()
        try:
            self._port.run_file(path, self._scope)
        except BaseException as error:
            write(self._describe(error))
            return isinstance(error, SystemExit)
        return True

    def serve(self) -> None:
        """Takes commands until Ctrl-C, after which it may be called again."""
        while True:
            if not self._greeted:
                self._greet()
            if self._raw:
                self._serve_raw_command()
            else:
                self._serve_statement()

    def _greet(self) -> None:
        self._greeted = True
        if self._raw:
            wire.report(wire.RAW_REPL)
            write(b"raw REPL; CTRL-B to exit\n>")
        else:
            write(self._port.BANNER.encode() + b" on the Perdure virtual board\n")

    def _switch(self, raw: bool) -> None:
        write(b"\n")
        if not raw:
            wire.report(wire.FRIENDLY_REPL)
        self._raw = raw
        self._greeted = False

    def _read(self) -> int:
        try:
            clock.at_prompt = True
            if clock.until_ms:
                clock.wiring.serve()
            self._port.wait_for_input()
            if not self._stdin.readinto(self._byte):
                self._port.die()
        finally:
            clock.at_prompt = False
        return self._byte[0]

    def _describe(self, error: BaseException) -> bytes:
        if isinstance(error, SystemExit):
            return b""
        if isinstance(error, MemoryError):
            self._reserve = None
        text: str = self._port.format_error(error)
        return text.encode()

    def _execute(self, source: bytearray, mode: str) -> bytes:
        """Returns the traceback, if any."""
        try:
            exec(compile(bytes(source).decode(), "<stdin>", mode), self._scope)
            return b""
        except BaseException as error:
            return self._describe(error)
        finally:
            wire.report(wire.CTRL_C_INTERRUPTS)

    def _soft_reset(self) -> None:
        self._scope.clear()
        gc.collect()  # closes the files left open, as a board's soft reset does
        halt(wire.SOFT_RESET)

    def _serve_raw_command(self) -> None:
        source = bytearray()
        while True:
            byte = self._read()
            if byte == _CTRL_A and source == b"\x05A":
                source = self._receive_raw_paste()
                break
            if byte in (_CTRL_A, _CTRL_B):
                return self._switch(byte == _CTRL_A)
            if byte == _CTRL_D:
                write(b"OK")
                if not source:
                    write(b"\n")
                    self._soft_reset()
                break
            source.append(byte)
        failure = self._execute(source, "exec")
        write(b"\x04" + failure + b"\x04>")

    def _receive_raw_paste(self) -> bytearray:
        window = self._port.PASTE_WINDOW
        write(b"R\x01" + window.to_bytes(2, "little") + b"\x01")
        source = bytearray()
        # Nothing follows the Ctrl-D until it is acknowledged.
        while True:
            piece = self._port.read_some(window - len(source) % window)
            if not piece:
                self._port.die()
            if piece[-1] == _CTRL_D:
                source.extend(piece[:-1])
                break
            source.extend(piece)
            if len(source) % window == 0:
                write(b"\x01")
        write(b"\x04")
        return source

    def _serve_statement(self) -> None:
        try:
            source, mode = self._read_statement()
        except KeyboardInterrupt:
            write(b"\n")
            return
        if source.strip():
            write(self._execute(source, mode))

    def _read_statement(self) -> "tuple[bytearray, str]":
        write(b">>> ")
        source = bytearray()
        while True:
            line, key = self._read_line(at_start=not source)
            if key == _CTRL_E:
                return self._read_paste(), "exec"
            if key in (_CTRL_A, _CTRL_B):
                self._switch(key == _CTRL_A)
                return line, "single"
            write(b"\n")
            if key == _CTRL_D:
                self._soft_reset()
            source.extend(line + b"\n")
            if not line or not _continues(bytes(source)):
                return source, "single"
            write(b"... ")

    def _read_line(self, at_start: bool) -> "tuple[bytearray, int]":
        line = bytearray()
        while True:
            key = self._read()
            if key == _ENTER or (at_start and not line and _CTRL_A <= key <= _CTRL_E):
                return line, key
            if key == _ESCAPE:  # arrows and the like, which edit nothing here
                self._read()
                while self._read() < ord("@"):
                    pass
            elif key in _BACKSPACES:
                if line:
                    end = len(line) - 1
                    while end and line[end] & 0xC0 == 0x80:  # the rest of a character
                        end -= 1
                    line = line[:end]
                    write(b"\b \b")
            elif key >= ord(" ") or key == ord("\t"):
                line.append(key)
                write(bytes(self._byte))

    def _read_paste(self) -> bytearray:
        write(b"\npaste mode; Ctrl-C to cancel, Ctrl-D to finish\n=== ")
        source = bytearray()
        while (byte := self._read()) != _CTRL_D:
            source.append(byte)
            write(b"\n=== " if byte == _ENTER else bytes(self._byte))
        write(b"\n")
        return source


def _continues(source: bytes) -> bool:
    """Whether a statement needs more lines. An empty line ends any statement."""
    if source.startswith(b"@") or source.split(b"\n")[0].rstrip().endswith(b":"):
        return True
    try:
        compile(source, "<stdin>", "exec")
        return False
    except (SyntaxError, ValueError):
        opened = sum(source.count(c) for c in (b"(", b"[", b"{"))
        closed = sum(source.count(c) for c in (b")", b"]", b"}"))
        quotes = source.count(b'"""') + source.count(b"'''")
        return opened > closed or quotes % 2 == 1 or source.endswith(b"\\\n")
