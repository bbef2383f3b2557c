"""The crash log, a file for `perdure inspect`, and the toolbox that writes to it.

See docs/device.md#crashes.
"""

import io
import json
import os
import sys
from binascii import crc32

from perdure._lazy import with_gc_threshold
from perdure.device.clock import timestamp_ms
from perdure.toolbox import MICROPYTHON, Toolbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

    from perdure.actor.system import ActorSystem

_io: "Any" = io
_sys: "Any" = sys

FILE_NAME = "perdure-crashes.jsonl"
# An empty folder, which exists while the heap has long been full. Making one needs a few
# bytes of heap, whereas writing a file needs kilobytes.
_FULL_HEAP_MARK = "perdure-heap-full"
_VERSION = 1
_MAX_CRASHES = 8
_MAX_LINE_BYTES = 1536
_MAX_WRITES_AT_ONCE = 4
_RETRY_MS = 1000
_HOUR_MS = 3_600_000
_DAY_MS = 86_400_000
_FIELDS = ("what", str), ("traceback", str), ("count", int)


def parse(data: bytes) -> "tuple[list[dict[str, Any]], int]":
    """The crashes in a file, oldest first, and how many lines were not understood."""
    found = [_parse_line(line) for line in data.split(b"\n") if line.strip()]
    return [crash for crash in found if crash], found.count(None)


class DeviceToolbox(Toolbox):
    """A booted system's toolbox. Its log hides secrets, and records each error."""

    system: "ActorSystem"
    # The trial of an update, which hears of each error.
    on_error: "Any" = None
    _is_retry_due = False

    def __init__(self, state_folder: str, secrets: "tuple[str, ...]") -> None:
        super().__init__()
        self.crash_log = CrashLog(state_folder)
        self._secrets = secrets

    def redact(self, text: str) -> str:
        return redacted(text, self._secrets)

    def log(self, text: str, error: "BaseException | None" = None) -> None:
        text = self.redact(text)
        if error is None:
            super().log(text)
            return
        if self.on_error:
            self.on_error(text, error)
        try:
            # Management records only what goes through `print`.
            if self._secrets or self.system.management:
                super().log(text + "\n" + traceback_of(error, self._secrets))
            else:
                super().log(text, error)
        finally:
            if not self.record_crash(text, error) and not self._is_retry_due:
                # By then the actor has been restarted, and its heap and stack are free.
                self.system.scheduler.after(_RETRY_MS, self._retry, (text, error))
                self._is_retry_due = True

    def record_crash(self, what: str, error: BaseException) -> bool:
        """Add to the crash log. False if there was no heap or stack to do so."""
        try:
            traceback = traceback_of(error, self._secrets)
            self.crash_log.add(
                what, traceback, timestamp_ms(self.system), self.now_ms()
            )
        except (MemoryError, RuntimeError):  # A stack overflow is a RuntimeError.
            return False
        except Exception as another:
            super().log("the crash log cannot be written: %r" % another)
        return True

    def _retry(self, crash: "tuple[str, BaseException]") -> None:
        self._is_retry_due = False
        # To open a file takes over 1 KiB in one piece, which a used heap may lack.
        self.system.shortage.spend_reserve()
        if not with_gc_threshold(self.record_crash, *crash):
            super().log("the crash log cannot be written: the heap is full")


def traceback_of(error: BaseException, secrets: "tuple[str, ...]") -> str:
    """The traceback as text, with *** in place of each secret."""
    stream = _io.StringIO()
    if MICROPYTHON:
        _sys.print_exception(error, stream)
    else:
        import traceback  # type: ignore[import-not-found,unused-ignore]

        traceback.print_exception(error, file=stream)
    return redacted(stream.getvalue().rstrip(), secrets)


def redacted(text: str, secrets: "tuple[str, ...]") -> str:
    for secret in secrets:
        # An error may show its bytes or its repr, which are the longer forms.
        for form in repr(secret.encode())[2:-1], repr(secret)[1:-1], secret:
            text = text.replace(form, "***")
    return text


