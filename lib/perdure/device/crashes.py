"""The last crashes, kept in a file for `perdure inspect`. See docs/device.md."""

import json
import os
from binascii import crc32

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FILE_NAME = "perdure-crashes.jsonl"
_VERSION = 1
_MAX_CRASHES = 8
_MAX_LINE_BYTES = 1536
_BURST = 4
_HOUR_MS = 3_600_000
_FIELDS = ("what", str), ("traceback", str), ("count", int)


def parse(data: bytes) -> "tuple[list[dict[str, Any]], int]":
    """The crashes in a file, oldest first, and how many lines were not understood."""
    found = [_parse_line(line) for line in data.split(b"\n") if line.strip()]
    return [crash for crash in found if crash], found.count(None)


class CrashLog:
    """Writes four times at once, and then once an hour.

    A crash that the file has already waits for the hour. Otherwise an app that wakes,
    fails and sleeps again would write at every boot.
    """

    def __init__(self, folder: str) -> None:
        self._path = folder + FILE_NAME
        self._writes_left = _BURST
        self._hours = 0
        # By place: how often it has happened since it was written, and in which hour.
        self._repeats: dict[int, list[int]] = {}

    def add(
        self, what: str, traceback: str, time_ms: "int | None", uptime_ms: int
    ) -> None:
        hours = uptime_ms // _HOUR_MS
        self._writes_left = min(_BURST, self._writes_left + hours - self._hours)
        self._hours = hours
        crash = _fitted(what, traceback, time_ms, uptime_ms)
        place = _place(crash)
        repeats = self._repeats.get(place)
        if repeats is None:
            if not self._writes_left:
                return
            if len(self._repeats) == _MAX_CRASHES:
                self._repeats.popitem()
            known = any(_place(_parse_line(line)) == place for line in self._lines())
            repeats = self._repeats[place] = [0, 0 if known else -1]
        if self._writes_left and hours > repeats[1]:
            self._writes_left -= 1
            crash["count"] += repeats[0]
            self._write(crash)
            repeats[:] = [0, hours]
        else:
            repeats[0] += 1

    def add_now(
        self, what: str, time_ms: "int | None" = None, uptime_ms: "int | None" = None
    ) -> None:
        """For the watchdog, whose resets safe mode keeps few."""
        self._write(_fitted(what, "", time_ms, uptime_ms))

    def _write(self, crash: "dict[str, Any]") -> None:
        # A line at a time, since the heap may be all but full.
        place = _place(crash)
        kept: list[int] = []
        for number, line in enumerate(self._lines()):
            earlier = _parse_line(line)
            if earlier and _place(earlier) == place:
                crash["count"] = min(crash["count"] + earlier["count"], 999_999_999)
            elif line.endswith(b"\n") and line.strip():
                kept = kept[2 - _MAX_CRASHES :] + [number]
        with open(self._path + ".new", "wb") as file:
            for number, line in enumerate(self._lines()):
                if number in kept:
                    file.write(line)
            file.write(json.dumps(crash).encode() + b"\n")
        getattr(os, "replace", os.rename)(self._path + ".new", self._path)

    def _lines(self) -> "Any":
        try:
            file = open(self._path, "rb")
        except OSError:
            return
        with file:
            while line := file.readline(_MAX_LINE_BYTES):
                yield line


def _fitted(
    what: str, traceback: str, time_ms: "int | None", uptime_ms: "int | None"
) -> "dict[str, Any]":
    lines = [line[:200] for line in traceback.rstrip().split("\n")]
    crash = {
        "version": _VERSION,
        "what": what[:100],
        "count": 1,
        "time_ms": time_ms,
        "uptime_ms": uptime_ms,
    }
    # The innermost frames and the error come last, and say the most.
    del lines[:-24]
    while True:
        crash["traceback"] = "\n".join(lines)
        if len(json.dumps(crash).encode()) < _MAX_LINE_BYTES - 16:
            return crash
        if len(lines) > 1:
            del lines[0]
        else:
            lines[0] = lines[0][: len(lines[0]) // 2]


def _place(crash: "dict[str, Any] | None") -> int:
    """The same for two crashes at one line, whatever their errors say."""
    if crash is None:
        return -1
    lines = crash["traceback"].split("\n")
    frames = [line for line in lines if line.startswith('  File "')]
    # `what` is the last resort: unnamed actors and events get new numbers in it.
    return int(crc32(("".join(frames[-3:]) or crash["what"]).encode()))


def _parse_line(line: bytes) -> "dict[str, Any] | None":
    try:
        crash: dict[str, Any] = json.loads(line.decode())
        if (
            crash["version"] == _VERSION
            and all(type(crash[key]) is kind for key, kind in _FIELDS)
            and all(
                crash[key] is None or type(crash[key]) is int
                for key in ("time_ms", "uptime_ms")
            )
        ):
            return crash
    except (ValueError, TypeError, KeyError, RuntimeError):
        pass
    return None
