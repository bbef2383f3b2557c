"""The virtual board's firmware: what runs inside the interpreter, around user code.

It is loaded as the top-level package `onboard` by MicroPython or, failing that, by
CPython, so it keeps to what both offer. It shares the heap with the user's program.
"""

import sys

if sys.implementation.name == "micropython":
    # Compiled amid its own garbage, the firmware would be scattered all over the heap.
    # `on_micropython.install` ends this.
    __import__("gc").threshold(4096)
