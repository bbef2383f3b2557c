"""The half of remoting that makes links, and decides which frames to believe."""

import struct

from perdure.remote import frames
from perdure.remote.contracts import BlockListProvider, RemoteError
from perdure.remote.link import Link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.scheduler import Alarm
    from perdure.actor.system import ActorSystem
    from perdure.remote.contracts import Transport


def try_later(text: str) -> RemoteError:
    error = RemoteError(text)
    error.transient = True
    return error


class Node:
    # For the cluster. Each is given the peer's address and boot id.
    _on_datagram: "Callable[[bytes, str, bytes], object] | None" = None
    _on_link: "Callable[[str, bytes, bool], object] | None" = None
    _alarm: "Alarm | None" = None
    _refused = 0

    def __init__(
        self,
        system: "ActorSystem",
        transport: "Transport",
        keys: "list[bytes]",
        buffer_bytes: int,
        max_peers: int,
    ) -> None:
        self.transport = transport
        self.block_list = BlockListProvider()
        self.dropped: dict[str, int] = {}
        self._system = system
        self._now_ms = system.toolbox.now_ms
        self._keys = keys
        self._room = buffer_bytes
        self._max_peers = max_peers
        self._links: dict[str, Link] = {}
        # The token that a link with this address would have. A frame must quote it
        # before it can make one, so recorded frames can fill only this small table.
        self._offers: dict[str, bytes] = {}
        self._unflushed: list[Link] = []
        transport.open(system)
        self.address = transport.address
        system._network = self
        system.on_shutdown(self._close)

    def _join(self, cluster_name: str) -> None:
        """Start afresh, as after a reboot, among those who use this name."""
        for address in list(self._links):
            self._drop(address)
        self._offers = {}
        self._pads = [frames.frame_key(key, cluster_name) for key in self._keys]
        self.boot_id = self._system.toolbox.random_bytes(8)

    def _close(self) -> None:
        self._system._network = None
        self._links = {}
        self._max_peers = 0
        self.transport.close()

    def _boot_at(self, address: str) -> "bytes | None":
        link = self._links.get(address)
        return link.theirs[:8] or None if link else None

    def _link(self, address: str) -> Link:
        """The link to `address`, new if need be. Raises `RemoteError`."""
        links = self._links
        if address in links:
            return links[address]
        if not self._max_peers:
            raise RemoteError("the system has shut down")
        found = self.transport.resolve(address)
        if found is None:
            raise try_later("%s has not been looked up" % address)
        if found == self.address:
            raise RemoteError("%s is this system's own address" % address)
        if found not in links:
            if len(links) >= self._max_peers:
                idle = [
                    (x.used_ms, x.address) for x in links.values() if not x.is_needed()
                ]
                if not idle:
                    raise try_later("all %d peers are busy" % len(links))
                self._drop(min(idle)[1])
            link = links[found] = Link(self, found, self._token(found))
            link.ring(link.used_ms)
        return links[found]

    def _token(self, address: str) -> bytes:
        return self._offers.pop(address, b"") or self._system.toolbox.random_bytes(8)

    def _drop(
        self, address: str, boot_id: "bytes | None" = None, why: str = "is lost"
    ) -> None:
        """Forget the peer at `address`, unless another boot than `boot_id` is there."""
        if address in self._links and boot_id in (None, self._boot_at(address)):
            link = self._links.pop(address)
            link.hold(b"")
            self._end(link, len(link.queue), why)

    def _end(self, link: Link, lost: int, why: str) -> None:
        """The first `lost` batches will not be acknowledged."""
        boot_id = link.theirs[:8]
        link.forget_peer()
        for batch in [link.dequeue() for _ in range(lost)]:
            self._open(bytes(batch), link, why)
        if link.watches:
            link.watches.end()
        if boot_id:
            self._call(self._on_link, link.address, boot_id, False)

    def _open(self, batch: bytes, link: Link, why_lost: str) -> None:
        """Deliver a batch from the peer or, with `why_lost`, mourn one of ours."""
        raise NotImplementedError

    def _call(self, callback: "Any", *arguments: object) -> None:
        try:
            if callback:
                callback(*arguments)
        except Exception as error:
            self._count("failed", "a peer", error)

    def _send_datagram(self, address: str, data: bytes) -> None:
        """Send `data` once, past the ordered channel. It may be lost."""
        if len(data) > frames.MAX_DATAGRAM:
            raise RemoteError("a datagram of %d bytes is too large" % len(data))
        try:
            self._link(address).send_datagram(data)
        except RemoteError as error:
            if not error.transient and address != self.address:
                self._count("unsent", address, error)

    def _emit(
        self,
        address: str,
        kind: int,
        token: bytes,
        theirs: bytes,
        counter: int,
        body: bytes,
    ) -> None:
        try:
            frame = (
                struct.pack(
                    frames.HEADER,
                    frames.VERSION,
                    kind,
                    self.boot_id + token,
                    theirs[8:] or bytes(8),
                    counter,
                )
                + body
            )
            self.transport.send(address, frame + frames.hmac(self._pads[0], frame)[:16])
        except (OSError, MemoryError) as error:
            self._count("unsent", address, error)

    def _flush_soon(self, link: Link) -> None:
        # Not at once: messages then share a frame, and a reply carries the ack.
        if link not in self._unflushed:
            self._unflushed.append(link)
            self._system._interrupted = True
            self._system._wake()

    def _ring_by(self, due_ms: int) -> None:
        # One alarm serves all links, and is left to ring in vain rather than moved.
        alarm = self._alarm
        if alarm is None or due_ms < alarm[0]:
            scheduler = self._system._scheduler
            self._alarm = scheduler.at(due_ms, Node._ring, self)
            if alarm:
                scheduler.cancel(alarm)

    def _ring(self) -> None:
        self._alarm = None
        if not self._system._finished:
            for link in list(self._links.values()):
                link.ring(self._now_ms())

    def _poll(self) -> bool:
        """Called once a slice. True if the system should not rest yet."""
        unflushed = self._unflushed
        busy = bool(unflushed)
        while unflushed:
            unflushed.pop(0).flush()
        # A few frames only, so that a flood leaves the actors their share.
        for _ in range(4):
            arrival = reason = error = None
            try:
                arrival = self.transport.receive()
                if arrival is None:
                    break
                reason = self._receive(arrival[0], arrival[1])
            except Exception as caught:
                reason, error = "unreadable", caught
            if reason:
                self._count(reason, arrival[1] if arrival else "a peer", error)
                self._refused += 1
                if not arrival or not self._refused & 255:
                    return busy and not arrival
            busy = True
        return busy

    def _receive(self, frame: bytes, address: str) -> "str | None":
        """Act on a frame, or return the reason why not."""
        if not 50 <= len(frame) <= frames.MAX_FRAME:
            return "garbage"
        for pads in self._pads:
            if frames.is_genuine(pads, frame):
                break
        else:
            return "wrong key or cluster name"
        version, kind, theirs, token, counter = struct.unpack_from(frames.HEADER, frame)
        boot_id = theirs[:8]
        if version != frames.VERSION:
            return "unknown version"
        if boot_id == self.boot_id:
            return "reflected"
        if self.block_list.is_blocked(boot_id):
            return "blocked"

        link = self._links.get(address)
        if link and token == link.token and link.theirs in (theirs, b""):
            pass
        elif kind == frames.OFFER:
            if not link or token != link.token:
                return "stale"
            self._restart(link)
            link.transmit()
            return None
        elif token == self._offers.get(address):
            if link:
                self._restart(link)
            link = self._link(address)
        else:
            self._offer(address, link, theirs)
            return None if token == bytes(8) else "stale"

        if not link.theirs:
            link.theirs = theirs
            if link.held:
                link.send_datagram(link.held)
                link.hold(b"")
            if kind == frames.OFFER and link.tries:
                link.transmit()
            self._call(self._on_link, address, boot_id, True)
        elif kind == frames.OFFER:
            return "replayed"
        if kind == frames.OFFER or link.theirs != theirs:
            return None
        if not link.admit(counter):
            return "replayed"
        if kind == frames.ORDERED:
            batch = link.take_ordered(frame[34:-16])
            if batch:
                self._open(batch, link, "")
        elif kind == frames.DATAGRAM:
            self._call(self._on_datagram, frame[34:-16], address, boot_id)
        elif kind == frames.PROBE:
            link.owes_ack = True
            self._flush_soon(link)
        else:
            return "unknown kind"
        return None

    def _offer(self, address: str, link: "Link | None", theirs: bytes) -> None:
        offers = self._offers
        if link and link.theirs in (theirs, b""):
            token = link.token  # So two that dial each other at once get one link.
        else:
            if len(offers) >= 32 and address not in offers:
                offers.clear()
            token = offers[address] = self._token(address)
        self._emit(address, frames.OFFER, token, theirs, 0, b"")

    def _restart(self, link: Link) -> None:
        """The peer has lost its end. What has not set out yet waits for the new one."""
        link.token = self._token(link.address)
        self._end(link, link.offset >= 0, "restarted, or lost the link")

    def _count(self, reason: str, peer: str, error: "Exception | None") -> None:
        count = self.dropped[reason] = self.dropped.get(reason, 0) + 1
        # Any network repeats and delays frames. The rest is logged ever more rarely.
        if reason not in ("replayed", "stale") and not str(count)[1:].strip("0"):
            if str(count)[0] == "1":
                text = "dropped a frame (%s; %d so far): %s" % (peer, count, reason)
                self._system.toolbox.log(text + (": %r" % error if error else ""))
