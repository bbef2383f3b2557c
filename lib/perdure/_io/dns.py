"""DNS messages (RFC 1035) that ask for a name's IPv4 addresses, and answer that."""

import struct

_A = 1
_CNAME = 5
_INTERNET = 1
_HEADER_BYTES = 12
_NO_SUCH_NAME = 3
_MAX_ADDRESSES = 4
# These two bound the time that one reply can take.
_MAX_RECORDS = 16
_MAX_LABELS = 32


def query(query_id: bytes, host: str) -> bytes:
    """Raises `ValueError` if `host` cannot be a name."""
    name = b""
    for label in host.rstrip(".").lower().encode().split(b"."):
        if not 0 < len(label) < 64 or len(name) + len(label) > 253:
            raise ValueError
        name += bytes([len(label)]) + label
    # Recursion is asked for, and there is one question, for an A record.
    return query_id + b"\1\0\0\1" + bytes(6) + name + b"\0\0\1\0\1"


def answer(asked: bytes, reply: bytes) -> "tuple[list[str], int] | None":
    """The addresses in `reply`, and for how many seconds they hold. There are none if
    the name has none. None if it does not answer the query `asked`, or the server failed.
    """
    at = len(asked)
    if (
        reply[:2] != asked[:2]
        or reply[_HEADER_BYTES:at].lower() != asked[_HEADER_BYTES:]
        or reply[2] & 0xF8 != 0x80  # A reply, to a standard query.
        or reply[3] & 15 not in (0, _NO_SUCH_NAME)
        or reply[4:6] != asked[4:6]
    ):
        return None
    wanted, seconds = asked[_HEADER_BYTES:-4], 1 << 20
    addresses: list[str] = []
    try:
        # An alias comes before the records of the name that it stands for.
        for _ in range(min(reply[6] << 8 | reply[7], _MAX_RECORDS)):
            name, at = _name(reply, at)
            end = at + 10 + (reply[at + 8] << 8 | reply[at + 9])
            kind, family, ttl = struct.unpack_from(">HHI", reply, at)
            # Multicast DNS keeps a flag in the class's top bit.
            if name == wanted and family & 0x7FFF == _INTERNET and end <= len(reply):
                seconds = min(seconds, ttl)
                if kind == _CNAME:
                    wanted = _name(reply, at + 10)[0]
                elif kind == _A and end == at + 14:
                    addresses.append("%d.%d.%d.%d" % tuple(reply[at + 10 : end]))
            at = end
    except IndexError:
        # A long reply is cut off, and what came before the cut still holds.
        if not addresses:
            return None
    return addresses[:_MAX_ADDRESSES], seconds


def _name(message: bytes, at: int) -> "tuple[bytes, int]":
    """The name at `at`, uncompressed and in lower case, and where it ends."""
    name, end = b"", 0
    for _ in range(_MAX_LABELS):
        size = message[at]
        if size >= 0xC0:
            end = end or at + 2
            at = (size & 63) << 8 | message[at + 1]
        else:
            name += message[at : at + size + 1]
            at += size + 1
            if not size:
                return name.lower(), end or at
    raise IndexError
