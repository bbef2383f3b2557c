"""The two actors through which persistent actors and readers reach the stores."""

from perdure.actor.supervision import MAX_ATTEMPTS
from perdure.persistence import protocol
from perdure.persistence.errors import (
    EventsDeleted,
    JournalError,
    SequenceMismatch,
    SnapshotError,
    WriteRejected,
)
from perdure.persistence.lanes import Reply, StoreActor, ask_store
from perdure.persistence.values import SnapshotMetadata

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Generator, Iterator

    from perdure.actor.ref import ActorRef
    from perdure.persistence.lanes import Job
    from perdure.persistence.stores import Journal, SnapshotStore
    from perdure.persistence.values import PersistentRepr
    from perdure.persistence.watermark import Watermark

    # Each is the events of one atomic write.
    Writes = list[list[PersistentRepr]]

_REPLAY_BATCH = 16
_MAX_MERGED_EVENTS = 64


class JournalActor(StoreActor):
    """The only caller of the journal. It takes each `JournalMessage`."""

    _request_type = protocol.JournalMessage
    _error_type = JournalError

    def __init__(self, journal: "Journal", timeout_ms: int = 10_000) -> None:
        super().__init__(journal, timeout_ms)
        # By id, for those that have retention or readers.
        self._watermarks: dict[str, Watermark] = {}

    def _serve(self, request: "Any") -> "Job":
        if type(request) is protocol.WriteMessages:
            return self._write(request)
        if type(request) is protocol.ReplayMessages:
            return self._replay(request)
        return self._serve_other(request)

    def _refuse(self, request: "Any", error: Exception) -> None:
        if type(request) is not protocol.WriteMessages:
            super()._refuse(request, error)
        elif isinstance(error, MemoryError):
            raise error  # The write is retried, since a recovery would need more heap.
        else:
            request._error = request._error or error
            self._respond_to_write(request, 0)

    def _write(self, request: protocol.WriteMessages) -> "Job":
        writes = [entry for entry in request.messages if type(entry) is list and entry]
        after = request.after
        if after is None:
            after = writes[0][0].sequence_nr - 1 if writes else 0
        resumed = request._outcomes is not None
        outcomes = request._outcomes = request._outcomes or []
        if resumed:
            for at, rejection in enumerate(outcomes):
                if rejection is None:
                    after = writes[at][-1].sequence_nr
            if request._error is None and len(outcomes) < len(writes):
                after = yield from self._check_interrupted(request, writes, after)
        singly_until = 0
        while len(outcomes) < len(writes) and request._error is None:
            first = len(outcomes)
            events, end = writes[first], first + 1
            if first >= singly_until and end < len(writes):
                events, end = _merge(writes, first)
            try:
                yield "write_messages", events, after
                after = events[-1].sequence_nr
                outcomes += [None] * (end - first)
            except WriteRejected as error:
                if end - first > 1:
                    singly_until = end
                    continue
                for watermark in list(self._watermarks.values()):
                    if (yield from watermark.make_room(error, request.persistence_id)):
                        break
                else:
                    outcomes.append(error)
            except MemoryError:
                raise
            except Exception as error:
                if resumed and isinstance(error, SequenceMismatch):
                    # On a server, the interrupted write may have arrived only now.
                    after = yield from self._check_interrupted(request, writes, after)
                if len(outcomes) == first:
                    request._error = error
        if request.persistence_id in self._watermarks:
            self._watermarks[request.persistence_id].notify_readers()
        if request._handler_count and request._error is None and not any(outcomes):
            response = protocol.WriteMessagesSuccessful(after)
            response._handler_count = request._handler_count
            self._respond(request, response)
        else:
            self._respond_to_write(request, after)

    def _check_interrupted(
        self, request: "Any", writes: "Writes", after: int
    ) -> "Generator[Any, Any, int]":
        """Record which writes an attempt had stored when it ran out of heap. Returns
        the number that the next write follows."""
        name, outcomes = request.persistence_id, request._outcomes
        remaining = writes[len(outcomes) :]
        highest: int = yield "highest_sequence_nr", name
        lane = self._lanes[name]
        if highest != after:
            ends = [events[-1].sequence_nr for events in remaining]
            if highest in ends:
                count = ends.index(highest) + 1
                found = yield "replay_messages", name, highest, highest, 1
                writer_uuid = remaining[count - 1][-1].writer_uuid
                if found and found[0].writer_uuid == writer_uuid:
                    outcomes += [None] * count
                    return highest
        elif lane.attempts >= MAX_ATTEMPTS:
            number = remaining[0][0].sequence_nr
            what = "there is not enough heap to write event %d of %r" % (number, name)
            if self._store.shared:
                request._error = MemoryError(what)  # It may still reach the server.
            else:
                outcomes.append(WriteRejected(what))
            lane.attempts = 0
        return after

    def _respond_to_write(self, request: protocol.WriteMessages, highest: int) -> None:
        """Respond for the whole and for each entry, skipping responses already sent."""
        # Copied to the instance first, so that counting a response needs no heap.
        sent = request._responses_sent = request._responses_sent
        for at, response in enumerate(_write_responses(request, highest)):
            if at >= sent:
                self._respond(request, response)
                request._responses_sent = at + 1

    def _replay(self, request: protocol.ReplayMessages) -> "Job":
        name = request.persistence_id
        highest = yield "highest_sequence_nr", name
        start = max(request.from_sequence_nr, 1), request.max
        first, left = request._resume_at = request._resume_at or start
        last = min(request.to_sequence_nr, highest)
        method = "replay_batch" if self._store.shared else "replay_messages"
        # Halved each time that the heap has run out.
        batch = _REPLAY_BATCH >> self._lanes[name].attempts or 1
        while first <= last and left > 0 and not request._abandoned:
            events = yield method, name, first, last, min(left, batch)
            if request.whole:
                deleted_to = yield "deleted_to", name
                if deleted_to >= first:
                    raise EventsDeleted(name, first, deleted_to)
            if not events:
                break
            for event in events:
                if not first <= event.sequence_nr <= last:
                    raise JournalError("the journal replayed %r out of turn" % event)
                first, left = resume_at = event.sequence_nr + 1, left - 1
                self._respond(request, protocol.ReplayedMessage(event))
                request._resume_at = resume_at
            # Only one batch is in the heap at a time, however long the replay.
            events = None
            if first <= last and left > 0:
                if not (yield request.sender.caught_up(True)):
                    return
        self._respond(request, protocol.RecoverySuccess(highest))

    def _serve_other(self, request: "Any") -> "Job":
        name = request.persistence_id
        response: protocol.JournalResponse
        if type(request) is protocol.GetHighestSequenceNr:
            response = protocol.HighestSequenceNr((yield "highest_sequence_nr", name))
        elif type(request) is protocol.DeleteMessagesTo:
            limit = request.to_sequence_nr
            if request._writer_prefix:
                # Read before the claim, so that a later successor's events lie above it.
                limit = min(limit, (yield "highest_sequence_nr", name))
                self._check_claim(request, (yield "claimed_by", name))
            yield "delete_messages_to", name, limit
            response = protocol.DeleteMessagesSuccess(request.to_sequence_nr)
        else:
            response = protocol.JobResult((yield from request.job()))
        self._respond(request, response)


