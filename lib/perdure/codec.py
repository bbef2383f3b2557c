"""Values to bytes and back, exactly, on every interpreter.

The bytes are CBOR (RFC 8949); docs/data-formats.md#values lists the subset. Both directions loop
over an explicit stack, because a Pico's own stack is about 31 calls deep.
"""

import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    Upgrades = dict[int, Callable[[dict[str, Any]], dict[str, Any]]]

MAX_SIZE = 1 << 20
MAX_DEPTH = 32

# The tags, ready to append: a registered class is tag 27 on [name, version, fields].
_OBJECT = b"\xd8\x1b"
_TUPLE = b"\xd9\xf4\x70"

_MAX_NAME = 64
_BUILT_IN = (int, float, str, bytes, bytearray, list, tuple, dict, set, BaseException)

# Each registration has two keys: its class, and its name.
_registered: "dict[object, Registration]" = {}


class CodecError(ValueError):
    """A value cannot be stored exactly, or bytes do not hold a value."""


class UnknownClass(CodecError):
    """The bytes are sound, but name a class or version that this program lacks."""


class Registration:
    """How one registered class is taken apart, upgraded and rebuilt."""

    def __init__(
        self,
        cls: type,
        name: "str | None",
        version: int,
        upgrades: "Upgrades | None",
        fields: "tuple[str, ...] | None",
    ) -> None:
        if not isinstance(cls, type):
            raise TypeError("register() takes a class, not %r" % (cls,))
        if name is None:
            name = cls.__name__
        if type(name) is not str or not 0 < len(name) <= _MAX_NAME:
            raise ValueError("a class's name is 1 to %d characters" % _MAX_NAME)
        if type(version) is not int or version < 1:
            raise ValueError("the version of %r must be 1 or more" % name)
        if fields is None and (issubclass(cls, _BUILT_IN) or hasattr(cls, "__slots__")):
            raise ValueError(
                "%r keeps values outside its attribute dict; "
                "name them with fields=(...)" % name
            )
        self.name = name
        self._cls = cls
        self.version = version
        self._upgrades = upgrades or {}
        self._fields = fields

    def enter(self) -> None:
        cls, registered = self._cls, _registered
        if cls in registered and registered[cls].name != self.name:
            raise ValueError(
                "%s is already registered as %r" % (cls.__name__, registered[cls].name)
            )
        if self.name in registered:
            other = registered[self.name]._cls
            # A class that is defined again, as from the REPL, replaces the old one.
            if _full_name(other) != _full_name(cls):
                raise ValueError("%r already names %s" % (self.name, _full_name(other)))
            del registered[other]
        registered[cls] = registered[self.name] = self

    def take_apart(self, instance: object) -> "list[Any]":
        try:
            if self._fields is None:
                # MicroPython's __dict__ is a read-only view, hence the copy.
                fields = dict(instance.__dict__)
            else:
                fields = {name: getattr(instance, name) for name in self._fields}
                # Checked now, or the fault would show only when the value is read back.
                rebuilt = self._cls(**fields)
                for name, value in fields.items():
                    if [getattr(rebuilt, name)] != [value]:
                        raise ValueError("its constructor changes %r" % name)
        except MemoryError:
            raise
        except Exception as error:
            raise CodecError("cannot store a %r: %s" % (self.name, error))
        return [self.name, self.version, fields]

    def rebuild(self, version: int, fields: "dict[str, Any]") -> object:
        if version > self.version:
            raise UnknownClass(
                "%r was stored as version %d by newer firmware; this knows up to %d"
                % (self.name, version, self.version)
            )
        try:
            while version < self.version:
                if version not in self._upgrades:
                    raise LookupError("no upgrade is registered")
                fields = self._upgrades[version](fields)
                version += 1
            if self._fields is not None:
                return self._cls(**fields)
            instance: object = object.__new__(self._cls)
            for name, value in fields.items():
                object.__setattr__(instance, name, value)
            return instance
        except MemoryError:
            raise
        except Exception as error:
            raise UnknownClass(
                "cannot restore %r from version %d: %r" % (self.name, version, error)
            )


def _full_name(cls: type) -> str:
    return "%s.%s" % (getattr(cls, "__module__", ""), cls.__name__)


