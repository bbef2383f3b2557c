"""Runs the watchdog during `boot()`, and delays an app that it has reset three times.

The count is in a file that exists only after a watchdog reset, so a normal boot, a power
cut and a deep sleep write nothing.
"""

import os
import time

from perdure.device.crashes import CrashLog, traceback_of
from perdure.device.reset_timer import reset_timer
from perdure.device.storage import state_folder

FILE_NAME = "perdure-failed-boots"
_FAILED_BOOTS = 3
_HOLD_MINUTES = 10
# If a laptop asked for it and has gone, or main.py failed for a cause that may pass.
_SHORT_HOLD_MS = 60_000
# Making the largest journal erases 999 blocks, and each may take 400 ms.
_BOOT_MS = 600_000
_RETRY_MS = 60_000


def begin_boot() -> "str | None":
    """Returns once the app may start, with the path of the failed boots' file, if any."""
    path = _count_last_reset(state_folder())
    if path and _read_count(path) >= _FAILED_BOOTS:
        _wait_in_safe_mode(path)
    reset_timer().start(_BOOT_MS)
    return path


def begin_managed_boot(root: str) -> "tuple[str | None, int]":
    """The same, but the caller waits, online. Also gives for how long, which is mostly 0."""
    from perdure.device.restart import SAFE_MODE_MARK

    path = _count_last_reset(state_folder())
    is_requested = _remove_mark(root + SAFE_MODE_MARK)
    hold_ms = _SHORT_HOLD_MS * (is_requested or reset_timer().main_has_failed)
    if path and _read_count(path) >= _FAILED_BOOTS:
        # However safe mode ends, the app then has its three tries again.
        _remove_count(path)
        hold_ms = _HOLD_MINUTES * 60_000
    if hold_ms:
        print("perdure: safe mode, online. The app starts in %d s." % (hold_ms // 1000))
    reset_timer().start(_BOOT_MS)
    return path, hold_ms


def boot_failed(error: BaseException, secrets: "tuple[str, ...]") -> None:
    """Record the error, and have the watchdog try again in a minute."""
    timer = reset_timer()
    if not (timer.machine and timer.timeout_ms):
        return
    if isinstance(error, KeyboardInterrupt):
        timer.pause()
    elif isinstance(error, Exception):
        timer.start(_RETRY_MS)
        try:
            traceback = traceback_of(error, secrets)
            CrashLog(state_folder()).add("boot() failed", traceback)
        except Exception as another:  # The caller must see the first error.
            print("perdure: the crash log cannot be written: %r" % another)


def _count_last_reset(folder: str) -> "str | None":
    timer, path = reset_timer(), folder + FILE_NAME
    culprit = None if timer.cause_was_read else timer.culprit()
    timer.cause_was_read = True
    log = CrashLog(folder)
    was_heap_full = _remove_mark(log.full_heap_mark)
    if culprit is None:
        _remove_count(path)
        return None
    earlier = _read_count(path)
    what = "the watchdog reset the board" + (culprit and " in a handler of " + culprit)
    if was_heap_full:
        what += ", while the heap was full"
    print("perdure:", what)
    is_safe_mode = earlier + 1 >= _FAILED_BOOTS
    try:
        if earlier < _FAILED_BOOTS:
            with open(path, "w") as file:
                file.write(str(earlier + 1))
        log.add_now(what)
        if is_safe_mode:
            log.add_now("safe mode, after %d failed boots" % _FAILED_BOOTS)
    except OSError as error:
        print("perdure: the crash log cannot be written: %r" % error)
    return path


def _wait_in_safe_mode(path: str) -> None:
    # The wait ends, since an unattended board must retry and the cause may be transient.
    try:
        for minutes in range(_HOLD_MINUTES, 0, -1):
            print(
                "perdure: safe mode, after %d failed boots. Ctrl-C gives the REPL, and "
                "`perdure inspect` shows the crashes. The app starts in %d min."
                % (_FAILED_BOOTS, minutes)
            )
            time.sleep(60)
    except KeyboardInterrupt:
        _remove_count(path)
        raise


def _read_count(path: str) -> int:
    try:
        with open(path, "rb") as file:
            return int(file.read(1).decode())
    except (OSError, ValueError):
        return 0


def _remove_mark(path: str) -> bool:
    try:
        os.rmdir(path)
    except OSError:
        return False
    return True


def _remove_count(path: str) -> None:
    try:
        os.remove(path)
    except OSError:
        pass
