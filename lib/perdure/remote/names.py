"""Looks up hosts' names as rarely as it can, since a look-up stalls the whole board."""

from perdure.remote.udp import spell

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.system import ActorSystem

_MAX_NAMES = 32
_FIRST_REST_MS = 15_000
_LONGEST_REST_MS = 960_000

socket: "Any" = __import__("socket")


class Names:
    """An answer is kept for as long as a peer is there. Otherwise the name is looked
    up again, at intervals that double."""

    def __init__(
        self, system: "ActorSystem", link_up: "Callable[[], object] | None"
    ) -> None:
        self.system = system
        self.link_up = link_up or _radio_is_up
        # The address or None, when to look again, and how long to rest after that.
        self._known: dict[tuple[str, int], tuple[str | None, int, int]] = {}

    def resolve(self, host: str, port: int) -> "str | None":
        toolbox, name = self.system.toolbox, (host, port)
        address, due_ms, rest_ms = self._known.get(name, (None, 0, _FIRST_REST_MS))
        if address and self.system.remoting._boot_at(address):
            self._known[name] = address, due_ms, _FIRST_REST_MS
            return address
        if toolbox.now_ms() < due_ms or not self.link_up():
            return address
        try:
            address = spell(socket.getaddrinfo(host, port, socket.AF_INET)[0][-1])
        except (OSError, UnicodeError, IndexError) as error:
            toolbox.log("cannot look up the host %r: %r" % (host, error))
        if name not in self._known and len(self._known) == _MAX_NAMES:
            self._known.popitem()
        longer_ms = min(2 * rest_ms, _LONGEST_REST_MS)
        self._known[name] = address, toolbox.now_ms() + rest_ms, longer_ms
        return address


def _radio_is_up() -> bool:
    try:
        network: Any = __import__("network")
        return bool(network.WLAN(network.STA_IF).isconnected())
    except (ImportError, AttributeError):
        return True  # There is no radio to ask.