def _merge(writes: "Writes", first: int) -> "tuple[list[PersistentRepr], int]":
    """Join consecutive writes from `first` on, since each call of the journal has a
    fixed cost. Returns their events, and the index of the first write left out."""
    events, end = list(writes[first]), first + 1
    while (
        end < len(writes)
        and len(events) + len(writes[end]) <= _MAX_MERGED_EVENTS
        and writes[end][0].sequence_nr == events[-1].sequence_nr + 1
    ):
        events += writes[end]
        end += 1
    return events, end


def _write_responses(
    request: protocol.WriteMessages, highest: int
) -> "Iterator[protocol.JournalResponse]":
    """The response for the whole, then one for each event or other entry."""
    outcomes, error = request._outcomes or [], request._error
    if error is None:
        yield protocol.WriteMessagesSuccessful(highest)
    else:
        yield protocol.WriteMessagesFailed(error)
    at = 0
    for entry in request.messages:
        if type(entry) is not list:
            yield protocol.LoopMessageSuccess(entry)
        elif entry:
            for event in entry:
                if at >= len(outcomes):
                    yield protocol.WriteMessageFailure(event, error)
                elif outcomes[at] is None:
                    yield protocol.WriteMessageSuccess(event)
                else:
                    yield protocol.WriteMessageRejected(event, outcomes[at])
            at += 1


class SnapshotActor(StoreActor):
    """The only caller of the snapshot store. It takes each `SnapshotMessage`."""

    _request_type = protocol.SnapshotMessage
    _error_type = SnapshotError
    # Set by the extension, for asking who has claimed an id.
    _journal_actor: "ActorRef"

    def __init__(self, store: "SnapshotStore", timeout_ms: int = 20_000) -> None:
        super().__init__(store, timeout_ms)

    def _serve(self, request: "Any") -> "Job":
        name, kind = request.persistence_id, type(request)
        if request._writer_prefix and kind is not protocol.LoadSnapshot:
            # Not in the id's own lane, where a write may be waiting for this actor.
            call = protocol.journal_call("$claim:" + name, Reply(), "claimed_by", name)
            claim = yield ask_store(self._journal_actor, call)
            self._check_claim(request, claim.value)
        response: protocol.SnapshotResponse
        if kind is protocol.LoadSnapshot:
            limit = request.to_sequence_nr
            snapshot = yield "load_snapshot", name, request.criteria.limit(limit)
            response = protocol.LoadSnapshotResult(snapshot, limit)
        elif kind is protocol.SaveSnapshot:
            given, now_ms = request.metadata, self.system.toolbox.wall_time_ms()
            metadata = SnapshotMetadata(name, given.sequence_nr, now_ms, given.metadata)
            yield "save_snapshot", metadata, request.data
            response = protocol.SaveSnapshotSuccess(metadata)
        elif kind is protocol.DeleteSnapshot:
            yield "delete_snapshot", request.metadata
            response = protocol.DeleteSnapshotSuccess(request.metadata)
        else:
            yield "delete_snapshots", name, request.criteria
            response = protocol.DeleteSnapshotsSuccess(request.criteria)
        self._respond(request, response)
