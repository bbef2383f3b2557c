"""For Windows' Python: runs a command in a console, and prints what the screen shows.

The first argument is a text at which to press Ctrl-C, or empty. The result is JSON.
"""

import ctypes
import json
import msvcrt
import os
import signal
import subprocess
import sys
import time
from ctypes import wintypes

CELLS = 80 * 150


def screen(console):
    text, count = ctypes.create_unicode_buffer(CELLS + 1), wintypes.DWORD()
    handle = wintypes.HANDLE(msvcrt.get_osfhandle(console))
    ctypes.windll.kernel32.ReadConsoleOutputCharacterW(
        handle, text, CELLS, 0, ctypes.byref(count)
    )
    return " ".join(text.value.split())


def watch(cue, *command):
    ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)  # It may be switched off.
    signal.signal(signal.SIGINT, lambda *_: None)
    # `open` refuses to read from a console's output.
    console, keys = (os.open(name, os.O_RDWR) for name in ("CONOUT$", "CONIN$"))
    child = subprocess.Popen(command, stdin=keys, stdout=console, stderr=console)
    while child.poll() is None:
        if cue and cue in screen(console):
            ctypes.windll.kernel32.GenerateConsoleCtrlEvent(signal.CTRL_C_EVENT, 0)
            cue = ""
        time.sleep(0.2)
    print(json.dumps([child.returncode, screen(console)]))


if sys.argv[1] == "--inside":
    watch(*sys.argv[2:])
else:
    inside = [sys.executable, __file__, "--inside", *sys.argv[1:]]
    flags = subprocess.CREATE_NO_WINDOW  # A console of its own, which is not drawn.
    print(subprocess.check_output(inside, creationflags=flags).decode())
