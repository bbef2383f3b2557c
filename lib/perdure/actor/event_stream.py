"""System-wide publish and subscribe, and the dead letters that go there."""

from perdure.actor.cell import Cell
from perdure.actor.messages import Control, DeadLetter
from perdure.actor.ref import ActorRef

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.system import ActorSystem

_DEAD_LETTERS_LOGGED = 10
_LOG_PAUSE_MS = 300_000
# A reaction is followed through so many messages, timers and persist handlers.
_MAX_HOPS = 32


class EventStream:
    def __init__(self, system: "ActorSystem") -> None:
        self._system = system
        self._subscriptions: list[tuple[ActorRef, tuple[type, ...]]] = []
        # Every dead letter so far, logged or not.
        self.dead_letter_count = 0
        self._logged = 0
        self._paused_until_ms = 0
        self._reaction: Reaction | None = None  # The one that is running.

    def subscribe(self, ref: ActorRef, cls: type) -> None:
        """Tell `ref` of each event that is an instance of `cls`, until it stops."""
        if not isinstance(ref, ActorRef) or not isinstance(cls, type):
            raise TypeError("subscribe takes a ref and a class: %r, %r" % (ref, cls))
        if ref._is_alive():
            self._replace(ref, cls, [cls])

    def unsubscribe(self, ref: ActorRef, cls: "type | None" = None) -> None:
        """End one of the subscriptions of `ref`, or all of them."""
        self._replace(ref, cls, [])

    def publish(self, event: object) -> None:
        for ref, classes in self._subscriptions:
            if isinstance(event, classes):
                ref.tell(event)

    def _replace(
        self, ref: ActorRef, old: "type | None", classes: "list[type]"
    ) -> None:
        # A new list, since a `publish` may be going through the present one.
        kept = []
        for entry in self._subscriptions:
            if entry[0] is not ref:
                kept.append(entry)
            elif old is not None:
                classes += [cls for cls in entry[1] if cls is not old]
        if classes:
            kept.append((ref, tuple(classes)))
        self._subscriptions = kept

    def _dead_letter(
        self,
        message: object,
        sender: "ActorRef | None",
        recipient: "ActorRef | None",
        why: str = "",
    ) -> None:
        self.dead_letter_count += 1
        cause = self._reaction
        if type(message) is Control and type(message.subject) is Reaction:
            cause, message = message.subject, message.subject.message
        try:
            self._log_dead_letter(message, sender, recipient, why)
            if DeadLetter not in (type(message), type(self._system._message)):
                self._publish_undelivered(DeadLetter(message, sender, recipient), cause)
        except MemoryError:
            self._system._shortage.note()  # It has been counted.

    def _publish_undelivered(
        self, event: object, cause: "Reaction | None" = None
    ) -> None:
        """Unless it comes of a subscriber's reaction to its own kind: that would loop."""
        cause = cause or self._reaction
        kinds = cause.kinds if cause else ()
        if type(event) in kinds:
            return
        for ref, classes in self._subscriptions:
            if not isinstance(event, classes):
                continue
            if isinstance(ref, Cell):
                ref.tell(Reaction(self._system, kinds + (type(event),), 0).carry(event))
            else:
                ref.tell(event)

    def _log_dead_letter(
        self,
        message: object,
        sender: "ActorRef | None",
        recipient: "ActorRef | None",
        why: str,
    ) -> None:
        system = self._system
        now_ms = system.toolbox.now_ms()
        if now_ms >= self._paused_until_ms:
            kind = message if type(message) is Control else type(message).__name__
            if recipient is None:
                why = "replied, but the message had no sender"
            elif isinstance(recipient, Cell) and recipient._slots:
                why = "has a full mailbox (%d messages)" % (recipient._slots // 2)
            else:
                why = why or "has stopped"
            text = "%s: dead letter (%s)" % (why, kind)
            self._logged += 1
            if self._logged == _DEAD_LETTERS_LOGGED:
                self._logged, self._paused_until_ms = 0, now_ms + _LOG_PAUSE_MS
                text += "; no more are logged for five minutes"
            system._log(recipient or sender or system._user, text, None)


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
        hops = self._hops + 1
        return Reaction(self._system, self.kinds if hops < _MAX_HOPS else (), hops)

    def carry(self, message: object) -> Control:
        self.message = message
        carrier = Control(_react, self)
        carrier.is_letter = True
        return carrier

    def extend_to(
        self, handler: "Callable[[Any], object]"
    ) -> "Callable[[Any], object]":
        def extended(event: object) -> object:
            with self.following():
                return handler(event)

        return extended

    def __enter__(self) -> None:
        if self.kinds:
            self._lengths = {cell: len(cell._mailbox) for cell in self._system._ready}
            self._system.event_stream._reaction = self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._system.event_stream._reaction = None
        if not self.kinds:
            return
        try:
            # Each actor that was told anything is among the ready ones.
            for cell in list(self._system._ready):
                mailbox = cell._mailbox
                # One that was held up had older messages too: take only its last.
                first = max(0, len(mailbox) - 2) if cell._state else 0
                for at in range(self._lengths.get(cell, first), len(mailbox), 2):
                    if type(mailbox[at]) is not Control:
                        mailbox[at] = self.following().carry(mailbox[at])
        except MemoryError:
            pass  # At worst, one more is published.
        self._lengths.clear()


def _react(cell: Cell, reaction: Reaction) -> None:
    with reaction:
        cell._deliver(reaction.message)
