"""Finds the virtual actors whose events a journal holds. An id does not say its kind or
identity, so each kind's factory is tried with the parts of the id."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

_PROBE = "7031977"  # Digits, since a factory may take its identity for a number.
_MAX_WORDS = 12

Factory = Callable[[str], Any]


def identity_for(factory: Factory, persistence_id: str, node_name: str) -> str | None:
    for identity in _candidates(factory, persistence_id, node_name):
        if _id_of(factory, identity) == persistence_id:
            return identity
    return None


def _candidates(factory: Factory, persistence_id: str, node_name: str) -> Iterator[str]:
    yield node_name
    before, probe, after = _id_of(factory, _PROBE).partition(_PROBE)
    if probe:
        yield persistence_id.removeprefix(before).removesuffix(after)
        return
    words = list(re.finditer(r"[^\W_]+", persistence_id))[:_MAX_WORDS]
    for place, first in enumerate(words):
        for last in words[place:]:
            yield persistence_id[first.start() : last.end()]


def _id_of(factory: Factory, identity: str) -> str:
    with contextlib.suppress(Exception):  # It may refuse an identity that it never had.
        return str(factory(identity).persistence_id)
    return ""
