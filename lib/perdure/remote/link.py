"""All that is known of one peer, and the ordered, acknowledged channel to it.

Each end of a link picks a random token, which the other must quote in every frame. A
token is never used for a second link, so no link accepts a frame recorded on another.
"""

from perdure.remote.frames import (
    DATAGRAM,
    MAX_BATCH,
    MAX_FRAGMENT,
    NO_TOKEN,
    ORDERED,
    PROBE,
    pack_segment_head,
    unpack_envelope,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.remote.frames import Envelope, Header, Segment
    from perdure.remote.node import Node
    from perdure.remote.refs import Watches

# About 10 s on UDP. It is a count, so that a stall of this node cannot end a link.
_MAX_TRIES = 18
# A peer that was heard this recently is taken to be the same boot still.
_FRESH_MS = 1000
_IDLE_MS = 60_000
# The replay window: how many frame counters are remembered, as bits of a small int.
_WINDOW = 29
_SEQUENCE_MASK = 0xFFFF
_NOT_STARTED = -1


class Link:
    """A link has one fragment in flight at a time, as a Pico W may queue only one
    datagram."""

    # Defaults live on the class, so that a link stores only what it uses.
    peer_boot_id = b""  # Empty until the peer has answered.
    peer_token = NO_TOKEN
    held_datagram = b""  # A datagram that waits for the peer's first answer.
    watches: "Watches | None" = None
    # The counter of the last frame sent, the highest received, and a bit for each
    # counter in the window up to that one, which is set if that frame has come.
    counter = highest_counter = _seen = 0
    # When a frame last came, when the next try is due, and how many were unanswered.
    _heard_ms = _due_ms = tries = 0
    # The outgoing batches, their bytes, and the number of the fragment in flight.
    queue: "tuple[bytearray, ...]" = ()
    queued = sequence = 0
    _offset = _NOT_STARTED  # Of that fragment, in the first batch.
    # The fragments of an incoming batch, the bytes it lacks, and the next one's number.
    fragments: "tuple[bytes, ...]" = ()
    to_come = expected = 0
    owes_ack = False

    def __init__(self, node: "Node", address: str, token: bytes) -> None:
        self.node = node
        self.address = address
        self.token = token
        self.used_ms = node._now_ms()

    def is_peer(self, header: "Header") -> bool:
        """Whether a frame is from the other end of this link."""
        same: bool = header.sender_token == self.peer_token
        return same and header.boot_id == self.peer_boot_id

    def is_needed(self) -> object:
        return self.queue or self.fragments or (self.watches and self.watches.ours)

    def started_batches(self) -> int:
        """1 if some of the first batch has been sent, so that it may have arrived."""
        return 0 if self._offset == _NOT_STARTED else 1

    def enqueue(self, envelope: bytes, urgent: bool = False) -> bool:
        """False if the node's buffer has no room for it."""
        node, queue, size = self.node, self.queue, len(envelope)
        # Room is kept for a batch to come in, and a dead peer cannot take all the rest.
        if size + (0 if urgent else self.queued // 2 + MAX_BATCH) > node.free_bytes:
            return False
        node._flush_soon(self)  # First, so that nothing is queued if this raises.
        if (
            queue
            and len(queue) > self.started_batches()
            and len(queue[-1]) + size <= MAX_FRAGMENT
        ):
            queue[-1].extend(envelope)
        else:
            # A large one is never extended, and the heap may have no room for a copy.
            batch: Any = bytearray(envelope) if size < MAX_FRAGMENT else envelope
            self.queue = queue + (batch,)
        self.queued += size
        node.free_bytes -= size
        return True

    def dequeue(self) -> None:
        size = len(self.queue[0])
        self.queue = self.queue[1:]
        self._offset = _NOT_STARTED
        self.queued -= size
        self.node.free_bytes += size

    def withdraw(self, is_it: "Callable[[Envelope], object]") -> bool:
        """Remove the first unsent envelope for which `is_it` is true, if there is one."""
        queue = self.queue
        for index in range(self.started_batches(), len(queue)):
            batch, start = queue[index], 0
            while start < len(batch):
                envelope = unpack_envelope(batch, start)
                if is_it(envelope):
                    rest = batch[:start] + batch[envelope.end :]
                    kept = (rest,) if rest else ()
                    self.queue = queue[:index] + kept + queue[index + 1 :]
                    self.queued -= envelope.end - start
                    self.node.free_bytes += envelope.end - start
                    return True
                start = envelope.end
        return False

    def send_datagram(self, data: bytes) -> None:
        self.used_ms = self.node._now_ms()
        if self.peer_boot_id:
            self._send(DATAGRAM, data)
            return
        fits = len(data) <= self.node.free_bytes - MAX_BATCH
        self.hold_datagram(data if fits else b"")
        self._send(PROBE, b"")

    def hold_datagram(self, data: bytes) -> None:
        self.node.free_bytes += len(self.held_datagram) - len(data)
        self.held_datagram = data

    def flush(self) -> None:
        """Send what is queued, unless a try is unanswered, and any ack that is owed."""
        if self.queue and not self.tries:
            self.transmit()
        if self.owes_ack:
            self.owes_ack = False
            self._send(ORDERED, pack_segment_head(self.sequence, self.expected, 0))

    def transmit(self) -> None:
        """Send the current fragment, or else a probe, and set the resend timer."""
        node = self.node
        now_ms = self.used_ms = node._now_ms()
        tries = self.tries = self.tries + 1
        self._due_ms = now_ms + node.transport.resend_ms * (tries if tries < 3 else 3)
        node._check_links_by(self._due_ms)
        if self._offset == _NOT_STARTED:
            # A batch that went to an earlier boot may have been handled, and cannot be
            # sent again. So after a silence, a probe first checks that the peer has not
            # rebooted.
            is_fresh = self.highest_counter and now_ms - self._heard_ms < _FRESH_MS
            if not (self.queue and is_fresh):
                self._send(PROBE, b"")
                return
            self._offset = 0
        fragment, to_come = self.queue[0], 0
        if len(fragment) > MAX_FRAGMENT:
            to_come = max(len(fragment) - self._offset - MAX_FRAGMENT, 0)
            fragment = fragment[self._offset : self._offset + MAX_FRAGMENT]
        self.owes_ack = False
        head = pack_segment_head(self.sequence, self.expected, to_come)
        self._send(ORDERED, head, fragment)

    def _send(self, kind: int, body: bytes, fragment: "Any" = b"") -> None:
        self.counter += 1
        self.node.send_frame(
            self.address,
            kind,
            self.token,
            self.peer_token,
            self.counter,
            body,
            fragment,
        )

    def admit(self, counter: int) -> bool:
        """Note a frame's arrival. False if it has come before, or is too old to say."""
        age = self.highest_counter - counter
        if age < 0:
            # Masked before the shift, or it would outgrow a small int and allocate.
            kept = self._seen & ((1 << _WINDOW) - 1) >> -age if age > -_WINDOW else 0
            self._seen = kept and kept << -age
            self.highest_counter, age = counter, 0
        if age >= _WINDOW or self._seen >> age & 1:
            return False
        self._seen |= 1 << age
        self._heard_ms = self.used_ms = self.node._now_ms()
        if self.tries and self._offset == _NOT_STARTED:  # It answers a probe.
            self.tries = 0
            self.node._flush_soon(self)
        return True

    def receive_segment(self, segment: "Segment") -> bytes:
        """Returns the batch that this segment completes, if any."""
        node = self.node
        sequence, acknowledged, to_come, fragment = segment
        node._flush_soon(self)
        if (
            self._offset != _NOT_STARTED
            and acknowledged == self.sequence + 1 & _SEQUENCE_MASK
        ):
            self.sequence, self.tries = acknowledged, 0
            self._offset += MAX_FRAGMENT
            if self._offset >= len(self.queue[0]):
                self.dequeue()
        if not fragment:
            return b""
        self.owes_ack = True
        if sequence != self.expected:
            return b""
        batch: bytes = fragment
        if to_come or self.fragments:
            size, fragments = len(fragment) + to_come, self.fragments + (fragment,)
            if size != self.to_come if self.fragments else size > MAX_BATCH:
                raise ValueError("a fragment of the wrong size")
            if not self.fragments:
                if size > node.free_bytes:
                    return b""  # It will be sent again.
                node.free_bytes -= size
                node._check_links_by(self._heard_ms + _FRESH_MS)
            batch = b"" if to_come else b"".join(fragments)
            node.free_bytes += len(batch)
            self.fragments, self.to_come = fragments if to_come else (), to_come
        self.expected = sequence + 1 & _SEQUENCE_MASK
        return batch

    def forget_peer(self) -> None:
        """Go back to the state before the peer's first answer."""
        if self.fragments:
            self.node.free_bytes += sum(map(len, self.fragments)) + self.to_come
            self.fragments = ()
        self.peer_boot_id, self.peer_token = b"", NO_TOKEN
        self.highest_counter = self._seen = self.sequence = self.expected = 0
        self.owes_ack = False

    def check_timers(self, now_ms: int) -> None:
        """Resend, probe or end the link if that is due, and set the next timer."""
        if not self.is_needed():
            self.tries = 0
            due_ms = self.used_ms + _IDLE_MS
        else:
            due_ms = self._due_ms if self.tries else self._heard_ms + 2 * _FRESH_MS
        if due_ms > now_ms:
            self.node._check_links_by(due_ms)
        elif self.is_needed() and self.tries < _MAX_TRIES:
            self.transmit()
        else:
            why = "does not answer: it is away, or has another key or cluster name"
            self.node.drop(self.address, why)
