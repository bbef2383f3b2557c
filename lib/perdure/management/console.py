"""Keeps what the board prints, for `perdure logs`: the start of the boot, and the latest.

Not every port has `os.dupterm`, and an ESP32 has one slot, so this replaces `print`.
"""

import builtins
import io
import sys

from perdure.device.crashes import redacted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_builtins: "Any" = builtins
_io: "Any" = io
_sys: "Any" = sys

_FIRST_BYTES = 512
_LATEST_BYTES = 1536

_console: "Console | None" = None


def record_console(secrets: "tuple[str, ...]") -> "Console":
    """The one console, which hides `secrets` from now on."""
    global _console
    _console = _console or Console()
    _console.secrets = secrets
    return _console


class Console:
    secrets: "tuple[str, ...]" = ()
    # How many bytes have been printed.
    printed = 0

    def __init__(self) -> None:
        self._kept = bytearray(_FIRST_BYTES + _LATEST_BYTES)
        self._real_print = _builtins.print
        _builtins.print = self._print

    def text_from(self, position: int, size: int) -> "tuple[int, bytes]":
        """Where the next bytes that are still kept begin, and up to `size` of them."""
        if position >= _FIRST_BYTES:
            position = max(position, self.printed - _LATEST_BYTES)
        at = _index_of(position)
        end = _FIRST_BYTES if at < _FIRST_BYTES else len(self._kept)
        size = max(0, min(size, end - at, self.printed - position))
        return position, bytes(memoryview(self._kept)[at : at + size])

    def _print(self, *values: object, **options: "Any") -> None:
        self._real_print(*values, **options)
        try:
            if options.get("file") in (None, _sys.stdout, _sys.stderr):
                stream = options["file"] = _io.StringIO()
                self._real_print(*values, **options)
                data = redacted(stream.getvalue(), self.secrets).encode()
                while data:
                    at = _index_of(self.printed)
                    size = min(len(data), len(self._kept) - at)
                    self._kept[at : at + size] = data[:size]
                    self.printed += size
                    data = data[size:]
        except (MemoryError, RuntimeError):
            pass  # A full heap or stack costs the line, and not the app.


def _index_of(position: int) -> int:
    if position < _FIRST_BYTES:
        return position
    return _FIRST_BYTES + (position - _FIRST_BYTES) % _LATEST_BYTES
