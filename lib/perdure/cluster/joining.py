"""How a gossiper starts and joins. None of this stays on the heap afterwards."""

from perdure.cluster.gossiper import Gossiper, Peer, record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.cluster.gossiper import SeedProvider
    from perdure.future import Future

_KNOCK_MS = 250
_ROUND = 1


def follow(provider: "SeedProvider") -> "Future[None]":
    """A client only asks for the members' digests, so the core has no gossip to start."""
    if not provider._seeds:
        raise ValueError("a client needs at least one seed")
    provider.gossiper = None
    gossiper = provider._gossiper = Gossiper(provider.core, provider._seeds)
    begin(gossiper)
    return gossiper.joined


def begin(gossiper: Gossiper) -> None:
    core = gossiper._core
    remote, member = core.remote, core.member
    resolve = remote.transport.resolve
    gossiper._seeds = [s for s in gossiper._seeds if resolve(s) != remote.address]
    if member:
        me = gossiper.me = Peer(member.name, member.id, member.address, member.kinds)
        gossiper.peers[me.token] = me
    gossiper._running = True
    remote._on_datagram = gossiper._receive
    gossiper._report()
    gossiper._gossip(None)
    knock((gossiper, core.config.join_timeout_ms))


def knock(state: "tuple[Gossiper, int]") -> None:
    """Try the seeds more often than once a round, until the join times out."""
    gossiper, left_ms = state
    if not gossiper._running:
        return
    core, remote, me = gossiper._core, gossiper._remote, gossiper.me
    provider: Any = core.provider
    # The time does not run while a board's Wi-Fi is still connecting.
    if provider._link_pending():
        core.after(_KNOCK_MS, knock, state)
        return
    others, unheard = [], []
    for seed in gossiper._seeds:
        address = remote.transport.resolve(seed)
        # A board that listens on 0.0.0.0 learns from the echo that a seed is itself.
        if address != remote.address and address != remote._echoed_by:
            others.append(seed)
            if not remote._boot_at(address):
                unheard.append(seed)
    if left_ms > 0 and others:
        for seed in unheard if core.joined else others:
            gossiper._send(seed, _ROUND, True, [record(me)] if me else ())
        core.after(_KNOCK_MS, knock, (gossiper, left_ms - _KNOCK_MS))
        return
    if unheard:
        core.log(
            "no answer from the seeds %r, which are tried again. Are they up, with the "
            "same key and cluster name?" % unheard
        )
    if me:
        gossiper.arrive()
