"""Every message between nodes, with named fields; see docs/cluster-format.md.

On the wire most are a list: their type's number, then their fields in order. A reader
ignores types and further fields that it does not know, so that a release can add them.
A node that forwards a message passes those fields on.
"""

from collections import namedtuple
from struct import pack, unpack_from

from perdure import codec
from perdure.remote.frames import MAX_DATAGRAM

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterable, Iterator, Sequence

    from perdure.cluster.gossip import Peer
    from perdure.cluster.identity_lookup import Key

# Requests and their answers, which travel on remoting's ordered channel.

ENDPOINT = "cluster"

Request = namedtuple(
    "Request",
    (
        "origin",  # The token of the node that asks.
        "number",  # A serial number, followed by `SLOT_BITS` bits for the slot.
        "kind",
        "identity",
        "payload",  # The encoded message. Empty in an inquiry about an earlier request.
        "left_ms",
        "flags",
        "reply_to",  # The origin's address if the request was forwarded, else None.
        "oldest",  # The lowest number that the origin still waits for.
        "unknown",  # A list of the fields that a later release has added, or None.
    ),
)
Reply = namedtuple("Reply", ("origin", "number", "payload"))
Refusal = namedtuple("Refusal", ("origin", "number", "outcome", "reason"))
# A topic's message, for `identities` and for the refs of the node that has `token`.
Delivery = namedtuple(
    "Delivery",
    (
        "token",
        "topic",
        "payload",
        "identities",
        "is_forwarded",  # By a node that is leaving. It is not forwarded again.
        "replication",  # The fields of a `Replication`, in a delivery to nobody.
        "unknown",  # As in a request.
    ),
)
# In the order of their numbers, and how many fields each has.
_MESSAGES, _MESSAGE_SIZES = (Request, Reply, Refusal, Delivery), (10, 3, 4, 7)
_FORWARDABLE = Request, Delivery

# No two pending requests of one origin have the same slot.
SLOT_BITS = 10
SLOT_MASK = 1023

# A request's flags.
FORWARDED = 1  # It must not be forwarded again.
ONE_WAY = 2  # It is answered with None as soon as the actor takes it.
NO_DEADLINE = 4  # Its time starts when the actor takes it. Used only within a node.

# A refusal's outcomes.
RETRY = True  # The request has not run, and may be sent again.
REJECTED = None  # It has not run, and a retry would be refused too.
MAY_HAVE_RUN = False
# A reason with one of these in it says for certain that the request has run.
RAN_AND_FAILED = "ran it, and met"
REPLY_LOST = "it ran, but its reply was lost"

# Topics. A request to one is `[PUBLISH, message]`, `[FAILED, text]` or a `Subscription`.

PUBLISH, FAILED = "publish", "failed"
SUBSCRIBE, UNSUBSCRIBE = "subscribe", "unsubscribe"
Subscription = namedtuple(
    "Subscription",
    (
        "verb",
        "has_refs",  # Whether it is also about the asking node's refs.
        "identities",
        "age_ms",  # How long that node has been running, or 0.
        "is_renewal",  # True if a topic has confirmed these identities before.
    ),
)
# Of the `total` identities that a topic has on the member with the id `host`, those from
# the index `start`. Unless `receipt` is 0, the standby answers with that field alone.
Replication = namedtuple(
    "Replication", ("receipt", "host", "start", "total", "identities")
)

# Gossip, which travels in datagrams.

Gossip = namedtuple(
    "Gossip",
    (
        "begins_exchange",  # False in an answer or an announcement.
        "sender",  # Its token, or 0 from a client.
        "digest_size",
        "digest",  # Yields each live member's token, heartbeat and state version.
        "items",  # Of the next four types.
    ),
)
Blocked = namedtuple("Blocked", ("id",))
MemberInfo = namedtuple("MemberInfo", ("id", "address", "kinds", "beat"))
# Applies if `since <= version < number`, and the member's version is then `number`.
StateEntry = namedtuple("StateEntry", ("token", "since", "number", "key", "value"))
NoRoom = namedtuple("NoRoom", ("id",))
_ITEMS, _ITEM_SIZES = (Blocked, MemberInfo, StateEntry, NoRoom), (1, 4, 5, 1)

_GOSSIP_FORMAT = 1
# The format, the flags, the sender, the count of the digest's entries, and their size.
_GOSSIP_HEADER, _HEADER_BYTES = ">BBIBB", 8
_DIGEST_ENTRY, _ENTRY_BYTES = ">III", 12
_BEGINS_EXCHANGE = 1
_CBOR_ARRAY = 0x98  # A one-byte length follows.