class CrashLog:
    """The crash file. To limit wear, writes come in a burst of four, then one an hour.

    A crash that is in the file already is written again only after an hour of uptime, or
    a day by the clock. Otherwise an app that wakes, fails and sleeps again would write at
    every boot.
    """

    # The last crash since the boot, or else in the file once that has been read.
    _summary = ""

    def __init__(self, folder: str) -> None:
        self.file_path = folder + FILE_NAME
        self.full_heap_mark = folder + _FULL_HEAP_MARK
        self._writes_left = _MAX_WRITES_AT_ONCE
        self._hours = 0
        # By fingerprint: the repeats since it was last written, and the hour of that.
        self._repeats: dict[int, tuple[int, int]] = {}

    def add(
        self,
        what: str,
        traceback: str,
        time_ms: "int | None" = None,
        uptime_ms: "int | None" = None,
    ) -> None:
        hours = (uptime_ms or 0) // _HOUR_MS
        self._writes_left = min(
            _MAX_WRITES_AT_ONCE, self._writes_left + hours - self._hours
        )
        self._hours = hours
        crash = _new_crash(what, traceback, time_ms, uptime_ms)
        self._summary = _summary_of(crash)
        fingerprint = _fingerprint(crash)
        if fingerprint not in self._repeats:
            if not self._writes_left:
                return
            if len(self._repeats) == _MAX_CRASHES:
                self._repeats.popitem()
            self._repeats[fingerprint] = 0, -1
            for earlier in map(_parse_line, self._lines()):
                if earlier and _fingerprint(earlier) == fingerprint:
                    if (time_ms or 0) - (earlier["time_ms"] or 0) < _DAY_MS:
                        self._repeats[fingerprint] = 0, 0
        repeats, written_in_hour = self._repeats[fingerprint]
        if self._writes_left and hours > written_in_hour:
            self._writes_left -= 1
            crash["count"] += repeats
            after_write = 0, hours
            self._write(crash)
            self._repeats[fingerprint] = after_write
        else:
            self._repeats[fingerprint] = repeats + 1, written_in_hour

    def add_now(
        self, what: str, time_ms: "int | None" = None, uptime_ms: "int | None" = None
    ) -> None:
        """Write with no limit on the rate. Safe mode limits the watchdog's resets."""
        self._write(_new_crash(what, "", time_ms, uptime_ms))

    def last_crash(self) -> str:
        """What failed, and the class of its error, whose text may quote the app's data."""
        if not self._summary:
            last = None
            for line in self._lines():
                last = _parse_line(line) or last
            self._summary = _summary_of(last) if last else "none"
        return self._summary

    def _write(self, crash: "dict[str, Any]") -> None:
        # A line at a time, since the heap may be all but full.
        fingerprint = _fingerprint(crash)
        kept: list[int] = []
        for number, line in enumerate(self._lines()):
            earlier = _parse_line(line)
            if earlier and _fingerprint(earlier) == fingerprint:
                crash["count"] = min(crash["count"] + earlier["count"], 999_999_999)
            elif line.endswith(b"\n") and line.strip():
                kept = kept[2 - _MAX_CRASHES :] + [number]
        with open(self.file_path + ".new", "wb") as file:
            for number, line in enumerate(self._lines()):
                if number in kept:
                    file.write(line)
            file.write(json.dumps(crash).encode() + b"\n")
        getattr(os, "replace", os.rename)(self.file_path + ".new", self.file_path)

    def _lines(self) -> "Iterator[bytes]":
        try:
            file = open(self.file_path, "rb")
        except OSError:
            return
        with file:
            while line := file.readline(_MAX_LINE_BYTES):
                yield line


def _new_crash(
    what: str, traceback: str, time_ms: "int | None", uptime_ms: "int | None"
) -> "dict[str, Any]":
    """Its traceback is shortened until the crash fits one line of the file."""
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


def _summary_of(crash: "dict[str, Any]") -> str:
    # The error's line is the first without an indent after the last frame.
    lines = crash["traceback"].split('  File "')[-1].split("\n")[1:]
    errors = [line.split(":")[0] for line in lines if line[:1] != " "]
    return ": ".join([crash["what"]] + errors[:1])


def _fingerprint(crash: "dict[str, Any] | None") -> int:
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
