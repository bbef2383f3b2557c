"""Packs, parses and signs all that remoting sends; see docs/wire-format.md.

A frame is a header, a body and a tag. The body of an ordered frame is a segment, whose
fragments join into a batch. A batch is a series of envelopes, one for each message.
"""

import struct
from collections import namedtuple
from hashlib import sha256

_HEADER = ">BB8s8s8sQ"
_HEADER_BYTES = 34
_SEGMENT = ">HHH"
_SEGMENT_BYTES = 6
_ENVELOPE = ">BBBH"
_ENVELOPE_BYTES = 5
_TAG_BYTES = 16

VERSION = 1
MIN_FRAME = 50  # A header and a tag.
MAX_FRAME = 1200
MAX_DATAGRAM = 1150
MAX_FRAGMENT = 1144
MAX_BATCH = 5120
# The size of a boot id, of a link's token, and of the random id in a key.
ID_BYTES = 8
# In place of the receiver's token, until that is known.
NO_TOKEN = b"\0\0\0\0\0\0\0\0"

# The kinds of frames.
OFFER = 0
PROBE = 1
ORDERED = 2
DATAGRAM = 3

# The kinds of envelopes.
TELL = 0
BOUNCE = 1
WATCH = 2
UNWATCH = 3
TERMINATED = 4

# A key says whom an envelope is for. It is one of these, and then a name or random id.
NAMED = b"/"  # An exposed actor.
ENDPOINT = b"$"  # A part of the library.
ACTOR = b"#"  # An actor whose ref was sent.
ASKER = b"?"  # What awaits a reply. It is sent a bounce if none can come.

Header = namedtuple(
    "Header",
    ("version", "kind", "boot_id", "sender_token", "receiver_token", "counter"),
)
# `to_come` is how many bytes of the batch follow this fragment.
Segment = namedtuple("Segment", ("sequence", "acknowledged", "to_come", "fragment"))
# `sender` is a packed ref, or empty. `end` is where in the batch the next one starts.
Envelope = namedtuple("Envelope", ("kind", "key", "sender", "payload", "end"))


class Signer:
    """Signs with the first of `keys`, and accepts what any of them has signed."""

    def __init__(self, keys: "list[bytes]", cluster_name: str) -> None:
        # Clusters that share a key still do not accept each other's tags.
        purpose = b"perdure frames:" + cluster_name.encode()
        self._pads = [hmac_pads(hmac(hmac_pads(key), purpose)) for key in keys]

    def sign(self, head: bytes, body: bytes = b"") -> bytes:
        """`head`, `body` and their tag."""
        # Joined once: a fragmented heap may have only one free block of a frame's size.
        return b"".join((head, body, hmac(self._pads[0], head, body)[:_TAG_BYTES]))

    def is_genuine(self, signed: bytes) -> bool:
        """Whether `signed`, which is longer than a tag, ends with the right one."""
        tag_at = len(signed) - _TAG_BYTES
        for pads in self._pads:
            tag = hmac(pads, memoryview(signed)[:tag_at])
            # Every byte is compared, so the time taken does not tell how many matched.
            difference = 0
            for at in range(_TAG_BYTES):
                difference |= tag[at] ^ signed[tag_at + at]
            if not difference:
                return True
        return False


def without_tag(signed: bytes) -> bytes:
    return signed[:-_TAG_BYTES]


def hmac_pads(key: bytes) -> "tuple[bytes, bytes]":
    """The part of HMAC-SHA256 (RFC 2104) that depends only on the key."""
    if len(key) > 64:
        key = sha256(key).digest()
    key += bytes(64 - len(key))
    inner, outer = bytearray(key), bytearray(key)
    for at in range(64):
        inner[at] ^= 0x36
        outer[at] ^= 0x5C
    return bytes(inner), bytes(outer)


def hmac(
    pads: "tuple[bytes, bytes]", data: "bytes | memoryview", more: bytes = b""
) -> bytes:
    inner_pad, outer_pad = pads
    inner = sha256(inner_pad)
    inner.update(data)
    if more:
        inner.update(more)
    digest: bytes = sha256(outer_pad + inner.digest()).digest()
    return digest


def pack_header(
    kind: int, boot_id: bytes, sender_token: bytes, receiver_token: bytes, counter: int
) -> bytes:
    return struct.pack(
        _HEADER, VERSION, kind, boot_id, sender_token, receiver_token, counter
    )


def unpack_header(frame: bytes) -> Header:
    return Header(*struct.unpack_from(_HEADER, frame))


def unpack_datagram(frame: bytes) -> bytes:
    return frame[_HEADER_BYTES:-_TAG_BYTES]


def pack_segment(
    sequence: int, acknowledged: int, to_come: int, fragment: "bytes | bytearray"
) -> bytes:
    return struct.pack(_SEGMENT, sequence, acknowledged, to_come) + fragment


def unpack_segment(frame: bytes) -> Segment:
    if len(frame) < MIN_FRAME + _SEGMENT_BYTES:
        raise ValueError("an ordered frame is cut short")
    sequence, acknowledged, to_come = struct.unpack_from(_SEGMENT, frame, _HEADER_BYTES)
    fragment = frame[_HEADER_BYTES + _SEGMENT_BYTES : -_TAG_BYTES]
    return Segment(sequence, acknowledged, to_come, fragment)


def pack_envelope(
    kind: int, key: bytes, sender: bytes = b"", payload: bytes = b"\xf6"
) -> bytes:
    """The default payload is None, encoded."""
    sizes = struct.pack(_ENVELOPE, kind, len(key), len(sender), len(payload))
    return b"".join((sizes, key, sender, payload))


def unpack_envelope(batch: "bytes | bytearray", start: int) -> Envelope:
    kind, key_size, sender_size, size = struct.unpack_from(_ENVELOPE, batch, start)
    key_at = start + _ENVELOPE_BYTES
    sender_at = key_at + key_size
    payload_at = sender_at + sender_size
    end = payload_at + size
    key, sender = batch[key_at:sender_at], batch[sender_at:payload_at]
    return Envelope(kind, key, sender, batch[payload_at:end], end)


def pack_ref(address: str, key: bytes) -> bytes:
    """`address` is "" for the node that writes the message, and "." for its reader."""
    return address.encode() + b"\0" + key if address else b"\0" + key


def unpack_ref(packed: bytes) -> "tuple[str, bytes]":
    """The arguments of `pack_ref`."""
    address, key = packed.split(b"\0", 1)
    return address.decode(), key
