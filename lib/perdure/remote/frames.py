"""Packs and parses all that remoting sends; see docs/wire-format.md.

A frame is a header, an encrypted body and a tag. The body of an ordered frame is a
segment, whose fragments join into a batch. A batch is a series of envelopes, one for
each message.
"""

import struct
from collections import namedtuple

from perdure.crypto import TAG_BYTES

_HEADER = ">BB8s8s8s6s"  # The 32 bytes that a keyring takes.
_SEGMENT = ">HHH"
_SEGMENT_BYTES = 6
_ENVELOPE = ">BBBH"
_ENVELOPE_BYTES = 5

VERSION = 2
# Version 1 was not encrypted. Every version has its number first, and the same tag.
OLD_VERSION = 1
MIN_FRAME = 50  # Of any version.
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


def without_tag(signed: bytes) -> bytes:
    return signed[:-TAG_BYTES]


def pack_header(
    kind: int, boot_id: bytes, sender_token: bytes, receiver_token: bytes, counter: int
) -> bytes:
    count = counter.to_bytes(6, "big")
    return struct.pack(
        _HEADER, VERSION, kind, boot_id, sender_token, receiver_token, count
    )


def unpack_header(frame: bytes) -> Header:
    version, kind, boot_id, sender, receiver, count = struct.unpack_from(_HEADER, frame)
    counter = int.from_bytes(count, "big")
    return Header(version, kind, boot_id, sender, receiver, counter)


def pack_version_probe(boot_id: bytes, token: bytes) -> bytes:
    """A probe of version 1, but for its tag. Its body is the version that we speak."""
    return struct.pack(">BB8s8s16sB", OLD_VERSION, PROBE, boot_id, token, b"", VERSION)


def is_version_probe(frame: bytes) -> bool:
    """Whether a frame of version 1 is such a probe. Its own probes have no body."""
    return frame[1] == PROBE and len(frame) > MIN_FRAME


def pack_segment_head(sequence: int, acknowledged: int, to_come: int) -> bytes:
    """What comes before a segment's fragment."""
    return struct.pack(_SEGMENT, sequence, acknowledged, to_come)


def unpack_segment(body: memoryview) -> Segment:
    if len(body) < _SEGMENT_BYTES:
        raise ValueError("an ordered frame is cut short")
    sequence, acknowledged, to_come = struct.unpack_from(_SEGMENT, body)
    return Segment(sequence, acknowledged, to_come, bytes(body[_SEGMENT_BYTES:]))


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
