"""Socket addresses in each interpreter's own form."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    # Each set of type stubs knows only one interpreter's modules.
    socket: Any
else:
    import socket

# The unix port has C's structures where boards and CPython have (host, port).
_RAW_ADDRESSES = hasattr(socket, "sockaddr")


def to_native(address: str, port: int) -> "Any":
    """In the form that this interpreter's sockets take. `address` is never a name."""
    if _RAW_ADDRESSES or "%" in address:
        return socket.getaddrinfo(address, port)[0][-1]
    return address, port


def from_native(native: "Any") -> "tuple[str, int]":
    if _RAW_ADDRESSES:
        family, octets, port = socket.sockaddr(native)[:3]
        return socket.inet_ntop(family, octets), port
    # A link-local IPv6 address is of no use without its interface.
    scope = "%%%d" % native[3] if native[3:] and native[3] else ""
    return native[0] + scope, native[1]
