"""DNS messages, spelt out from RFC 1035. They share no code with the resolver."""

A, CNAME, AAAA = 1, 5, 28
# A pointer to the question's name, which follows the header.
ASKED_NAME = b"\xc0\x0c"


def two(number):
    return number.to_bytes(2, "big")


def name(text):
    labels = [bytes([len(label)]) + label for label in text.encode().split(b".")]
    return b"".join(labels) + b"\0"


def record(owner, kind, data, ttl=60, family=1):
    fields = two(kind) + two(family) + two(ttl >> 16) + two(ttl & 0xFFFF)
    return owner + fields + two(len(data)) + data


def address(last, owner=ASKED_NAME, **fields):
    return record(owner, A, bytes([10, 0, 0, last]), **fields)


def reply(query, *records, flags=0x8180):
    header = query[:2] + two(flags) + two(1) + two(len(records)) + bytes(4)
    return header + query[12:] + b"".join(records)
