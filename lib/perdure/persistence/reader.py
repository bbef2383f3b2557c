"""What followers and outboxes share: reading one id's events a few at a time."""

from perdure.actor.actor import Actor
from perdure.persistence import protocol
from perdure.persistence.extension import extension_of
from perdure.persistence.values import MAX_SEQUENCE_NR
from perdure.persistence.watermark import Watermark

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.persistence.extension import Task
    from perdure.persistence.values import PersistentRepr

# Messages of a reader to itself.
FETCH, _POLL = object(), object()
# How often a shared journal is asked for events that other members have written.
_POLL_MS = 1000


class Reader(Actor):
    """Reads the events of `persistence_id` after `offset`, `batch_size` at a time.

    Retention keeps those events for as long as the reader runs.
    """

    batch_size: int
    # Whether deleted events fail a fetch with `EventsDeleted`, rather than being skipped.
    _whole = False

    def __init__(self, persistence_id: str, offset: int) -> None:
        self.persistence_id = persistence_id
        self.offset = offset
        self._batch: list[PersistentRepr] = []
        self._at_end = self._written_since_fetch = False
        self._watermark: Any = None
        self._instance_id = 0

    def _on_fetched(self) -> None:
        """`_batch` has the next events, or is empty at the end of the journal."""
        raise NotImplementedError

    def _on_fetch_failed(self, error: Exception) -> None:
        raise NotImplementedError

    def pre_start(self) -> None:
        self._extension = extension_of(self.system)
        # Reset here, since a follower's instance is used again after a restart.
        self._instance_id = self.system.next_serial()
        self._batch = []
        self._at_end = False
        if self._extension._value_journal:
            # So that a value which the app has not opened is found.
            self._extension._value_journal.is_value(self.persistence_id)
        self._watermark = Watermark.join(self._extension, self.persistence_id, self)
        self._watermark.readers.append(self)

    def perdure_end(self) -> None:
        if self._watermark is not None:
            self._watermark.leave(self)

    def receive(self, message: "Any") -> None:
        kind = type(message)
        if message is FETCH:
            self._fetch()
        elif message is _POLL:
            self._on_write()
        elif isinstance(message, protocol.JournalResponse) and (
            message.instance_id != self._instance_id
        ):
            pass  # It is for the incarnation before a restart.
        elif kind is protocol.ReplayedMessage:
            self._batch.append(message.persistent)
        elif kind is protocol.ReplayMessagesFailure:
            self._batch = []
            if isinstance(message.cause, MemoryError):
                self._fetch()  # No delay: the journal actor has already backed off.
            else:
                self._on_fetch_failed(message.cause)
        elif kind is not protocol.RecoverySuccess:
            self.unhandled(message)
        elif not self._batch and self._written_since_fetch:
            self._fetch()
        else:
            self._at_end = not self._batch
            if self._at_end and self.system.journal.shared:
                self.start_timer(_POLL, _POLL, _POLL_MS)
            self._on_fetched()

    def _fetch(self) -> None:
        self._written_since_fetch = False
        name, first = self.persistence_id, self.offset + 1
        request = protocol.ReplayMessages(
            name, first, MAX_SEQUENCE_NR, self.batch_size, self.ref, self._whole
        )
        request.instance_id = self._instance_id
        self._extension.journal_actor.tell_unbounded(request)

    def _fetch_again_later(self) -> None:
        """Drop the batch, and read it again at the next write or in a second."""
        self._batch, self._at_end = [], True
        self.start_timer(_POLL, _POLL, _POLL_MS)

    def _on_write(self) -> None:
        """The id may have new events."""
        self._written_since_fetch = True
        if self._at_end:
            self.ref.tell_unbounded(FETCH)
            self._at_end = False

    def _run(self, task: "Task", what: str) -> None:
        self._extension._run_task(task, self.ref, what, restarts=True)
