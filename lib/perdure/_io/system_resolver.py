"""Looks names up on a laptop: by the system's own rules, in a thread, as that blocks."""

from perdure._io.address import from_native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure._io.link import Lookup

    # Each set of type stubs knows only one interpreter's modules.
    _thread: Any
    socket: Any
else:
    import _thread
    import socket

_CHECK_MS = 5
# The system does not say how long its answer holds, and has a cache of its own.
_TTL_MS = 10_000
# The unix port's default is too little for the C library's resolver.
_STACK_BYTES = 1 << 19


class SystemResolver:
    def __init__(self, system: "Any") -> None:
        self._system = system
        # Each look-up under way, and the list that gets its outcome.
        self._jobs: list[tuple[Lookup, list[Any]]] = []

    def start(self, lookup: "Lookup") -> None:
        outcome: list[Any] = []
        usual_bytes = _thread.stack_size(_STACK_BYTES)
        try:
            _thread.start_new_thread(_ask_system, (lookup.host, outcome))
        finally:
            _thread.stack_size(usual_bytes)
        self._jobs.append((lookup, outcome))
        self._system.scheduler.after(_CHECK_MS, self._check, lookup)

    def poll(self) -> None:
        for job in self._jobs[:]:
            lookup, outcome = job
            if outcome:
                self._jobs.remove(job)
                if type(outcome[0]) is list:
                    lookup.succeed(outcome[0], _TTL_MS)
                else:
                    lookup.fail(outcome[0])

    def _check(self, lookup: "Lookup") -> None:
        self.poll()
        if self._system.is_finished:
            lookup.fail("the system has shut down")
        elif not lookup.done():
            self._system.scheduler.after(_CHECK_MS, self._check, lookup)


def _ask_system(host: str, outcome: "list[Any]") -> None:
    """Append the addresses, or the error. It touches nothing else that is shared."""
    try:
        found = socket.getaddrinfo(host, 0, 0, socket.SOCK_STREAM)
        outcome.append([from_native(each[-1])[0] for each in found])
    except Exception as error:
        outcome.append(error)
