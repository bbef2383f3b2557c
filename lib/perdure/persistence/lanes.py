"""How a store actor queues requests by id, calls its store, and waits for it."""

from perdure.actor.actor import Actor, cell_of
from perdure.actor.ask import Pipe
from perdure.actor.ref import ActorRef
from perdure.actor.supervision import FIRST_PAUSE_MS, MAX_ATTEMPTS
from perdure.future import PENDING, Future, failed, keepable
from perdure.persistence.errors import PersistenceError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Generator

    from perdure.actor.cell import Cell
    from perdure.actor.scheduler import Alarm
    from perdure.persistence.protocol import StoreRequest, StoreResponse

    Job = Generator[Any, Any, None]

_MAX_WAITING = 1024


class Reply(ActorRef):
    """The sender of one request. Its `future` gives the response, or fails with the
    response's cause. It needs no timeout, since the store actors have their own."""

    path = "/temp/reply"

    def __init__(self) -> None:
        self.future: Future[Any] = Future()

    def tell(self, message: "Any", sender: "ActorRef | None" = None) -> bool:
        if message.cause is None:
            return self.future.set_result(message)
        return self.future.set_exception(message.cause)

    # An alias and not a call, which saves two frames of a board's stack.
    tell_urgent = tell  # type: ignore[assignment]


def ask_store(store_actor: ActorRef, request: "Any") -> "Future[Any]":
    """Send a request whose sender is a `Reply`, and return that reply's future."""
    if not store_actor.is_alive():
        return failed(PersistenceError("the system has shut down"))
    store_actor.tell_unbounded(request)
    future: Future[Any] = request.sender.future
    return future


class _Lane:
    """One id's queue of requests. The first is being served.

    The lane is also the message that tells the store actor to look at it again.
    """

    attempts = 0  # How often the first request's job has run out of heap.
    is_in_mailbox = False

    def __init__(self, cell: "Cell", persistence_id: str) -> None:
        self.cell = cell
        self.persistence_id = persistence_id
        self.requests: list[Any] = []
        # All set here, so that recording a call that has been made needs no heap.
        self.job: Job | None = None
        self.method: str | None = None
        self.future: Future[Any] | None = None
        self.pipe: _LanePipe | None = None  # While `future` is pending.
        self.alarm: Alarm | None = None  # The call's timeout, or the end of a pause.

    def wake(self) -> None:
        try:
            self.cell.tell_unbounded(self)
            self.is_in_mailbox = True
        except MemoryError:
            self.cell.wait_for_heap()

    def stop_waiting(self, value: object = None, error: object = None) -> None:
        """Cancel the pipe and the alarm. As the pipe's callback, it ignores the outcome,
        which `_advance` reads from `future`."""
        self.cell.system.scheduler.cancel(self.alarm)
        if self.pipe is not None:
            self.pipe.cancel()
        self.pipe = self.alarm = None


class _LanePipe(Pipe):
    """Drives a lane's pending future, with a message to the store actor for each poll."""

    lane: _Lane

    def wake(self) -> None:
        self.lane.cell.tell_unbounded(self)


