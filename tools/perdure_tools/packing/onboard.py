"""The top of the packed library. It loads the parts, and reads texts from flash.

The packer fills in the names in capitals. A string of `parts` has one character for each:
"#" for the first in `_PARTS`, "$" for the next, and so on.
"""

import gc
import sys

if False:  # For type checkers. To name it TYPE_CHECKING would take heap.
    from typing import Any

# Such as "perdure@1a2b3c4d". It is also the file of every frame in a traceback.
_PACKING = ""
# For each part its name, a tab and the parts that it needs, with spaces around.
# A name that ends in "s" is that of code which only `boot()` runs. They are bytes, since
# MicroPython counts from the start of a str to find an index in it.
_PARTS = b""
# The offsets of texts.
_LEFT_OUT = _NO_DIR = 0

# The last text read, and its offset. A full mailbox or link repeats one message.
_latest = -1, ""
_no_members: "dict[str, Any]" = {}
# MicroPython 1.25's `import *` calls no hook, but names the class of a key that is no text.
_no_star = type("import * is not possible here: name what you need", (), _no_members)()


def _line(offset: int) -> str:
    try:
        with open(__file__[: __file__.rfind("/")] + "/messages.txt", "rb") as file:
            if file.readline() == _PACKING.encode() + b"\n":
                file.seek(offset)
                line = file.readline()
                if line[-1:] == b"\n":
                    return line[:-1].decode()
    except OSError:
        pass
    raise ImportError("perdure/messages.txt is missing or altered")


def _text(offset: int, *values: "Any") -> str:
    """The text at `offset`, and `% values[0]` if that is given."""
    global _latest
    try:
        if _latest[0] != offset:
            _latest = offset, _line(offset)
        return _latest[1] % values[0] if values else _latest[1]
    except Exception:
        # The text may be about a full heap or failing flash, so reading it may fail.
        text = "[%s text %d" % (_PACKING, offset)
        for value in values[0] if values and type(values[0]) is tuple else values:
            text += " | " + repr(value)
        return text + "]"


def _left_out(name: str) -> ImportError:
    return ImportError(_text(_LEFT_OUT, name))


def _refuse(*args: object, **values: object) -> None:
    raise _left_out(
        "this method of " + type(args[0]).__name__ if args else "this method"
    )


def _check(name: str) -> None:
    if name != _PACKING:
        raise ImportError("perdure/ mixes two packings: remove it, and install again")


def _entry(part: str) -> "list[str]":
    at = 0
    for _ in range(ord(part) - 34):
        at = _PARTS.find(b" ", at) + 1
    return _PARTS[at : _PARTS.find(b" ", at)].decode().split("\t")


def _load(parts: str) -> "Any":
    """Import `parts` and what they need, and return the last.

    It is a loop, since nested imports could overflow a board's stack.
    """
    module = None
    for part in parts:
        for each in _entry(part)[1] + part:
            name = _entry(each)[0]
            module = sys.modules.get("perdure." + name) or _import(name)
            globals()[name] = module
    return module


def _import(part: str) -> "Any":
    """Collect often while importing, so that the heap does not fragment."""
    if part[-1] != "s":
        _release()
    gc.collect()
    threshold: Any = gc.threshold  # type: ignore[attr-defined]
    before = threshold()
    threshold(8192)
    try:
        return __import__("perdure." + part, None, None, ("_",))
    finally:
        threshold(before)


def _release() -> None:
    """Give back the heap of the code that only `boot()` runs, unless it is running."""
    for name in list(sys.modules):
        if name[:9] == "perdure._" and name[-1] == "s":
            del sys.modules[name]
            globals().pop(name[8:], None)


def _serve(values: "dict[Any, Any]", table: "Any", others: int) -> None:
    """Have the module with these globals give its names when they are first used."""
    module = values["__name__"]  # `help` would print a closure of `values` without end.
    values["__getattr__"] = lambda name: _find(module, name, table, others)
    values[_no_star] = None


def _find(module: str, name: str, table: "Any", others: int) -> "Any":
    """`table` is a text or its offset. Each entry is a name, its spelling in the last of
    its parts, and those parts. The text at `others` lists the names that were left out.
    """
    values = sys.modules[module].__dict__
    if name == "__dir__":  # MicroPython would go on to ask for every name it knows.
        raise TypeError(_text(_NO_DIR))
    at = _PARTS.find((" " + name + "\t").encode())
    if at >= 0 and module == "perdure":
        return _load(chr(35 + _PARTS[:at].count(b" ")))
    if type(table) is int:
        table = _line(table)
    at = table.find(" " + name + "\t")
    if at >= 0:
        _, spelling, parts = table[at + 1 : table.find(" ", at + 1)].split("\t")
        value = getattr(_load(parts), spelling.lstrip("=") or name)
        if spelling[:1] != "=":  # A variable is looked up each time.
            values[name] = value
        return value
    if others and name in _line(others).split():
        raise _left_out(module + "." + name)
    if name == "__all__":
        names = [entry.split("\t")[0] for entry in table.split(" ")] + list(values)
        return [name for name in names if type(name) is str and name[:1] not in "_"]
    if name[:2] != "__":
        # MicroPython leaves `from package import module` to `__getattr__` too.
        try:
            return __import__(module + "." + name, None, None, ("_",))
        except ImportError as error:
            if "named '%s.%s'" % (module, name) not in str(error):
                raise
    raise AttributeError("module '%s' has no attribute '%s'" % (module, name))
