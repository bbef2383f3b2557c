"""`Node`, which keeps remoting's links: handshakes, timers and arriving frames."""

from perdure.actor.dispatcher import Source
from perdure.crypto import Keyring
from perdure.remote.frames import (
    DATAGRAM,
    ID_BYTES,
    MAX_DATAGRAM,
    MAX_FRAME,
    MIN_FRAME,
    NO_TOKEN,
    OFFER,
    OLD_VERSION,
    ORDERED,
    PROBE,
    VERSION,
    is_version_probe,
    pack_header,
    pack_version_probe,
    unpack_header,
    unpack_segment,
)
from perdure.remote.link import Link
from perdure.remote.transport import RemoteError, transient_error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.scheduler import Alarm
    from perdure.actor.system import ActorSystem
    from perdure.remote.frames import Header
    from perdure.remote.transport import Transport

_MAX_BLOCKED = 32
_MAX_NAMED_AS_OLD = 64
# Few, so that a flood of frames cannot starve the actors.
_FRAMES_PER_POLL = 4
# After this many polls in a row that left frames waiting, `run_until_idle` may return.
_MAX_FULL_POLLS = 64


class BlockListProvider:
    """The ids of members that must stay out of a cluster. It keeps the newest 32."""

    def __init__(self) -> None:
        self._ids: list[str] = []

    def block(self, member_id: str) -> None:
        if member_id not in self._ids:
            del self._ids[: 1 - _MAX_BLOCKED]
            self._ids.append(member_id)

    def unblock(self, member_id: str) -> None:
        if member_id in self._ids:
            self._ids.remove(member_id)

    def is_blocked(self, member_id: str) -> bool:
        return member_id in self._ids

    def blocked_members(self) -> "list[str]":
        """Oldest first."""
        return self._ids[:]


