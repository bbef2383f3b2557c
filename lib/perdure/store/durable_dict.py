"""A durable dict. Each entry is the whole of it, without the defaults."""

from perdure import codec
from perdure.store.value import Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

    Items = dict[Any, Any]

_IMMUTABLE = (int, float, str, bytes, bool, type(None))


class DurableDict(Value):
    """Values are copied in and out, so only an assignment changes anything."""

    kind = "dict"
    _defaults: "Items" = {}

    def set_defaults(self, defaults: "Items") -> None:
        """They join any earlier ones, since several modules may each give their own."""
        joined = dict(self._defaults)
        joined.update(self._copy_of(defaults))
        self._defaults = joined

    def __getitem__(self, key: "str | int") -> "Any":
        stored = self._stored()
        return _copy(stored[key] if key in stored else self._defaults[key])

    def get(self, key: "str | int", default: "Any" = None) -> "Any":
        return self[key] if key in self else default

    def __contains__(self, key: object) -> bool:
        return key in self._stored() or key in self._defaults

    def keys(self) -> "list[Any]":
        stored = self._stored()
        return list(self._defaults) + [k for k in stored if k not in self._defaults]

    def values(self) -> "list[Any]":
        return [self[key] for key in self.keys()]

    def items(self) -> "list[tuple[Any, Any]]":
        return [(key, self[key]) for key in self.keys()]

    def __iter__(self) -> "Iterator[Any]":
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self.keys())

    def __setitem__(self, key: "str | int", value: "Any") -> None:
        self.store.check_caller()
        self.update({key: value})

    def update(self, changes: "Items") -> None:
        """Store all of `changes`, or none."""
        self.store.check_caller()
        self._change(self._updated, changes)

    def __delitem__(self, key: "str | int") -> None:
        """The key goes back to its default, if it has one."""
        self.store.check_caller()
        self._change(self._without, key)

    def __repr__(self) -> str:
        return repr(dict(self.items()))

    def _stored(self) -> "Items":
        self.refresh()
        return self._latest or {}

    def _updated(self, changes: "Items") -> "tuple[Items, bytes]":
        stored, is_changed = dict(self._latest or {}), False
        for key, value in self._copy_of(changes).items():
            if key not in stored or not _is_same(stored[key], value):
                stored[key], is_changed = value, True
        return stored, codec.encode(stored) if is_changed else b""

    def _without(self, key: "str | int") -> "tuple[Items, bytes]":
        stored = dict(self._latest or {})
        if key not in stored and key in self._defaults:
            return stored, b""
        del stored[key]
        return stored, codec.encode(stored)

    def _copy_of(self, items: "Items") -> "Items":
        if not hasattr(items, "items"):
            kind = type(items).__name__
            raise TypeError("the dict %r takes a dict, not a %s" % (self.name, kind))
        copy = {}
        for key, value in items.items():
            if type(key) is not str and type(key) is not int:
                raise TypeError(
                    "a key of %r is text or an int, not %r" % (self.name, key)
                )
            copy[key] = _copy(value)
        return copy


def _copy(value: "Any") -> "Any":
    return value if type(value) in _IMMUTABLE else codec.decode(codec.encode(value))


def _is_same(one: "Any", other: "Any") -> bool:
    """Not just `==`, by which 1 is True. Equal dicts may differ in their order."""
    pairs, encode = [(one, other)], codec.encode
    for one, other in pairs:
        if encode(one) == encode(other):
            continue
        kind = type(one)
        if kind is not type(other) or kind not in (dict, list, tuple):
            return False
        if kind is dict and sorted(map(encode, one)) == sorted(map(encode, other)):
            pairs += [(one[key], other[key]) for key in one]
        elif kind is not dict and len(one) == len(other):
            pairs += list(zip(one, other))
        else:
            return False
    return True
