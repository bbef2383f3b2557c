"""Keeps the lines that a board printed until somebody reads them."""

import threading
from collections import deque

MAX_LINES = 10_000
MAX_LINE_BYTES = 4096


class Transcript:
    """Beyond MAX_LINES the oldest go; a line beyond MAX_LINE_BYTES is split."""

    def __init__(self) -> None:
        self._lines: deque[str] = deque(maxlen=MAX_LINES)
        self._unfinished = b""
        self._changed = threading.Condition()

    def add(self, data: bytes) -> None:
        with self._changed:
            *lines, rest = (self._unfinished + data).split(b"\n")
            whole = len(rest) - len(rest) % MAX_LINE_BYTES
            if whole:
                lines.append(rest[:whole])
            self._unfinished = rest[whole:]
            for line in lines:
                for start in range(0, len(line) or 1, MAX_LINE_BYTES):
                    piece = line[start : start + MAX_LINE_BYTES]
                    self._lines.append(piece.decode(errors="replace").rstrip("\r"))
            self._changed.notify_all()

    def drop_unfinished_line(self) -> None:
        """A line cut short could pass for another: "litres 12" for "litres 120"."""
        with self._changed:
            self._unfinished = b""

    def read_line(self, timeout_s: float) -> str | None:
        with self._changed:
            if self._changed.wait_for(lambda: self._lines, timeout_s):
                return self._lines.popleft()
            return None
