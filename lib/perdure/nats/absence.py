"""Ends the wait for a node that the server says is not connected."""

import struct

from perdure.cluster.placement import FORWARDED, REQUEST, Caller

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.cluster.core import ClusterCore
    from perdure.remote.link import Link


def refuse_requests(core: "ClusterCore", link: "Link") -> None:
    remote, pending, address = core.remote, core.requests.pending, link.address
    unsent = _unsent_requests(core, link)
    remote._drop(address, None, "is not connected to NATS")
    own = []
    for message in unsent:
        if not message[7] & FORWARDED:
            own.append(message[2])
            continue
        # Its asker knows no homes, and would blame this member for the silence.
        home = core.identity_lookup.get((message[3], message[4]))
        if home and remote.transport.resolve(home) == address:
            why = "says that its home %r is away" % home
            Caller(core, message[8], message).refuse(why)
    for number in sorted(pending):
        request = pending.get(number)
        owner = request and request.owner
        if request and owner and remote.transport.resolve(owner) == address:
            may_repeat = request.attempt < request.attempts and not request.once
            if may_repeat or number in own:
                whose = "its home " if request.key[0] in core.config.homes else ""
                core.requests.refused(number, True, "%s%r is away" % (whose, owner))


def _unsent_requests(core: "ClusterCore", link: "Link") -> "list[Any]":
    """Those that have not set out, and so cannot have run."""
    requests = []
    for batch in link.queue[link.offset >= 0 :]:
        end = 0
        while end < len(batch):
            _, key_size, origin_size, size = struct.unpack_from(">BBBH", batch, end)
            key = batch[end + 5 : end + 5 + key_size]
            end += 5 + key_size + origin_size + size
            if key == b"$cluster":
                message = core.remote._decode(bytes(batch[end - size : end]), None)
                if message[0] == REQUEST:
                    requests.append(message)
    return requests
