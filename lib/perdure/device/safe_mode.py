"""Watches over `boot()`, counts failed boots, and holds back an app that keeps failing.

The count is in a file that exists only after a watchdog reset, so a sound boot, a
power cut and a deep sleep write nothing.
"""

import os
import time

from perdure.device.reset_timer import reset_timer

FILE_NAME = "perdure-failed-boots"
_FAILED_BOOTS = 3
_HOLD_MINUTES = 10
# Making the largest journal erases 999 blocks, and each may take 400 ms.
_BOOT_MS = 600_000
_RETRY_MS = 60_000


def begin_boot(state_folder: str) -> "str | None":
    """Returns once the app may start, with the path of the count if there is one."""
    path = _settle_last_boot(state_folder)
    reset_timer().start(_BOOT_MS)
    return path


def boot_failed(error: BaseException, secrets: "tuple[str, ...]") -> None:
    timer = reset_timer()
    if not (timer.machine and timer.timeout_ms):
        return
    if isinstance(error, KeyboardInterrupt):
        timer.pause()
    elif isinstance(error, Exception):
        timer.start(_RETRY_MS)
        try:
            from perdure.device.crashes import CrashLog
            from perdure.device.placement import folders
            from perdure.device.tracebacks import traceback_of

            traceback = traceback_of(error, secrets)
            CrashLog(folders()[1]).add("boot() failed", traceback, None, 0)
        except Exception as another:  # It must not take the place of the first.
            print("perdure: the crash log cannot be written: %r" % another)


def _settle_last_boot(state_folder: str) -> "str | None":
    timer, path = reset_timer(), state_folder + FILE_NAME
    culprit = None if timer.cause_was_read else timer.culprit()
    timer.cause_was_read = True
    if culprit is None:
        _forget(path)
        return None
    earlier = _read_count(path)
    what = "the watchdog reset the board" + (culprit and " in a handler of " + culprit)
    print("perdure:", what)
    is_safe_mode = earlier + 1 >= _FAILED_BOOTS
    try:
        from perdure.device.crashes import CrashLog

        if earlier < _FAILED_BOOTS:
            with open(path, "w") as file:
                file.write(str(earlier + 1))
        log = CrashLog(state_folder)
        log.add_now(what)
        if is_safe_mode:
            log.add_now("safe mode, after %d failed boots" % _FAILED_BOOTS)
    except OSError as error:
        print("perdure: the crash log cannot be written: %r" % error)
    if is_safe_mode:
        _hold(path)
    return path


def _hold(path: str) -> None:
    # Not for ever: in a field nobody comes, and the cause may pass.
    try:
        for minutes in range(_HOLD_MINUTES, 0, -1):
            print(
                "perdure: safe mode, after %d failed boots. Ctrl-C gives the REPL, and "
                "`perdure inspect` shows the crashes. The app starts in %d min."
                % (_FAILED_BOOTS, minutes)
            )
            time.sleep(60)
    except KeyboardInterrupt:
        _forget(path)
        raise


def _read_count(path: str) -> int:
    try:
        with open(path, "rb") as file:
            return int(file.read(1).decode())
    except (OSError, ValueError):
        return 0


def _forget(path: str) -> None:
    try:
        os.remove(path)
    except OSError:
        pass
