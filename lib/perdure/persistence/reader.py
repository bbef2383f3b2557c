"""What followers and outboxes share: reading one id's events a few at a time."""

from perdure.actor.actor import Actor
from perdure.persistence.claims import Claims
from perdure.persistence.extension import extension_of
from perdure.persistence.journal_protocol import (
    JournalResponse,
    RecoverySuccess,
    ReplayedMessage,
    ReplayMessages,
    ReplayMessagesFailure,
)
from perdure.persistence.values import MAX_SEQUENCE_NR

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.persistence.values import PersistentRepr

FETCH, _LOOK_AGAIN = object(), object()


class Reader(Actor):
    """Retention spares the events after `_offset` for as long as a reader runs."""

    _batch_size: int
    _whole = False
    _may_drop = False
    _waits_for_errands = True

    def __init__(self, persistence_id: str, offset: int) -> None:
        self._id = persistence_id
        self._offset = offset
        self._batch: list[PersistentRepr] = []
        self._at_end = self._written_since = False
        self._claims: Any = None
        self._instance_id = 0

    def _fetched(self) -> None:
        """`_batch` has the next events, or is empty at the end of the journal."""
        raise NotImplementedError

    def _fetch_failed(self, error: Exception) -> None:
        raise NotImplementedError

    def pre_start(self) -> None:
        self._extension = extension_of(self.system)
        # A follower's instance is used again after a restart.
        self._instance_id = self.system.next_serial()
        self._batch = []
        self._at_end = False
        self._claims = Claims.join(self._extension, self._id, self)
        self._claims.readers.append(self)

    def perdure_end(self) -> None:
        if self._claims is not None:
            if self in self._claims.readers:
                self._claims.readers.remove(self)
            self._claims.leave(self)

    def receive(self, message: "Any") -> None:
        kind = type(message)
        if message is FETCH:
            self._fetch()
        elif message is _LOOK_AGAIN:
            self._hear_of_write()
        elif isinstance(message, JournalResponse) and (
            message.instance_id != self._instance_id
        ):
            pass  # It answers an incarnation that has failed.
        elif kind is ReplayedMessage:
            self._batch.append(message.persistent)
        elif kind is ReplayMessagesFailure:
            self._batch = []
            if isinstance(message.cause, MemoryError):
                self._fetch()  # The journal actor has paused already.
            else:
                self._fetch_failed(message.cause)
        elif kind is not RecoverySuccess:
            self.unhandled(message)
        elif not self._batch and self._written_since:
            self._fetch()
        else:
            self._at_end = not self._batch
            journal = self._extension._journal._store
            if self._at_end and getattr(journal, "shared", False):
                # Nothing tells of what other members write.
                self.start_timer(_LOOK_AGAIN, _LOOK_AGAIN, 1000)
            self._fetched()

    def _fetch(self) -> None:
        self._written_since = False
        first, size = self._offset + 1, self._batch_size
        request = ReplayMessages(
            self._id, first, MAX_SEQUENCE_NR, size, self.ref, self._whole
        )
        request.instance_id = self._instance_id
        self._extension.journal_actor.tell_unbounded(request)

    def _hear_of_write(self) -> None:
        self._written_since = True
        if self._at_end:
            self.ref.tell_unbounded(FETCH)
            self._at_end = False
