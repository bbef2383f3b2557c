"""The half of remoting that makes links, and decides which frames to believe."""

import struct

from perdure.remote import frames
from perdure.remote.contracts import BlockListProvider, RemoteError, try_later
from perdure.remote.link import Link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.scheduler import Alarm
    from perdure.actor.system import ActorSystem
    from perdure.remote.contracts import Transport

const = int  # MicroPython's compiler inlines these, so that they take no heap.
_VERSION = const(1)
_OFFER = const(0)
_PROBE = const(1)
_ORDERED = const(2)
_DATAGRAM = const(3)
# Version, kind, the sender's boot id and token, the receiver's token, the counter.
_HEADER = ">BB16s8sQ"


class Node:
    # For the cluster. It is given the peer's address and boot id too.
    _on_datagram: "Callable[[bytes, str, bytes], object] | None" = None
    _echoed_by = ""  # Where this node's own frames last came from.
    _full_polls = 0
    _max_offers = 32

    def __init__(
        self,
        system: "ActorSystem",
        transport: "Transport",
        keys: "list[bytes]",
        cluster_name: str,
        buffer_bytes: int,
        max_peers: int,
    ) -> None:
        self.transport = transport
        self.block_list = BlockListProvider()
        self.dropped: dict[str, int] = {}
        self.system = system
        self._now_ms = system.toolbox.now_ms
        self._keys = keys
        self._room = buffer_bytes
        self._max_peers = max_peers
        self._links: dict[str, Link] = {}
        # The token that a link with this address would have. A frame must quote it
        # before it can make one, so recorded frames can fill only this small table.
        self._offers: dict[str, bytes] = {}
        self._unflushed: list[Link] = []
        self._alarm: Alarm | None = None
        self._has_rung = self._was_quiet = False
        self._endpoints: dict[bytes, Any] = {}
        self._join(cluster_name)
        transport.open(system)
        self.address = transport.address
        system.remoting = self
        system._polled += (self,)
        system.on_shutdown(self._close)

    def _join(self, cluster_name: str) -> None:
        """Start afresh, as after a reboot, among those who use this name."""
        for address in sorted(self._links):
            self._drop(address)
        self._offers.clear()
        self._pads = []
        for key in self._keys:
            self._pads.append(frames.frame_key(key, cluster_name))
        self.boot_id = self.system.toolbox.random_bytes(8)

    def _close(self) -> None:
        self.system._polled = tuple(x for x in self.system._polled if x is not self)
        self._max_peers = 0
        while self._links:
            link = self._links.popitem()[1]
            if link.offset >= 0:
                link.dequeue()  # Most likely it has arrived.
            self._end(link, len(link.queue), "was not reached before the shutdown")
        self.transport.close()

    def _boot_at(self, address: str) -> "bytes | None":
        link = self._links.get(address)
        return link.theirs[:8] or None if link else None

    def _link(self, address: str) -> Link:
        """The link to `address`, new if need be. Raises `RemoteError`."""
        links = self._links
        if not self._max_peers:
            raise RemoteError("the system has shut down")
        if address in links:
            return links[address]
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
        return self._offers.pop(address, b"") or self.system.toolbox.random_bytes(8)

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
        link.forget_peer()
        batches, has_set_out = link.queue[:lost], link.offset >= 0
        for _ in batches:
            link.dequeue()
        for batch in batches:
            self._open(bytes(batch), link, why, not has_set_out)
            has_set_out = False
        if link.watches:
            link.watches.end()

    if TYPE_CHECKING:

        def _open(
            self, batch: bytes, link: Link, why_lost: str, is_unsent: bool = False
        ) -> None:
            """Deliver a batch from the peer or, with `why_lost`, mourn one of ours."""

    def _call(self, callback: "Any", *arguments: object) -> None:
        try:
            if callback:
                callback(*arguments)
        except Exception as error:
            self.system.toolbox.log("remoting's listener failed", error)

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
            ours, quoted = self.boot_id + token, theirs[8:] or bytes(8)
            head = struct.pack(_HEADER, _VERSION, kind, ours, quoted, counter)
            tag = frames.hmac(self._pads[0], head, body)[:16]
            # Joined once: a crowded heap may have only one hole of a frame's size.
            self.transport.send(address, b"".join((head, body, tag)))
        except (OSError, MemoryError) as error:
            self._count("unsent", address, error)

    def _flush_soon(self, link: Link) -> None:
        # Not at once: messages then share a frame, and a reply carries the ack.
        if link not in self._unflushed:
            self._unflushed.append(link)
            system = self.system
            if system._asleep:
                system._interrupted = True
                system.toolbox.wake()

    def _ring_by(self, due_ms: int) -> None:
        # One alarm serves all links, and is left to ring in vain rather than moved.
        alarm = self._alarm
        if alarm is None or due_ms < alarm[0]:
            scheduler = self.system.scheduler
            self._alarm = scheduler.at(due_ms, Node._ring, self)
            if alarm:
                scheduler.cancel(alarm)

    def _ring(self) -> None:
        self._alarm = None
        self._has_rung = True

    def poll(self) -> object:
        """Called once a slice. True if the system should not rest yet."""
        links, unflushed, alarm = self._links, self._unflushed, self._alarm
        busy = self._has_rung
        try:
            while unflushed:
                unflushed.pop(0).flush()
            if busy:
                for address in sorted(links):
                    if address in links:
                        links[address].ring(self._now_ms())
                self._has_rung = False
        except MemoryError:
            pass  # As if a frame were lost.
        if self._alarm is not alarm:
            busy = True  # The dispatcher has to work out anew how long to sleep.
        # A few frames only, so that a flood leaves the actors their share.
        for _ in 1, 2, 3, 4:
            address, error = "a peer", None
            try:
                arrival = self.transport.receive()
                if arrival is None:
                    self._was_quiet = True
                    return busy or unflushed
                address = arrival[1]
                reason = self._receive(arrival[0], address)
            except Exception as caught:
                reason, error = "unreadable", caught
            if reason:
                self._count(reason, address, error)
            elif reason is None:
                busy = True
                # A frame after a pause is most often alone, so its answer goes first.
                if self._was_quiet:
                    self._was_quiet = False
                    return True
        # More may wait, but a flood must not keep `run_until_idle` from returning.
        self.system._interrupted = True
        self._full_polls = self._full_polls + 1 & 63
        return busy or self._full_polls

    def _receive(self, frame: bytes, address: str) -> "str | None":
        """Act on a frame, or return the reason why not ("" for a first hello)."""
        size = len(frame)
        if not 50 <= size <= 1200:
            return "garbage"
        for pads in self._pads:
            if frames.is_genuine(pads, frame):
                break
        else:
            return "wrong key or cluster name"
        version, kind, theirs, token, counter = struct.unpack_from(_HEADER, frame)
        if version != _VERSION:
            return "unknown version"
        link: Any = self._links.get(address)
        if (
            link is None
            or token != link.token
            or theirs != link.theirs
            or kind == _OFFER
        ):
            reason = self._shake_hands(address, kind, theirs, token)
            link = self._links.get(address)
            if (
                kind == _OFFER
                or reason is not None
                or not link
                or theirs != link.theirs
            ):
                return reason
        if not link.admit(counter):
            return "replayed"
        if kind == _ORDERED and size >= 56:
            batch = link.take_ordered(frame)
            if batch:
                self._open(batch, link, "")
        elif kind == _DATAGRAM:
            self._call(self._on_datagram, frame[34:-16], link.address, theirs[:8])
        elif kind == _PROBE:
            link.owes_ack = True
            self._flush_soon(link)
        else:
            return "unknown kind"
        return None

    def _shake_hands(
        self, address: str, kind: int, theirs: bytes, token: bytes
    ) -> "str | None":
        """Handle an offer, or a frame that fits no link. None if it made progress."""
        if theirs[:8] == self.boot_id:
            self._echoed_by = address
            return "reflected"
        link, offers = self._links.get(address), self._offers
        ours = link.token if link and link.theirs in (theirs, b"") else None
        if link and token == ours:
            if link.theirs:
                return "replayed"
        elif kind == _OFFER:
            if not link or token != link.token:
                return "stale"
            self._restart(link)
            link.transmit()
            return None
        elif token == offers.get(address):
            if link:
                self._restart(link)
            link = self._link(address)
        else:
            # A link's own token is offered, so two that dial at once get one link.
            if not ours:
                ours = self._token(address)
                if len(offers) >= self._max_offers:
                    # One at random, so that each of a crowd that dials has a chance.
                    del offers[sorted(offers)[(ours[0] << 8 | ours[1]) % len(offers)]]
                offers[address] = ours
            self._emit(address, _OFFER, ours, theirs, 0, b"")
            return "" if token == bytes(8) else "stale"
        link.theirs = theirs
        if link.held:
            link.send_datagram(link.held)
            link.hold(b"")
        if kind == _OFFER and link.tries:
            link.transmit()
        return None

    def _restart(self, link: Link) -> None:
        """The peer has lost its end. What has not set out yet waits for the new one."""
        link.token = self._token(link.address)
        self._end(link, link.offset >= 0, "restarted, or lost the link")

    def _count(self, reason: str, peer: str, error: "Exception | None") -> None:
        count = self.dropped[reason] = self.dropped.get(reason, 0) + 1
        # Three reasons are everyday. The others are logged the 1st, 10th, 100th time.
        if reason not in "replayed stale reflected" and str(count).strip("0") == "1":
            text = "dropped a frame (%s; %d so far): %s" % (peer, count, reason)
            self.system.toolbox.log(text + (": %r" % error if error else ""))