def register(
    cls: type,
    name: "str | None" = None,
    version: int = 1,
    upgrades: "Upgrades | None" = None,
    fields: "tuple[str, ...] | None" = None,
) -> None:
    """Let instances of `cls` be stored, under `name` (by default the class's own).

    `upgrades[n]` turns the fields of version n into those of version n + 1.
    An instance's attributes are stored and restored without calling `__init__`,
    unless `fields` names the ones to store and to pass back to the constructor.
    """
    Registration(cls, name, version, upgrades, fields).enter()


def unregister(cls: type) -> None:
    """Forget a class, as a test does to simulate older or newer firmware."""
    if cls in _registered:
        del _registered[_registered.pop(cls).name]


def registered_classes() -> "dict[type, int]":
    """Each registered class, with its current version."""
    return {each._cls: each.version for each in _registered.values()}


def registered_version(name: str) -> "int | None":
    """The current version of the class that is registered under `name`, if any."""
    return _registered[name].version if name in _registered else None


def encode(
    value: object,
    take_apart: "Callable[[Any], Any] | None" = None,
    versions: "dict[str, int] | None" = None,
) -> bytes:
    """The bytes of `value`, or `CodecError` if it would not come back the same.

    `take_apart` may give [name, version, fields] for an object of an unregistered class.
    `versions` is given the version of each registered class that is met, by name.
    """
    out = bytearray()
    # Iterators over the current container, and over those that enclose it.
    todo: Any = iter((value,))
    unfinished: list[Any] = []
    while True:
        for item in todo:
            kind = type(item)
            body = items = None
            if kind is int:
                major, number = 0, item
                if item < 0:
                    major, number = 0x20, -1 - item
                if number >> 32 and number >> 64:
                    out.append(0xC3 if major else 0xC2)
                    body = number.to_bytes((len("%x" % number) + 1) // 2, "big")
                    major, number = 0x40, len(body)
            elif kind is str:
                try:
                    body = item.encode()
                    number = len(body)
                    # MicroPython encodes a lone surrogate without an error.
                    if b"\xed" in body:
                        for char in item:
                            if 0xD7FF < ord(char) < 0xE000:
                                raise UnicodeError
                except UnicodeError:
                    raise CodecError("cannot store text with a lone surrogate")
                major = 0x60
            elif kind is bytes:
                major, number, body = 0x40, len(item), item
            elif kind is list or kind is tuple:
                if kind is tuple:
                    out += _TUPLE
                major, number, items = 0x80, len(item), item
            elif item is None or kind is bool:
                major, number = 0xE0, 22 if item is None else 20 + item
            elif kind is dict:
                major, number, items = 0xA0, len(item), []
                for key in item:
                    items.append(key)
                    items.append(item[key])
            elif kind is float:
                body = _shortest_float(item)
                major, number = 0xFA if len(body) == 4 else 0xFB, 0
            else:
                if kind in _registered:
                    items = _registered[kind].take_apart(item)
                    if versions is not None:
                        name, version, _ = items
                        versions[name] = version
                elif take_apart:
                    items = take_apart(item)
                if not items:
                    raise CodecError(
                        "cannot store a value of type %s; use None, bool, int, float, "
                        "str, bytes, list, tuple, dict or a class given to "
                        "codec.register()" % kind.__name__
                    )
                out += _OBJECT
                major, number = 0x80, 3

            if number < 24:
                out.append(major | number)
            elif number < 0x100:
                out.append(major | 24)
                out.append(number)
            else:
                power = 1 if number < 0x10000 else 3 if number >> 32 else 2
                out.append(major | 24 + power)
                out += number.to_bytes(1 << power, "big")
            if body:
                if len(out) + number > MAX_SIZE:
                    raise _too_large("cannot store a value")
                out += body
            elif items is not None:
                if len(unfinished) == MAX_DEPTH:
                    raise CodecError(
                        "cannot store a value nested over %d deep, or inside itself"
                        % MAX_DEPTH
                    )
                unfinished.append(todo)
                todo = iter(items)
                break
        else:
            if len(out) > MAX_SIZE:
                raise _too_large("cannot store a value")
            if not unfinished:
                return bytes(out)
            todo = unfinished.pop()


def encode_int(value: int) -> bytes:
    """The same as `encode`, and usually in a third of the time."""
    if not 0x100 <= value <= 0x3FFF_FFFF:
        return bytes((value,)) if 0 <= value < 24 else encode(value)
    return (
        struct.pack(">BI", 26, value) if value >> 16 else struct.pack(">BH", 25, value)
    )


def _too_large(text: str) -> CodecError:
    return CodecError("%s of over %d bytes" % (text, MAX_SIZE))


def _shortest_float(value: float) -> bytes:
    try:
        single = struct.pack(">f", value)
        if struct.unpack(">f", single)[0] == value:
            return single
    except OverflowError:
        pass
    return struct.pack(">d", value)


def rebuild(name: str, version: int, fields: "dict[str, Any]") -> object:
    """An instance of a registered class, upgraded from `version`."""
    if name not in _registered:
        raise UnknownClass(
            "class %r is not registered; give it to codec.register()" % name
        )
    return _registered[name].rebuild(version, fields)


def decode(
    data: "bytes | memoryview", rebuild: "Callable[[str, int, Any], object]" = rebuild
) -> "Any":
    """The value in `data`, or `CodecError`. `rebuild` makes each object in it."""
    size = len(data)
    if size > MAX_SIZE:
        raise _too_large("cannot read a value")
    # The container being read: its items so far, how many it lacks, its type, and the
    # same four for the one that it lies in.
    items: Any = None
    outer: Any = None
    missing = shape = depth = at = tag = 0
    value: Any
    while True:
        if at >= size:
            raise _malformed("it ends early", at)
        major = data[at]
        number = info = major & 0x1F
        major -= info
        start = at = at + 1
        if info >= 24:
            at += 1 << info - 24
            if info > 27 or at > size:
                raise _malformed("a bad length", start)
            number = data[start]
            if info > 24:
                number = int.from_bytes(data[start:at], "big")
        if tag and major != (0x40 if tag < 4 else 0x80):
            raise _malformed("a tag on the wrong type", start)

        if major < 0x40:
            value = -1 - number if major else number
        elif major < 0xC0 and number > size - at:
            raise _malformed("it ends early", size)
        elif major < 0x80:
            value = bytes(data[at : at + number])
            at += number
            if major == 0x60:
                try:
                    value = str(value, "utf-8")
                except UnicodeError:
                    raise _malformed("text that is not UTF-8", start)
            elif tag:
                value = int.from_bytes(value, "big")
                value, tag = value if tag == 2 else -1 - value, 0
        elif major < 0xC0:
            if depth == MAX_DEPTH:
                raise _malformed("nesting over %d deep" % MAX_DEPTH, start)
            outer = items, missing, shape, outer
            items, missing = [], number * 2 if major == 0xA0 else number
            shape, tag = tag or major, 0
            depth += 1
            if missing:
                continue
        elif major == 0xC0 and number in (2, 3, 27, 0xF470):
            tag = number
            continue
        elif major == 0xE0 and 20 <= info <= 22:
            value = None if info == 22 else info == 21
        elif major == 0xE0 and info >= 26:
            value = struct.unpack(">f" if info == 26 else ">d", data[start:at])[0]
        else:
            raise _malformed("an unknown type", start)

        if missing:
            items.append(value)
            missing -= 1
        while not missing:
            if not depth:
                if at != size:
                    raise _malformed("bytes after its end", at)
                return value
            if shape == 27:
                if list(map(type, items)) != [str, int, dict]:
                    raise _malformed("an object without name, version and fields", at)
                value = rebuild(*items)
            elif shape == 0xA0:
                value = _as_dict(items, at)
            else:
                value = items if shape == 0x80 else tuple(items)
            items, missing, shape, outer = outer
            depth -= 1
            if depth:
                items.append(value)
                missing -= 1


def _as_dict(items: "list[Any]", at: int) -> "dict[Any, Any]":
    result = {}
    try:
        for index in range(0, len(items), 2):
            result[items[index]] = items[index + 1]
    except TypeError:
        raise _malformed("a key that cannot be hashed", at)
    if len(result) * 2 != len(items):
        raise _malformed("a repeated key", at)
    return result


def _malformed(what: str, at: int) -> CodecError:
    return CodecError("not a stored value: %s, at byte %d" % (what, at))
