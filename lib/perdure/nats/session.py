"""What members and clients on NATS have in common, from a start to the shutdown."""

from perdure import codec
from perdure.cluster.errors import StartClientFailed, StartMemberFailed
from perdure.cluster.membership import ClusterTopology, Member, name_of
from perdure.future import Future
from perdure.nats.errors import JetStreamError, NatsAuthError
from perdure.nats.jetstream import token
from perdure.remote.frames import without_tag

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Sequence

    from perdure.nats.jetstream import Steps
    from perdure.nats.provider import NatsProvider

_JOIN_TIMEOUT_MS = 10_000  # Longer than an election.
_RESTART_MS = 1000


class Peer(Member):
    """A member as its lease describes it."""

    # What it publishes at each renewal. No other lease has the same.
    beat = b""
    # When to read its lease again, unless a beat comes first.
    due_ms = 0
    is_leaving = False


class Session:
    running = True

    def __init__(self, provider: "NatsProvider") -> None:
        self.provider = provider
        self.client = provider._client
        self.core = core = provider.core
        self.now_ms = core.system.toolbox.now_ms
        self.joined: Future[None] = Future()
        timeout_ms = core.config.__dict__.get("join_timeout_ms", _JOIN_TIMEOUT_MS)
        self._give_up_ms = self.now_ms() + timeout_ms

    def stop(self, graceful: bool) -> "Future[Any] | None":
        self.running = False
        return None

    def subject(self, word: str) -> str:
        """The subject of this cluster's "beats", or of its "gateway"."""
        namespace = self.provider._transport._namespace
        return "%s.v1.%s.%s" % (namespace, word, token(self.core.config.cluster_name))

    def spawn(self, task: "Callable[[], Steps[None]]") -> None:
        """Run `task()` to its end, and again if it fails, as on a full heap."""
        system = self.core.system

        def ended(_: object, error: "Exception | None") -> None:
            if error and self.running:
                self.report_trouble(error)
                system.scheduler.after(_RESTART_MS, self.spawn, task)

        system.when_done(Future(task()), ended)

    def pause(self, ms: int) -> "Future[None]":
        """A future that completes after `ms`. Completing it sooner ends the pause."""
        return self.client._pause(ms)

    def fail_start(self, reason: str) -> bool:
        """False if the start has ended already."""
        failure = StartMemberFailed if self.core.mode == "member" else StartClientFailed
        return self.joined.set_exception(failure(reason))

    def report_trouble(self, error: "Exception | None") -> None:
        """Fail a start that has waited long enough, or else log each new cause. None
        says that all is well again."""
        provider = self.provider
        if not self.running or self.core.system.is_finished:
            return
        error = error and (self.client.error or error)
        if error:
            text = "%s: %s" % (type(error).__name__, error)
            is_final = isinstance(error, (NatsAuthError, JetStreamError))
            gives_up = is_final or self.now_ms() >= self._give_up_ms
            if gives_up and not provider._keep_trying and self.fail_start(text):
                return
            # Without a connection, the text changes with each server that is tried.
            cause = str if self.client.connected else type
            if cause(error) != cause(provider.trouble):
                self.core.warn("goes on trying NATS after " + text)
        provider.trouble = error

    def report_members(self, members: "Sequence[Member]") -> None:
        self.core.on_topology(ClusterTopology(members))

    def pack_lease(self, member: Member, beat: bytes) -> bytes:
        # Unique, or an earlier try that was stored could be taken for this one.
        fields = [member.id, member.kinds, self.core.system.next_serial()]
        record: bytes = self.core.remote.signer.sign(beat + b"\n", codec.encode(fields))
        return record

    def unpack_lease(self, record: bytes) -> "Peer | None":
        """The member that a lease names. None, and counted, unless it has our key."""
        core = self.core
        beat, _, body = without_tag(record).partition(b"\n")
        if not body or not core.remote.signer.is_genuine(record):
            self.client._count("foreign lease, or another cluster key")
            return None
        id, kinds = codec.decode(body)[:2]
        for other in core.member_list.members.values():
            if kinds == other.kinds:
                kinds = other.kinds  # One list, however many members have it.
                break
        name = name_of(id)
        peer = Peer(name, id, self.provider._transport.resolve(name), kinds)
        peer.beat = beat
        return peer
