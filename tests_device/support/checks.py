"""What behaviour tests need in place of pytest, which MicroPython lacks."""

import os
import sys

MICROPYTHON = sys.implementation.name == "micropython"


class raises:
    """`with raises(ValueError, "part of the message") as caught:`"""

    def __init__(self, kind, text=""):
        self._kind = kind
        self._text = text
        self.error = None

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        assert kind is not None, "%r was not raised" % (self._kind,)
        if not isinstance(error, self._kind):
            return False
        assert self._text in str(error), "%r lacks %r" % (str(error), self._text)
        self.error = error
        return True


class temporary_folder:
    """`with temporary_folder() as path:`"""

    def __enter__(self):
        parent = os.getenv("TMPDIR") if hasattr(os, "getenv") else ""
        if parent is None:
            parent = os.getenv("TEMP") or "/tmp"
        name = "".join("%02x" % byte for byte in os.urandom(6))
        self._path = parent.rstrip("/") + "/perdure-" + name
        os.mkdir(self._path)
        return self._path

    def __exit__(self, kind, error, traceback):
        _remove(self._path)


def _remove(path):
    if os.stat(path)[0] & 0x4000:
        for name in os.listdir(path):
            _remove(path + "/" + name)
        os.rmdir(path)
    else:
        os.remove(path)
