"""What passes between an outbox and its destination, and the receiving end of it."""

from perdure.actor.ref import check_returned
from perdure.persistence.errors import PersistenceError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.persistence.base import PersistentActorBase

_MAX_SOURCES = 1024


class Forwarded:
    """One event from an outbox. It is resent until answered with `Confirmed`."""

    # Tells the sender's journal from others under the same source, if it is known.
    origin = ""

    def __init__(self, source: str, sequence_nr: int, payload: "Any") -> None:
        self.source = source
        self.sequence_nr = sequence_nr
        self.payload = payload


class Confirmed:
    def __init__(self, sequence_nr: int) -> None:
        self.sequence_nr = sequence_nr


def persist_once(
    base: "PersistentActorBase",
    forwarded: Forwarded,
    event: object,
    handler: "Callable[[Any], object]",
) -> bool:
    actor = base._actor
    source, number = forwarded.source, forwarded.sequence_nr
    # An outbox sends in order, so the newest number says all there is to know.
    received = base._received or {}
    if forwarded.origin:
        source += "@" + forwarded.origin
    newest = received.get(source, 0)
    if not newest and not forwarded.origin:
        # An outbox that has lost its offset may have lost its origin with it.
        prefix = source + "@"
        newest = max(
            [received[key] for key in received if key.startswith(prefix)] + [0]
        )
    if number <= newest:
        actor.reply(Confirmed(number))
        return False
    if source not in received and len(received) == _MAX_SOURCES:
        raise PersistenceError(
            "%s already receives from %d sources" % (actor.ref.path, _MAX_SOURCES)
        )
    # Stored in the event's own record, so that no power cut can part the two.
    notes = {"received": {source: number}}

    def stored(event: object) -> None:
        base._note_received(notes)
        check_returned(handler(event))
        actor.reply(Confirmed(number))

    base._persist((event,), stored, True, notes)
    return True
