"""What is asked of a `JournalActor`, and what it answers."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.ref import ActorRef
    from perdure.persistence.values import PersistentRepr


class JournalMessage:
    persistence_id: str
    sender: "ActorRef"
    call: "tuple[Any, ...]"  # In a bare one: the store's method, and its arguments.
    # Echoed in each response, so that an actor can tell its own from its predecessor's.
    instance_id = 0


class WriteMessages(JournalMessage):
    """Each entry of `messages` is a list of `PersistentRepr` to be stored atomically,
    or any other value, which is not stored but echoed in its turn."""

    # How many handlers of a persistent actor wait for this. If it says, and all is
    # stored, one response serves for all: a message costs a board more than a handler.
    _handlers = 0
    # How far the journal actor has come, in case it runs out of heap: None or the
    # rejection for each settled write, what failed the rest, and the answers sent.
    _outcomes: "list[Any] | None" = None
    _failure: "Exception | None" = None
    _answered = 0

    def __init__(
        self,
        persistence_id: str,
        messages: "list[Any]",
        sender: "ActorRef",
        instance_id: int = 0,
        after: "int | None" = None,
    ) -> None:
        self.persistence_id = persistence_id
        self.messages = messages
        self.sender = sender
        self.instance_id = instance_id
        self.after = after


class ReplayMessages(JournalMessage):
    """With `whole`, fails with `EventsDeleted` rather than pass over deleted events."""

    # The next number and how many may follow, in case the replay runs out of heap.
    _rest: "tuple[int, int] | None" = None

    def __init__(
        self,
        persistence_id: str,
        from_sequence_nr: int,
        to_sequence_nr: int,
        max: int,
        sender: "ActorRef",
        whole: bool = False,
    ) -> None:
        self.persistence_id = persistence_id
        self.from_sequence_nr = from_sequence_nr
        self.to_sequence_nr = to_sequence_nr
        self.max = max
        self.sender = sender
        self.whole = whole


class JournalResponse:
    instance_id = 0
    # Whether a persistent actor's own code gets it, in its turn among the commands.
    _is_command = False


class _Highest(JournalResponse):
    def __init__(self, highest_sequence_nr: int) -> None:
        self.highest_sequence_nr = highest_sequence_nr


class _Event(JournalResponse):
    def __init__(self, persistent: "PersistentRepr") -> None:
        self.persistent = persistent


class _Failed(JournalResponse):
    def __init__(self, cause: Exception) -> None:
        self.cause = cause


class _FailedEvent(JournalResponse):
    def __init__(self, persistent: "PersistentRepr", cause: Exception) -> None:
        self.persistent = persistent
        self.cause = cause


class WriteMessagesSuccessful(_Highest):
    """Comes before the answers for the entries. Its number is the next `after`."""

    # The request's own, if no answers for the entries follow.
    _handlers = 0


class WriteMessagesFailed(_Failed):
    """Comes before the answers for the entries."""


class WriteMessageSuccess(_Event):
    """Stored."""


class WriteMessageRejected(_FailedEvent):
    """Certainly not stored."""


class WriteMessageFailure(_FailedEvent):
    """Perhaps stored, perhaps not."""


class LoopMessageSuccess(JournalResponse):
    def __init__(self, message: object) -> None:
        self.message = message


class ReplayedMessage(_Event):
    """One event of a replay."""


class RecoverySuccess(_Highest):
    """Ends a replay. The number is the journal's highest, whatever was asked for."""


class ReplayMessagesFailure(_Failed):
    """Ends a replay, or answers a `GetHighestSequenceNr` that failed."""
