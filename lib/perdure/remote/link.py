"""All that is known of one peer, and the ordered channel to it.

Each end of a link makes up a token, which the other must quote in every frame. A token
is never used for a second link, so a frame recorded before a reboot fits none.
"""

import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.remote.node import Node
    from perdure.remote.watch import Watches

const = int  # MicroPython's compiler inlines these, so that they take no heap.
_PROBE = const(1)
_ORDERED = const(2)
_DATAGRAM = const(3)
# A batch is what the channel delivers: messages that fit one frame, or one large one.
_MAX_BATCH = const(5120)
_FRAGMENT = const(1144)
_MAX_TRIES = const(18)  # 10 s on UDP. Not a time, lest a stall here blame a peer.
_FRESH_MS = const(1000)
_IDLE_MS = const(60_000)


class Link:
    """It has one fragment in flight, as a Pico W may queue only one datagram."""

    # Defaults live on the class, so that a link stores only what it uses.
    theirs = b""  # The peer's boot id and token, once it has answered.
    held = b""  # A datagram that waits for that answer.
    watches: "Watches | None" = None
    # The counter of the last frame sent, the highest received, and which of the 29 up
    # to that one have come: as many bits as stay a small int on a board.
    counter = newest = seen = 0
    heard_ms = due_ms = tries = 0
    # Outgoing batches and their size. `offset` is -1 until the first has set out.
    queue: "tuple[bytearray, ...]" = ()
    queued = sequence = 0
    offset = -1
    # The fragments of an incoming batch, and how many bytes it lacks.
    parts: "tuple[bytes, ...]" = ()
    lacking = expected = 0
    owes_ack = False

    def __init__(self, node: "Node", address: str, token: bytes) -> None:
        self.node = node
        self.address = address
        self.token = token
        self.used_ms = node._now_ms()

    def enqueue(self, message: bytes, urgent: bool = False) -> bool:
        """False if there is no room."""
        node, queue, size = self.node, self.queue, len(message)
        # Room is kept for a batch to come in, and a dead peer cannot take all the rest.
        if size + (0 if urgent else self.queued // 2 + _MAX_BATCH) > node._room:
            return False
        node._flush_soon(self)  # First, so that a message is not queued if this raises.
        if (
            queue
            and len(queue) > (self.offset >= 0)
            and len(queue[-1]) + size <= _FRAGMENT
        ):
            queue[-1].extend(message)
        else:
            self.queue = queue + (bytearray(message),)
        self.queued += size
        node._room -= size
        return True

    def send_datagram(self, data: bytes) -> None:
        self.used_ms = self.node._now_ms()
        if self.theirs:
            self.send(_DATAGRAM, data)
            return
        self.hold(data if len(data) <= self.node._room - _MAX_BATCH else b"")
        self.send(_PROBE, b"")

    def hold(self, data: bytes) -> None:
        self.node._room += len(self.held) - len(data)
        self.held = data

    def flush(self) -> None:
        if self.queue and not self.tries:
            self.transmit()
        if self.owes_ack:
            self.owes_ack = False
            self.send(_ORDERED, struct.pack(">HHH", self.sequence, self.expected, 0))

    def transmit(self) -> None:
        """Send the current fragment, or ask for a sign of life, and set the timer."""
        node = self.node
        now_ms = self.used_ms = node._now_ms()
        tries = self.tries = self.tries + 1
        self.due_ms = now_ms + node.transport.resend_ms * (tries if tries < 3 else 3)
        node._ring_by(self.due_ms)
        if self.offset < 0:
            # A batch that went to an earlier boot may have been handled, and cannot be
            # sent again. After a silence, the peer first shows that it is the same.
            if not (self.queue and self.newest and now_ms - self.heard_ms < _FRESH_MS):
                self.send(_PROBE, b"")
                return
            self.offset = 0
        fragment, lacking = self.queue[0], 0
        if len(fragment) > _FRAGMENT:
            lacking = max(len(fragment) - self.offset - _FRAGMENT, 0)
            fragment = fragment[self.offset : self.offset + _FRAGMENT]
        self.owes_ack = False
        head = struct.pack(">HHH", self.sequence, self.expected, lacking)
        self.send(_ORDERED, head + fragment)

    def send(self, kind: int, body: bytes) -> None:
        self.counter += 1
        self.node._emit(self.address, kind, self.token, self.theirs, self.counter, body)

    def admit(self, counter: int) -> bool:
        """Note a frame's arrival. False if it has come before, or is too old to say."""
        age = self.newest - counter
        if age < 0:
            self.seen = (self.seen & 0x1FFF_FFFF >> -age) << -age if age > -29 else 0
            self.newest, age = counter, 0
        if age > 28 or self.seen >> age & 1:
            return False
        self.seen |= 1 << age
        self.heard_ms = self.used_ms = self.node._now_ms()
        if self.tries and self.offset < 0:
            self.tries = 0
            self.node._flush_soon(self)
        return True

    def take_ordered(self, frame: bytes) -> bytes:
        """Returns the batch that this frame completes, if any."""
        node = self.node
        sequence, acknowledged, lacking = struct.unpack_from(">HHH", frame, 34)
        node._flush_soon(self)
        if self.offset >= 0 and acknowledged == self.sequence + 1 & 0xFFFF:
            self.sequence, self.tries = acknowledged, 0
            self.offset += _FRAGMENT
            if self.offset >= len(self.queue[0]):
                self.dequeue()
        fragment = frame[40:-16]
        if not fragment:
            return b""
        self.owes_ack = True
        if sequence != self.expected:
            return b""
        if not lacking and not self.parts:
            self.expected = sequence + 1 & 0xFFFF
            return fragment
        size, parts = len(fragment) + lacking, self.parts + (fragment,)
        if size != self.lacking if self.parts else size > _MAX_BATCH:
            raise ValueError("a fragment of the wrong size")
        if not self.parts:
            if size > node._room:
                return b""  # It will be sent again.
            node._room -= size
            node._ring_by(self.heard_ms + _FRESH_MS)
        batch = b"" if lacking else b"".join(parts)
        node._room += len(batch)
        self.parts, self.lacking = parts if lacking else (), lacking
        self.expected = sequence + 1 & 0xFFFF
        return batch

    def dequeue(self) -> None:
        size = len(self.queue[0])
        self.queue = self.queue[1:]
        self.offset = -1
        self.queued -= size
        self.node._room += size

    def forget_peer(self) -> None:
        """Be as if the peer had never answered."""
        if self.parts:
            self.node._room += sum(map(len, self.parts)) + self.lacking
            self.parts = ()
        self.theirs = b""
        self.newest = self.seen = self.sequence = self.expected = 0
        self.owes_ack = False

    def is_needed(self) -> object:
        return self.queue or self.parts or (self.watches and self.watches.ours)

    def ring(self, now_ms: int) -> None:
        """Do what has fallen due, and ask to be called for the next thing."""
        if not self.is_needed():
            self.tries = 0
            due_ms = self.used_ms + _IDLE_MS
        else:
            due_ms = self.due_ms if self.tries else self.heard_ms + 2 * _FRESH_MS
        if due_ms > now_ms:
            self.node._ring_by(due_ms)
        elif self.is_needed() and self.tries < _MAX_TRIES:
            self.transmit()
        else:
            why = "does not answer: it is away, or has another key or cluster name"
            self.node._drop(self.address, None, why)
