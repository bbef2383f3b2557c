"""The virtual board's firmware: what runs inside the interpreter, around user code.

It is loaded as the top-level package `onboard` by MicroPython or, failing that, by
CPython, so it keeps to what both offer. It shares the heap with the user's program.
"""
