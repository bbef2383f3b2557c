"""What a system's sockets and the device layer know of the network, and tell each other."""

import sys

from perdure._io.sleep import HAS_INTERRUPTS
from perdure.future import Future, failed, ready

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_MAX_NAMES = 32
# How long an old answer is used again after a failed look-up, as RFC 8767 advises.
_STALE_MS = 30_000


def link_of(system: "Any") -> "Link":
    link: Link = system.extension(Link) or system.register_extension(Link(system))
    return link


class Link:
    """Counts as up until it is told otherwise, as on a laptop or without `boot()`."""

    is_up = True
    # Down, but the first attempt to join has not ended. That is no failure yet.
    is_joining = False
    address: "str | None" = None
    dns_servers: "tuple[str, ...]" = ()
    # Attempts in a row that met silence, since anything was last heard.
    silences = 0
    # Whether anything was heard since the link last came up.
    has_heard = False
    # Its `start(lookup)` begins a look-up, and its `poll()` takes in any answer.
    resolver: "Any" = None

    def __init__(self, system: "Any") -> None:
        self.system = system
        # Each is called after a `report_` method.
        self.listeners: list[Callable[[], object]] = []
        self._lookups: dict[str, Lookup] = {}

    def create_extension(self, system: object) -> "Link":
        return self

    def report_up(self, address: str, dns_servers: "tuple[str, ...]" = ()) -> None:
        self.is_up, self.is_joining, self.silences = True, False, 0
        self.address, self.dns_servers, self.has_heard = address, dns_servers, False
        self.report_change()

    def report_down(self, is_joining: bool = False) -> None:
        self.is_up, self.is_joining = False, is_joining
        self.report_change()

    def report_change(self) -> None:
        """Have whatever waits for the link, or for the clock to be set, look again."""
        for listener in self.listeners:
            listener()

    def note_heard(self) -> None:
        self.silences, self.has_heard = 0, True

    def note_silence(self) -> None:
        self.silences += 1

    def prepare_for(self, host: str) -> None:
        """Load the resolver, if `host` is a name."""
        if self.resolver or ":" in host or ipv4_address(host):
            pass
        elif HAS_INTERRUPTS and sys.platform != "virtual":  # That is on a laptop.
            from perdure._io.resolver import Resolver

            self.resolver = Resolver(self)
        else:
            from perdure._io.system_resolver import SystemResolver

            self.resolver = SystemResolver(self.system)

    def look_up(self, host: str) -> "Future[list[str]]":
        """The addresses of `host`, or an `OSError` that says why there are none.

        The future is complete at once for an address, or for a name that is cached.
        """
        address = host if ":" in host else ipv4_address(host)
        if address:
            return ready([address])
        lookups = self._lookups
        old = lookups.get(host)
        if old and (not old.done() or self.system.toolbox.now_ms() < old.expires_ms):
            return old
        if not old and len(lookups) == _MAX_NAMES:
            ended = [name for name in lookups if lookups[name].done()]
            if not ended:
                return failed(OSError("too many names are being looked up"))
            del lookups[ended[0]]
        self.prepare_for(host)
        lookup = Lookup(self.system, host, old.addresses if old else [])
        self.resolver.start(lookup)
        lookups[host] = lookup
        return lookup


class Lookup(Future):  # type: ignore[type-arg]
    """One look-up of a name. `addresses` is the latest answer, however old."""

    expires_ms = 0

    def __init__(self, system: "Any", host: str, addresses: "list[str]") -> None:
        super().__init__()
        self.system = system
        self.host = host
        self.addresses = addresses

    def succeed(self, addresses: "list[str]", ttl_ms: int) -> None:
        self.addresses = addresses
        self.expires_ms = self.system.toolbox.now_ms() + ttl_ms
        self.set_result(addresses)

    def fail(self, why: object) -> None:
        if self.addresses:
            self.succeed(self.addresses, _STALE_MS)
        else:
            self.set_exception(OSError("cannot look up %r: %s" % (self.host, why)))


def ipv4_address(host: str) -> "str | None":
    """`host` without leading zeros, which C reads as octal. None if it is no address."""
    try:
        if not host.strip("0123456789."):
            return "%d.%d.%d.%d" % tuple(_octet(part) for part in host.split("."))
    except (ValueError, TypeError):
        pass
    return None


def _octet(digits: str) -> int:
    if int(digits) > 255:
        raise ValueError
    return int(digits)
