"""The asking side: find the owner, send, wait and retry.

A payload is sent anew only if it has certainly not run, and then under a new number.
After silence an inquiry is sent instead, which has no payload and so cannot run.
"""

from perdure.actor.ref import check_ms
from perdure.cluster.config import has_room
from perdure.cluster.errors import AttemptsExhausted, RequestFailed, RequestTimeout
from perdure.cluster.identity_lookup import STATUS_KIND, TOPIC_KIND, check_key
from perdure.cluster.protocol import (
    ENDPOINT,
    NO_DEADLINE,
    RAN_AND_FAILED,
    REJECTED,
    REPLY_LOST,
    SLOT_BITS,
    SLOT_MASK,
    Request,
    can_run,
    from_wire,
)
from perdure.future import Future

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.scheduler import Alarm
    from perdure.cluster.core import ClusterCore
    from perdure.cluster.errors import ClusterError
    from perdure.cluster.identity_lookup import Key
    from perdure.cluster.protocol import Reply

_NEVER_MS = 1 << 48
# The pause before a retry is this, times the square of the attempts so far.
_BACKOFF_MS = 50


class PendingRequest(Future):  # type: ignore[type-arg]
    """The future that the app holds, and the state of its attempts."""

    number: int
    key: "Key"
    payload: bytes
    flags = 0
    attempts: int
    deadline_ms: int
    alarm: "Alarm | None" = None
    attempt = 0
    # The attempt that sent the payload. Those that follow it are inquiries.
    sent_at_attempt = 0
    # The member that was sent the payload and has not refused it, and so may have run it.
    owner: "str | None" = None
    address: "str | None" = None
    # What became of the last attempt.
    why = "this node has not joined yet"
    # Where the core's `observer` can keep its own record of the request.
    observed: "Any" = None


