"""Runs main.py in the working folder, as `python main.py` would, for `perdure run`.

It is a script of its own, so that the app shares its process with none of the tools.
Its arguments are the parent's process id and the seconds for which to run.
"""

import os
import signal
import sys
import threading
import time
import traceback
import types

_GRACE_SECONDS = 5
_BOARD_MODULES = ("esp32", "machine", "micropython", "network", "rp2")


def _is_running(parent: int) -> bool:
    if sys.platform == "win32":  # An orphan keeps its parent's id.
        import _winapi

        try:
            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent)
        except OSError:
            return False
        state = _winapi.WaitForSingleObject(handle, 0)
        _winapi.CloseHandle(handle)
        return state == _winapi.WAIT_TIMEOUT
    return os.getppid() == parent


def _interrupt_when_due(parent: int, deadline: float) -> None:
    # An orphan would keep the journal locked.
    while time.monotonic() < deadline and _is_running(parent):
        time.sleep(0.02)
    if sys.platform == "win32":
        signal.raise_signal(signal.SIGINT)  # There `os.kill` would end the process.
    else:
        os.kill(os.getpid(), signal.SIGINT)
    time.sleep(_GRACE_SECONDS)
    os._exit(0)  # The app ignores Ctrl-C. To its journal this is only a power cut.


def main() -> int:
    parent, deadline = int(sys.argv[1]), time.monotonic() + float(sys.argv[2])
    script = os.path.abspath("main.py")
    sys.argv[:] = [script]
    sys.path[:0] = [os.getcwd(), os.path.abspath("lib")]  # As on a board.
    app = sys.modules["__main__"] = types.ModuleType("__main__")
    app.__file__ = script
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(
            target=_interrupt_when_due, args=[parent, deadline], daemon=True
        ).start()
        with open(script, "rb") as file:
            source = file.read()
        exec(compile(source, script, "exec"), vars(app))
    except KeyboardInterrupt:
        pass
    except Exception as error:
        below_us = error.__traceback__ and error.__traceback__.tb_next
        traceback.print_exception(type(error), error, below_us)
        if isinstance(error, ModuleNotFoundError) and error.name in _BOARD_MODULES:
            print("perdure: only boards have that; try --virtual", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
