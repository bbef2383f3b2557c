"""How a member's lease ends: given up, run out, or taken by a namesake."""

from perdure.future import Future

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.nats.lease import Lease
    from perdure.nats.provider import Peer, Steps


def give_up(lease: "Lease") -> "Future[None] | None":
    lease._is_given_up = True
    removed: Future[None] = Future(remove(lease))
    removed.poll()
    # A system that has shut down still sends what is written, but reads no answers.
    return None if lease._roster.core.system.is_finished else removed


def remove(lease: "Lease") -> "Steps":
    roster = lease._roster
    if lease._was_held:
        # The notice goes twice: with the request, in case the system ends now.
        subject = "$JS.API.STREAM.MSG.DELETE." + roster.leases.name
        body = '{"seq":%d,"no_erase":true}' % lease._sequence
        removed = roster.client.request(subject, body.encode(), None, 3000)
        notice = lease.key.encode() + b" left"
        roster.client.publish(roster.beats, notice)
        yield from removed
        roster.client.publish(roster.beats, notice)


def lose(lease: "Lease", successor: "Peer | None") -> "Steps":
    """Ends when the member has left, or may take a new lease."""
    roster = lease._roster
    core = roster.core
    if successor:
        core.log("leaves, as another member has the name %r" % lease._member.name)
        core.remote.transport.close()  # The two have one address.
        while roster.running:
            core.system.call_soon(core.shutdown, False)  # With the whole stack.
            yield roster.pause(100)
        return
    core.log("its lease had run out, and it takes a new one")
    # Others may have taken its locks, so what ran under those must stop first.
    homes = core.config.homes
    while roster.lock and any(
        [key[0] not in homes for key in core.placement.activations]
    ):
        yield roster.pause(100)
    lease._begin()
