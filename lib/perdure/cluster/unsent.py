"""Requests that never left this node. They have not run, so they can go elsewhere."""

from perdure.cluster.placement import FORWARDED, REQUEST, Caller
from perdure.remote.withdrawal import withdraw_message

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.cluster.core import ClusterCore
    from perdure.cluster.requests import Request


def withdraw(core: "ClusterCore", request: "Request") -> None:
    """If its payload still waits here, take that back. It then has no `owner`."""
    start, address = [REQUEST, core.token, request.number], request.address

    def is_it(message: "list[Any]") -> object:
        return message[:3] == start and message[5]

    if address and (
        withdraw_message(core.remote, address, "cluster", is_it)
        or (core.backlog and core.backlog.withdraw(address, is_it))
    ):
        request.owner = None


def refuse(core: "ClusterCore", message: "list[Any]") -> None:
    """Answer in place of the node that was not reached."""
    _, origin, number, kind, identity, payload, _, flags, via = message[:9]
    # An inquiry that was not sent says nothing of the payload that went before it.
    retry = bool(payload)
    whose = "its home " if kind in core.config.homes else ""
    if flags & FORWARDED:
        owner = core.identity_lookup.get((kind, identity)) if whose else None
        why = "says that its home %r is away" % owner if owner else "lost its owner"
        Caller(core, via, message).refuse(why, retry)
    elif origin == core.token and number in core.requests.pending:
        owner = core.requests.pending[number].owner
        core.requests.refused(number, retry, "%s%r is away" % (whose, owner))
