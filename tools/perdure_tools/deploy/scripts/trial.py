"""Board code that keeps the old files during a switch, tries the new, and can go back.

`begin_trial`, `guard_trial` and `roll_back` are boot.py in turn. The last is there from
before any new code runs until that has proved itself, so any reset meanwhile goes back.
Only the functions and the class are sent.
"""

import os
import sys
from typing import Any

from perdure_tools.deploy.scripts.switching import (
    boot_again,
    finish,
    kind,
    listed,
    put_boot,
    remove_listed,
)

# The script's frame gives these; see switching.py.
root: str
staging: str
is_attended: bool
machine: Any


def begin_trial() -> None:
    try:
        # Once the list has its new name, a file in one of those places is a new one.
        if kind(staging + "/going"):
            for number, path in enumerate(listed("going")):
                if kind(root + path):
                    os.rename(root + path, "%s/old-%d" % (staging, number))
            os.rename(staging + "/going", staging + "/gone")
        finish()
    except OSError as error:
        note_reason("the files could not be switched: %r" % error)
        put_boot("roll-back")
        boot_again()


def guard_trial(limit_ms: int, ignores_errors: bool) -> None:
    put_boot("roll-back")
    if is_attended:
        return
    guard = Guard(limit_ms, ignores_errors)
    sys.modules["_perdure_trial"] = guard  # type: ignore[assignment]
    try:
        if kind(staging + "/new-boot"):
            with open(staging + "/new-boot", "rb") as file:
                code = compile(file.read(), "boot.py", "exec")
            exec(code, globals())
    except Exception as error:
        guard.fail_trial(error)
    # The firmware runs the main.py of the working folder. That one runs the app's.
    os.chdir(staging)


class Guard:
    """The library and the staged main.py find it in `sys.modules`, during the trial."""

    is_on_trial = True

    def __init__(self, limit_ms: int, ignores_errors: bool) -> None:
        self.ignores_errors = ignores_errors
        self.clock = __import__("time")
        self.end = self.clock.ticks_add(self.clock.ticks_ms(), limit_ms)
        # The timer ends a hang in Python, and the watchdog one in C. An RP2's counts
        # only to 8.3 s, so the timer feeds it. `boot()` takes the watchdog over.
        self.wind = machine.WDT(timeout=8388).feed if sys.platform == "rp2" else int
        if sys.platform in ("esp32", "virtual"):
            machine.WDT(timeout=limit_ms + 5000)
        for number in -1, 3, 2, 1, 0:  # As in the library's device/ticker.py.
            try:
                self.timer = machine.Timer(number)
                self.timer.init(period=1000, callback=self.tick)
                return
            except ValueError:
                pass

    def trial_left_ms(self) -> Any:
        return self.clock.ticks_diff(self.end, self.clock.ticks_ms())

    def tick(self, timer: Any) -> None:
        """It may interrupt the filesystem, so it must not use that."""
        if not self.is_on_trial:
            timer.deinit()
        elif self.trial_left_ms() < 0:
            machine.reset()
        else:
            self.wind()

    def keep_update(self) -> None:
        # First, so that the timer cannot reset a board that is clearing up.
        self.is_on_trial = False
        try:
            put_boot("new-boot")
        except Exception:
            self.is_on_trial = True
            raise
        del sys.modules["_perdure_trial"]  # The app gets the heap of this script.
        try:
            if kind(root + "perdure-rollback.txt"):
                os.remove(root + "perdure-rollback.txt")
            remove_folder(staging)
        except (OSError, MemoryError):
            pass  # The next update clears up.

    def note_trial_failure(self, reason: str) -> None:
        note_reason(reason)

    def fail_trial(self, error: Any) -> None:
        """`error` is an exception or a text. Returns only if the trial is over."""
        if self.is_on_trial:
            try:
                note_reason(error)
            finally:
                machine.reset()


def note_reason(reason: Any) -> None:
    """The first reason stays."""
    try:
        if not kind(staging + "/reason"):
            with open(staging + "/reason", "w") as file:
                if isinstance(reason, str):
                    file.write(reason)
                elif hasattr(sys, "print_exception"):
                    sys.print_exception(reason, file)
                else:
                    __import__("traceback").print_exception(reason, file=file)
    except (OSError, MemoryError):
        pass


def roll_back(heading: str) -> None:
    os.chdir(root)
    if guard := sys.modules.get("_perdure_trial"):
        guard.is_on_trial = False  # type: ignore[attr-defined]
    remove_listed("added")
    for number, path in enumerate(
        listed("gone" if kind(staging + "/gone") else "going")
    ):
        if kind(old := "%s/old-%d" % (staging, number)):
            at = 0
            while (at := path.find("/", at + 1)) > 0:
                if not kind(root + path[:at]):
                    os.mkdir(root + path[:at])
            os.rename(old, root + path)
    cause = machine.reset_cause()
    try:
        reason = ""
        if kind(staging + "/reason"):
            with open(staging + "/reason") as file:
                reason = file.read(4000)
        if cause != machine.PWRON_RESET and kind(root + "perdure-radio-trial"):
            # It was not the radio that ended that wake, so the next may use it.
            os.remove(root + "perdure-radio-trial")
        with open(root + "perdure-rollback.txt", "w") as file:
            file.write(heading + "\n" + (reason or silent_end(cause)))
    except (OSError, UnicodeError):
        pass  # A full filesystem must not keep the old app from running.
    put_boot("old-boot")
    remove_folder(staging)
    boot_again()


def silent_end(cause: int) -> str:
    if cause == machine.PWRON_RESET:
        return "the power failed during the trial"
    if cause == getattr(machine, "DEEPSLEEP_RESET", None):
        return "it slept before it had reached the server"
    return "it hung, or was reset, before it had recovered and reached the server"


def remove_folder(folder: str) -> None:
    for name in os.listdir(folder):
        path = folder + "/" + name
        (remove_folder if kind(path) == 0x4000 else os.remove)(path)
    os.rmdir(folder)
