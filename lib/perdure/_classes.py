"""How the codec takes a registered class apart, upgrades it and rebuilds it."""

from perdure.codec import CodecError, UnknownClass

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.codec import Upgrades

_MAX_NAME = 64
_BUILT_IN = (int, float, str, bytes, bytearray, list, tuple, dict, set, BaseException)


class Registration:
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
        self._version = version
        self._upgrades = upgrades or {}
        self._fields = fields

    def enter(self, registered: "dict[object, Any]") -> None:
        cls = self._cls
        if cls in registered and registered[cls].name != self.name:
            raise ValueError(
                "%s is already registered as %r" % (cls.__name__, registered[cls].name)
            )
        if self.name in registered:
            rival = registered[self.name]._cls
            # The same definition run again, as from the REPL, replaces its old self.
            if _full_name(rival) != _full_name(cls):
                raise ValueError("%r already names %s" % (self.name, _full_name(rival)))
            del registered[rival]
        registered[cls] = registered[self.name] = self

    def take_apart(self, instance: object) -> "list[Any]":
        try:
            if self._fields is None:
                # MicroPython's __dict__ is a read-only view, hence the copy.
                fields = dict(instance.__dict__)
            else:
                fields = {name: getattr(instance, name) for name in self._fields}
                # Better found now than by a recovery.
                twin = self._cls(**fields)
                for name, value in fields.items():
                    if [getattr(twin, name)] != [value]:
                        raise ValueError("its constructor changes %r" % name)
        except MemoryError:
            raise
        except Exception as error:
            raise CodecError("cannot store a %r: %s" % (self.name, error))
        return [self.name, self._version, fields]

    def rebuild(self, version: int, fields: "dict[str, Any]") -> object:
        if version > self._version:
            raise UnknownClass(
                "%r was stored as version %d by newer firmware; this knows up to %d"
                % (self.name, version, self._version)
            )
        try:
            while version < self._version:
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