class StoreActor(Actor):
    """Serves requests in order for each persistence id, and different ids side by side.

    Each request is served by a job: a generator that yields a call of the store as
    (method's name, arguments...), or a future that has no time limit, and is resumed
    with the outcome. A job that runs out of heap is started again after a pause, so it
    responds last, or records its progress on the request.
    """

    _request_type: type
    _error_type: "type[PersistenceError]"
    # Gives the store of an id that is not in the usual one, or None.
    _other_store: "Any" = None

    def __init__(self, store: "Any", timeout_ms: int) -> None:
        self._store = store
        self._timeout_ms = timeout_ms
        self._lanes: dict[str, _Lane] = {}

    def receive(self, message: "Any") -> None:
        lane = None
        try:
            if isinstance(message, self._request_type):
                lane = self._admit(message)
            elif type(message) is _LanePipe:
                lane = message.lane
                message.poll()
            elif type(message) is _Lane:
                message.is_in_mailbox = False
                lane = message
            else:
                return self.unhandled(message)
        except MemoryError:
            return cell_of(self).put_back(message)
        except BaseException as error:
            if lane is not None:
                self._interrupt(lane, error)
            raise
        if lane is not None:
            try:
                self._advance(lane)
            except MemoryError:
                lane.cell.wait_for_heap()
            except BaseException as error:
                self._interrupt(lane, error)
                raise

    def _interrupt(self, lane: _Lane, error: BaseException) -> None:
        """After Ctrl-C the outcome is unknown, and the sender still needs a response."""
        lane.stop_waiting()
        lane.future = failed(self._error(lane, "was interrupted: %r" % error))
        lane.wake()

    def perdure_resume(self) -> None:
        for name in self._lanes:
            if not self._lanes[name].is_in_mailbox:
                self._lanes[name].wake()

    def _serve(self, request: "Any") -> "Job":
        raise NotImplementedError

    def _refuse(self, request: "StoreRequest", error: Exception) -> None:
        """Respond to a request whose job raised."""
        self._respond(request, request._failure(error))

    def _respond(self, request: "StoreRequest", response: "StoreResponse") -> None:
        response.instance_id = request.instance_id
        request.sender.tell_urgent(response)

    def _abandon(self, request: "StoreRequest") -> None:
        """Drop a read whose response is no longer wanted, even if the store hangs."""
        request._abandoned = True
        if request.persistence_id in self._lanes:
            self._lanes[request.persistence_id].wake()

    def _check_claim(self, request: "StoreRequest", writer_uuid: str) -> None:
        """Raise if `writer_uuid`, which has the id's claim, is another system's.

        A later writer in this system is allowed, since its requests wait behind this one.
        """
        if writer_uuid and not writer_uuid.startswith(request._writer_prefix):
            name = request.persistence_id
            raise self._error_type("another writer has claimed %r" % name)

    def _admit(self, request: "Any") -> "_Lane | None":
        """Queue a request. Returns its lane if it is first there."""
        name = request.persistence_id
        lane = self._lanes.get(name) or _Lane(self.ref, name)  # type: ignore[arg-type]
        if len(lane.requests) == _MAX_WAITING:
            problem = "has %d requests waiting" % _MAX_WAITING
            self._refuse(request, self._error(lane, problem))
            return None
        lane.requests.append(request)
        self._lanes[name] = lane
        return lane if len(lane.requests) == 1 else None

    def _advance(self, lane: _Lane) -> None:
        """Serve until a call is pending. After a `MemoryError` it can be repeated."""
        while lane.requests:
            request, alarm = lane.requests[0], lane.alarm
            is_overdue = alarm and self.system.toolbox.now_ms() >= alarm.due_ms
            if lane.pipe and not (is_overdue or request._abandoned):
                return
            value = problem = None
            if lane.future is not None:
                try:
                    value = lane.future.poll()
                except Exception as error:
                    problem = keepable(error)
            if value is PENDING and not request._abandoned:
                if not is_overdue:
                    return self._wait(lane)
                problem = self._error(lane, "took over %d ms" % self._timeout_ms)
            if alarm or lane.pipe:
                lane.stop_waiting()
            try:
                if value is not PENDING or problem is not None:
                    job = lane.job = lane.job or self._serve(request)
                    step = job.send(value) if problem is None else job.throw(problem)
                    lane.future = self._call(lane, step)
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

    def _call(self, lane: _Lane, step: "Any") -> "Future[Any]":
        """Make the store call that a job has yielded, and return its future."""
        if isinstance(step, Future):
            lane.method = None
            return step
        lane.method = method = step[0]
        store = None
        if self._other_store:
            store = self._other_store(lane.persistence_id)
        try:
            future = getattr(store or self._store, method)(*step[1:])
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

    def _wait(self, lane: "Any") -> None:
        system = self.system
        if lane.method and lane.alarm is None:
            lane.alarm = system.scheduler.after(self._timeout_ms, _Lane.wake, lane)
        pipe = _LanePipe(system, lane.future, lane.stop_waiting, lane.cell)
        pipe.lane = lane
        pipe.wait()
        lane.pipe = pipe

    def _pause(self, lane: _Lane) -> None:
        # The reserve may be all that the job lacks. It is set aside again afterwards.
        self.system.shortage.spend_reserve()
        pause_ms = FIRST_PAUSE_MS << lane.attempts
        lane.alarm = self.system.scheduler.after(pause_ms, _Lane.wake, lane)
        lane.attempts += 1
        self.system.shortage.count_delay()

    def _error(self, lane: _Lane, what: str) -> PersistenceError:
        store = type(self._store).__name__ + ("." + lane.method if lane.method else "")
        return self._error_type("%s for %r %s" % (store, lane.persistence_id, what))
