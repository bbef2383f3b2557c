"""Puts a function around one of the library's."""

from collections.abc import Callable
from typing import Any


def around(owner: object, name: str) -> Callable[[Callable[..., Any]], None]:
    """The decorated function replaces `owner.name`, and is given the original first."""
    original = getattr(owner, name)

    def replace(wrapper: Callable[..., Any]) -> None:
        setattr(owner, name, lambda *given, **named: wrapper(original, *given, **named))

    return replace
