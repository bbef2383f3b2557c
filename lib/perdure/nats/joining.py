"""How a node joins on NATS. None of this stays on a board's heap afterwards."""

from perdure.cluster import _HEAP_KIB
from perdure.nats.jetstream import Stream, token

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.cluster.core import ClusterCore
    from perdure.nats.provider import NatsProvider, Steps
    from perdure.nats.roster import Roster

const = int  # MicroPython's compiler inlines these, so that they take no heap.
_CALL_MS = const(10_000)
_FIRST_CALL_MS = const(3000)
_DEFAULT_PEERS = const(72)


def prepare(core: "ClusterCore") -> None:
    remote, name = core.remote, core.config.member_name
    transport = remote.transport
    if not hasattr(transport, "_on_absent"):
        raise ValueError("NatsProvider needs remoting over a NatsTransport")
    if (core.member or core.config.kinds) and name:
        if transport.resolve(name) != remote.address:
            raise ValueError("give NatsTransport the member_name, %r" % name)
    transport.open(core.system)
    # These were sized for gossip. A member here may serve a thousand clients.
    if remote.max_peers == _DEFAULT_PEERS:
        remote.max_peers = max(_DEFAULT_PEERS, _HEAP_KIB // 4)
    remote.max_offers = max(32, remote.max_peers // 2)
    core.max_topic_nodes = max(128, core.config.max_requests)


def begin(roster: "Roster", max_members: int) -> None:
    provider, core = roster.provider, roster.core
    # The server counts, since members that start at once could not agree who is late.
    limits = {"max_age": provider._lease_ms * 1_000_000, "max_msgs": max_members}
    roster.leases, roster.prefix = _bucket(provider, "members", **limits)
    # A start should soon hear what is wrong. Later, a slow answer is worth waiting for.
    roster.leases.timeout_ms = _FIRST_CALL_MS
    if not roster.lease:
        roster.spawn(roster._follow)
        return
    lock: Any = core.config.placement_lock
    if hasattr(lock, "_serve"):
        roster.lock = lock
        lock._serve(roster, *_bucket(provider, "locks"))
    roster.report([core.member])
    roster.spawn(roster.lease.keep)


def read_leases(roster: "Roster", most: int) -> "Steps":
    """In the order of their renewals. Once one comes round again, all that are still
    to come have been renewed meanwhile, and their beats heard."""
    lease, prefix = roster.lease, roster.prefix
    if lease:
        roster.leases.timeout_ms = _CALL_MS
        # So that a client with this name gives way.
        roster.client.publish(roster.core.remote.transport._own_subject("joined"))
    seen: set[str] = set()
    sequence = 0
    while roster.running:
        entry = yield from roster.leases.next(prefix + "*", sequence + 1)
        if not entry or entry[2] in seen or len(seen) > most:
            return
        sequence = entry[0]
        seen.add(entry[2])
        key = entry[2][len(prefix) :]
        if not lease or key != lease.key:
            roster._learn(key, entry[1], b"")


def _bucket(
    provider: "NatsProvider", name: str, **config: object
) -> "tuple[Stream, str]":
    """A key-value bucket's stream, and how this cluster's subjects in it begin."""
    core = provider.core
    name = "%s-%s-v1" % (core.remote.transport._namespace, name)
    stream = Stream(
        provider._client,
        "KV_" + name,
        ["$KV.%s.>" % name],
        provider._replicas,
        _CALL_MS,
        max_msgs_per_subject=1,
        # So that no stranger can store what a board cannot read.
        max_msg_size=2048,
        discard="new",
        **config,
    )
    return stream, "$KV.%s.%s." % (name, token(core.config.cluster_name))
