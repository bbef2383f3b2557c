"""Compares what two versions of an actor have recovered. `child.state` has the form."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from perdure_tools.check.child.protocol import Recovery

_ABSENT: Any = {"absent": None}


class Change(NamedTuple):
    # Such as `totals['north'].litres`.
    path: str
    old: Any
    new: Any


class _Part(NamedTuple):
    """Some of one version's state, before and after its recovery."""

    before: Any
    after: Any

    def is_recovered(self) -> bool:
        return bool(self.before != self.after)

    def members(self, shape: str) -> dict[str, "_Part"] | None:
        """None unless it has that shape after the recovery."""
        before, after = (_members(each, shape) for each in self)
        if after is None:
            return None
        return {k: _Part((before or {}).get(k, _ABSENT), v) for k, v in after.items()}


_NO_PART = _Part(_ABSENT, _ABSENT)


def changes(old: Recovery, new: Recovery) -> Iterator[Change]:
    fields = {*(old.snapshot_fields or ()), *(new.snapshot_fields or ())}
    for name in old.after:
        if name in new.after:
            yield from _changes(
                name, _part(old, name), _part(new, name), name in fields
            )


def dropped_fields(old: Recovery, new: Recovery) -> list[str]:
    """Those that held recovered state, and that the new code does not have."""
    return [
        name
        for name, value in old.after.items()
        if name not in new.after
        and _part(old, name).is_recovered()
        and not _is_opaque(value)
    ]


def as_text(value: Any) -> str:
    if isinstance(value, list):
        return "[" + ", ".join(map(as_text, value)) + "]"
    if not isinstance(value, dict):
        return repr(value)
    [(shape, content)] = value.items()
    if shape == "dict":
        return "{" + ", ".join(f"{k}: {as_text(v)}" for k, v in content.items()) + "}"
    if shape == "object":
        return "(" + ", ".join(f"{k}={as_text(v)}" for k, v in content.items()) + ")"
    return str(content or shape)


def _part(recovery: Recovery, name: str) -> _Part:
    return _Part(recovery.before.get(name, _ABSENT), recovery.after[name])


def _changes(path: str, old: _Part, new: _Part, is_field: bool) -> Iterator[Change]:
    if old.after == new.after or _is_opaque(old.after) or _is_opaque(new.after):
        return
    if not (is_field or old.is_recovered() or new.is_recovered()):
        return
    for shape, form in ("object", "{}.{}"), ("dict", "{}[{}]"), ("list", "{}[{}]"):
        olds, news = old.members(shape), new.members(shape)
        if olds is None or news is None or shape == "list" and len(olds) != len(news):
            continue
        for key in olds | news:
            one, other = olds.get(key, _NO_PART), news.get(key, _NO_PART)
            # A key that a dict has from the start is a field, as an attribute is.
            owner = one if key in olds else other
            is_declared = shape == "object" or owner.before is not _ABSENT
            if key in olds and key in news or not is_declared:
                yield from _changes(form.format(path, key), one, other, is_field)
        return
    are_numbers = {type(old.after), type(new.after)} in ({float}, {int, float})
    if not (are_numbers and math.isclose(old.after, new.after)):
        yield Change(path, old.after, new.after)


def _members(value: Any, shape: str) -> dict[str, Any] | None:
    if shape == "list" and isinstance(value, list):
        return {str(place): each for place, each in enumerate(value)}
    return value.get(shape) if isinstance(value, dict) else None


def _is_opaque(value: Any) -> bool:
    return isinstance(value, dict) and "opaque" in value