if TYPE_CHECKING:
    Message = Request | Reply | Refusal | Delivery
    Item = Blocked | MemberInfo | StateEntry | NoRoom


def to_wire(message: "Any", types: "Any" = _MESSAGES) -> "list[Any]":
    """The list to encode. Fields at the end that are None are left out."""
    fields = [types.index(type(message))] if type(message) in types else []
    fields += message
    if type(message) in _FORWARDABLE:
        fields += fields.pop() or ()
    while fields[-1] is None:
        fields.pop()
    return fields


def from_wire(
    fields: "list[Any]", types: "Any" = _MESSAGES, sizes: "Any" = _MESSAGE_SIZES
) -> "Any":
    """The message, or None if its type is one of a later release. Uses up `fields`."""
    number = fields.pop(0)
    if number not in (0, 1, 2, 3):
        return None
    cls, size = types[number], sizes[number]
    if len(fields) >= size and cls in _FORWARDABLE:
        fields.insert(size - 1, fields[size - 1 :])
    return parse(cls, size, fields)


def parse(cls: "Any", size: int, fields: "list[Any]") -> "Any":
    """A `cls`, which has `size` fields. Those that are left out are None."""
    # In place, since a copy for each message would be garbage.
    while len(fields) > size:
        fields.pop()
    while len(fields) < size:
        fields.append(None)
    return cls(*fields)


def forwarded(request: Request, payload: bytes, via: "str | None") -> Request:
    """`request` for its next hop. The reply goes to the address `via`."""
    origin, number, kind, identity, _, left_ms, flags, _, oldest, unknown = request
    flags |= FORWARDED
    return Request(
        origin, number, kind, identity, payload, left_ms, flags, via, oldest, unknown
    )


def body_of(message: "Any") -> "bytes | str":
    """The one field of a message that can be long."""
    body: bytes | str = message.reason if type(message) is Refusal else message.payload
    return body


def can_run(message: "Any") -> bool:
    """True of a request, unless it is only an inquiry."""
    return type(message) is Request and bool(message.payload)


def split_identities(keys: "list[Key]", max_bytes: int = 4000) -> "list[list[Key]]":
    """`keys` in one or more lists of up to `max_bytes`. By default each fits a request."""
    parts: list[list[Key]] = [[]]
    room = max_bytes
    for key in keys:
        size = len("".join(key).encode()) + 8
        if size > room:
            parts.append([])
            room = max_bytes
        parts[-1].append(key)
        room -= size
    return parts


def pack_gossip(
    begins_exchange: bool,
    sender: int,
    digest: "Sequence[Peer]",
    items: "Iterable[Item]",
) -> bytes:
    """One datagram, or b"" if it would say nothing.

    The items that do not fit are left out, and the receiver asks for them later. If not
    even the first fits, the digest is left out in its place.
    """
    encoded_items: list[bytes] = []
    room = MAX_DATAGRAM - _HEADER_BYTES - _ENTRY_BYTES * len(digest) - 2
    for item in items:
        encoded = codec.encode(to_wire(item, _ITEMS))
        room -= len(encoded)
        if room < 0:
            if encoded_items:
                break
            digest = ()
        encoded_items.append(encoded)
    if not (begins_exchange or digest or encoded_items):
        return b""
    flags = _BEGINS_EXCHANGE if begins_exchange else 0
    parts = [
        pack(_GOSSIP_HEADER, _GOSSIP_FORMAT, flags, sender, len(digest), _ENTRY_BYTES)
    ]
    for peer in digest:
        parts.append(pack(_DIGEST_ENTRY, peer.token, peer.beat, peer.version))
    if encoded_items:
        parts.append(pack("BB", _CBOR_ARRAY, len(encoded_items)))
    return b"".join(parts + encoded_items)


def unpack_gossip(data: bytes) -> "Gossip | None":
    """None if the format is one of a later release."""
    format, flags, sender, count, entry_bytes = unpack_from(_GOSSIP_HEADER, data)
    if format != _GOSSIP_FORMAT:
        return None
    end = _HEADER_BYTES + count * entry_bytes
    items = codec.decode(data[end:]) if len(data) > end else []
    for at in range(len(items)):
        items[at] = from_wire(items[at], _ITEMS, _ITEM_SIZES)
    digest = _read_digest(data, end, entry_bytes)
    return Gossip(bool(flags & _BEGINS_EXCHANGE), sender, count, digest, items)


def _read_digest(
    data: bytes, end: int, entry_bytes: int
) -> "Iterator[tuple[int, ...]]":
    for at in range(_HEADER_BYTES, end, entry_bytes):
        yield unpack_from(_DIGEST_ENTRY, data, at)
