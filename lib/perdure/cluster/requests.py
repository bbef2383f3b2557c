"""The asking side: find the owner, send, wait and retry."""

from perdure.cluster import _part
from perdure.cluster.identity_lookup import TOPIC_KIND
from perdure.cluster.placement import REQUEST
from perdure.future import Future

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.cluster.core import ClusterCore
    from perdure.cluster.identity_lookup import Key


class Request(Future):  # type: ignore[type-arg]
    number: int
    key: "Key"
    payload: bytes
    flags = 0
    attempts: int
    deadline_ms: int
    alarm: "Any" = (0, 0)  # Can be cancelled like a real one.
    attempt = 0
    # If it is not to be sent again while an attempt may have run.
    once = False
    # Who has the attempt that is under way.
    owner: "str | None" = None
    owner_id = ""
    # What became of the last attempt.
    why = "this node has not joined yet"


class Requests:
    """A request's number ends in a slot, which no other pending request has. An owner
    need only remember the newest request in each slot to run none of them twice."""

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
        if attempts is None:
            attempts = config.request_attempts
        kind, identity = key
        request = Request()
        request.key = key
        # Nearly every request is plainly in order, and needs none of the rules' code.
        if not (
            type(kind) is type(identity) is str
            and type(timeout_ms) is type(attempts) is int
            and min(timeout_ms, attempts, config.max_requests - len(self.pending)) > 0
            and len(kind.encode()) <= 64
            and len(identity.encode()) <= 255
            and core.mode
        ):
            _part("reasons").reject(core, request, timeout_ms, attempts)
            return request
        self._serial += 1
        slot = self._free_slots.pop() if self._free_slots else len(self.pending)
        number = request.number = self._serial << 10 | slot
        self.pending[number] = request
        try:
            payload = request.payload = core.remote._encode(message)
        except Exception as error:
            self.fail(request, "RequestFailed", str(error))
            return request
        if flags:
            request.flags = flags
        if kind == TOPIC_KIND and payload.startswith(b"\x82\x67publish"):
            request.once = True  # A topic that has rebooted would not know the retry.
        request.attempts = attempts
        request.deadline_ms = core.system.toolbox.now_ms() + timeout_ms
        self._attempt(request)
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

    def refused(self, number: int, retry: bool, why: str) -> None:
        request = self.pending.get(number)
        if request is None:
            return
        if not retry:
            self.fail(request, "RequestFailed", why)
        elif request.owner:
            self._core.system._scheduler.cancel(request.alarm)
            self._retry(request, why)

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
        if left_ms <= 0 or core.system._finished:
            self.fail(request, "RequestTimeout", request.why)
            return
        try:
            owner = core.identity_lookup.get(key)
        except Exception as error:
            self.fail(request, "RequestFailed", "its home function raised %r" % error)
            return
        # Until it has joined, a member would take itself for the owner of everything.
        if not core.joined and not (
            owner and owner == core.config.member_name and key[0] in core.config.homes
        ):
            # The join sends those that wait, in order. This is for the deadline.
            request.alarm = core.after(min(left_ms, 50), self._attempt, request)
            return
        request.attempt += 1
        if owner is None:
            self._retry(request, _part("reasons").unowned(core, key))
            return
        if request.attempt > 1 and key[0] not in core.kind_registry.kinds:
            owner = _part("relays").choose(core, key[0], owner, request.attempt)
        request.owner, wait_ms = owner, left_ms
        if not request.once:
            request.owner_id = core.member_of(owner).id
            wait_ms //= request.attempts - request.attempt + 1
        request.alarm = core.after(wait_ms, self._retry, request)
        message = [
            REQUEST,
            core.token,
            request.number,
            key[0],
            key[1],
            request.payload,
            left_ms,
            request.flags,
            None,
            min(self.pending),
        ]
        core.send(core.address_of(owner), message, left_ms)

    def _retry(self, request: Request, why: "str | None" = None) -> None:
        core = self._core
        core.identity_lookup.cache.remove(request.key, request.owner)
        request.why = why or "no reply from %r" % request.owner
        request.owner = None
        left_ms = request.deadline_ms - core.system.toolbox.now_ms()
        if left_ms <= 0 or core.system._finished:
            self.fail(request, "RequestTimeout", request.why)
        elif request.attempt == request.attempts:
            self.fail(request, "AttemptsExhausted", request.why)
        else:
            wait_ms = min(50 * request.attempt**2, left_ms)
            request.alarm = core.after(wait_ms, self._attempt, request)

    def _finish(self, request: Request) -> None:
        self._core.system._scheduler.cancel(request.alarm)
        del self.pending[request.number]
        if self.pending:
            self._free_slots.append(request.number & 1023)
        elif self._free_slots:
            # MicroPython would never shrink what a burst has grown.
            self.pending, self._free_slots = {}, []
