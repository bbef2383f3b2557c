"""Keeps a subscriber to dead letters from causing them in an endless loop.

A subscriber may answer a dead letter with a message that becomes another, perhaps by way
of other actors, timers or persist handlers. So whatever follows from such an event is
marked, and publishes no event of the same class. The same goes for unhandled messages.
"""

from perdure.actor.messages import Control

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.cell import Cell
    from perdure.actor.system import ActorSystem

# The cause is tracked through at most this many messages, timers and persist handlers.
_MAX_HOPS = 32


class Reaction:
    """One step of what a subscriber does about a dead letter or an unhandled message.

    Messages have no envelope to carry their cause. So the step runs inside `with`, which
    afterwards wraps whatever has arrived in mailboxes meanwhile as its next steps.
    """

    message: "Any" = None

    def __init__(
        self, system: "ActorSystem", kinds: "tuple[type, ...]", hops: int
    ) -> None:
        self._system = system
        self.kinds = kinds  # The classes of the events that it reacts to.
        self._hops = hops
        self._lengths: dict[Cell, int] = {}

    def following(self) -> "Reaction":
        """The next step."""
        hops = self._hops + 1
        return Reaction(self._system, self.kinds if hops < _MAX_HOPS else (), hops)

    def carry(self, message: object) -> Control:
        """Wrap `message`, so that it is handled as this step."""
        self.message = message
        carrier = Control(_react, self)
        carrier.reaction = self
        return carrier

    def extend_to(
        self, handler: "Callable[[Any], object]"
    ) -> "Callable[[Any], object]":
        """Wrap a handler that will run later, so that it is the next step."""

        def extended(event: object) -> object:
            with self.following():
                return handler(event)

        return extended

    def __enter__(self) -> None:
        if self.kinds:
            self._lengths = {cell: len(cell._mailbox) for cell in self._system.ready}
            self._system.event_stream.reaction = self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._system.event_stream.reaction = None
        if not self.kinds:
            return
        try:
            # Each actor that was told anything is among the ready ones.
            for cell in list(self._system.ready):
                mailbox = cell._mailbox
                # A paused actor may hold older messages too, so only its last is taken.
                first = max(0, len(mailbox) - 2) if cell._state else 0
                for at in range(self._lengths.get(cell, first), len(mailbox), 2):
                    if type(mailbox[at]) is not Control:
                        mailbox[at] = self.following().carry(mailbox[at])
        except MemoryError:
            pass  # At worst, one more event is published.
        self._lengths.clear()


def _react(cell: "Cell", reaction: Reaction) -> None:
    with reaction:
        cell.deliver(reaction.message)
