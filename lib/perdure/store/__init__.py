"""Counters, dicts and logs that outlive power cuts, with no actors; see docs/store.md."""

from perdure._lazy import load, refuse_star_import

# Type checkers and editors find the same names in __init__.pyi.
_EXPORTS = (
    "*value LogEntry ",
    "counter Counter ",
    "durable_dict DurableDict ",
    "ring RingLog ",
    "*timeline ",
    "store JournalError JournalFull Store ",
)
refuse_star_import(globals())


def __getattr__(name: str) -> object:
    return load(__name__, name, _EXPORTS)
