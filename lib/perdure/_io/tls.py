"""The TLS context of a `Connection`, with the authorities that it trusts."""

import builtins

from perdure._io import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Each set of type stubs knows only one interpreter's modules.
_builtins: "Any" = builtins
ssl: "Any"
try:
    if TYPE_CHECKING:
        pass
    elif MICROPYTHON:
        import tls as ssl
    else:
        import ssl
except ImportError:
    ssl = None


class Tls:
    """`trust` is True for the machine's own authorities, one authority's certificate
    as PEM or DER, or an `SSLContext`. Only a context can turn checking off."""

    def __init__(self, trust: "Any") -> None:
        if ssl is None:
            raise ValueError("this firmware has no TLS")
        if not MICROPYTHON:
            # What CPython raises where MicroPython returns None.
            self.would_block = (
                _builtins.BlockingIOError,
                ssl.SSLWantReadError,
                ssl.SSLWantWriteError,
            )
        self._context = trust
        if hasattr(trust, "wrap_socket"):
            return
        if trust is True and MICROPYTHON:
            raise ValueError(
                "MicroPython knows no certificate authorities: give tls= the "
                "certificate of the one that signed the server's"
            )
        context = self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_mode = ssl.CERT_REQUIRED
        try:
            if trust is True:
                context.load_default_certs()
            elif MICROPYTHON:
                context.load_verify_locations(trust)
            else:
                is_pem = type(trust) is bytes and b"-----BEGIN" in trust
                context.load_verify_locations(
                    cadata=trust.decode() if is_pem else trust
                )
        except (OSError, ValueError, TypeError):
            raise ValueError("tls= is not a certificate (PEM or DER) or an SSLContext")

    def wrap(self, socket: object, host: str) -> "Any":
        return self._context.wrap_socket(
            socket, server_hostname=host, do_handshake_on_connect=False
        )