class Node(Source):
    """Exchanges batches and datagrams with peers. `RemoteExtension` reads the batches.

    `links` has a `Link` for each peer's address, and `free_bytes` is what they have
    left of the buffer that they share.
    """

    # Called with each datagram that arrives, and its sender's address.
    on_datagram: "Callable[[bytes, str], object] | None" = None
    # How many peers can be in the middle of a handshake.
    max_offers = 32
    _echoed_by = ""  # Where this node's own frames last came from.
    _named_as_old: "tuple[str, ...]" = ()  # The old nodes that the log has named.
    _full_polls = 0
    _is_closed = False

    def __init__(
        self,
        system: "ActorSystem",
        transport: "Transport",
        keys: "list[bytes]",
        cluster_name: str,
        buffer_bytes: int,
        max_peers: int,
    ) -> None:
        self.system = system
        self.transport = transport
        self.block_list = BlockListProvider()
        self.dropped: dict[str, int] = {}
        self.links: dict[str, Link] = {}
        self.free_bytes = buffer_bytes
        self.max_peers = max_peers
        self._now_ms = system.toolbox.now_ms
        self._keys = keys
        # By address, the token offered in a handshake. A link is made only by a frame
        # that quotes it, so replayed frames can fill only this small table.
        self._offers: dict[str, bytes] = {}
        self._unflushed: list[Link] = []
        self._alarm: Alarm | None = None
        self._timers_are_due = self._was_quiet = False
        self.join(cluster_name)
        transport.open(system)
        self.address = transport.address
        system.remoting = self
        system.add_source(self)
        system.on_shutdown(self._close)

    if TYPE_CHECKING:

        def _deliver(self, batch: bytes, link: Link) -> None:
            """A batch has arrived from the peer."""

        def _report_lost(
            self, batch: bytes, link: Link, why: str, is_unsent: bool
        ) -> None:
            """A batch for the peer will never be acknowledged."""

    def join(self, cluster_name: str) -> None:
        """End all links, take a new `boot_id`, and hear only nodes with this name."""
        for address in sorted(self.links):
            self.drop(address)
        self._offers.clear()
        try:
            self.signer = Keyring(self._keys, "frames", cluster_name, MAX_FRAME)
        except ImportError as error:
            raise RemoteError(
                "remoting always encrypts, and needs AES: firmware with cryptolib, or "
                "on CPython `pip install cryptography` (%s)" % error
            )
        self.boot_id = self.system.toolbox.random_bytes(ID_BYTES)

    def drop(self, address: str, why: str = "is lost") -> None:
        """End any link with `address`. What was queued for it is reported as lost."""
        if address in self.links:
            link = self.links.pop(address)
            link.hold_datagram(b"")
            self._end(link, len(link.queue), why)

    def is_connected(self, address: "str | None") -> bool:
        """Whether there is a link with `address`, on which the peer has answered."""
        return address in self.links and bool(self.links[address].peer_boot_id)

    def is_silent(self, address: str) -> bool:
        """Whether messages wait for a peer that has not answered the first try."""
        link = self.links.get(address)
        return bool(link and link.queued and (link.tries > 1 or not link.peer_boot_id))

    def is_own_address(self, address: "str | None") -> bool:
        """Whether `address` is this node's. A node that listens on 0.0.0.0 learns that
        when its own frames come back from there."""
        return address == self.address or address == self._echoed_by

    def queued_bytes(self) -> int:
        """The size of all messages that peers have yet to acknowledge."""
        return sum([link.queued for link in self.links.values()])

    def send_datagram(self, address: str, data: bytes) -> None:
        """Send `data` once, unordered and unacknowledged, to a peer's `on_datagram`."""
        if len(data) > MAX_DATAGRAM:
            raise RemoteError("a datagram of %d bytes is too large" % len(data))
        try:
            self._link(address).send_datagram(data)
        except RemoteError as error:
            if not error.transient and address != self.address:
                self._count("unsent", address, error)

    def send_frame(
        self,
        address: str,
        kind: int,
        token: bytes,
        peer_token: bytes = NO_TOKEN,
        counter: int = 0,
        body: bytes = b"",
        fragment: bytes = b"",
    ) -> None:
        """Seal one frame and give it to the transport. A failure counts as its loss."""
        try:
            header = pack_header(kind, self.boot_id, token, peer_token, counter)
            self.transport.send(address, self.signer.seal(header, body, fragment))
            # A node of version 1 ignores those, so now and then it is asked in its own.
            if peer_token == NO_TOKEN and counter % 16 == 4:
                probe = pack_version_probe(self.boot_id, token)
                self.transport.send(address, self.signer.sign(probe))
        except (OSError, MemoryError) as error:
            self._count("unsent", address, error)

    def _close(self) -> None:
        self.system.remove_source(self)
        self._is_closed = True
        while self.links:
            _, link = self.links.popitem()
            if link.started_batches():
                link.dequeue()  # Most likely it has arrived.
            self._end(link, len(link.queue), "was not reached before the shutdown")
        self.transport.close()

    def _link(self, address: str) -> Link:
        """The link to `address`, new if need be. Raises `RemoteError`."""
        links = self.links
        if self._is_closed:
            raise RemoteError("the system has shut down")
        if address in links:
            return links[address]
        found = self.transport.resolve(address)
        if found is None:
            raise transient_error("%s has not been looked up" % address)
        if found == self.address:
            raise RemoteError("%s is this system's own address" % address)
        if found not in links:
            if len(links) >= self.max_peers:
                idle = [
                    (x.used_ms, x.address) for x in links.values() if not x.is_needed()
                ]
                if not idle:
                    raise transient_error("all %d peers are busy" % len(links))
                _, longest_idle = min(idle)
                self.drop(longest_idle)
            link = links[found] = Link(self, found, self._take_token(found))
            link.check_timers(link.used_ms)
        return links[found]

    def _take_token(self, address: str) -> bytes:
        """The token that was offered to `address`, or else a new one."""
        offered = self._offers.pop(address, b"")
        return offered or self.system.toolbox.random_bytes(ID_BYTES)

    def _restart(self, link: Link) -> None:
        """The peer has lost its end of the link. Unsent batches stay queued for the new
        one."""
        link.token = self._take_token(link.address)
        self._end(link, link.started_batches(), "restarted, or lost the link")

    def _end(self, link: Link, lost: int, why: str) -> None:
        """Forget the peer, and report the first `lost` batches and the watches."""
        link.forget_peer()
        batches, is_unsent = link.queue[:lost], not link.started_batches()
        for _ in batches:
            link.dequeue()
        for batch in batches:
            self._report_lost(bytes(batch), link, why, is_unsent)
            is_unsent = True
        if link.watches:
            link.watches.end()

    def _flush_soon(self, link: Link) -> None:
        # Not at once: messages then share a frame, and a reply carries the ack.
        if link not in self._unflushed:
            self._unflushed.append(link)
            if not self.system.is_running:  # Otherwise another poll is sure to come.
                self.system.notify()

    def _check_links_by(self, due_ms: int) -> None:
        # One alarm serves all links. It is never moved later, and may find nothing due.
        alarm = self._alarm
        if alarm is None or due_ms < alarm.due_ms:
            self._alarm = self.system.scheduler.at(due_ms, Node._on_alarm, self)
            self.system.scheduler.cancel(alarm)

    def _on_alarm(self) -> None:
        self._alarm = None
        self._timers_are_due = True

    def poll(self) -> object:
        """Called once a slice. True if the system should not sleep yet."""
        links, unflushed, alarm = self.links, self._unflushed, self._alarm
        busy = self._timers_are_due
        try:
            while unflushed:
                unflushed.pop(0).flush()
            if busy:
                for address in sorted(links):
                    if address in links:
                        links[address].check_timers(self._now_ms())
                self._timers_are_due = False
        except MemoryError:
            pass  # As if a frame were lost.
        if self._alarm is not alarm:
            busy = True  # The dispatcher has to work out anew how long to sleep.
        for _ in range(_FRAMES_PER_POLL):
            address = "a peer"
            try:
                arrival = self.transport.receive()
                if arrival is None:
                    self._was_quiet = True
                    return busy or unflushed
                frame, address = arrival
                if self._receive(frame, address):
                    busy = True
                    # A frame after a pause is most often alone: answer it first.
                    if self._was_quiet:
                        self._was_quiet = False
                        return True
            except Exception as error:
                self._count("unreadable", address, error)
        self.system.notify()
        self._full_polls = (self._full_polls + 1) % _MAX_FULL_POLLS
        return busy or self._full_polls

    def _receive(self, frame: bytes, address: str) -> bool:
        """Act on a frame. False if it was dropped, or only answered with an offer."""
        if not MIN_FRAME <= len(frame) <= MAX_FRAME:
            return self._count("garbage", address)
        if frame[0] != VERSION and self.signer.is_genuine(frame):
            return self._refuse_version(frame, address)
        body: Any = self.signer.unseal(frame)
        if body is None:
            return self._count("wrong key or cluster name", address)
        header = unpack_header(frame)
        kind, link = header.kind, self.links.get(address)
        # Copied now, since a frame that the handshake sends would overwrite it.
        body = unpack_segment(body) if kind == ORDERED else bytes(body)
        if (
            kind == OFFER
            or link is None
            or header.receiver_token != link.token
            or not link.is_peer(header)
        ):
            if not self._shake_hands(header, address):
                return False
            link = self.links.get(address)
            if kind == OFFER or link is None or not link.is_peer(header):
                return True
        if not link.admit(header.counter):
            return self._count("replayed", address)
        if kind == ORDERED:
            batch = link.receive_segment(body)
            if batch:
                self._deliver(batch, link)
        elif kind == DATAGRAM:
            self._notify(self.on_datagram, body, link.address)
        elif kind == PROBE:
            link.owes_ack = True
            self._flush_soon(link)
        else:
            return self._count("unknown kind", address)
        return True

    def _refuse_version(self, frame: bytes, address: str) -> bool:
        """Drop a genuine frame of another version. Returns False."""
        if frame[0] != OLD_VERSION:
            return self._count("unknown version", address)
        if is_version_probe(frame):
            return False
        why = (
            "runs a release that does not encrypt, such as 0.2.0 or 0.3.0 (wire "
            "version 1), and is refused: update all members together"
        )
        named = self._named_as_old
        if address not in named and len(named) < _MAX_NAMED_AS_OLD:
            self.system.toolbox.log("%s %s" % (address, why))
            self._named_as_old = named + (address,)
        # Only a link that has no peer, so that a recorded frame cannot end a live one.
        if not self.is_connected(address):
            self.drop(address, why)
        return self._count("old release", address)

    def _shake_hands(self, header: "Header", address: str) -> bool:
        """Handle an offer, or a frame that fits no link. True if a link advanced.

        The table under "Links" in docs/wire-format.md has the cases.
        """
        if header.boot_id == self.boot_id:
            self._echoed_by = address
            return self._count("reflected", address)
        link, quoted = self.links.get(address), header.receiver_token
        # The link's token, if the link has this peer or none yet.
        token = b""
        if link and (not link.peer_boot_id or link.is_peer(header)):
            token = link.token
        if link and quoted == token:
            if link.peer_boot_id:
                return self._count("replayed", address)
        elif header.kind == OFFER:
            if not link or quoted != link.token:
                return self._count("stale", address)
            self._restart(link)
            link.transmit()
            return True
        elif quoted == self._offers.get(address):
            if link:
                self._restart(link)
            link = self._link(address)
        else:
            # A link's own token is offered, so two nodes that connect at once get one
            # link.
            token = token or self._new_offer(address)
            self.send_frame(address, OFFER, token, header.sender_token)
            return quoted != NO_TOKEN and self._count("stale", address)
        link.peer_token = header.sender_token
        link.peer_boot_id = header.boot_id
        if link.held_datagram:
            link.send_datagram(link.held_datagram)
            link.hold_datagram(b"")
        if header.kind == OFFER and link.tries:
            link.transmit()
        return True

    def _new_offer(self, address: str) -> bytes:
        offers, token = self._offers, self._take_token(address)
        if len(offers) >= self.max_offers:
            # A random offer is evicted, so that each of many connecting peers can get
            # through.
            del offers[sorted(offers)[int.from_bytes(token[:2], "big") % len(offers)]]
        offers[address] = token
        return token

    def _notify(
        self, listener: "Callable[..., object] | None", *arguments: object
    ) -> None:
        try:
            if listener:
                listener(*arguments)
        except Exception as error:
            self.system.toolbox.log("remoting's listener failed", error)

    def _count(self, reason: str, peer: str, error: "Exception | None" = None) -> bool:
        """Count a dropped frame. Returns False, for the caller to pass on."""
        count = self.dropped[reason] = self.dropped.get(reason, 0) + 1
        # These three are normal. The others are logged the 1st, 10th, 100th time.
        if reason not in "replayed stale reflected" and str(count).strip("0") == "1":
            text = "dropped a frame (%s; %d so far): %s" % (peer, count, reason)
            self.system.toolbox.log(text + (": %r" % error if error else ""))
        return False