class Requests:
    """This node's pending requests.

    The low bits of a request's number are a slot, which no other pending request has. So
    an owner need only remember the newest request in each slot to answer any inquiry.
    """

    def __init__(self, core: "ClusterCore") -> None:
        self._core = core
        self.pending: dict[int, PendingRequest] = {}
        self._free_slots: list[int] = []
        self._serial = 0

    def start(
        self,
        key: "Key",
        message: object,
        timeout_ms: "int | None" = None,
        attempts: "int | None" = None,
        flags: int = 0,
    ) -> PendingRequest:
        """Raises for a wrong argument. Any other error goes to the future."""
        core, count = self._core, len(self.pending)
        config = core.config
        if timeout_ms is None:
            timeout_ms = config.request_timeout_ms
            # Requests without a deadline may fill only half of `max_requests`.
            if 2 * count < config.max_requests:
                flags |= NO_DEADLINE
        if attempts is None:
            attempts = config.request_attempts
        check_key(key)
        check_ms("timeout_ms", timeout_ms, 1)
        if type(attempts) is not int or attempts < 1:
            raise ValueError("attempts must be 1 or more, not %r" % (attempts,))
        request = PendingRequest()
        request.key, request.flags, request.attempts = key, flags, attempts
        request.number = 0  # Now, so that `_register` needs no heap to set it.
        request.deadline_ms = core.system.toolbox.now_ms() + timeout_ms
        why = ""
        if not core.mode:
            why = "the cluster is not running here"
        elif count >= config.max_requests:
            why = "max_requests (%d) are pending" % config.max_requests
        elif not has_room(count, config.max_requests):
            why = "%d are pending, and the heap has no room for more" % count
        else:
            try:
                request.payload = core.remote.encode(message)
            except Exception as error:
                why = str(error) or repr(error)
        if why:
            self._set_error(request, RequestFailed, why)
            return request
        self._register(request, self._free_slots[-1] if self._free_slots else count)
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

    def on_reply(self, reply: "Reply", address: "str | None") -> None:
        request = self.pending.get(reply.number)
        if request is None:
            return
        try:
            value = self._core.remote.decode(reply.payload, address)
        except ValueError as error:
            self._fail(request, RequestFailed, "unreadable reply: %s" % error)
            return
        self._finish(request)
        request.set_result(value)

    def on_refusal(self, number: int, outcome: "bool | None", reason: str) -> None:
        request = self.pending.get(number)
        if request is None or request.owner is None:
            return
        if outcome:
            request.attempt = request.sent_at_attempt
            self._retry(request, reason)
            return
        if outcome is REJECTED:
            request.owner = None
        self._fail(request, RequestFailed, reason)

    def on_unsent(self, message: Request) -> None:
        """One of this node's requests or inquiries never left it."""
        request = self.pending.get(message.number)
        if request:
            whose = "its home " if message.kind in self._core.config.homes else ""
            why = "%s%r is away" % (whose, request.owner)
            # An unsent inquiry says nothing of the payload that went before it.
            self.on_refusal(message.number, can_run(message), why)

    def send_waiting(self) -> None:
        """Send the requests that were made before the join, in order."""
        for request in self._in_order():
            if request.number in self.pending and not request.attempt:
                self._attempt(request)

    def inquire(self, address: str) -> None:
        """Ask now about the requests that went to a node which seems to have gone."""
        for request in self._in_order():
            if request.number in self.pending:
                if request.owner and request.address == address:
                    self._attempt(request)

    def fail_all(self, why: str) -> None:
        for request in self._in_order():
            if request.number in self.pending:
                self._fail(request, RequestFailed, why)

    def start_clock(self, number: int) -> int:
        """Start the timeout of a `NO_DEADLINE` request as its actor takes it. Returns the
        deadline."""
        core, request = self._core, self.pending.get(number)
        timeout_ms = core.config.request_timeout_ms
        deadline_ms = core.system.toolbox.now_ms() + timeout_ms
        if request:
            self._set_alarm(request, timeout_ms, self._retry)
            request.deadline_ms = deadline_ms
        return deadline_ms

    def _in_order(self) -> "list[PendingRequest]":
        return [self.pending[number] for number in sorted(self.pending)]

    def _register(self, request: PendingRequest, slot: int) -> None:
        """Give the request a new number in `slot`."""
        self._serial += 1
        number = self._serial << SLOT_BITS | slot
        self.pending[number] = request
        request.number = number

    def _attempt(self, request: PendingRequest) -> None:
        core, lookup = self._core, self._core.identity_lookup
        kind, _ = request.key
        left_ms = request.deadline_ms - core.system.toolbox.now_ms()
        if left_ms <= 0 or core.system.is_finished:
            self._fail(request, RequestTimeout, request.why)
            return
        try:
            owner = lookup.get(request.key)
        except Exception as error:
            self._fail(request, RequestFailed, "its home function raised %r" % error)
            return
        if kind in core.config.homes and lookup.is_local(owner):
            if request.flags & NO_DEADLINE:
                left_ms = request.attempts = request.deadline_ms = _NEVER_MS
        elif core.joined:
            request.flags &= ~NO_DEADLINE
        else:
            # Until it has joined, a member would think that it owns every identity.
            # Joining sends the waiting requests, so this alarm only checks the deadline.
            self._set_alarm(request, min(left_ms, _BACKOFF_MS), self._attempt)
            return
        request.attempt += 1
        if owner and request.attempt > 1:
            owner = lookup.target_of_retry(kind, owner, request.attempt)
        if request.owner and owner and owner != request.owner:
            self._withdraw(request)
        if request.owner is None and owner is None:
            self._retry(request, lookup.why_unowned(request.key))
            return
        # Even with no deadline an inquiry follows, as a full heap can lose a refusal.
        wait_ms = core.config.request_timeout_ms
        if not request.flags & NO_DEADLINE:
            wait_ms = left_ms // max(request.attempts - request.attempt + 1, 1)
        self._set_alarm(request, wait_ms, self._retry)
        self._send(request, owner, left_ms)

    def _send(self, request: PendingRequest, owner: "Any", left_ms: int) -> None:
        """Send an inquiry if some node may have the request, and else the request."""
        core, is_inquiry = self._core, request.owner is not None
        kind, identity = request.key
        if not is_inquiry:
            if request.sent_at_attempt:
                # A late refusal of the last attempt must not pass for one of this.
                earlier = request.number
                self._register(request, earlier & SLOT_MASK)
                del self.pending[earlier]
            request.sent_at_attempt = request.attempt
            request.address = core.identity_lookup.address_of(owner)
            request.owner = owner
        try:
            if core.observer:
                core.observer.on_attempt(core, request)
            message = Request(
                core.token,
                request.number,
                kind,
                identity,
                b"" if is_inquiry else request.payload,
                left_ms,
                request.flags,
                None,
                min(self.pending),
                None,
            )
            core.send(request.address, message, left_ms)
        except MemoryError:
            if not is_inquiry:
                request.owner = None  # The alarm brings the next attempt.
                request.why = "the heap was full"

    def _withdraw(self, request: PendingRequest) -> None:
        """If its payload has not left this node, take it back. It then has no `owner`."""
        core, address = self._core, request.address

        def is_it(message: "Any") -> bool:
            return (
                can_run(message)
                and message.origin == core.token
                and message.number == request.number
            )

        if address and (
            core.remote.withdraw(address, ENDPOINT, lambda sent: is_it(from_wire(sent)))
            or core.backlog.withdraw(address, is_it)
        ):
            request.owner = None

    def _retry(self, request: PendingRequest, why: "str | None" = None) -> None:
        """Schedule the next attempt, or fail. With `why`, the request has certainly not
        run; without, nothing has been heard."""
        core = self._core
        core.identity_lookup.invalidate(request.key, request.owner)
        if why:
            request.why, request.owner = why, None
        elif request.owner:
            request.why = "no reply from %r" % request.owner
        left_ms = request.deadline_ms - core.system.toolbox.now_ms()
        if left_ms <= 0 or core.system.is_finished:
            self._fail(request, RequestTimeout, request.why)
        elif request.attempt >= request.attempts:
            self._fail(request, AttemptsExhausted, request.why)
        else:
            wait_ms = min(_BACKOFF_MS * min(request.attempt, 10) ** 2, left_ms)
            self._set_alarm(request, wait_ms, self._attempt)

    def _set_alarm(
        self, request: PendingRequest, ms: int, call: "Callable[[Any], object]"
    ) -> None:
        # The old alarm is cancelled last, so that a MemoryError leaves the request with
        # one.
        system = self._core.system
        old, request.alarm = request.alarm, system.scheduler.after(ms, call, request)
        system.scheduler.cancel(old)

    def _finish(self, request: PendingRequest) -> None:
        # First what needs heap, so that a failure changes nothing.
        if len(self.pending) > 1:
            self._free_slots.append(request.number & SLOT_MASK)
        elif self._free_slots:
            # MicroPython would never shrink what a burst has grown.
            self.pending, self._free_slots = {}, []
        self.pending.pop(request.number, None)
        self._core.system.scheduler.cancel(request.alarm)

    def _fail(
        self, request: PendingRequest, error_class: "type[ClusterError]", why: str
    ) -> None:
        """Fail the request. The error is made here, so that even a MemoryError ends
        it."""
        self._finish(request)
        try:
            self._set_error(request, error_class, why)
        except MemoryError as no_room:
            request.set_exception(no_room)

    def _set_error(
        self, request: PendingRequest, error_class: "type[ClusterError]", why: str
    ) -> None:
        kind, identity = request.key
        if kind == STATUS_KIND:
            what = "the status request to %r" % identity
        elif kind == TOPIC_KIND:
            what = "the request to the topic %r" % identity
        else:
            what = "the request to %r %r" % request.key
        how = "timed out" if error_class is RequestTimeout else "failed"
        if error_class is AttemptsExhausted:
            how += " at attempt %d" % request.attempt
        text = "%s %s: %s" % (what, how, why)
        if request.owner:
            self._withdraw(request)
        if request.owner and RAN_AND_FAILED not in why and REPLY_LOST not in why:
            text += "; it may have run"
        self._core.warn(text)
        error = error_class(text)
        error.may_have_run = request.owner is not None
        request.set_exception(error)
