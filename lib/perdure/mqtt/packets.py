"""The bytes of MQTT 3.1.1's packets, and the requests that wait for an answer."""

from perdure.future import Future

TYPE_CHECKING = False
if TYPE_CHECKING:
    _Acknowledged = Future[None]
else:
    _Acknowledged = Future

# A packet's first byte: its type, with the flags that the standard fixes.
CONNECT = 0x10
CONNACK = 0x20
PUBLISH = 0x30
PUBACK = 0x40
PUBREC = 0x50
PUBREL = 0x62
PUBCOMP = 0x70
SUBSCRIBE = 0x82
SUBACK = 0x90
UNSUBSCRIBE = 0xA2
PINGREQ = 0xC0
PINGRESP = 0xD0
TYPE_MASK = 0xF0

# The flags of a PUBLISH.
RETAIN = 1
QOS_1 = 2
QOS_MASK = 6
DUPLICATE = 8

# The flags of a CONNECT. Without "clean session", the broker keeps the session.
_RETAINED_WILL_OF_QOS_1 = 0x2C
_HAS_PASSWORD = 0x40
_HAS_USER = 0x80


class Request(_Acknowledged):
    """An outgoing packet, and the future that completes when the broker acknowledges it.

    Its body is `head`, then the `packet_id` that it gets when first sent, then `tail`.
    """

    packet_id = b""
    # How many connections in a row ended while it was the oldest one unanswered.
    hang_ups = 0
    is_resent = False
    # True if it is made anew for each connection, and so is never resent.
    is_per_connection = False

    def __init__(self, kind: int, head: bytes, tail: bytes) -> None:
        super().__init__()
        self.kind = kind
        self.head = head
        self.tail = tail

    def is_answered_by(self, kind: int, body: bytes) -> bool:
        # Each answer's type is the one after its request's.
        return body[:2] == self.packet_id and kind == (self.kind & TYPE_MASK) + 0x10


def publish_request(
    topic_field: bytes, payload: bytes, retain: bool = False
) -> Request:
    return Request(PUBLISH | QOS_1 | (RETAIN if retain else 0), topic_field, payload)


def connect_packet(
    client_id: bytes, will: bytes, user: bytes, password: bytes, keep_alive_ms: int
) -> bytes:
    """Each text has its length in front, or is empty. `will` is a topic and a payload."""
    flags = _RETAINED_WILL_OF_QOS_1
    flags |= (_HAS_USER if user else 0) | (_HAS_PASSWORD if password else 0)
    seconds = ((keep_alive_ms + 999) // 1000).to_bytes(2, "big")
    header = b"\0\4MQTT\4" + bytes([flags]) + seconds
    return packet(CONNECT, header + client_id + will + user + password)


def packet(kind: int, body: bytes, more: int = 0) -> bytes:
    """A whole packet or, if `more` bytes of its body are to follow, its start."""
    header, size = [kind], len(body) + more
    while size > 127:
        header.append(size & 127 | 128)
        size >>= 7
    return bytes(header + [size]) + body
