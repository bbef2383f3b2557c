"""The actor through which every persistent actor reaches the journal."""

from perdure.actor.supervision import MAX_ATTEMPTS
from perdure.persistence import journal_protocol as protocol
from perdure.persistence.errors import (
    EventsDeleted,
    JournalError,
    SequenceMismatch,
    WriteRejected,
)
from perdure.persistence.store_actor import StoreActor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Generator, Iterator

    from perdure.persistence.claims import Claims
    from perdure.persistence.store_actor import Job
    from perdure.persistence.stores import Journal

_REPLAY_BATCH = 16
_MERGED_EVENTS = 64


class JournalActor(StoreActor):
    _request_type = protocol.JournalMessage
    _error_type = JournalError
    _replay_by = "replay_messages"

    def __init__(self, journal: "Journal", timeout_ms: int = 10_000) -> None:
        super().__init__(journal, timeout_ms)
        # By id, for those that have retention or readers.
        self._claims: dict[str, Claims] = {}

    def _serve(self, request: "Any") -> "Job":
        if type(request) is protocol.WriteMessages:
            return self._write(request)
        if type(request) is protocol.ReplayMessages:
            return self._replay(request)
        return self._other(request)

    def _refuse(self, request: "Any", error: Exception) -> None:
        if type(request) is protocol.WriteMessages:
            if isinstance(error, MemoryError):
                raise error  # It waits on: recovering again would need more heap still.
            request._failure = request._failure or error
            self._report(request, 0)
        elif hasattr(request, "_refusal"):
            self._respond(request, request._refusal(error))
        else:
            self._respond(request, protocol.ReplayMessagesFailure(error))

    def _write(self, request: protocol.WriteMessages) -> "Job":
        writes = _writes(request)
        after = request.after
        if after is None:
            after = writes[0][0].sequence_nr - 1 if writes else 0
        resumed = request._outcomes is not None
        outcomes = request._outcomes = request._outcomes or []
        if resumed:
            after = _last_stored(writes, outcomes, after)
            if request._failure is None and len(outcomes) < len(writes):
                after = yield from self._find_out(request, writes, after)
        singly_until = 0
        while len(outcomes) < len(writes) and request._failure is None:
            first = len(outcomes)
            events, end = writes[first], first + 1
            if first >= singly_until and end < len(writes):
                events, end = _merge(writes, first)
            try:
                yield "write_messages", events, after
                after = events[-1].sequence_nr
                outcomes += [None] * (end - first)
            except WriteRejected as rejection:
                if end - first > 1:
                    singly_until = end
                    continue
                for claims in list(self._claims.values()):
                    if (yield from claims.make_room(rejection, request)):
                        break
                else:
                    outcomes.append(rejection)
            except MemoryError:
                raise
            except Exception as error:
                if resumed and isinstance(error, SequenceMismatch):
                    # On a server, the interrupted write may have arrived only now.
                    after = yield from self._find_out(request, writes, after)
                if len(outcomes) == first:
                    request._failure = error
        if request.persistence_id in self._claims:
            self._claims[request.persistence_id].announce_write()
        if request._handlers and request._failure is None and not any(outcomes):
            response = protocol.WriteMessagesSuccessful(after)
            response._handlers = request._handlers
            self._respond(request, response)
        else:
            self._report(request, after)

    def _find_out(
        self, request: "Any", writes: "list[list[Any]]", after: int
    ) -> "Generator[Any, Any, int]":
        """Settle the writes that an attempt stored before it ran out of heap. Returns
        the number that the next one follows."""
        name, outcomes = request.persistence_id, request._outcomes
        unsettled = writes[len(outcomes) :]
        highest = yield "highest_sequence_nr", name
        lane = self._lanes[name]
        if highest != after:
            ends = [events[-1].sequence_nr for events in unsettled]
            if highest in ends:
                count = ends.index(highest) + 1
                found = yield "replay_messages", name, highest, highest, 1
                writer_uuid = unsettled[count - 1][-1].writer_uuid
                if found and found[0].writer_uuid == writer_uuid:
                    outcomes += [None] * count
                    return int(highest)
        elif lane.attempts >= MAX_ATTEMPTS:
            number = unsettled[0][0].sequence_nr
            what = "there is not enough heap to write event %d of %r" % (number, name)
            if getattr(self._store, "shared", False):
                request._failure = MemoryError(what)  # It may still be on its way.
            else:
                outcomes.append(WriteRejected(what))
            lane.attempts = 0
        return after

    def _report(self, request: protocol.WriteMessages, highest: int) -> None:
        """Answer for the whole and for each entry, but for the answers already sent."""
        sent = request._answered = request._answered  # Takes its heap now.
        for at, response in enumerate(_responses(request, highest)):
            if at >= sent:
                self._respond(request, response)
                request._answered = at + 1

    def _replay(self, request: protocol.ReplayMessages) -> "Job":
        name, sender = request.persistence_id, request.sender
        highest = yield "highest_sequence_nr", name
        start = max(request.from_sequence_nr, 1), request.max
        first, left = request._rest = request._rest or start
        last = min(request.to_sequence_nr, highest)
        # Smaller each time that the heap has run out.
        batch = _REPLAY_BATCH >> self._lanes[name].attempts or 1
        while first <= last and left > 0 and not getattr(request, "abandoned", False):
            events = (
                yield self._replay_by,
                name,
                first,
                last,
                min(left, batch),
            )
            if request.whole:
                deleted_to = yield "deleted_to", name
                if deleted_to >= first:
                    raise EventsDeleted(name, first, deleted_to)
            if not events:
                break
            for event in events:
                if not first <= event.sequence_nr <= last:
                    raise JournalError("the journal replayed %r out of turn" % event)
                first, left = rest = event.sequence_nr + 1, left - 1
                self._respond(request, protocol.ReplayedMessage(event))
                request._rest = rest
            # One batch at a time is what keeps a replay's memory flat.
            events = None
            if first <= last and left > 0:
                if not (yield sender.caught_up(urgent=True)):
                    return
        self._respond(request, protocol.RecoverySuccess(highest))

    def _other(self, request: "Any") -> "Job":
        if hasattr(request, "_serve"):
            self._respond(request, (yield from request._serve()))
        else:
            request.sender.tell_urgent((yield request.call))


