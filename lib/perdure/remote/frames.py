"""A frame's size and its tag; see docs/wire-format.md."""

from hashlib import sha256

MAX_DATAGRAM = 1150  # What 34 bytes of header and 16 of tag leave of 1,200.


def hmac_pads(key: bytes) -> "tuple[bytes, bytes]":
    """The part of HMAC (RFC 2104) that depends only on the key."""
    if len(key) > 64:
        key = sha256(key).digest()
    key += bytes(64 - len(key))
    inner, outer = bytearray(key), bytearray(key)
    for at in range(64):
        inner[at] ^= 0x36
        outer[at] ^= 0x5C
    return bytes(inner), bytes(outer)


def hmac(pads: "tuple[bytes, bytes]", data: bytes, more: bytes = b"") -> bytes:
    inner = sha256(pads[0])
    inner.update(data)
    if more:
        inner.update(more)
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
