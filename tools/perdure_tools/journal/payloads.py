"""Shows stored values without the app's classes, as Python text or as JSON."""

import math
from dataclasses import dataclass
from typing import Any

from perdure import codec

# Python refuses to print longer ints in decimal, since that takes quadratic time.
_MAX_DECIMAL_BITS = 14_000


@dataclass(frozen=True, eq=False)
class Instance:
    """An object of one of the app's registered classes."""

    name: str
    version: int
    fields: dict[Any, Any]


@dataclass(frozen=True)
class Undecodable:
    data: bytes


def decode(data: bytes) -> Any:
    try:
        return codec.decode(data, Instance)
    except codec.CodecError:
        return Undecodable(data)


def as_text(value: Any) -> str:
    if isinstance(value, Instance):
        fields = (f"{key}={as_text(item)}" for key, item in value.fields.items())
        return f"{value.name}({', '.join(fields)})"
    if isinstance(value, Undecodable):
        return f"<undecodable: {value.data.hex()}>"
    if isinstance(value, dict):
        pairs = (f"{as_text(key)}: {as_text(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_text, value)) + "]"
    if isinstance(value, tuple):
        return "(" + ", ".join(map(as_text, value)) + ("," * (len(value) == 1)) + ")"
    return hex(value) if _is_huge(value) else repr(value)


def as_json(value: Any) -> Any:
    """What JSON lacks becomes an object with a key that begins with `$`."""
    if isinstance(value, Instance):
        fields = as_json(value.fields)
        return {"$class": value.name, "version": value.version, "fields": fields}
    if isinstance(value, Undecodable):
        return {"$undecodable": value.data.hex()}
    if isinstance(value, dict):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: as_json(item) for key, item in value.items()}
        return {"$dict": [[as_json(key), as_json(item)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, bytes):
        return {"$bytes": value.hex()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": repr(value)}
    return {"$int": hex(value)} if _is_huge(value) else value


def _is_huge(value: Any) -> bool:
    return isinstance(value, int) and value.bit_length() > _MAX_DECIMAL_BITS
