"""Bounds the child's real time, memory and files, whatever the app does."""

import contextlib
import struct
import sys
import threading
import time
from collections.abc import Callable

MAX_SECONDS = 120
MAX_MEMORY_BYTES = 1 << 30
MAX_FILE_BYTES = 128 << 20
# Without progress. Processor time comes first, since a busy laptop does not change it.
_STALL_CPU_SECONDS = 2
_STALL_SECONDS = 20


class Watchdog:
    """Calls `on_stall` from a thread of its own. `feed` tells it of progress."""

    def __init__(self, on_stall: Callable[[], object]) -> None:
        self._on_stall = on_stall
        self._is_fed = False
        # Taken now, before the virtual clock replaces them.
        self._sleep, self._monotonic = time.sleep, time.monotonic
        threading.Thread(target=self._watch, daemon=True).start()

    def feed(self) -> None:
        self._is_fed = True

    def _watch(self) -> None:
        began = fed = self._monotonic()
        fed_cpu = time.process_time()
        while True:
            self._sleep(0.1)
            now, cpu = self._monotonic(), time.process_time()
            if self._is_fed:
                self._is_fed, fed, fed_cpu = False, now, cpu
            is_stalled = (
                cpu - fed_cpu > _STALL_CPU_SECONDS or now - fed > _STALL_SECONDS
            )
            if is_stalled or now - began > MAX_SECONDS:
                self._on_stall()


def limit_resources() -> None:
    if sys.platform == "win32":
        import ctypes

        kernel = ctypes.WinDLL("kernel32")
        kernel.CreateJobObjectW.restype = ctypes.c_void_p
        job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        # JOBOBJECT_EXTENDED_LIMIT_INFORMATION, with JOB_OBJECT_LIMIT_PROCESS_MEMORY.
        fields = (0, 0, 0x100, *[0] * 12, MAX_MEMORY_BYTES, 0, 0, 0)
        limits = struct.pack("qqINNINII6Q4N", *fields)
        kernel.SetInformationJobObject(job, 9, limits, len(limits))
        kernel.AssignProcessToJobObject(job, ctypes.c_void_p(-1))  # This process.
    else:
        import resource

        for kind, most in (
            (resource.RLIMIT_AS, MAX_MEMORY_BYTES),
            (resource.RLIMIT_FSIZE, MAX_FILE_BYTES),
            (resource.RLIMIT_CPU, MAX_SECONDS),  # For a call that starves the watchdog.
            (resource.RLIMIT_CORE, 0),
        ):
            # The limit may be lower already, and macOS has none on memory.
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(kind, (most, most))
