"""What the journal and snapshot actors share: driving a store's futures, in order
for each persistence id and side by side for different ones.

A request whose job runs out of heap is served again from the start, after a pause. So
a job answers last, or notes on its request how far it has come.
"""

from perdure.actor.actor import Actor, cell_of
from perdure.actor.supervision import FIRST_PAUSE_MS, MAX_ATTEMPTS
from perdure.future import PENDING, Future, failed, keepable
from perdure.persistence.errors import PersistenceError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Generator

    # Serves one request. It yields a store call as (method's name, arguments...), or
    # a future that has no time limit, and is resumed with the outcome.
    Job = Generator[Any, Any, None]

_MAX_WAITING = 1024


class _Lane:
    """One id's requests. The first is being served. Sent to the actor, it means
    "look at this again"."""

    call: "str | None" = None
    deadline_ms: "int | None" = None
    alarm: "Any" = None
    listening = False
    attempts = 0  # How often the first request's job has run out of heap.

    def __init__(self, actor: "StoreActor", persistence_id: str) -> None:
        self.actor = actor
        self.persistence_id = persistence_id
        self.requests: list[Any] = []
        # Set here, so that keeping a call that has been made needs no heap.
        self.job: Job | None = None
        self.future: Future[Any] | None = None

    def wake(self) -> None:
        cell: Any = self.actor.ref
        try:
            cell.tell_unbounded(self)
        except MemoryError:
            cell.wait_for_heap()

    def hear(self) -> None:
        self.listening = False
        self.wake()


class StoreActor(Actor):
    _request_type: type
    _error_type: "type[PersistenceError]"

    def __init__(self, store: object, timeout_ms: int) -> None:
        self._store = store
        self._timeout_ms = timeout_ms
        self._lanes: dict[str, _Lane] = {}

    def _serve(self, request: "Any") -> "Job":
        raise NotImplementedError

    def _refuse(self, request: "Any", error: Exception) -> None:
        """Answer a request whose job raised."""
        raise NotImplementedError

    def _respond(self, request: "Any", response: "Any") -> None:
        response.instance_id = request.instance_id
        request.sender.tell_urgent(response)

    def _abandon(self, request: "Any") -> None:
        """Drop a read whose answer is no longer wanted, even if the store hangs."""
        request.abandoned = True
        if request.persistence_id in self._lanes:
            self._lanes[request.persistence_id].wake()

    def receive(self, message: "Any") -> None:
        if isinstance(message, self._request_type):
            try:
                lane = self._admit(message)
            except MemoryError:
                return cell_of(self).put_back(message)
        elif type(message) is _Lane:
            lane = message
        else:
            return self.unhandled(message)
        if lane is not None:
            try:
                self._advance(lane)
            except MemoryError:
                cell_of(self).wait_for_heap()
            except BaseException as error:
                # Ctrl-C. The outcome is unknown, and someone is waiting.
                lane.future = failed(self._error(lane, "was interrupted: %r" % error))
                lane.wake()
                raise

    def perdure_resume(self) -> None:
        for name in self._lanes:
            if self._lanes[name] not in cell_of(self)._mailbox:
                self._lanes[name].wake()

    def _admit(self, request: "Any") -> "_Lane | None":
        """Queue a request. Returns its lane if it is first there."""
        name = request.persistence_id
        lane = self._lanes.get(name) or _Lane(self, name)
        if len(lane.requests) == _MAX_WAITING:
            problem = "has %d requests waiting" % _MAX_WAITING
            self._refuse(request, self._error(lane, problem))
            return None
        lane.requests.append(request)
        self._lanes[name] = lane
        return lane if len(lane.requests) == 1 else None

    def _advance(self, lane: _Lane) -> None:
        """Serve until a call is pending. After a `MemoryError` it can be repeated."""
        if lane.alarm is not None:
            self.system.scheduler.cancel(lane.alarm)
            lane.alarm = None
        while lane.requests:
            request = lane.requests[0]
            value = problem = None
            if lane.future is not None:
                try:
                    value = lane.future.poll()
                except Exception as error:
                    problem = keepable(error)
            abandoned = value is PENDING and getattr(request, "abandoned", False)
            if value is PENDING and not abandoned:
                if self._wait(lane, lane.future):
                    return
                problem = self._error(lane, "took over %d ms" % self._timeout_ms)
            try:
                if not abandoned:
                    job = lane.job = lane.job or self._serve(request)
                    step = job.send(value) if problem is None else job.throw(problem)
                    lane.future = self._begin(lane, step)
                    continue
            except StopIteration:
                pass
            except Exception as error:
                lane.job = lane.future = None
                if isinstance(error, MemoryError) and lane.attempts < MAX_ATTEMPTS:
                    return self._pause(lane)
                self._refuse(request, keepable(error))
            lane.job = lane.future = None
            if lane.attempts:
                lane.attempts = 0
            del lane.requests[0]
        if self._lanes.get(lane.persistence_id) is lane:
            del self._lanes[lane.persistence_id]

    def _pause(self, lane: _Lane) -> None:
        # It may be all that is missing, and is set aside again if it is not needed.
        self.system.shortage.spend_reserve()
        pause_ms = FIRST_PAUSE_MS << lane.attempts
        lane.alarm = self.system.scheduler.after(pause_ms, _Lane.wake, lane)
        lane.attempts += 1
        self.system.shortage.count_delay()

    def _begin(self, lane: _Lane, step: "Any") -> "Future[Any]":
        lane.deadline_ms = lane.call = None
        lane.listening = False
        if isinstance(step, Future):
            return step
        lane.call = step[0]
        try:
            future = getattr(self._store, step[0])(*step[1:])
        except MemoryError:
            raise
        except PersistenceError as error:
            return failed(error)
        except Exception as error:
            return failed(self._error(lane, "raised %r" % error))
        if isinstance(future, Future):
            return future
        kind = type(future).__name__
        return failed(self._error(lane, "returned %s instead of a Future" % kind))

    def _wait(self, lane: _Lane, future: "Any") -> bool:
        """Arrange to look at a pending future again. False if its time is up."""
        now_ms = self.system.toolbox.now_ms()
        if lane.call is not None:
            if lane.deadline_ms is None:
                lane.deadline_ms = now_ms + self._timeout_ms
            elif now_ms >= lane.deadline_ms:
                return False
        lane.listening = lane.listening or future.listen(lane.hear) is not None
        due_ms = lane.deadline_ms if lane.listening else now_ms + 1
        if due_ms is not None:
            lane.alarm = self.system.scheduler.at(due_ms, _Lane.wake, lane)
        return True

    def _error(self, lane: _Lane, what: str) -> PersistenceError:
        store = type(self._store).__name__ + ("." + lane.call if lane.call else "")
        return self._error_type("%s for %r %s" % (store, lane.persistence_id, what))
