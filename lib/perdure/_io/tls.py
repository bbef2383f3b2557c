"""TLS for a `Connection`. Loaded only if it is asked for."""

from perdure.toolbox import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure._io.tcp import Connection

_READ = 1
# A board may spend longer on the arithmetic than a plain connection is given in all.
_HANDSHAKE_MS = 20_000


class Tls:
    """`trust` is True for the machine's own authorities, one authority's certificate
    as PEM or DER, or an `SSLContext`. Only a context can turn checking off."""

    def __init__(self, trust: "Any", connection: "Connection") -> None:
        connection.start_tls = lambda: self._wrap(connection)
        try:
            ssl = self._ssl = __import__("tls" if MICROPYTHON else "ssl")
        except ImportError:
            raise ValueError("this firmware has no TLS")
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

    def _wrap(self, connection: "Connection") -> None:
        """The handshake is left to the reads and writes that follow."""
        connection._watch(0)
        connection._shaking_hands = True
        connection._ring_in(_HANDSHAKE_MS)
        connection.stream = self._context.wrap_socket(
            connection._socket,
            server_hostname=connection._server[0],
            do_handshake_on_connect=False,
        )
        if not MICROPYTHON:
            # CPython's wrapper takes the socket over. MicroPython's has no file number,
            # so a sleep watches the socket beneath it.
            connection._socket = connection.stream
            ssl = self._ssl
            connection.would_block = (
                __import__("builtins").BlockingIOError,
                ssl.SSLWantReadError,
                ssl.SSLWantWriteError,
            )
        connection._watch(_READ)
