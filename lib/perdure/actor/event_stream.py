"""System-wide publish and subscribe, and the dead letters that go there."""

from perdure.actor.cell import Cell
from perdure.actor.messages import Control, DeadLetter
from perdure.actor.ref import ActorRef

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.actor.system import ActorSystem

_DEAD_LETTERS_LOGGED = 10
_LOG_PAUSE_MS = 300_000


class EventStream:
    def __init__(self, system: "ActorSystem") -> None:
        self._system = system
        self._subscriptions: list[tuple[ActorRef, tuple[type, ...]]] = []
        # Every dead letter so far, logged or not.
        self.dead_letter_count = 0
        self._logged = 0
        self._paused_until_ms = 0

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
        # Neither a dead letter nor a subscriber's reaction to one makes another.
        if DeadLetter not in (type(message), type(system._message)):
            self.publish(DeadLetter(message, sender, recipient))
