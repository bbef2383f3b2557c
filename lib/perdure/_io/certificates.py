"""Finds the certificates in a file, however it was saved. An RP2 reads only DER."""

from binascii import a2b_base64

_BEGIN = b"-----BEGIN "
_DASHES = b"-----"


def certificates_in(data: "bytes | str") -> "list[bytes]":
    """Each as DER. `data` is DER or PEM. Raises `ValueError`, which says what else."""
    data = data.encode() if isinstance(data, str) else data
    text = data.replace(b"\0", b"")  # That makes ASCII of UTF-16.
    at, found, other = text.find(_BEGIN), [], b""
    while at < 0 and data.strip():
        found.append(_first_certificate(data, "is not a certificate (PEM or DER)"))
        data = data[len(found[-1]) :]
    while at >= 0:
        start = text.find(_DASHES, at + len(_BEGIN))
        label = text[at + len(_BEGIN) : start]
        end = text.find(_DASHES, start + len(_DASHES))
        if label.endswith(b"CERTIFICATE"):
            why = "is cut off or damaged in certificate %d" % (len(found) + 1)
            try:
                body = a2b_base64(text[start + len(_DASHES) : end] if end > 0 else b"")
            except ValueError:
                body = b""
            found.append(_first_certificate(body, why))
        else:
            other = label[:40]
        at = text.find(_BEGIN, at + 1)
    if not found:
        what = "a %s" % repr(other)[1:] if other else "empty"
        raise ValueError("is %s, not a certificate" % what)
    return found


def _first_certificate(der: bytes, why_not: str) -> bytes:
    """The ASN.1 sequence that `der` begins with. Its length takes one or two bytes."""
    start = 3 if der[:2] == b"\x30\x81" else 4
    end = start + int.from_bytes(der[2:start], "big")
    if der[:2] not in (b"\x30\x81", b"\x30\x82") or len(der) < end:
        raise ValueError(why_not)
    return der[:end]
