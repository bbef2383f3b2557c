"""Membership from JetStream in place of gossip; see docs/fleets.md."""

from perdure import codec
from perdure._lazy import load, unload
from perdure.cluster import _HEAP_KIB
from perdure.cluster.member_list import ClusterProvider, ClusterTopology, Member
from perdure.future import PENDING, Future
from perdure.nats.errors import JetStreamError, NatsAuthError
from perdure.nats.jetstream import token
from perdure.nats.routing import Router

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Generator

    from perdure.cluster.core import ClusterCore
    from perdure.nats.client import NatsClient

    Steps = Generator[Any, None, Any]

const = int  # MicroPython's compiler inlines these, so that they take no heap.
_JOIN_MS = const(10_000)  # Longer than an election.
_WATCH_MS = const(1000)


class NatsProvider(ClusterProvider):
    """Needs a `NatsTransport`. `replicas` applies if it has to make the buckets."""

    _lease_ms = 20_000
    # Whether a start goes on trying for ever, as one by `boot()` does.
    _is_patient = False
    _session: "Session"

    def __init__(
        self, client: "NatsClient", replicas: int = 1, keep_trying: bool = False
    ) -> None:
        self._is_patient = keep_trying
        if type(replicas) is not int or not 1 <= replicas <= 5:
            raise ValueError("replicas is from 1 to 5, not %r" % (replicas,))
        self._client = client
        self._replicas = replicas

    def start_member(self) -> "Future[None]":
        from perdure.nats.roster import Roster

        _once("joining").prepare(self.core)
        self._session = Roster(self)
        return self._session.joined

    def start_client(self) -> "Future[None]":
        from perdure.nats.gateway import Gateway

        _once("joining").prepare(self.core)
        self._session = Gateway(self)
        return self._session.joined

    def shutdown(self, graceful: bool) -> "Future[Any] | None":
        # One that never joined has hosted nothing, and should keep nobody waiting.
        return self._session.stop(graceful or not self.core.joined)


def _once(name: str) -> "Any":
    """A module that is seldom needed. A small heap gets its room back afterwards."""
    module = load("perdure.nats", name, ())
    if _HEAP_KIB < 512:
        unload("perdure.nats", name)
    return module


class Peer(Member):
    """A member as its lease describes it."""

    # What it publishes at each renewal. No other lease has the same.
    beat = b""
    # When to ask the server about it, unless it is heard from first.
    due_ms = 0
    is_leaving = False


class Session:
    """What a member and a client have in common, from a start to the shutdown."""

    running = True
    trouble: "Exception | None" = None

    def __init__(self, provider: NatsProvider) -> None:
        self.provider = provider
        self.client = provider._client
        self.core: ClusterCore = provider.core
        core = self.core
        self.now_ms = core.system.toolbox.now_ms
        self.joined: Future[None] = Future()
        patience_ms = core.config.__dict__.get("join_timeout_ms", _JOIN_MS)
        self._give_up_ms = self.now_ms() + patience_ms
        self.router = Router(core)

    def subject(self, name: str) -> str:
        namespace = self.core.remote.transport._namespace
        return "%s.v1.%s.%s" % (namespace, name, token(self.core.config.cluster_name))

    def stop(self, graceful: bool) -> "Future[Any] | None":
        self.running = False
        return None

    def spawn(self, task: "Callable[[], Steps]") -> None:
        """Run `task()` to its end, and anew if it fails, as a full heap can make it."""
        future: Future[None] = Future(task())
        self.core.after(_WATCH_MS, self._watch, (task, future))
        # As a signal, so that it starts with the whole stack.
        self.core.system.call_soon(self._drive, future)

    def _drive(self, future: "Future[None]") -> None:
        try:
            if future.poll() is PENDING:
                future.listen(lambda: self.core.system.call_soon(self._drive, future))
        except Exception:
            pass  # For `_watch` to find.

    def _watch(self, run: "tuple[Callable[[], Steps], Future[None]]") -> None:
        alarm = self.core.after(_WATCH_MS, self._watch, run)
        try:
            if run[1].poll() is PENDING:
                return
        except Exception as error:
            self.note(error)
            if self.running:
                self.spawn(run[0])
        self.core.system.scheduler.cancel(alarm)

    def pause(self, ms: int) -> "Future[None]":
        over: Future[None] = Future()
        self.core.after(ms, over.set_result, None)
        return over

    def note(self, error: "Exception | None") -> None:
        """Fail a start that has waited long enough, or else log each new cause."""
        error = error and (self.client.error or error)
        text = "%s: %s" % (type(error).__name__, error) if error else ""
        if not self.running or self.core.system.is_finished:
            return
        if error and not self.provider._is_patient:
            is_final = isinstance(error, (NatsAuthError, JetStreamError))
            if is_final or self.now_ms() >= self._give_up_ms:
                if self.joined.set_exception(ValueError(text)):
                    return
        # Without a connection, the words change with each server that is tried.
        same = str if self.client.connected else type
        if error and same(error) != same(self.trouble):
            self.core.warn("goes on trying NATS after " + text)
        self.trouble = error

    def read(self, record: bytes) -> "Peer | None":
        """The member that a lease names. None, and counted, unless it has our key."""
        remote = self.core.remote
        beat, _, body = record[:-16].partition(b"\n")
        if body and remote.signer.is_genuine(record):
            id, kinds = codec.decode(body)[:2]
            for other in self.core.member_list.members.values():
                if kinds == other.kinds:
                    kinds = other.kinds  # One list, however many members have it.
                    break
            name = id[:-9]
            peer = Peer(name, id, remote.transport.resolve(name), kinds)
            peer.beat = beat
            return peer
        self.client._count("foreign lease, or another cluster key")
        return None

    def report(self, members: "list[Any]") -> None:
        self.core.on_topology(ClusterTopology(members))
