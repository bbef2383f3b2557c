"""Tells a function that does its work when called from one that must be awaited."""


def is_plain_function(function: object) -> bool:
    """MicroPython hides that a method or closure is `async`, so check its result too."""
    flags = getattr(getattr(function, "__code__", None), "co_flags", 0)
    is_async = flags & 0xA0 or type(function).__name__ == "generator"
    return callable(function) and not is_async
