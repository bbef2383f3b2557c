"""System-wide publish and subscribe, and the dead letters that go there."""

from perdure.actor.cell import Cell
from perdure.actor.messages import Control, DeadLetter, UnhandledMessage
from perdure.actor.ref import ActorRef

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.actor.reaction import Reaction
    from perdure.actor.system import ActorSystem

_LINES_LOGGED = 10
_LOG_PAUSE_MS = 300_000


class EventStream:
    # Loaded once an actor subscribes to dead letters or to unhandled messages.
    _reaction_class: "type[Reaction]"

    def __init__(self, system: "ActorSystem") -> None:
        self._system = system
        self._subscriptions: list[tuple[ActorRef, tuple[type, ...]]] = []
        # Every dead letter so far, logged or not.
        self.dead_letter_count = 0
        self._logged = 0
        self._paused_until_ms = 0
        # The reaction that is being handled, if any.
        self.reaction: Reaction | None = None

    def subscribe(self, ref: ActorRef, cls: type) -> None:
        """Tell `ref` of each event that is an instance of `cls`, until it stops."""
        if not isinstance(ref, ActorRef) or not isinstance(cls, type):
            raise TypeError("subscribe takes a ref and a class: %r, %r" % (ref, cls))
        if issubclass(DeadLetter, cls) or issubclass(UnhandledMessage, cls):
            from perdure.actor.reaction import Reaction

            self._reaction_class = Reaction
        if ref.is_alive():
            self._replace(ref, cls, [cls])

    def unsubscribe(self, ref: ActorRef, cls: "type | None" = None) -> None:
        """End one of the subscriptions of `ref`, or all of them."""
        self._replace(ref, cls, [])

    def publish(self, event: object) -> None:
        for ref, classes in self._subscriptions:
            if isinstance(event, classes):
                ref.tell(event)

    def has_subscribers(self) -> bool:
        return bool(self._subscriptions)

    def _replace(
        self, ref: ActorRef, old: "type | None", classes: "list[type]"
    ) -> None:
        """Subscribe `ref` to `classes`, in place of `old` (None: of all that it had)."""
        # A new list, since a `publish` may be going through the present one.
        kept = []
        for subscription in self._subscriptions:
            subscriber, its_classes = subscription
            if subscriber is not ref:
                kept.append(subscription)
            elif old is not None:
                classes += [cls for cls in its_classes if cls is not old]
        if classes:
            kept.append((ref, tuple(classes)))
        self._subscriptions = kept

    def dead_letter(
        self,
        message: object,
        sender: "ActorRef | None",
        recipient: "ActorRef | None",
        why: str = "",
    ) -> None:
        """Count, log and publish a message that cannot be delivered."""
        self.dead_letter_count += 1
        cause = self.reaction
        if type(message) is Control and message.reaction is not None:
            cause, message = message.reaction, message.reaction.message
        try:
            if recipient is None:
                why = "replied, but the message had no sender"
            elif isinstance(recipient, Cell) and recipient._slots:
                why = "has a full mailbox (%d messages)" % (recipient._slots // 2)
            subject = recipient or sender or self._system.user_guardian
            self._log_sparingly(
                subject, (why or "has stopped") + ": dead letter", message
            )
            if DeadLetter not in (type(message), type(self._system.message)):
                self._publish_undelivered(DeadLetter(message, sender, recipient), cause)
        except MemoryError:
            self._system.shortage.note()  # It has been counted.

    def _publish_undelivered(
        self, event: object, cause: "Reaction | None" = None
    ) -> None:
        """Publish `event`, unless a subscriber caused it by reacting to an event of the
        same class: that would loop."""
        cause = cause or self.reaction
        kinds = cause.kinds if cause else ()
        if type(event) in kinds:
            return
        for ref, classes in self._subscriptions:
            if not isinstance(event, classes):
                continue
            if isinstance(ref, Cell):
                reaction = self._reaction_class(self._system, kinds + (type(event),), 0)
                ref.tell(reaction.carry(event))
            else:
                ref.tell(event)

    def _log_sparingly(self, ref: ActorRef, what: str, message: object) -> None:
        """Log the message's type, but never its contents, which may be secret."""
        now_ms = self._system.toolbox.now_ms()
        if now_ms >= self._paused_until_ms:
            kind = message if type(message) is Control else type(message).__name__
            text = "%s (%s)" % (what, kind)
            self._logged += 1
            if self._logged == _LINES_LOGGED:
                self._logged, self._paused_until_ms = 0, now_ms + _LOG_PAUSE_MS
                text += "; no more are logged for five minutes"
            self._system.log(ref, text)
