"""The end of a system."""

from perdure.actor import lifecycle
from perdure.actor.cell import DEAD, STOPPING

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

    from perdure.actor.system import ActorSystem

_PATIENCE_MS = 30_000


def waits(system: "ActorSystem") -> "Iterator[int]":
    """How long to run next, for as long as the stores are still at work."""
    # With an end, since Ctrl-C may have left the library's work in pieces.
    end_ms = system.toolbox.now_ms() + _PATIENCE_MS
    while not (system._finished or system._asleep or system._awaited):
        if not any(system._unfinished) or system.toolbox.now_ms() >= end_ms:
            break
        yield 10


def wind_up(system: "Any") -> bool:
    """The next step once the app's actors are gone. False if it has to wait."""
    # Not before now, so that the stores have served what `post_stop` asked.
    if not system._library._state & STOPPING:
        if any(system._unfinished):
            return False
        lifecycle.stop(system._library)
        return True
    if not system._library._state & DEAD:
        return False  # Its actors are waiting for heap.
    # What is left are timeouts. Nobody should wait for those now.
    timeouts = system._scheduler.alarms[:]
    system._finished = True
    for alarm in timeouts:
        system._scheduler.cancel(alarm)
        try:
            alarm[2](alarm[3])
        except MemoryError:
            pass  # The stores must still be closed.
    while system._closers:
        try:
            system._closers.pop()()
        except Exception as error:
            system._log(system._library, "failed in a shutdown callback", error)
    system._closed.set_result(None)
    system._wake()
    return True