def _writes(request: protocol.WriteMessages) -> "list[list[Any]]":
    return [entry for entry in request.messages if type(entry) is list and entry]


def _last_stored(writes: "list[list[Any]]", outcomes: "list[Any]", after: int) -> int:
    for at, outcome in enumerate(outcomes):
        if outcome is None:
            after = writes[at][-1].sequence_nr
    return after


def _responses(
    request: protocol.WriteMessages, highest: int
) -> "Iterator[protocol.JournalResponse]":
    """Writes that have no outcome have failed."""
    outcomes = request._outcomes or []
    failure: Any = request._failure
    if failure is None:
        yield protocol.WriteMessagesSuccessful(highest)
    else:
        yield protocol.WriteMessagesFailed(failure)
    at = 0
    for entry in request.messages:
        if type(entry) is not list:
            yield protocol.LoopMessageSuccess(entry)
        elif entry:
            for event in entry:
                if at >= len(outcomes):
                    yield protocol.WriteMessageFailure(event, failure)
                elif outcomes[at] is None:
                    yield protocol.WriteMessageSuccess(event)
                else:
                    yield protocol.WriteMessageRejected(event, outcomes[at])
            at += 1


def _merge(writes: "list[list[Any]]", first: int) -> "tuple[list[Any], int]":
    """Join writes that follow one another, since each store call has a fixed cost."""
    events, end = list(writes[first]), first + 1
    while (
        end < len(writes)
        and len(events) + len(writes[end]) <= _MERGED_EVENTS
        and writes[end][0].sequence_nr == events[-1].sequence_nr + 1
    ):
        events += writes[end]
        end += 1
    return events, end
