"""The TLS of a `Connection`: whom it trusts, and the heap and time that it needs."""

import builtins
import errno
import gc
import io
import time

from perdure._io import MICROPYTHON
from perdure._io.sleep import HAS_INTERRUPTS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Each set of type stubs knows only one interpreter's modules.
_builtins: "Any" = builtins
_gc: "Any" = gc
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

# A board's clock starts in 2000 or 2021.
_EARLIEST_YEAR = 2025
# What a handshake takes on an RP2, beside the buffers.
_HANDSHAKE_BYTES = 12 * 1024
# The largest block among that.
_SPARE_WORDS = 640
_NO_HEAP = "TLS needs 17 KiB of heap in one piece and 20 KiB more, which are not free"
_END_OF_FILE = -0x7280  # As mbedTLS reports it during a handshake.


class Tls:
    """`trust` is True for the machine's own authorities, certificates as PEM or DER, or
    an `SSLContext`. Only a context can turn checking off.

    A session's buffers are blocks of 17 and 5 KiB, which a board's heap soon lacks. So a
    board always has a session, if only an unused or a dead one, and closes it just before
    it makes the next, which then finds the same blocks.
    """

    _session: "Any" = None
    _spare: "list[None] | None" = None

    def __init__(self, trust: "Any", system: "Any") -> None:
        if ssl is None:
            raise ValueError("this firmware has no TLS")
        if not MICROPYTHON:
            # What CPython raises where MicroPython returns None.
            self.would_block = (
                _builtins.BlockingIOError,
                ssl.SSLWantReadError,
                ssl.SSLWantWriteError,
            )
        self._system = system
        self._context = trust if hasattr(trust, "wrap_socket") else _context_for(trust)
        if HAS_INTERRUPTS and not (self._keep_buffers() and _has_heap_for_handshake()):
            system.toolbox.log(_NO_HEAP)

    def knows_the_time(self) -> bool:
        """False if certificates would be checked against a clock that was never set."""
        checks = getattr(self._context, "verify_mode", None) != ssl.CERT_NONE
        return not checks or time.gmtime()[0] >= _EARLIEST_YEAR

    def wrap(self, socket: object, host: str) -> "Any":
        self.close()
        if HAS_INTERRUPTS:
            # The old session's own place is freed too, or the new one might be put at the
            # start of the large block.
            gc.collect()
        try:
            session = self._context.wrap_socket(
                socket, server_hostname=host, do_handshake_on_connect=False
            )
        except OSError as error:
            if error.errno != errno.ENOMEM:
                raise
            raise MemoryError(_NO_HEAP)
        self._session = session
        return session

    def shake_hands(self, connection: "Any") -> int:
        """Take the handshake as far as it goes now. Returns the milliseconds it took."""
        now_ms = self._system.toolbox.now_ms
        began_ms = now_ms()
        # This collects, too. A failure frees the buffers, and its exception must find
        # another place than that.
        is_heap_short = HAS_INTERRUPTS and not _has_heap_for_handshake()
        # No timer's callback runs while mbedTLS computes, so none could feed it.
        hold_watchdog = getattr(self._system, "hold_watchdog", bool)
        hold_watchdog(True)
        try:
            connection.flush_writes()
        except (OSError, ValueError) as error:
            if error.args and error.args[0] == _END_OF_FILE:
                raise OSError("the server closed the connection")
            if is_heap_short:  # mbedTLS may blame the certificate for that.
                raise MemoryError("the heap may be too full for TLS: %s" % error)
            raise
        finally:
            hold_watchdog(False)
        took_ms: int = now_ms() - began_ms
        return took_ms

    def on_established(self) -> None:
        """Hold on to what the handshake has freed, for the next one."""
        try:
            self._spare = [None] * _SPARE_WORDS if HAS_INTERRUPTS else None
        except MemoryError:
            pass

    def on_handshake_failed(self) -> None:
        self._keep_buffers()

    def close(self) -> None:
        if self._spare:
            self._spare.clear()  # That frees it at once, whatever still points to it.
        if self._session:
            self._session.close()
        self._session = self._spare = None

    def _keep_buffers(self) -> bool:
        try:
            if HAS_INTERRUPTS:
                self.wrap(io.BytesIO(), "unused")
        except MemoryError:
            return False
        return True


def _has_heap_for_handshake() -> bool:
    gc.collect()
    return bool(_gc.mem_free() >= _HANDSHAKE_BYTES)


def _context_for(trust: "Any") -> "Any":
    from perdure._io.certificates import certificates_in

    if trust is True and MICROPYTHON:
        raise ValueError(
            "MicroPython knows no certificate authorities: give tls= the "
            "certificate of the one that signed the server's"
        )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_mode = ssl.CERT_REQUIRED
    if trust is True:
        context.load_default_certs()
        return context
    if not isinstance(trust, (bytes, bytearray, str)):
        raise ValueError("tls= is not a certificate (PEM or DER) or an SSLContext")
    try:
        found = certificates_in(trust if isinstance(trust, str) else bytes(trust))
    except ValueError as error:
        raise ValueError("tls= %s" % error)
    for number, certificate in enumerate(found):
        try:
            if MICROPYTHON:
                context.load_verify_locations(certificate)
            else:
                context.load_verify_locations(cadata=certificate)
        except (OSError, ValueError):
            raise ValueError(
                "number %d in tls= is not a certificate, or has a kind of key that this "
                "TLS lacks" % (number + 1)
            )
    return context
