"""Tries the seeds more often than once a round, until the join times out."""

from perdure.cluster.gossiper import record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.cluster.gossiper import Gossiper

_KNOCK_MS = 250
_ROUND = 1


def knock(state: "tuple[Gossiper, int]") -> None:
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
        gossiper.joined.set_result(None)
