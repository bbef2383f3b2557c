"""A frame's layout and its tag; see docs/wire-format.md."""

from hashlib import sha256

VERSION = 1
# Version, kind, the sender's boot id and token, the receiver's token, the counter.
HEADER = ">BB16s8sQ"
OFFER, PROBE, ORDERED, DATAGRAM = 0, 1, 2, 3

MAX_FRAME = 1200
MAX_DATAGRAM = 1150  # What 34 bytes of header and 16 of tag leave.


def hmac_pads(key: bytes) -> "tuple[bytes, bytes]":
    """The part of HMAC (RFC 2104) that depends only on the key."""
    if len(key) > 64:
        key = sha256(key).digest()
    key += bytes(64 - len(key))
    return bytes(byte ^ 0x36 for byte in key), bytes(byte ^ 0x5C for byte in key)


def hmac(pads: "tuple[bytes, bytes]", data: bytes) -> bytes:
    inner = sha256(pads[0])
    inner.update(data)
    tag: bytes = sha256(pads[1] + inner.digest()).digest()
    return tag


def frame_key(key: bytes, cluster_name: str) -> "tuple[bytes, bytes]":
    """Clusters that share a key still cannot read each other's tags."""
    return hmac_pads(hmac(hmac_pads(key), b"perdure frames:" + cluster_name.encode()))


def is_genuine(pads: "tuple[bytes, bytes]", frame: bytes) -> bool:
    tag = hmac(pads, frame[:-16])
    # Every byte is compared, so the time taken does not tell how much was right.
    difference = 0
    for at in range(16):
        difference |= tag[at] ^ frame[at - 16]
    return not difference
