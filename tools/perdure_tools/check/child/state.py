"""Describes an actor's attributes as JSON, without anything that differs between runs.

None, bools, numbers and text stand for themselves, and any sequence is a list. The rest
is {"dict": {key's text: value}}, {"object": {attribute: value}}, {"text": ...} or OPAQUE.
"""

import json
import math
from array import array
from collections import deque
from typing import Any

from perdure import Actor
from perdure_tools.check.child.hardware import is_stand_in

# A ref, a timer, a function or hardware, which is equal to anything.
OPAQUE = {"opaque": None}
# More than a board's heap can hold.
_MAX_PARTS = 1_000_000
_MAX_DEPTH = 40
_SET_BY_THE_LIBRARY = ("last_sequence_nr", "ref", "sender", "system")


def describe(actor: Actor) -> dict[str, Any]:
    describer = _Describer()
    return {
        name: describer.describe(value)
        for name, value in _attributes(actor).items()
        if name not in _SET_BY_THE_LIBRARY
        and not name.lstrip("_").startswith("perdure")
    }


def _is_the_apps(cls: type) -> bool:
    return cls.__module__.partition(".")[0] not in ("builtins", "perdure", "asyncio")


def _attributes(instance: object) -> dict[str, Any]:
    """With the defaults on its classes, which stand in for what was never assigned."""
    found: dict[str, Any] = {}
    for cls in filter(_is_the_apps, reversed(type(instance).__mro__)):
        for name, value in vars(cls).items():
            if name in getattr(cls, "__slots__", ()):
                found[name] = getattr(instance, name, None)
            elif not name.startswith("__") and not hasattr(type(value), "__get__"):
                found[name] = value
    return found | getattr(instance, "__dict__", {})


class _Describer:
    def __init__(self) -> None:
        self._parts = 0
        self._enclosing: list[int] = []

    def describe(self, value: Any) -> Any:
        self._parts += 1
        if is_stand_in(value) or self._parts > _MAX_PARTS:
            return OPAQUE
        if isinstance(value, float) and not math.isfinite(value):
            return {"text": repr(value)}
        if isinstance(value, int) and value.bit_length() > 1000:
            return {"text": hex(value)}
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, bytes | bytearray | memoryview):
            return {"text": repr(bytes(value))}
        if id(value) in self._enclosing or len(self._enclosing) == _MAX_DEPTH:
            return OPAQUE
        self._enclosing.append(id(value))
        try:
            return self._describe_parts(value)
        finally:
            self._enclosing.pop()

    def _describe_parts(self, value: Any) -> Any:
        if isinstance(value, list | tuple | deque | array):
            return [self.describe(each) for each in value]
        if isinstance(value, set | frozenset):
            return sorted(map(self.describe, value), key=json.dumps)
        if isinstance(value, dict):
            return {"dict": {self._key(k): self.describe(v) for k, v in value.items()}}
        if callable(value) or isinstance(value, Actor) or not _is_the_apps(type(value)):
            return OPAQUE
        return {"object": {k: self.describe(v) for k, v in _attributes(value).items()}}

    def _key(self, key: object) -> str:
        return repr(self.describe(key))
