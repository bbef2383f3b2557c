"""The asking side: find the owner, send, wait and retry.

A payload is sent anew only if it has certainly not run, and then under a new number.
After silence an inquiry is sent instead, which has no payload and so cannot run.
"""

from perdure.cluster import _part
from perdure.cluster.placement import PATIENT, REQUEST, has_room
from perdure.future import Future

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.cluster.core import ClusterCore
    from perdure.cluster.identity_lookup import Key

_NEVER_MS = 1 << 48


class Request(Future):  # type: ignore[type-arg]
    number: int
    key: "Key"
    payload: bytes
    flags = 0
    attempts: int
    deadline_ms: int
    alarm: "Any" = (0, 0)  # Can be cancelled like a real one.
    attempt = 0
    # The attempt that sent the payload. Those that follow it are inquiries.
    sent_at_attempt = 0
    # Who was sent the payload and has not turned it away, and so may have run it.
    owner: "str | None" = None
    address: "str | None" = None
    # What became of the last attempt.
    why = "this node has not joined yet"


class Requests:
    """A request's number ends in a slot, which no other pending request has. An owner
    need only remember the newest request in each slot to answer any inquiry."""

    def __init__(self, core: "ClusterCore") -> None:
        self._core = core
        self.pending: dict[int, Request] = {}
        self._free_slots: list[int] = []
        self._serial = 0

    def start(
        self,
        key: "Key",
        message: object,
        timeout_ms: "int | None" = None,
        attempts: "int | None" = None,
        flags: int = 0,
    ) -> "Future[Any]":
        core = self._core
        config = core.config
        if timeout_ms is None:
            timeout_ms = config.request_timeout_ms
            # Those that wait for ever must leave room for the others.
            if 2 * len(self.pending) < config.max_requests:
                flags |= PATIENT
        if attempts is None:
            attempts = config.request_attempts
        kind, identity = key
        request = Request()
        request.key = key
        # Nearly every request is plainly in order, and needs none of the rules' code.
        if not (
            type(kind) is type(identity) is str
            and type(timeout_ms) is type(attempts) is int
            and min(timeout_ms, attempts) > 0
            and has_room(len(self.pending), config.max_requests)
            and len(kind.encode()) <= 64
            and len(identity.encode()) <= 255
            and core.mode
        ):
            _part("reasons").reject(core, request, timeout_ms, attempts)
            return request
        request.flags, request.attempts = flags, attempts
        request.deadline_ms = core.system.toolbox.now_ms() + timeout_ms
        try:
            request.payload = core.remote._encode(message)
        except Exception as error:
            _part("reasons").fail(core, request, "RequestFailed", str(error))
            return request
        self._serial += 1
        slot = self._free_slots[-1] if self._free_slots else len(self.pending)
        request.number = self._serial << 10 | slot
        self.pending[request.number] = request
        if self._free_slots:
            self._free_slots.pop()
        try:
            self._attempt(request)
        except MemoryError:
            # Nothing has been sent, and no alarm would ever end it.
            if request.number in self.pending:
                self._finish(request)
            raise
        return request

    def answered(self, number: int, payload: bytes, address: "str | None") -> None:
        request = self.pending.get(number)
        if request is not None:
            try:
                value = self._core.remote._decode(payload, address)
            except ValueError as error:
                self.fail(request, "RequestFailed", "unreadable reply: %s" % error)
                return
            self._finish(request)
            request.set_result(value)

    def refused(self, number: int, retry: "bool | None", why: str) -> None:
        """`retry` is as in `Caller.refuse`."""
        request = self.pending.get(number)
        if request is None or request.owner is None:
            return
        if retry:
            request.attempt = request.sent_at_attempt
            self._retry(request, why)
            return
        if retry is None:
            request.owner = None
        self.fail(request, "RequestFailed", why)

    def inquire(self, address: str) -> None:
        """Ask now after the requests that went to a node which seems to have gone."""
        for number in sorted(self.pending):
            request = self.pending.get(number)
            if request and request.owner and request.address == address:
                self._attempt(request)

    def start_clock(self, number: int) -> int:
        """The actor takes a patient request. Returns the deadline for its reply."""
        core, request = self._core, self.pending.get(number)
        timeout_ms = core.config.request_timeout_ms
        deadline_ms = core.system.toolbox.now_ms() + timeout_ms
        if request:
            self._set_alarm(request, timeout_ms, self._retry)
            request.deadline_ms = deadline_ms
        return deadline_ms

    def fail(self, request: Request, error: str, why: str) -> None:
        self._finish(request)
        try:
            _part("reasons").fail(self._core, request, error, why)
        except MemoryError as no_room:
            request.set_exception(no_room)

    def _attempt(self, request: Request) -> None:
        core = self._core
        key = request.key
        left_ms = request.deadline_ms - core.system.toolbox.now_ms()
        if left_ms <= 0 or core.system.is_finished:
            self.fail(request, "RequestTimeout", request.why)
            return
        try:
            owner = core.identity_lookup.get(key)
        except Exception as error:
            self.fail(request, "RequestFailed", "its home function raised %r" % error)
            return
        if owner and owner == core.config.member_name and key[0] in core.config.homes:
            if request.flags & PATIENT:
                left_ms = request.attempts = request.deadline_ms = _NEVER_MS
        elif core.joined:
            request.flags &= ~PATIENT
        else:
            # Until it has joined, a member would take itself for the owner of all. The
            # join sends those that wait, in order. This is for the deadline.
            self._set_alarm(request, min(left_ms, 50), self._attempt)
            return
        request.attempt += 1
        if owner and request.attempt > 1 and key[0] not in core.kind_registry.kinds:
            owner = _part("relays").choose(core, key[0], owner, request.attempt)
        if request.owner and owner and owner != request.owner:
            _part("unsent").withdraw(core, request)
        if request.owner is None and owner is None:
            self._retry(request, _part("reasons").unowned(core, key))
            return
        # A patient one is inquired after too, lest a full heap have lost its refusal.
        wait_ms = core.config.request_timeout_ms
        if not request.flags & PATIENT:
            wait_ms = left_ms // max(request.attempts - request.attempt + 1, 1)
        self._set_alarm(request, wait_ms, self._retry)
        self._send(request, owner, left_ms)

    def _send(self, request: Request, owner: "Any", left_ms: int) -> None:
        """Send an inquiry if some node may have the request, and else the request."""
        core, is_inquiry = self._core, request.owner is not None
        if not is_inquiry:
            if request.sent_at_attempt:
                # A late refusal of the last attempt must not pass for one of this.
                self._serial += 1
                number = self._serial << 10 | request.number & 1023
                self.pending[number] = request
                del self.pending[request.number]
                request.number = number
            request.sent_at_attempt = request.attempt
            request.address = core.address_of(owner)
            request.owner = owner
        try:
            message = [
                REQUEST,
                core.token,
                request.number,
                request.key[0],
                request.key[1],
                b"" if is_inquiry else request.payload,
                left_ms,
                request.flags,
                None,
                min(self.pending),
            ]
            core.send(request.address, message, left_ms)
        except MemoryError:
            if not is_inquiry:
                request.owner = None  # The alarm brings the next attempt.
                request.why = "the heap was full"

    def _set_alarm(self, request: Request, ms: int, call: "Any") -> None:
        # The old one goes last, so that a full heap leaves no request without any.
        old, request.alarm = request.alarm, self._core.after(ms, call, request)
        self._core.system.scheduler.cancel(old)

    def _retry(self, request: Request, why: "str | None" = None) -> None:
        """With `why`, it has certainly not run. Without, nothing has been heard."""
        core = self._core
        core.identity_lookup.cache.remove(request.key, request.owner)
        if why:
            request.why, request.owner = why, None
        elif request.owner:
            request.why = "no reply from %r" % request.owner
        left_ms = request.deadline_ms - core.system.toolbox.now_ms()
        if left_ms <= 0 or core.system.is_finished:
            self.fail(request, "RequestTimeout", request.why)
        elif request.attempt >= request.attempts:
            self.fail(request, "AttemptsExhausted", request.why)
        else:
            wait_ms = min(50 * min(request.attempt, 10) ** 2, left_ms)
            self._set_alarm(request, wait_ms, self._attempt)

    def _finish(self, request: Request) -> None:
        # First what needs heap, so that a failure changes nothing.
        if len(self.pending) > 1:
            self._free_slots.append(request.number & 1023)
        elif self._free_slots:
            # MicroPython would never shrink what a burst has grown.
            self.pending, self._free_slots = {}, []
        self.pending.pop(request.number, None)
        self._core.system.scheduler.cancel(request.alarm)
