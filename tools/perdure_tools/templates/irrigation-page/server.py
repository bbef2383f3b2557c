"""Microdot for a small board: behind a password, and with a limit on everything.

By itself it takes any number of clients and headers, and waits for them for ever.
"""

import asyncio
import errno
from binascii import a2b_base64
from hashlib import sha256

from microdot import Microdot, Request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

MAX_CLIENTS = 3
MAX_SECONDS = 5
MAX_REQUEST_BYTES = 8192
# These are small because a heap that is in use has few gaps of even a kilobyte.
MAX_LINE_BYTES = 256
Request.max_content_length = Request.max_body_length = 600
# Other headers are dropped as they come.
HEADERS_KEPT = b"authorization content-length content-type host origin".split()


class Server(Microdot):
    def __init__(self, password: str) -> None:
        super().__init__()
        self._digest: bytes = sha256(password.encode()).digest()
        self._clients = 0
        self.before_request(self._refusal)

    async def handle_request(self, reader: "Any", writer: "Any") -> None:
        self._clients += 1
        try:
            if self._clients > MAX_CLIENTS:
                raise OSError(errno.ECONNREFUSED)
            reader = _LimitedReader(reader, self._is_login)
            await asyncio.wait_for(super().handle_request(reader, writer), MAX_SECONDS)
        except Exception as error:
            await writer.aclose()
            if not isinstance(error, (OSError, asyncio.TimeoutError)):
                raise
        finally:
            self._clients -= 1

    async def _refusal(self, request: Request) -> "Any":
        headers = request.headers
        if "Authorization" not in headers:  # The reader drops a wrong one.
            ask = {"WWW-Authenticate": 'Basic realm="Perdure", charset="UTF-8"'}
            return "Give the page's password, with any user name.", 401, ask
        # A browser adds the password also to a form that another site has made.
        is_own = headers.get("Origin") == "http://" + headers.get("Host", "")
        if request.method not in ("GET", "HEAD") and not is_own:
            return "The Origin header must be this page's address.", 403
        request.g.is_admitted = True
        return None

    def _is_login(self, header: str) -> bool:
        try:
            _, password = a2b_base64(header.split()[-1]).split(b":", 1)
        except ValueError:
            return False
        # By digests, so that the time taken says nothing about the password.
        return self._digest == bytes(sha256(password).digest())


def is_admitted(request: Request) -> bool:
    """An error handler must ask, since it also gets requests that failed before that."""
    return hasattr(request.g, "is_admitted")


class _LimitedReader:
    """What microdot needs of a stream. It takes ECONNRESET as a bad request.

    It checks the password as it comes, so that a stranger's body takes no heap.
    """

    def __init__(self, stream: "Any", is_login: "Callable[[str], bool]") -> None:
        self._stream = stream
        self._is_login = is_login
        self._has_password = False
        self._unread = b""
        self._bytes_left = MAX_REQUEST_BYTES
        self._at_headers = False

    async def readline(self) -> bytes:
        while True:
            while b"\n" not in self._unread:
                # Of a long line, only enough is kept to know it as one.
                self._unread = self._unread[: MAX_LINE_BYTES + 1]
                await self._read_more()
            line, self._unread = self._unread.split(b"\n", 1)
            name = line.split(b":", 1)[0].lower()
            if not self._at_headers or name in HEADERS_KEPT or not line.strip():
                if len(line) > MAX_LINE_BYTES:
                    raise OSError(errno.ECONNRESET)
                if self._at_headers and name == b"authorization":
                    if not self._is_login(line.decode()):
                        continue
                    self._has_password = True
                self._at_headers = True
                return line

    async def readexactly(self, size: int) -> bytes:
        if size < 0:
            raise OSError(errno.ECONNRESET)
        # A stranger's is read too: closing on unread bytes could lose the answer.
        pieces = []
        while True:
            if self._has_password:
                pieces.append(self._unread[:size])
            size -= len(self._unread)
            self._unread = b""
            if size <= 0:
                return b"".join(pieces)
            await self._read_more()

    async def _read_more(self) -> None:
        size = min(self._bytes_left, 128)
        data = await self._stream.read(size) if size else b""
        if not data:
            raise OSError(errno.ECONNRESET)
        self._bytes_left -= len(data)
        self._unread += data
